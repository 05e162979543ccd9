"""The remote backend against a real llama-server on loopback. `.ci/llama-server` installs one."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx2
import pytest

from llmchat.core.backends.remote.client import Client
from llmchat.core.backends.remote.model import RemoteModel
from llmchat.core.backends.truncation import kept
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError, PromptTooLongError, UsageError
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Signals
from tests.backends.remote.mock import HI, asking
from tests.support import program
from tests.tiny_models import TINY, write_gguf

KEY = "test-key"
# The weights are random. With only letters left, the reply is valid text that never ends.
LETTERS = [f"{token}-inf" for token in range(288) if not ord("a") <= token <= ord("z")]


@contextmanager
def llama_server(folder, context):
    server = program("llama-server")
    model = write_gguf(folder / "tiny.gguf", TINY | {"max_position_embeddings": context})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c {context} -t 1 -np 1 --api-key {KEY}".split()
    with open(folder / "log", "w") as log, subprocess.Popen([server, "-m", model, *options], stderr=log) as process:
        try:
            process.url = f"http://127.0.0.1:{port}"
            while not _healthy(process.url):
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield process
        finally:
            process.kill()


def _healthy(url):
    try:
        return Client(url).ask("/health")
    except LlmchatError:
        return False


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama-server"), 512) as process:
        yield process.url


@pytest.fixture
def model(url, monkeypatch):
    monkeypatch.setenv("LLMCHAT_API_KEY", KEY)
    return RemoteModel(ModelOptions(server=url))


def finish(model, messages=HI, **options):
    return list(model.reply(asking(messages, **{"logit_bias": LETTERS} | options), Signals()))[-1]


def test_streams_and_counts(model):
    assert (model.name, model.context) == ("tiny.gguf", 512)
    first = finish(model, max_tokens=20, temp=2)
    assert (len(first.text), first.reply_tokens, first.stop_reason) == (20, 20, "length")
    assert first.prompt_tokens > 10 and first.generate_tps > 0
    assert finish(model, max_tokens=20, temp=2, seed=first.seed).text == first.text
    stop = first.text[8:12]
    assert finish(model, temp=2, seed=first.seed, stop=[stop]).text == first.text.partition(stop)[0]
    assert finish(model).stop_reason == "context"


def test_every_option_that_is_accepted_arrives(model, url):
    same = {"top_k": 7, "top_p": 0.75, "min_p": 0.125, "seed": 5, "max_tokens": 2, "mirostat": 2, "dynatemp_range": 0.5}
    same |= {"repeat_penalty": 1.5, "repeat_last_n": 9, "frequency_penalty": 0.25, "presence_penalty": 0.75}
    same |= {"dry_multiplier": 0.5, "dry_base": 1.25, "dry_allowed_length": 3, "dry_penalty_last_n": 11}
    finish(model, **same, temp=0.25, typical=0.5, dynatemp_exp=2, mirostat_ent=3, mirostat_lr=0.5)
    renamed = {"temperature": 0.25, "typical_p": 0.5, "dynatemp_exponent": 2, "mirostat_tau": 3, "mirostat_eta": 0.5}
    client = Client(url)
    headers = {"Authorization": f"Bearer {client.key}"}
    [slot, *_] = httpx2.get(f"{client.url.removesuffix('/v1')}/slots", headers=headers, trust_env=False).json()
    assert slot["params"].items() >= (same | renamed).items()


def test_a_grammar_and_a_schema(model, tmp_path):
    (tmp_path / "g").write_text('root ::= "yes" | "no"')
    assert finish(model, grammar=tmp_path / "g", logit_bias=None).text in ("yes", "no")
    assert finish(model, grammar=tmp_path / "g", max_tokens=1).incomplete
    schema = {"type": "object", "properties": {"n": {"const": 4}}, "required": ["n"], "additionalProperties": False}
    assert json.loads(finish(model, json_schema=json.dumps(schema), logit_bias=None).text) == {"n": 4}


def test_a_grammar_that_the_server_cannot_use_never_gives_free_text(model, tmp_path):
    (tmp_path / "g").write_text('root ::= root "1" | "0"')  # llama.cpp has no left recursion
    with pytest.raises(LlmchatError):
        next(model.reply(asking(HI, grammar=tmp_path / "g", logit_bias=LETTERS), Signals()))


def test_twenty_turns_in_a_small_context(model):
    messages, dropped = [Message.of("system", "Be brief.")], 0
    for turn in range(20):
        messages.append(Message.of("user", f"Question number {turn}, please."))
        fit = model.fit(asking(messages, max_tokens=30), dropped=dropped)
        finished = finish(model, kept(messages, dropped := fit.dropped), max_tokens=30)
        assert finished.stop_reason == "length" and fit.tokens in (None, finished.prompt_tokens)
        messages.append(Message.of("assistant", finished.text))
    assert dropped > 10 and fit.tokens


def test_refusals(model, url, monkeypatch):
    with pytest.raises(PromptTooLongError, match="holds 512"):
        model.fit(asking([Message.of("user", "x" * 600)]))
    with pytest.raises(LlmchatError, match="exceeds the available context"):
        finish(model, [Message.of("user", "x" * 600)])
    with pytest.raises(UsageError, match=r"no model 'other'.*tiny.gguf"):
        RemoteModel(ModelOptions(server=url, model="other"))
    monkeypatch.setenv("LLMCHAT_API_KEY", "wrong")
    with pytest.raises(LlmchatError, match="refused the key"):
        finish(RemoteModel(ModelOptions(server=url)))


def test_stopping_and_then_dying_mid_reply(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCHAT_API_KEY", KEY)
    with llama_server(tmp_path, 2**17) as server:  # a reply that fills this would take many minutes
        model, cancel = RemoteModel(ModelOptions(server=server.url)), threading.Event()
        for event in model.reply(asking(HI, logit_bias=LETTERS), Signals(cancel)):
            cancel.set()
            last = event
        assert last.text and last.stop_reason == "cancelled"

        command = [sys.executable, "-m", "llmchat", "--generate", "Hi", "--save", "--server", server.url]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command + [f"--logit-bias={bias}" for bias in LETTERS], **pipes) as client:
            start = client.stdout.read(10)  # so the server's one slot was freed by the cancel
            server.kill()
            shown, error = start + client.stdout.read().strip(), client.stderr.read()
    assert client.returncode == 1 and error.count("\n") == 1 and "closed the connection" in error
    with Store.open() as store:
        question, reply = store.branch(store.conversation().id)
    assert (question.message.text, reply.message.text, reply.reply.stop_reason) == ("Hi", shown, None)
