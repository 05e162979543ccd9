"""The attention kernels alone, against NumPy in float64. test_instruction_sets.py reruns this file."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.cache_memory import PagePlace
from llmchat.core.engine.cpu.kernels.kv_format import KvFormat
from llmchat.core.engine.cpu.steps import CpuSteps
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels.tables import FULL, NO_NODE
from llmchat.core.engine.rows import Rows
from tests.engine.networks import random_network

TOKENS, HEADS = 280, 2
LAYER = random_network(heads=HEADS, kv_heads=1).layers[0].mixer


def attended(q, k, v, bits, **options):
    """Run the kernels on queries of (tokens, heads, size), and keys and values of (tokens, size)."""
    size = k.shape[1]
    layer, place = replace(LAYER, head_size=size, scale=size**-0.5, **options), PagePlace(FULL, 0, KvFormat(bits))
    buffers, batch = Buffers(), Batch(TOKENS, TOKENS, block_tokens=20)
    pages = np.zeros((3, place.size(layer)), np.uint8)
    batch.pages[1:4] = [page.ctypes.data for page in pages]
    batch.tokens[:] = [(position, NO_NODE, TOKENS, TOKENS - 1, 1, 1) for position in range(TOKENS)]
    batch.blocks[: TOKENS // 20] = [(first, 20) for first in range(0, TOKENS, 20)]
    rows = {name: Rows.named(name, array[0].size) for name, array in {"q": q, "k": k, "v": v, "out": q}.items()}
    for name, array in {"q": q, "k": k, "v": v}.items():
        buffers[rows[name]][:TOKENS] = array.reshape(TOKENS, -1)
    steps = CpuSteps(Inputs(), None, buffers, batch, 1, {layer: place}, {})
    steps.store(rows["k"], rows["v"], layer)
    steps.attend(rows["q"], layer, out=rows["out"])
    with closing(ThreadPool(1)) as pool:
        pool.run(steps.plan, {"tokens": TOKENS, "blocks": TOKENS // 20})
    return buffers[rows["out"]][:TOKENS].reshape(q.shape).copy()


def exact(q, k, v, window=TOKENS, sinks=(-np.inf,) * HEADS, two_way=False):
    age = np.arange(TOKENS)[:, None, None] - np.arange(TOKENS)
    scores = np.where((age < window) & (two_way | (age >= 0)), q @ k.T.astype(float) / np.sqrt(k.shape[1]), -np.inf)
    peaks = scores.max(axis=2, keepdims=True)
    weights = np.exp(scores - peaks)
    return weights @ v / (weights.sum(axis=2, keepdims=True) + np.exp(np.array(sinks)[:, None] - peaks))


def normal(size, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in ((TOKENS, HEADS, size), (TOKENS, size), (TOKENS, size))]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


WIDTHS = pytest.mark.parametrize(("bits", "tolerance"), [(16, 6e-4), (8, 0.025)])
OPTIONS = {
    "causal": {},
    "window": {"window": 70},
    "sinks": {"sinks": np.array([4, -1], np.float32)},
    "two-way": {"two_way": True},
}


@WIDTHS
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("size", [8, 64, 80, 128, 192, 512])
def test_attention_matches_numpy(size, options, bits, tolerance):
    q, k, v = normal(size)
    assert error(attended(q, k, v, bits, **OPTIONS[options]), exact(q, k, v, **OPTIONS[options])) < tolerance


@pytest.mark.parametrize("query_outlier", [0, 30])
@pytest.mark.parametrize("size", [64, 128])
def test_keys_with_large_outliers_are_as_exact_at_16_bits_as_in_half_precision(size, query_outlier):
    """Qwen2.5's biases put numbers in the hundreds into a few dimensions of every key, and tens into the queries."""
    q, k, v = normal(size)
    k[:, [size // 2 - 1, size - 2, size - 1]] += [120, -420, 60]
    q[:, :, size - 1] += query_outlier
    in_halves = exact(q, *(each.astype(np.float16).astype(np.float32) for each in (k, v)))
    assert error(attended(q, k, v, 16), exact(q, k, v)) < 1.2 * error(in_halves, exact(q, k, v))


def test_the_rotation_keeps_an_outlier_from_using_up_the_8_bits():
    q, k, v = normal(128)
    k[:, 5] += 60
    step = abs(k).max(axis=1, keepdims=True) / 127
    unrotated = exact(q, (k / step).round() * step, v)
    assert error(attended(q, k, v, 8), exact(q, k, v)) < 0.6 * error(unrotated, exact(q, k, v))


@WIDTHS
@pytest.mark.parametrize("factor", [0, 1e-3, 1e3])
def test_a_first_token_that_draws_the_weight_may_have_a_value_of_any_size(factor, bits, tolerance):
    q, k, v = normal(64)
    q[:, :, 0], k[0, 0], v[0] = 4, 12, v[0] * factor
    assert error(attended(q, k, v, bits), exact(q, k, v)) < 2 * tolerance


@WIDTHS
@pytest.mark.parametrize("size", [64, 512])
@pytest.mark.parametrize("magnitude", [1, 1.4426, 60_000])
def test_the_largest_sums_fit_their_words(size, magnitude, bits, tolerance):
    """Queries point along the keys, all weights are the largest, and all of a value's numbers are too."""
    q, k, v = (np.ones_like(each) for each in normal(size))
    k[0] = -1  # a sum that wrapped around would give this key the weight
    v[0], v[1:] = 0, magnitude
    assert error(attended(q, k, v, bits)[1:], exact(q, k, v)[1:]) < tolerance


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("which", range(3), ids=["query", "key", "value"])
def test_a_damaged_number_shows_in_the_output(which, bits):
    inputs = normal(64)
    inputs[which][200, ..., 3] = np.nan
    assert np.isnan(attended(*inputs, bits)[200]).any()
