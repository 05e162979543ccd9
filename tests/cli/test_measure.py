"""llmchat bench and llmchat perplexity."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import llmchat
from llmchat.cli.main import main
from llmchat.core.config.settings import settings_path
from tests.tiny_models import write_gguf


@pytest.fixture
def model(tmp_path):
    return str(write_gguf(tmp_path / "tiny.gguf"))


def test_perplexity_scores_the_second_half_of_each_whole_chunk(model, tmp_path, capsys):
    (file := tmp_path / "text.txt").write_text(text := " ".join(map(str, range(100))))
    with llmchat.load(model) as loaded:
        ids, surprises = loaded.tokenizer.encode(text), []
        for chunk in np.reshape(ids[: len(ids) // 100 * 100], (-1, 100)):
            odds = np.exp(loaded.logits(chunk.tolist()).astype(float))
            surprises += [-np.log(odds[at, chunk[at + 1]] / odds[at].sum()) for at in range(50, 99)]
    assert main(["perplexity", "-m", model, "-c", "100", str(file)]) == 0
    _, value, _, count, _ = capsys.readouterr().out.split()
    assert (float(value), int(count)) == (pytest.approx(np.exp(np.mean(surprises)), rel=1e-4), len(surprises))
    assert main(["perplexity", "-m", model, str(file)]) == 1
    assert "a chunk is 512" in capsys.readouterr().err


def test_bench_prints_both_rates(model, capsys):
    assert main(["bench", "-m", model, "--prompt", "9", "--tokens", "3", "--depth", "5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out).keys() == {"prompt_tps", "generate_tps", "device"}
    assert main(["bench", "-m", model, "--tokens", "0"]) == 2


def test_bench_adds_up_parallel_sequences_and_passes_over_a_server_in_the_settings(model, capsys, monkeypatch):
    settings_path().parent.mkdir(parents=True)
    settings_path().write_text('server = "http://127.0.0.1:1"')
    monkeypatch.setattr("llmchat.core.backends.local.measure.time", SimpleNamespace(perf_counter=count().__next__))
    assert main(["bench", "-m", model, "--prompt", "9", "--tokens", "3", "--parallel", "5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"prompt_tps": 9, "generate_tps": 15, "device": "CPU"}
