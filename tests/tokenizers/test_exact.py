"""The same ids as the vendors' tokenizers and llama.cpp, and the same text back."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.tokenizer import MAX_TEXT
from llmchat.core.values.utf8 import Utf8Stream
from tests.support import public, vectors
from tests.tokenizers.vendors import CODE_POINTS, NAMES, among_others, mismatches, ours, random_texts, vendor

PUBLIC = ["deepseek-coder", "falcon", "gpt-2", "llama-bpe", "llama-spm", "phi-3", "starcoder"]


@pytest.mark.parametrize("name", NAMES)
def test_every_vector(name):
    for row in vectors(name):
        assert ours(name).encode(row["text"]) == row["ids"]
        if vendor(name).covers(row["text"]) and not (name == "llama2" and "▁" in row["text"]):
            assert ours(name).decode(row["ids"]) == row["text"]


def test_the_vectors_from_a_sentencepiece_vocabulary_in_gguf():
    tokenizer = load_tokenizer(public("vocab/ggml-vocab-llama-spm.gguf"))
    assert [row for row in vectors("llama2") if tokenizer.encode(row["text"]) != row["ids"]] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_every_case_of_llama_cpp(name):
    file = f"vocab/ggml-vocab-{name}.gguf"
    texts = public(f"{file}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = public(f"{file}.out").read_text().splitlines()
    tokenizer = ours("llama3") if name == "llama-bpe" else load_tokenizer(public(file))
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        ids = list(map(int, line.split()))
        assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, text)


@pytest.mark.parametrize("name", NAMES)
def test_a_slice_of_the_brute_force(name):
    dice, theirs = random.Random(0), vendor(name)
    entries = [theirs.decode([token]) for token in dice.sample(range(theirs.size), 3000)]
    letters = list(
        map(chr, [*range(0x250), *range(0x2000, 0x2070), 0xFEFF, 0x11DE0, 0x16FF4, *dice.sample(CODE_POINTS, 1500)])
    )
    texts = [*entries, *letters, *map(among_others, letters), *random_texts(2000, seed=0)]
    assert list(mismatches(ours(name), theirs, texts)) == []


def test_llama3_looks_whole_pieces_up_before_merging():
    assert ours("llama3").encode("Cửa Việt") == [34, 91163, 101798]


def test_the_first_texts_get_the_same_ids_from_any_thread():
    """Until it has seen a kilobyte, tiktoken is given only a part of the vocabulary."""
    fresh, texts = load_tokenizer(vendor("llama3").path), ["", *random_texts(60, seed=4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fresh.encode, texts)) == list(map(vendor("llama3").encode, texts))


def test_a_character_in_byte_tokens_streams_whole():
    assert ours("llama2").encode("篇") == [29871, 234, 178, 138]
    spell, stream = ours("llama2").decoder(), Utf8Stream()
    assert [stream.feed(spell(token)) for token in (29871, 234, 178, 138)] == ["", "", "", "篇"]


def test_only_the_dummy_space_is_dropped():
    tokenizer = ours("llama2")
    assert tokenizer.decode([1, *tokenizer.encode("  red  kite")]) == "  red  kite"
    assert tokenizer.decode(tokenizer.encode("kite"), continues=True) == " kite"


@pytest.mark.parametrize("name", NAMES)
def test_the_streamed_text_of_any_tokens_equals_their_whole_decode(name):
    tokenizer, dice = ours(name), random.Random(1)
    fragments = [token for token, piece in enumerate(tokenizer.pieces) if "\ufffd" in piece.decode(errors="replace")]
    pools = [fragments, fragments, range(tokenizer.size), list(tokenizer.markers.values()), tokenizer.encode(" 🦙 篇")]
    for _ in range(2000):
        ids = [dice.choice(dice.choice(pools)) for _ in range(dice.randrange(12))]
        spell, stream = tokenizer.decoder(), Utf8Stream()
        streamed = "".join(stream.feed(spell(token)) for token in ids) + stream.close()
        assert streamed == tokenizer.decode(ids)
        if name == "llama3" and max(ids, default=0) < 128_000:  # the others differ in how many U+FFFD they write
            assert streamed == vendor(name).decode(ids)


def test_a_byte_without_a_token_is_left_out_as_in_llama_cpp():
    assert ours("smollm2").decode(ours("smollm2").encode("a\x04b \U00040000")).startswith("ab ")


@pytest.mark.parametrize("name", NAMES)
def test_a_run_that_overflows_tiktoken(name):
    text = " " * 1_200_000 + "x"
    assert ours(name).decode(ours(name).encode(text)) == text


@pytest.mark.parametrize("name", NAMES)
def test_what_is_refused(name):
    with pytest.raises(LlmchatError, match="10,000,001 characters, and the limit is 10,000,000"):
        ours(name).encode(" " * (MAX_TEXT + 1))
    with pytest.raises(LlmchatError, match="not valid Unicode at character 4"):
        ours(name).encode("caf\udce9")
    for token in (-1, ours(name).size):
        with pytest.raises(LlmchatError, match=f"no token {token}"):
            ours(name).decode([token])
