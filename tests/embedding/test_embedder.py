"""Embedders and rerankers give transformers' results, from a folder, a GGUF file and ollama's store."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import llmchat
from llmchat.cli.main import main
from llmchat.core.embedding.open import open_embedder
from llmchat.core.errors import LlmchatError
from tests.embedding.encoders import ENCODERS, LONGEST, QUESTION, TEXTS, write_encoder, write_encoder_gguf
from tests.support import vectors

EXPECTED = {line["name"]: np.array(line["results"]) for line in vectors("encoders")}


def results(embedder, texts=TEXTS):
    return embedder.rerank(QUESTION, texts) if embedder.is_reranker else embedder.embed(texts)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_folder_gives_the_results_of_transformers(name, tmp_path):
    with open_embedder(str(write_encoder(tmp_path / name, name)), quantised=False) as embedder:
        assert results(embedder) == pytest.approx(EXPECTED[name], abs=5e-4)


@pytest.mark.parametrize("name", [name for name in ENCODERS if name not in ("bert-reranker", "llama", "mistral")])
def test_a_gguf_file_gives_the_results_of_transformers(name, tmp_path):
    with open_embedder(str(write_encoder_gguf(tmp_path / "model.gguf", name)), quantised=False) as embedder:
        assert results(embedder) == pytest.approx(EXPECTED[name], abs=5e-4)


def test_a_model_of_ollama_is_found_by_its_name(tmp_path, monkeypatch):
    (tmp_path / "blobs").mkdir()
    write_encoder_gguf(tmp_path / "blobs" / "sha256-1", "nomic-bert")
    (manifest := tmp_path / "manifests/registry.ollama.ai/library/tiny-embed/latest").parent.mkdir(parents=True)
    manifest.write_text('{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1"}]}')
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    with llmchat.load_embedder("tiny-embed") as embedder:
        assert (embedder.embed(TEXTS) * EXPECTED["nomic-bert"]).sum(axis=1).min() > 0.998


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "qwen3", "gemma", "bert-reranker"])
def test_no_bit_depends_on_the_other_texts_or_the_threads(name, tmp_path):
    chance, folder = random.Random(name), write_encoder(tmp_path / name, name)
    texts = [TEXTS[-1][chance.randrange(9) :][: chance.choice([1, 5, 30, 130, 400])] for _ in range(70)]
    with llmchat.load_embedder(folder, threads=1) as one, llmchat.load_embedder(folder, threads=2) as two:
        with ThreadPoolExecutor(3) as pool:
            alone = np.concatenate(list(pool.map(lambda text: results(one, [text]), texts)))
        assert np.array_equal(results(two, texts), alone)
        assert np.array_equal(results(one, texts[::-1]), alone[::-1])


def test_a_long_text_is_refused_unless_it_may_be_cut(tmp_path):
    with llmchat.load_embedder(write_encoder(tmp_path / "bert")) as embedder:
        with pytest.raises(LlmchatError, match=r"602 tokens, but the model reads at most 512\. .* truncate"):
            embedder.embed("dog " * 600)
        assert np.array_equal(embedder.embed("dog " * 600, truncate=True), embedder.embed("dog " * (LONGEST - 2)))
    with llmchat.load_embedder(write_encoder(tmp_path / "reranker", "bert-reranker")) as reranker:
        with pytest.raises(LlmchatError, match="604 tokens"):
            reranker.rerank("rent", ["dog " * 600])
        assert reranker.rerank("rent", "dog " * 600, truncate=True) == reranker.rerank("rent", "dog " * (LONGEST - 4))
        with pytest.raises(LlmchatError, match="is a reranker"):
            reranker.embed("dog")


def test_text_is_put_in_lower_case_where_the_model_asks_for_it(tmp_path):
    cased = write_encoder(tmp_path / "cased", "xlm-roberta")
    uncased = write_encoder(tmp_path / "uncased", "xlm-roberta", {"sentence_bert_config.json": {"do_lower_case": True}})
    with llmchat.load_embedder(cased) as one, llmchat.load_embedder(uncased) as other:
        assert other.tokenize("The DOG") == one.tokenize("the dog") != one.tokenize("The DOG")


def test_prefixes_come_from_the_model_and_special_tokens_never_from_the_text(tmp_path):
    prompts = {"config_sentence_transformers.json": {"prompts": {"query": "the ", "document": "and "}}}
    plain = llmchat.load_embedder(write_encoder(tmp_path / "plain"))
    prefixed = llmchat.load_embedder(write_encoder(tmp_path / "prefixed", files=prompts))
    assert prefixed.tokenize("dog", query=True) + prefixed.tokenize("dog") == plain.tokenize(["the dog", "and dog"])
    assert plain.tokenize("[SEP]")[0].count(3) == 1
    assert plain.embed([]).shape == (0, 64)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "the pooling 'max_tokens'"),
        ({"modules.json": [{"path": "", "type": "SpladePooling"}]}, "the module 'SpladePooling'"),
        ({"modules.json": {"a": 1}}, "not a list of modules"),
        ({"config.json": ENCODERS["bert"][0] | {"is_decoder": True}}, "is_decoder"),
        ({"config.json": ENCODERS["nomic-bert"][0] | {"prenorm": True}}, "prenorm"),
        ({"modules.json": [{"path": "", "type": "Transformer"}]}, "names no pooling"),
        ({"config.json": {"model_type": "mpnet"}}, "architecture 'mpnet', and llmchat embeds with BERT"),
        ({"config.json": ENCODERS["bert"][0] | {"intermediate_size": 128}}, "is 96 x 64, not 128 x 64"),
    ],
)
def test_a_model_that_would_give_wrong_vectors_is_refused(files, message, tmp_path):
    with pytest.raises(LlmchatError, match=message):
        llmchat.load_embedder(write_encoder(tmp_path / "bert", files=files))


def test_the_command_answers_each_line_in_order(tmp_path, capsys):
    folder, lines = write_encoder(tmp_path / "bert"), tmp_path / "texts.jsonl"
    lines.write_text('"dog"\nnot json\n{"text": "rent", "id": 7}\n' + json.dumps("dog " * 600))
    assert main(["embed", str(lines), "-m", str(folder)]) == 1
    output = capsys.readouterr()
    dog, bad, rent, long = map(json.loads, output.out.splitlines())
    expected = llmchat.load_embedder(folder).embed(["dog", "rent"])
    assert np.array_equal(np.float32([dog["embedding"], rent["embedding"]]), expected)
    assert (dog["id"], rent["id"]) == (None, 7)
    assert bad["error"].startswith("Line 2: It is not JSON") and "--truncate" in long["error"]
    assert "2 of 4 lines failed" in output.err
