"""The forward pass against NumPy, and its promise of identical bits. test_instruction_sets.py reruns this file."""

from contextlib import closing

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from tests.engine.networks import random_network, read
from tests.reference import reference_logits

SHAPES = {
    "llama": {},
    "every option": {"extras": True, "size": 24},
    "one key head": {"heads": 7, "kv_heads": 1, "size": 64},
    "wide heads": {"heads": 2, "kv_heads": 2, "size": 256},
}


def logits(net, tokens, *, threads=1, kv_bits=16):
    with closing(Engine(net, context=len(tokens), kv_bits=kv_bits, threads=threads)) as engine:
        return read(engine, tokens, rows=len(tokens))


@pytest.mark.parametrize("shape", SHAPES)
def test_logits_match_numpy_over_several_pages(shape):
    net, tokens = random_network(**SHAPES[shape]), np.random.default_rng(0).integers(101, size=300).tolist()
    np.testing.assert_allclose(logits(net, tokens), reference_logits(net, tokens), atol=0.01)  # the cache has 16 bits


@pytest.mark.parametrize("extras", [False, True])
def test_logits_are_the_same_bits_for_any_batches_threads_and_cache_state(extras):
    rng = np.random.default_rng(1)
    net = random_network(kinds=(Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.F16), width=256, size=64, extras=extras)
    tokens = rng.integers(101, size=400).tolist()
    expected = logits(net, tokens)
    assert np.corrcoef(expected.ravel(), reference_logits(net, tokens).ravel())[0, 1] > 0.998
    for threads in (1, 2, 5):
        with closing(Engine(net, context=500, threads=threads)) as engine:
            sequence = engine.sequence()
            for _ in range(25):
                done = sequence.rewind(tokens[: rng.integers(len(sequence.tokens) // 2, len(tokens))])
                count = min(int(rng.choice([1, 1, 2, 3, 4, 5, 9, 33, 300])), len(tokens) - done)
                rows = int(rng.integers(count + 1))
                (found,) = engine.run([Span(sequence, tokens[done : done + count], rows=rows)])
                np.testing.assert_array_equal(found, expected[done + count - rows : done + count])
                left_behind = rng.integers(101, size=rng.integers(40)).tolist()
                engine.run([Span(sequence, left_behind, rows=0)])


@pytest.mark.parametrize("kv_bits", [16, 8])
def test_a_tree_across_the_edge_of_a_page_gives_the_bits_of_its_paths(kv_bits):
    rng = np.random.default_rng(2)
    net, parents = random_network(extras=True, size=24), [-1, 0, 0, 1, 2, 3, 5, 4, 6]
    start, nodes, path = rng.integers(101, size=125).tolist(), rng.integers(101, size=9).tolist(), [0, 1, 3, 5, 6, 8]
    expected = logits(net, [*start, *(nodes[node] for node in path), 7], kv_bits=kv_bits)
    with closing(Engine(net, context=200, kv_bits=kv_bits, threads=1)) as engine:
        engine.run([Span(sequence := engine.sequence(), start, rows=0)])
        np.testing.assert_array_equal(engine.run([Span(sequence, nodes, parents, rows=9)])[0][path], expected[125:-1])
        sequence.keep(path)
        np.testing.assert_array_equal(engine.run([Span(sequence, [7])])[0], expected[-1:])
