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

from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import BusyError, LlmchatError, PromptTooLongError
from llmchat.core.system import memory
from llmchat.core.weights.spec import InputGate, LayerInputs, Linear, Norm, Rope
from tests.engine.networks import random_network, read

NET = random_network()
FFN = NET.layers[0].ffn
TOKENS = np.random.default_rng(0).integers(101, size=200).tolist()


@pytest.fixture
def engine():
    with closing(Engine(NET, context=131072, threads=1)) as engine:
        yield engine


def with_layer(**changes):
    return replace(NET, layers=(replace(NET.layers[0], **changes), *NET.layers[1:]))


def with_mixer(**changes):
    return with_layer(mixer=replace(NET.layers[0].mixer, **changes))


def with_up(**changes):
    return with_layer(ffn=replace(FFN, up=Linear(replace(FFN.up.matrix, **changes))))


def holding(engine, tokens):
    sequence = engine.sequence()
    engine.run([Span(sequence, tokens, rows=0)])
    return sequence


def saved(engine, sequence):
    engine.save_state(sequence, file := io.BytesIO())
    assert file.tell() == engine.state_size(sequence)
    return file.getvalue()


def free_memory(monkeypatch, size):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=size))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))


@pytest.mark.parametrize(("again", "kept"), [([1, 2, 3, 4], 3), ([1, 2, 3], 2), ([1, 9, 3, 4], 1), ([1], 0), ([], 0)])
def test_rewind_keeps_the_shared_start_but_leaves_a_token_to_feed(engine, again, kept):
    sequence = holding(engine, [1, 2, 3])
    assert sequence.rewind(again) == kept
    assert sequence.tokens == [1, 2, 3][:kept]


@pytest.mark.parametrize("extras", [False, True])
def test_a_saved_state_continues_with_the_same_bits(extras):
    net = random_network(extras=extras)
    with closing(Engine(net, context=131072, threads=1)) as engine:
        state, expected = saved(engine, holding(engine, TOKENS[:-1])), read(engine, TOKENS)
    for count in (199, 100):
        with closing(Engine(net, context=200, threads=2)) as other:
            other.load_state(sequence := other.sequence(), io.BytesIO(state), TOKENS[:-1])
            assert sequence.rewind(TOKENS[: count + 1]) == count
            np.testing.assert_array_equal(other.run([Span(sequence, TOKENS[count:])])[0], expected)


def test_8_bits_halve_a_saved_state_and_change_the_fingerprint():
    net, sizes, fingerprints = random_network(size=128), [], set()
    for kv_bits in (16, 8):
        with closing(Engine(net, context=200, kv_bits=kv_bits, threads=1)) as engine:
            sizes.append(len(saved(engine, holding(engine, TOKENS))))
            fingerprints.add(engine.fingerprint)
    assert 0.5 <= sizes[1] / sizes[0] < 0.51 and len(fingerprints) == 2


@pytest.mark.parametrize("kv_bits", [16, 8])
@pytest.mark.parametrize("extras", [False, True])
def test_a_saved_state_holds_nothing_of_another_conversation(extras, kv_bits):
    with closing(Engine(random_network(extras=extras), context=200, kv_bits=kv_bits, threads=1)) as engine:
        clean = saved(engine, holding(engine, TOKENS[:9]))
        longer, sequence = holding(engine, TOKENS), engine.sequence()
        whole = saved(engine, longer)
        assert sequence.rewind(TOKENS[:10]) == 9
        assert saved(engine, sequence) == clean
        assert saved(engine, longer) == whole


def test_a_state_that_is_cut_short_is_not_used(engine):
    state, sequence = saved(engine, holding(engine, TOKENS)), engine.sequence()
    with pytest.raises(LlmchatError, match="cut short"):
        engine.load_state(sequence, io.BytesIO(state[:100]), TOKENS)
    assert sequence.tokens == []


@pytest.mark.parametrize("token", [-1, 101, 2**70, 1.0, "1", None])
def test_a_token_that_the_model_lacks_is_refused(engine, token):
    first, second = engine.sequence(), engine.sequence()
    with pytest.raises(LlmchatError, match="0 to 100"):
        engine.run([Span(first, TOKENS), Span(second, [1, token])])
    assert first.tokens == second.tokens == []


def test_a_token_may_bring_its_own_embedding(engine):
    brought = Embedded("a patch of a picture", lambda: NET.embedding.floats(7, 8)[0])
    np.testing.assert_array_equal(read(engine, [1, brought, 2]), read(engine, [1, 7, 2]))
    state, sequence = saved(engine, holding(engine, [1, brought])), engine.sequence()
    engine.load_state(sequence, io.BytesIO(state), [1, int(brought)])
    assert sequence.rewind([1, brought, 2]) == 2


def test_the_hidden_rows_are_those_that_the_logits_came_from(engine):
    outputs = engine.forward(
        [Span(engine.sequence(), TOKENS[:count], rows=rows) for count, rows in ((5, 2), (9, 0), (200, 70))]
    )
    read(engine, [1])
    assert [len(output.hidden) for output in outputs] == [2, 0, 70]
    for expected, rows in outputs:
        np.testing.assert_allclose(rows @ NET.output.floats(0, 101).T, expected, atol=1e-4)


def test_more_than_the_context_is_refused():
    with closing(Engine(NET, context=199, threads=1)) as engine, pytest.raises(PromptTooLongError):
        read(engine, TOKENS)


@pytest.mark.parametrize(
    ("net", "fault"),
    [
        (replace(NET, layers=()), "no layers"),
        (random_network(kv_heads=3), "head counts"),
        (with_mixer(heads=8), "to query is"),
        (random_network(size=1024), "head size"),
        (replace(NET, output_norm=Norm(np.ones(32, np.float32), 1e-5)), "its norm is"),
        (with_layer(ffn=replace(FFN, down=FFN.up)), "from gate to h is"),
        (with_up(kind=Type.Q4_K), "multiple of 256"),
        (with_up(read=lambda a, b: np.zeros((1, 4), np.uint8)), "cut short"),
        (with_mixer(query=replace(NET.layers[0].mixer.query, bias=np.zeros(3, np.float32))), "bias"),
        (with_mixer(rope=Rope(np.ones(9), neighbours=True)), "RoPE"),
        (with_mixer(key=None), "no key matrix"),
        (with_mixer(sinks=np.zeros(3, np.float32)), "sinks"),
        (with_mixer(gate=FFN.up), "to output gate is"),
        (with_mixer(cache_layer=0, key=None, value=None), "reads the cache"),
        (with_layer(input_gate=InputGate(FFN.up, FFN.down, NET.output_norm)), "input gate"),
        (replace(NET, layer_inputs=LayerInputs(NET.embedding, FFN.up, NET.output_norm)), "table of layer inputs"),
    ],
)
def test_sizes_that_do_not_agree_never_reach_a_kernel(net, fault):
    with pytest.raises(LlmchatError, match=fault):
        Engine(net, context=8, threads=1)


@pytest.mark.parametrize("kind", [Type.F32, Type.Q8_0])
@pytest.mark.parametrize("norm", ["mixer_norm", "ffn_norm"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_no_numbers_are_an_error(kind, norm, value):
    net = random_network(kinds=(kind,))
    getattr(net.layers[1], norm).weight[3] = value
    with closing(Engine(net, context=8, threads=1)) as engine, pytest.raises(LlmchatError, match="damaged"):
        read(engine, [1, 2])


def test_the_cache_grows_with_use_and_says_when_it_cannot(engine, monkeypatch):
    full, other = holding(engine, TOKENS[:128]), holding(engine, [1])
    page = 128 * 3 * 2 * 2 * (32 * 2 + 4)  # positions, layers, heads, key and value, padded size in shorts and a scale
    assert engine.state_size(full) == page + 8
    free_memory(monkeypatch, 1000)
    with pytest.raises(BusyError, match=r"129 tokens needs .* MB .* context"):
        engine.run([Span(other, [2]), Span(full, [1])])
    assert (full.tokens, other.tokens) == (TOKENS[:128], [1])
    assert engine.capacity() == 256
    engine.run([Span(other, [2])])


def test_memory_is_measured_where_windows_cannot_tell_its_swap(engine, monkeypatch):
    def without_counters():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    monkeypatch.setattr(psutil, "swap_memory", without_counters)
    assert read(engine, TOKENS).shape == (1, 101)


def test_a_mac_counts_the_memory_that_it_can_compress(monkeypatch):
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9, wired=4e9, available=1e9))
    assert 50e9 < memory.free() < 60e9


def test_a_model_that_does_not_fit_is_refused_with_the_sizes(monkeypatch):
    huge = replace(NET.embedding, rows=10**7)
    free_memory(monkeypatch, 10**9)
    with pytest.raises(LlmchatError, match="needs 2,560 MB of memory, but 1,000 MB"):
        Engine(replace(NET, embedding=huge, output=huge), context=8)


def test_closing_ends_the_threads():
    before = set(threading.enumerate())
    engine = Engine(NET, context=8, threads=3)
    pool = set(threading.enumerate()) - before
    engine.close()
    for thread in pool:
        thread.join(60)
    assert len(pool) == 2 and not any(thread.is_alive() for thread in pool)
    with pytest.raises(LlmchatError, match="closed"):
        read(engine, [1])


@pytest.mark.parametrize("length", [0, 32, 64])
def test_what_other_kernels_left_in_the_scratch_memory_cannot_reach_a_tree(engine, length):
    """The tree starts a new vector of slots, in which the page has no key."""
    sequence = holding(engine, TOKENS[:length]) if length else engine.sequence()
    tree = Span(sequence, [1, 2, 3], [-1, 0, 0], rows=3)
    (expected,) = engine.run([tree])
    sequence.keep([])
    engine.device.pool._scratch[:] = 255  # as floats, these are not numbers
    np.testing.assert_array_equal(engine.run([tree])[0], expected)
