"""Mishaps with a tiny model on the real engine, through the command line and the Python API."""

import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import llmchat
from llmchat.cli import streams
from llmchat.core.config.options import nearest
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.system import limits
from llmchat.core.system.folders import data_folder
from tests.cli.shell import answer, refusal, run, saved
from tests.tiny_models import LLAMA3_ROPE, TINY, gguf_tensors, write_folder, write_gguf

HI = [{"role": "user", "content": "Hi"}]


def test_a_missing_model():
    assert "no model 'nowhere.gguf'" in refusal("--generate", "Hi", "-m", "nowhere.gguf")
    with pytest.raises(llmchat.LlmchatError, match="no model"):
        llmchat.load("nowhere.gguf")


@pytest.mark.parametrize("tensor", ["output_norm.weight", "blk.1.ffn_down.weight"])
def test_logits_that_are_no_numbers(folder, tensor):
    path = write_gguf(folder / "m.gguf", tensors={tensor: gguf_tensors(TINY)[tensor] * np.nan})
    assert "damaged" in refusal("--generate", "Hi", "-m", path, "-t", 1)
    for use in (lambda model: list(model.chat(HI, temp=0)), lambda model: model.logits([1])):
        with pytest.raises(llmchat.LlmchatError, match="damaged"), llmchat.load(path, threads=1) as model:
            use(model)


def test_part_2_of_a_tied_model_with_rope_scaling_answers_as_its_folder_does(folder):
    """tests/weights holds the logits of both against transformers."""
    config, text = (
        TINY | {"rope_scaling": LLAMA3_ROPE, "rope_theta": 5e5, "max_position_embeddings": 10**4},
        "a b c d e " * 900,
    )
    first = write_gguf(folder / "m.gguf", config, split=8)
    second, words = str(first).replace("00001-of", "00002-of"), (text, "--raw", "--temp", 0, "-n", 8, "-t", 1)
    with llmchat.load(write_folder(folder / "m", config), quant="none", threads=1) as model:
        list(reply := model.complete(text, temp=0, max_tokens=8))
    assert answer(*words, "-m", second)["ids"] == reply.finished.ids
    unscaled = write_gguf(folder / "plain.gguf", config, tensors={"rope_freqs.weight": None})
    assert answer(*words, "-m", unscaled)["ids"] != reply.finished.ids


def test_an_oversized_message_is_refused_with_both_counts_and_the_next_one_works(tiny):
    words, flags, counts = "a " * 300, ("-m", tiny, "-t", 1, "-c", 96, "-n", 3), r"needs 6\d\d tokens.*holds 96"
    first = answer("Hi", *flags, "--save")["text"]
    for mode in ("--resume", "--raw"):
        with pytest.raises(llmchat.LlmchatError, match=counts):
            raise llmchat.LlmchatError(refusal("--generate", words, *flags, mode))
    second = answer("Again", *flags, "--resume")["text"]
    assert [text for _, text in saved()] == ["Hi", first, "Again", second]
    with llmchat.load(tiny, threads=1, context=96) as model:
        with pytest.raises(llmchat.LlmchatError, match=counts):
            model.chat([{"role": "user", "content": words}])
        with pytest.raises(llmchat.LlmchatError, match=counts):
            model.complete(words)
        assert list(model.chat(HI, max_tokens=9, seed=0))


def test_memory_is_taken_with_use_and_too_little_is_an_error(folder, monkeypatch):
    path, free = write_gguf(folder / "m.gguf", TINY | {"max_position_embeddings": 131072}), psutil.virtual_memory()
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: free._replace(available=20_000_000))  # all of it takes 67 MB
    assert len(answer("Hi", "-m", path, "-t", 1, "-n", 2, "--temp", 0)["ids"]) == 2
    with llmchat.load(path, threads=1) as model:
        assert model.context == 131072 and len(model.logits([1, 2])) == 2
        monkeypatch.setattr(psutil, "virtual_memory", lambda: free._replace(available=0))
        with pytest.raises(llmchat.LlmchatError, match=r"needs .*B of memory, but 0 .?B is free"):
            list(model.complete("a " * 900))
    assert "of memory, but" in refusal("--generate", "Hi", "-m", path)


def test_a_cached_prompt_gives_what_a_fresh_run_does(tiny):
    long = "One, two, three and four. " * 12
    with llmchat.load(tiny, threads=1) as model:
        for text in (long, long, long[:100], long[:1]):
            list(reply := model.complete(text, seed=1, max_tokens=12))
            assert reply.finished.ids == answer(text, "--raw", "-m", tiny, "-t", 2, "--seed", 1, "-n", 12)["ids"]


def test_a_resumed_conversation_gives_what_a_fresh_run_does(tiny):
    long, flags = "One, two, three and four. " * 12, ("-m", tiny, "-t", 1, "--seed", 1, "-n", 12)
    first = answer(long, *flags, "--save")["text"]
    assert list((data_folder() / "resume").iterdir())
    messages = [{"role": role, "content": text} for role, text in (("user", long), ("assistant", first))]
    with llmchat.load(tiny, threads=1) as model:
        list(reply := model.chat(messages + HI, seed=1, max_tokens=12))
    assert answer("Hi", *flags, "--resume")["ids"] == reply.finished.ids


def test_the_default_threads_honour_a_quota(tiny, monkeypatch, folder):
    (folder / "cpu.max").write_text("100000 100000")
    monkeypatch.setattr(limits, "_groups", lambda *_: [folder])
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(32), raising=False)
    pools = []
    monkeypatch.setattr(
        "llmchat.core.engine.cpu.device.ThreadPool", lambda threads: pools.append(threads) or ThreadPool(threads)
    )
    answer("Hi", "-m", tiny, "-n", 1)
    llmchat.load(tiny).close()
    assert pools == [1, 1]


def test_a_damaged_store_is_left_alone_and_does_not_stop_a_reply_that_is_not_saved(tiny):
    data_folder().mkdir()
    (store := data_folder() / "history.db").write_bytes(b"precious " * 200)
    for words in (["list"], ["--generate", "Hi", "-m", tiny, "--save"]):
        assert "damaged" in refusal(*words)
    assert run("--generate", "Hi", "-m", tiny, "-t", 1, "-n", 1).status == 0
    assert store.read_bytes() == b"precious " * 200


def test_old_turns_leave_when_memory_is_short_as_for_a_full_context(folder, monkeypatch):
    path = write_gguf(folder / "m.gguf", TINY | {"max_position_embeddings": 131072})
    flags = "-m", path, "-t", 1, "-n", 2, "--seed", 0
    answer("a " * 600, *flags, "--save")
    monkeypatch.setattr("llmchat.core.engine.engine.Engine.capacity", lambda engine: 943)
    status, _, err = run("--generate", "Hi", *flags, "--resume")
    assert status == 0 and "oldest 2 messages are left out" in err and len(saved()) == 4


def test_a_terminal_is_told_that_a_silent_pipe_is_waited_for(monkeypatch):
    reading, writing = os.pipe()
    said = []

    def write(text):
        said.append(text)
        if len(said) == 1:
            os.close(writing)  # so the wait ends only if the line comes

    monkeypatch.setattr(streams, "PATIENCE", 0)
    monkeypatch.setattr("sys.stderr", SimpleNamespace(isatty=lambda: True, write=write, flush=lambda: None))
    with open(reading) as silent:
        monkeypatch.setattr("sys.stdin", silent)
        assert streams.read_piped(None) == ""
    assert said[0] == f"Waiting for piped input to end. If none is meant, add < {os.devnull}."


@pytest.mark.parametrize(("typed", "meant"), [("think", None), ("tpo_k", "top_k"), ("temps", "temp")])
def test_a_hint_is_never_far_fetched(typed, meant):
    assert nearest(typed, ["top_k", "top_p", "min_p", "temp", "threads"]) == meant
