"""Each kind of tokenizer file: its token types and flags, and what is said of a wrong or damaged one."""

import json
import random
import shutil

import pytest
from sentencepiece import SentencePieceProcessor

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.raw import raw_prompt
from llmchat.core.tokenizers.load import MAX_FILE_BYTES, load_tokenizer
from llmchat.core.tokenizers.vocabulary import BYTE, CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED
from tests.support import public, vectors
from tests.tokenizers import samples
from tests.tokenizers.samples import added, tokenizer_json, write_json, write_vocabulary
from tests.tokenizers.vendors import LLAMA3_FILE, ours, random_texts, vendor

TYPES = {
    "<unk>": UNKNOWN,
    "<s>": CONTROL,
    "</s>": CONTROL,
    "<0x0A>": BYTE,
    "▁": NORMAL,
    "a": NORMAL,
    "b": NORMAL,
    "▁a": NORMAL,
    "ab": UNUSED,
    "b▁b": USER_DEFINED,
    "[REF]": USER_DEFINED,
    "<|im_start|>": USER_DEFINED,
    "<|im_end|>": NORMAL,
}


def typed(tmp_path, types=TYPES, **more):
    values = {"model": "llama", "tokens": list(types), "token_type": list(types.values()), "scores": [0.0] * len(types)}
    return load_tokenizer(write_vocabulary(tmp_path / "t.gguf", **values | more))


def refusal(path):
    with pytest.raises(LlmchatError) as caught:
        load_tokenizer(path)
    assert path.name in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


def test_token_types(tmp_path):
    tokenizer = typed(tmp_path)
    assert tokenizer.pieces == [
        b"",
        b"",
        b"",
        b"\n",
        b" ",
        b"a",
        b"b",
        b" a",
        b"",
        b"b b",
        b"[REF]",
        b"<|im_start|>",
        b"",
    ]
    assert tokenizer.encode("a\nab") == [7, 3, 5, 6]
    assert tokenizer.encode("ab b[REF]z") == [7, 9, 10, 0]
    assert set(tokenizer.encode("<s></s><|im_start|><|im_end|>")) <= {0, 4, 5}
    assert 10 not in tokenizer.encode("[REF]", tags=False)
    assert tokenizer.end_ids == {2, 12} and tokenizer.control("<s>") == 1
    with pytest.raises(LlmchatError, match="no special token 'a'"):
        tokenizer.control("a")


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ({}, [1, 7]),
        ({"add_bos_token": False}, [7]),
        ({"add_eos_token": True}, [1, 7, 2]),
        ({"add_space_prefix": False}, [1, 5]),
        ({"scores": [0] * len(TYPES)}, [1, 7]),
    ],
)
def test_flags(tmp_path, flags, ids):
    tokenizer = typed(tmp_path, **flags)
    assert raw_prompt("a", tokenizer).ids == ids and tokenizer.decode(ids) == "a"


def test_gemmas_html_tags_are_text_and_phi3s_end_tag_is_not(tmp_path):
    types = {"<pad>": CONTROL, "<bos>": CONTROL, "<eos>": CONTROL, "<s>": USER_DEFINED, "</s>": USER_DEFINED}
    gemma = typed(tmp_path, types, add_space_prefix=False)
    assert gemma.encode("<s></s>", tags=False) == [3, 4] and gemma.end_ids == {2}
    phi = load_tokenizer(public("vocab/ggml-vocab-phi-3.gguf"))
    assert 2 not in phi.encode("</s>") and phi.decode([2]) == "" and phi.end_ids == {2, 32000, 32007}


def test_a_sentencepiece_model_with_user_defined_symbols(tmp_path):
    data = samples.sentencepiece_model(user_defined_symbols=["[REF]", "ca"], byte_fallback=True, vocab_size=280)
    (tmp_path / "any name").write_bytes(data)
    tokenizer, theirs = load_tokenizer(tmp_path / "any name"), SentencePieceProcessor(model_proto=data)
    for text in ["[REF]ab [REF] cab", *random_texts(200, seed=0)]:
        assert tokenizer.encode(text) == theirs.encode(text)


@pytest.mark.parametrize("header", [(), (32000, 1, 2)], ids=["llama2.c and torchchat", "ExecuTorch"])
def test_a_tokenizer_bin(tmp_path, header):
    model = SentencePieceProcessor(model_file=str(vendor("llama2").path))
    names = [model.id_to_piece(token).replace("▁", " ") for token in range(32000)]
    names[1:3] = "\n<s>\n", "\n</s>\n"
    data = samples.tokenizer_bin([name.encode() for name in names], map(model.get_score, range(32000)), header)
    (tmp_path / "tokenizer.bin").write_bytes(data)
    tokenizer = load_tokenizer(tmp_path / "tokenizer.bin")
    assert [row for row in vectors("llama2") if tokenizer.encode(row["text"]) != row["ids"]] == []
    assert tokenizer.pieces == ours("llama2").pieces and tokenizer.markers == {"<unk>": 0, "<s>": 1, "</s>": 2}


def test_a_tokenizer_bin_of_llama3(tmp_path):
    pieces = [piece or b"<|special|>" for piece in ours("llama3").pieces]
    (tmp_path / "tokenizer.bin").write_bytes(samples.tokenizer_bin(pieces, range(len(pieces))))
    assert raw_prompt("Cửa Việt", load_tokenizer(tmp_path / "tokenizer.bin")).ids == [128000, 34, 91163, 101798]


def test_llama3s_special_tokens_are_metas():
    from llama_models.llama3.tokenizer import Tokenizer

    assert ours("llama3").markers == Tokenizer(LLAMA3_FILE).special_tokens
    assert ours("llama3").end_ids == {128001, 128008, 128009}


@pytest.fixture
def files(tmp_path):
    return samples.samples(tmp_path)


def test_a_tekken_file_puts_its_special_tokens_first(tmp_path, files):
    (tmp_path / "t").write_bytes(files["tekken"])
    tokenizer = load_tokenizer(tmp_path / "t")
    assert raw_prompt("ab a", tokenizer).ids == [1, 8, 7, 5] and tokenizer.control("[/INST]") == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["byte-level", "tiktoken"])
def test_text_files_as_windows_saves_them(tmp_path, files, kind, encoding):
    text = (
        files[kind].decode()
        if kind == "tiktoken"
        else json.dumps(json.loads(files[kind]), indent=1, ensure_ascii=False)
    )
    (tmp_path / "é t").write_text(text + "\n", encoding=encoding, newline="\r\n")
    assert load_tokenizer(tmp_path / "é t").encode("aba") == [3, 0]


def test_the_files_beside_a_tokenizer(tmp_path, files):
    (tmp_path / "tokenizer.bin").write_bytes(files["bin"])
    settings = {"add_bos_token": False, "add_prefix_space": False, "eos_token": {"content": "<|end|>"}}
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]
    extra = {"added_tokens_decoder": {"10": added(10, "<|end|>"), "11": added(11, "<done>")}}
    write_json(tmp_path / "tokenizer_config.json", {**settings, **extra, "chat_template": templates})
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [11, 99]})
    write_json(tmp_path / "added_tokens.json", {"bab": 9})
    tokenizer = load_tokenizer(tmp_path)
    assert raw_prompt("abbab", tokenizer).ids == [7, 9] and tokenizer.end_ids == {2, 10, 11}
    assert tokenizer.chat_template == "usual"
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfnew\r\ner")
    assert load_tokenizer(tmp_path).chat_template == "new\ner"

    other = shutil.copy(tmp_path / "tokenizer.bin", tmp_path / "other.bin")
    assert load_tokenizer(other).chat_template is None
    assert load_tokenizer(other, model=tmp_path).chat_template == "new\ner"


def test_what_we_lack_is_refused_by_name(tmp_path):
    def gguf(**values):
        return refusal(write_vocabulary(tmp_path / "t.gguf", tokens=["a"], merges=["a a"], **values))

    def document(**parts):
        return refusal(write_json(tmp_path / "t.json", tokenizer_json(["a"], [], **parts)))

    assert "pre-tokenizer 'bloom'" in gguf(model="gpt2", pre="bloom")
    assert "names none" in gguf(model="gpt2")
    assert "'bert'" in gguf(model="bert")
    assert "'Unigram'" in document(model={"type": "Unigram"})
    assert "'Lowercase'" in document(normalizer={"type": "Lowercase"})
    assert "'Whitespace'" in document(pre_tokenizer={"type": "Whitespace"})
    assert "(a+)+$" in document(pre_tokenizer={"type": "Split", "pattern": {"Regex": "(a+)+$"}, "behavior": "Isolated"})
    for settings, cause in [({"model_type": "unigram"}, "Unigram"), ({"remove_extra_whitespaces": True}, "normalizer")]:
        (tmp_path / "t.model").write_bytes(samples.sentencepiece_model(**settings))
        assert cause in refusal(tmp_path / "t.model")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b"Dear diary, today I lost my tokenizer.", "not a GGUF file or a tokenizer"),
        (b'{"vocab_size": 3}', "JSON, but not a tokenizer"),
        (b'{"model": ' + b"[" * 100_000, "not valid JSON"),
        (b"YQ== 0\nYg== 2\n", "ranks do not count up"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_tokenizer(tmp_path, data, cause):
    (tmp_path / "t").write_bytes(data)
    assert cause in refusal(tmp_path / "t")


def test_a_missing_file_and_a_folder_without_one(tmp_path):
    assert "Cannot read" in refusal(tmp_path / "missing.json") and "no tokenizer.json" in refusal(tmp_path)


@pytest.mark.parametrize("kind", ["byte-level", "gguf-spm", "sentencepiece", "bin"])
def test_half_a_download(tmp_path, files, kind):
    (tmp_path / "t").write_bytes(files[kind][: len(files[kind]) // 2 + 5])
    assert "Download it again" in refusal(tmp_path / "t")


def test_limits(tmp_path):
    path = tmp_path / "t"
    assert load_tokenizer(write_json(path, tokenizer_json(["a" * 1024], []))).size == 1
    assert "1,024 characters" in refusal(write_json(path, tokenizer_json(["a" * 1025], [])))
    assert "1,048,576 tokens" in refusal(
        write_json(path, tokenizer_json(["a"], [], added_tokens=[added(2**20, "<x>")]))
    )
    signs = [added(1 + token, chr(0x4E00 + token)) for token in range(1025)]
    assert "1,023 different signs" in refusal(write_json(path, tokenizer_json(["a"], [], added_tokens=signs)))
    with path.open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "64 MiB" in refusal(path)


def test_a_small_file_cannot_declare_a_million_tokens(tmp_path, files):
    def ending_at(token):
        return write_json(tmp_path / "t", tokenizer_json(["a"], [], added_tokens=[added(token, "<x>")]))

    assert load_tokenizer(ending_at(2**14 + 1)).size == 2**14 + 2
    assert "16,384 of its ids have no token" in refusal(ending_at(2**20 - 1))
    tekken = json.loads(files["tekken"])
    tekken["config"] |= {"default_vocab_size": 2**20, "default_num_special_tokens": 2**20}
    assert "sizes do not fit" in refusal(write_json(tmp_path / "t", tekken))


def test_a_slice_of_the_fuzzing(tmp_path, files):
    dice = random.Random(0)
    for data in files.values():
        for _ in range(40):
            if data.startswith(b"{"):
                changed = json.dumps(samples.mutated_json(json.loads(data), dice)).encode()
            else:
                at = dice.randrange(len(data))
                changed = data[:at] + dice.randbytes(1) + data[at + dice.randrange(3) :]
            samples.probe(changed, tmp_path)
