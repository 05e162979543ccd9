"""Vocabularies with a list of merges, and every pre-tokenizer, against the `tokenizers` library."""

import json
import random
import unicodedata

import pytest
from tokenizers import Tokenizer, trainers

from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.vocabulary import BYTE_NAMES
from tests.tokenizers.samples import (
    BYTE_LEVEL,
    SPACES,
    added,
    byte_fallback_json,
    tokenizer_json,
    write_json,
    write_vocabulary,
)
from tests.tokenizers.vendors import hugging_face, random_texts

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def differing(path, document, texts):
    tokenizer, library = load_tokenizer(path), hugging_face(document)
    return [text for text in texts if tokenizer.encode(text) != library.encode(text).ids]


def invented(letters, dice):
    """Merges that no training would give, so that many tokens cannot be reached."""
    tokens, merges = list(letters), []
    while len(merges) < 40:
        left, right = dice.choices(tokens, k=2)
        if len(left + right) < 6 and left + right not in tokens:
            tokens.append(left + right)
            merges.append(f"{left} {right}")
    return tokens[len(letters) :], merges


def words(letters, dice):
    return ["".join(dice.choices(letters, k=dice.randrange(longest))) for longest in [14] * 300 + [900] * 9]


@pytest.mark.parametrize("whole_pieces", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_merges_count_and_not_ids(tmp_path, seed, shuffled, whole_pieces):
    dice = random.Random(seed)
    made, merges = invented("abcĠ", dice)
    made = dice.sample(made, len(made)) if shuffled else made
    document = tokenizer_json([*ALPHABET, *made, "cabcab", "é ü"], merges, model={"ignore_merges": whole_pieces})
    texts = [*words("abc ", dice), "cabcab", "é ü"]
    assert differing(write_json(tmp_path / "t.json", document), document, texts) == []


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"normalizer": None, "pre_tokenizer": METASPACE},
        {"normalizer": SPACES[1], "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}}},
    ],
    ids=["ELYZA", "Mistral", "Gemma"],
)
def test_byte_fallback_with_merges(tmp_path, parts):
    dice = random.Random(0)
    made, merges = invented("ab日▁", dice)
    document = byte_fallback_json(["<unk>", "<s>", "</s>", *BYTE_NAMES, *"ab日▁", *made], merges, **parts)
    if parts.get("normalizer"):
        document["pre_tokenizer"] |= {"behavior": "MergedWithPrevious", "invert": False}
    path = write_json(tmp_path / "t.json", document)
    assert differing(path, document, [*words("aabb日  \n篇", dice), "<s>", "<0x0A>", "🦙"]) == []
    tokenizer = load_tokenizer(path)
    assert tokenizer.encode("a\n篇")[-4:] == [3 + byte for byte in "\n篇".encode()]
    assert tokenizer.decode(tokenizer.encode("a 日\n篇")) == "a 日\n篇"


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_byte_fallback_with_merges_in_gguf(tmp_path, model):
    dice = random.Random(1)
    made, merges = invented("ab日▁", dice)
    tokens = ["<unk>", "<s>", "</s>", *BYTE_NAMES, *"ab日▁", *reversed(made)]
    kinds = [2, 3, 3, *[6] * 256, *[1] * (len(made) + 4)]
    path = write_vocabulary(tmp_path / "t.gguf", model=model, tokens=tokens, token_type=kinds, merges=merges)
    assert differing(path, byte_fallback_json(tokens, merges), words("aabb日  \n篇", dice)) == []


@pytest.fixture(scope="module")
def uncut_vocabulary():
    """Trained without a split pattern, so that a cut in the wrong place changes the ids."""
    library = Tokenizer.from_str(json.dumps(tokenizer_json([], [], pre_tokenizer=BYTE_LEVEL | {"use_regex": False})))
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=list(ALPHABET), show_progress=False)
    library.train_from_iterator(random_texts(1500, seed=7), trainer)
    model = json.loads(library.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


ONE_OF_EACH = list({patterns: name for name, patterns in reversed(splits.BY_NAME.items())}.values())


@pytest.mark.parametrize("pre", ONE_OF_EACH)
def test_a_pre_tokenizer_cuts_as_its_stages_do(tmp_path, uncut_vocabulary, pre):
    tokens, merges = uncut_vocabulary
    stages = [*map(split, splits.BY_NAME[pre]), BYTE_LEVEL | {"use_regex": False}]
    document = tokenizer_json(
        tokens,
        merges,
        model={"ignore_merges": pre in splits.WHOLE_PIECES},
        pre_tokenizer={"type": "Sequence", "pretokenizers": stages},
        normalizer={"type": "NFC"} if pre in splits.NFC else None,
    )
    # The libraries know different versions of Unicode.
    texts = [text for text in random_texts(400, seed=7) if "Cn" not in map(unicodedata.category, text)] + ["e\u0301"]
    assert differing(write_json(tmp_path / "t.json", document), document, texts) == []
    gguf = write_vocabulary(tmp_path / "t.gguf", model="gpt2", pre=pre, tokens=tokens, merges=merges)
    assert differing(gguf, document, texts) == []


def test_byte_tokens_fill_the_gaps_of_a_byte_level_vocabulary(tmp_path):
    tokens = ["a", "aa", "<0x61>", "<0x0A>"]
    path = write_vocabulary(tmp_path / "t.gguf", model="gpt2", pre="gpt-2", tokens=tokens, merges=["a a"])
    assert load_tokenizer(path).encode("aaa\n") == [1, 0, 3]


def test_a_prefix_space_and_user_defined_tokens(tmp_path, uncut_vocabulary):
    tokens, merges = uncut_vocabulary
    extra = [added(len(tokens) + index, name, False) for index, name in enumerate(["üü", " x y", "<think>"])]
    for parts in ({"added_tokens": extra}, {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}):
        document, texts = tokenizer_json(tokens, merges, **parts), ["aüüüb", "a x yz", " the", "a<think>b", ""]
        assert differing(write_json(tmp_path / "t.json", document), document, texts) == []
