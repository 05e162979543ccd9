"""Each tensor type's product against gguf's own dequantisation. test_instruction_sets.py reruns this file."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.cpu.kernels.matmul import BATCH, product_kernel
from llmchat.core.engine.cpu.kernels.rounding import TILE, Rounding, rounding_kernel
from llmchat.core.engine.cpu.plan import Plan
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.engine.cpu.weights import Weights, decode, strips
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.system.memory import allocate
from llmchat.core.values.events import ignore
from llmchat.core.weights.tensor_types import BLOCK_SIZES
from tests.engine.networks import HALVES, matrix_of, random_matrix
from tests.support import vectors

ROWS, COLUMNS = 37, 1280  # a ragged last strip, and a ragged last slab


def for_types(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.name)


every_type = for_types(FORMATS)
integer_types = for_types([kind for kind, format in FORMATS.items() if format.bits != 32])


def product(matrix, x, batch=BATCH):
    weights, pool, form = Weights([matrix]), ThreadPool(1), Rounding.of(FORMATS[matrix.kind])
    weights.fill(1, ignore)
    x, blocks = np.ascontiguousarray(x, np.float32), matrix.columns // form.columns
    rounded, plan = allocate((BATCH + TILE) * blocks * form.size, np.uint8), Plan()
    out = np.full((len(x), matrix.rows + 1), 7, np.float32)
    for start in range(0, len(x), batch):
        tokens = len(x[start : start + batch])
        plan.add(rounding_kernel(form), tokens, x[start:], rounded, blocks)
        arguments = (matrix.rows, matrix.columns, rounded, tokens, out[start:], matrix.rows + 1)
        plan.add(product_kernel(matrix.kind), strips(matrix), weights[matrix], *arguments)
    pool.run(plan)
    assert (out[:, -1] == 7).all(), "wrote past the last row"
    return out[:, :-1]


@every_type
def test_unit_vectors_give_back_every_weight(kind):
    matrix = random_matrix(np.random.default_rng(1), kind, ROWS, 512)
    np.testing.assert_allclose(product(matrix, np.eye(512)).T, matrix.floats(0, ROWS), rtol=1e-5, atol=1e-7)


@every_type
def test_any_batch_size_gives_the_same_bits_near_the_true_product(kind):
    rng = np.random.default_rng(2)
    matrix, x = random_matrix(rng, kind, ROWS, COLUMNS), rng.standard_normal((29, COLUMNS))
    x[5] = 0
    whole = product(matrix, x)
    np.testing.assert_allclose(whole, x @ matrix.floats(0, ROWS).T, atol=0.05)
    for batch in range(1, 2 * TILE + 2):
        np.testing.assert_array_equal(product(matrix, x, batch), whole)


def extreme_matrix(kind):
    block, size = BLOCK_SIZES[kind]
    patterns = [0x00, 0xFF, 0x80, 0x7F]
    data = np.repeat(np.uint8(patterns * 4), 256 // block * size).reshape(16, -1, size)
    fields = FORMATS[kind].layout
    if "scales" in fields:  # each extreme of the quants with each extreme of the scales
        start = sum(list(fields.values())[: list(fields).index("scales")])
        data[:, :, start : start + fields["scales"]] = np.repeat(patterns, 4)[:, None, None]
    if kind is Type.MXFP4:
        data[:, :, 0] = 128
    else:
        for offset in HALVES.get(kind.name, (0,)):
            data[:, :, offset : offset + 2] = np.float16([1]).view(np.uint8)
    return matrix_of(data, kind, 256)


@integer_types
def test_the_largest_quants_and_inputs_do_not_overflow(kind):
    matrix, x = extreme_matrix(kind), np.array([[1.0] * 256, [-1.0] * 256, [1.0, 1.0, -1.0, -1.0] * 64] * 3)
    for batch in (1, BATCH):
        np.testing.assert_allclose(product(matrix, x, batch), x @ matrix.floats(0, 16).T, rtol=1e-5, atol=0.1)


@integer_types
def test_no_input_overflows_the_largest_quants(kind):
    """Inputs of one sign and of every size, so that some round up as far as they can."""
    matrix = extreme_matrix(kind)
    x = np.random.default_rng(4).uniform(0.2, 1, (BATCH, 256)) * np.resize([1, -1], (BATCH, 1))
    expected = x @ matrix.floats(0, 16).T
    assert (abs(product(matrix, x) - expected) <= 0.005 * abs(x) @ abs(matrix.floats(0, 16).T)).all()


@every_type
def test_inputs_are_rounded_no_worse_than_to_bytes(kind):
    """As llama.cpp rounds them: to 127 steps of each block's largest. Real activations have such long tails."""
    rng = np.random.default_rng(5)
    matrix, x = random_matrix(rng, kind, ROWS, COLUMNS), rng.laplace(size=(40, COLUMNS))
    blocks = x.reshape(-1, FORMATS[kind].columns)
    step = abs(blocks).max(axis=1, keepdims=True) / 127
    weights, in_bytes = matrix.floats(0, ROWS).T, (np.round(blocks / step) * step).reshape(x.shape)
    assert (product(matrix, x) - x @ weights).std() < 1.02 * ((in_bytes - x) @ weights).std()


@every_type
def test_an_input_that_is_no_number_shows_in_the_result(kind):
    x = np.ones((2, 256))
    x[1, 77] = np.nan
    out = product(random_matrix(np.random.default_rng(3), kind, 3, 256), x)
    assert np.isfinite(out[0]).all() and np.isnan(out[1]).all()


def test_mxfp4_scales_of_any_size():
    """They are exponents, of which the first two make denormal floats."""
    data = np.random.default_rng(7).integers(0, 256, (200, 17), np.uint8)
    data[:, 0] = range(200)
    matrix, size = matrix_of(data, Type.MXFP4, 32), 2.0**30
    np.testing.assert_allclose(product(matrix, np.eye(32) * size).T, matrix.floats(0, 200) * size, rtol=1e-5)


@for_types([kind for kind, format in FORMATS.items() if format.columns == 32])
def test_rows_need_not_be_a_multiple_of_256(kind):
    """gpt-oss has 2,880 columns."""
    rng = np.random.default_rng(6)
    matrix, x = random_matrix(rng, kind, ROWS, 2880), rng.standard_normal((BATCH, 2880))
    whole = product(matrix, x)
    np.testing.assert_allclose(whole, x @ matrix.floats(0, ROWS).T, atol=0.05)
    np.testing.assert_array_equal(product(matrix, x[:9]), whole[:9])


@pytest.mark.parametrize("row", vectors("tensor_types"), ids=lambda row: row["type"])
def test_types_of_one_and_two_bits_equal_llama_cpps_dequantisation(row):
    (kind,) = (kind for kind in FORMATS if kind.name == row["type"])
    matrix = matrix_of(np.frombuffer(bytes.fromhex(row["row"]), np.uint8)[None], kind, 256)
    assert matrix.floats(0, 1)[0].tolist() == row["weights"]
    np.testing.assert_allclose(product(matrix, np.eye(256))[:, 0], row["weights"], rtol=1e-5)


@every_type
def test_embeddings_are_decoded_to_the_bits_that_gguf_gives(kind):
    matrix = random_matrix(np.random.default_rng(8), kind, 5, 512)
    assert decode(matrix.read(0, 5), kind).tobytes() == matrix.floats(0, 5).tobytes()
