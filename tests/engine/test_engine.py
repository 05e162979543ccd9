"""What the engine keeps, saves and refuses."""

import io
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.base.errors import LlmchatError, PromptTooLongError
from llmchat.core.engine.engine import Engine
from llmchat.core.weights.spec import Rope
from tests.engine.networks import random_network

NET = random_network()
TOKENS = np.random.default_rng(0).integers(101, size=200).tolist()


@pytest.fixture
def engine():
    with closing(Engine(NET, context=131072, threads=1)) as engine:
        yield engine


def with_layer(**changes):
    return replace(NET, layers=(replace(NET.layers[0], **changes), *NET.layers[1:]))


def free_memory(monkeypatch, size):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=size))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))


@pytest.mark.parametrize(("again", "kept"), [([1, 2, 3, 4], 3), ([1, 2, 3], 2), ([1, 9, 3, 4], 1), ([1], 0), ([], 0)])
def test_rewind_keeps_the_shared_start_but_leaves_a_token_to_feed(engine, again, kept):
    engine.feed([1, 2, 3])
    assert engine.rewind(again) == kept
    assert engine.tokens == [1, 2, 3][:kept]


def test_a_saved_state_continues_with_the_same_bits(engine):
    engine.feed(TOKENS[:-1])
    engine.save_state(file := io.BytesIO())
    assert file.tell() == engine.state_size
    expected = engine.feed(TOKENS[-1:])
    for count in (199, 100):
        with closing(Engine(NET, context=200, threads=2)) as other:
            other.load_state(io.BytesIO(file.getvalue()), TOKENS[:count])
            np.testing.assert_array_equal(other.feed(TOKENS[count:]), expected)


def test_a_saved_state_holds_nothing_of_an_earlier_conversation(engine):
    engine.feed(TOKENS[:9])
    engine.save_state(clean := io.BytesIO())
    engine.feed(TOKENS[9:])
    engine.rewind(TOKENS[:10])
    engine.save_state(used := io.BytesIO())
    assert used.getvalue() == clean.getvalue()


def test_a_state_that_is_cut_short_is_not_used(engine):
    with pytest.raises(LlmchatError, match="cut short"):
        engine.load_state(io.BytesIO(bytes(100)), TOKENS)
    assert engine.tokens == []


@pytest.mark.parametrize("token", [-1, 101, 2**70, 1.0, "1", None])
def test_a_token_that_the_model_lacks_is_refused(engine, token):
    with pytest.raises(LlmchatError, match="0 to 100"):
        engine.feed([1, token])
    assert engine.tokens == []


def test_more_than_the_context_is_refused():
    with closing(Engine(NET, context=199, threads=1)) as engine, pytest.raises(PromptTooLongError):
        engine.feed(TOKENS)


@pytest.mark.parametrize(
    ("net", "fault"),
    [
        (replace(NET, layers=()), "no layers"),
        (replace(NET, kv_heads=3), "head counts"),
        (replace(NET, heads=8), "query matrix"),
        (replace(NET, head_size=1024), "head size"),
        (replace(NET, output_norm=NET.output_norm[:32]), "output norm"),
        (with_layer(down=NET.layers[0].up), "down matrix"),
        (with_layer(up=replace(NET.layers[0].up, kind=Type.Q4_K)), "multiple of 256"),
        (with_layer(up=replace(NET.layers[0].up, read=lambda a, b: np.zeros((1, 4), np.uint8))), "cut short"),
        (with_layer(qkv_bias=np.zeros(3, np.float32)), "bias"),
        (with_layer(rope=Rope(np.ones(9), neighbours=True)), "RoPE"),
    ],
)
def test_sizes_that_do_not_agree_never_reach_a_kernel(net, fault):
    with pytest.raises(LlmchatError, match=fault):
        Engine(net, context=8, threads=1)


@pytest.mark.parametrize("kind", [Type.F32, Type.Q8_0])
@pytest.mark.parametrize("norm", ["attention_norm", "ffn_norm"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_no_numbers_are_an_error(kind, norm, value):
    net = random_network(kinds=(kind,))
    getattr(net.layers[1], norm)[3] = value
    with closing(Engine(net, context=8, threads=1)) as engine, pytest.raises(LlmchatError, match="damaged"):
        engine.feed([1, 2])


def test_the_cache_grows_with_use_and_says_when_it_cannot(engine, monkeypatch):
    engine.feed(TOKENS[:128])
    assert engine.state_size == 128 * 3 * 2 * 2 * 32 * 2  # positions, layers, heads, key and value, padded size, F16
    free_memory(monkeypatch, 1000)
    with pytest.raises(LlmchatError, match=r"129 tokens needs .* MB .* --context"):
        engine.feed([1])
    assert engine.tokens == TOKENS[:128]


def test_a_model_that_does_not_fit_is_refused_with_the_sizes(monkeypatch):
    huge = replace(NET.embedding, rows=10**7)
    free_memory(monkeypatch, 10**9)
    with pytest.raises(LlmchatError, match="needs 2,560 MB of memory, but 1,000 MB"):
        Engine(replace(NET, embedding=huge, output=huge), context=8)


def test_closing_ends_the_threads():
    before = set(threading.enumerate())
    engine = Engine(NET, context=8, threads=3)
    team = set(threading.enumerate()) - before
    engine.close()
    for thread in team:
        thread.join(60)
    assert len(team) == 2 and not any(thread.is_alive() for thread in team)
    with pytest.raises(LlmchatError, match="closed"):
        engine.feed([1])
