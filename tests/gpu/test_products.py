"""Each tensor type's product on a card, against gguf's own dequantisation."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.rows import Rows
from llmchat.core.weights.spec import Linear
from tests.engine.networks import random_matrix
from tests.gpu.steps import run_steps
from tests.kernels.test_products import extreme_matrix, for_types

ROWS = 37  # the last strip is ragged


def product(gpu, matrix, *batches):
    x, out = Rows.named("x", matrix.columns), Rows.named("out", matrix.rows)
    return run_steps(gpu, [matrix], lambda do: do.linear(x, (Linear(matrix), out)), [{x: one} for one in batches], out)


def in_bytes(x):
    blocks = x.reshape(-1, 32)
    step = abs(blocks).max(axis=1, keepdims=True) / 127
    return (np.round(blocks / step) * step).reshape(x.shape)


@for_types(FORMATS)
def test_products_are_exact_for_rounded_inputs_and_the_same_for_any_batch(gpu, kind):
    rng = np.random.default_rng(2)
    matrix, x = random_matrix(rng, kind, ROWS, 768), in_bytes(rng.standard_normal((67, 768)))
    many, few, one = product(gpu, matrix, x, x[:19], x[:1])
    np.testing.assert_allclose(many, x @ matrix.floats(0, ROWS).T, atol=2e-5)
    np.testing.assert_array_equal(few, many[:19])
    np.testing.assert_array_equal(one, many[:1])


@pytest.mark.parametrize("columns", [32, 2880, 4352])
def test_rows_of_any_length_give_the_same_bits_for_any_batch(gpu, columns):
    """gpt-oss has 2,880 columns, and 4,352 are one chunk more than a workgroup takes at once."""
    rng = np.random.default_rng(6)
    matrix, x = random_matrix(rng, Type.Q8_0, ROWS, columns), rng.standard_normal((65, columns))
    many, few = product(gpu, matrix, x, x[:3])
    np.testing.assert_allclose(many, in_bytes(x) @ matrix.floats(0, ROWS).T, atol=2e-3)
    np.testing.assert_array_equal(few, many[:3])


@for_types([Type.Q8_0, Type.Q4_0, Type.Q6_K])
def test_the_largest_quants_and_inputs_do_not_overflow(gpu, kind):
    matrix, x = extreme_matrix(kind), np.array([[1.0] * 256, [-1.0] * 256, [1.0, 1.0, -1.0, -1.0] * 64, [0.0] * 256])
    np.testing.assert_allclose(*product(gpu, matrix, x), x @ matrix.floats(0, 16).T, rtol=1e-5, atol=0.1)


@for_types(FORMATS)
def test_a_token_gets_its_row_of_a_table_or_keeps_its_own(gpu, kind):
    table, x = random_matrix(np.random.default_rng(3), kind, ROWS, 512), Rows.named("x", 512)
    (found,) = run_steps(gpu, [table], lambda do: do.look_up(table, out=x), [{x: np.ones((3, 512))}], x, [36, -1, 1])
    np.testing.assert_allclose(found, [*table.floats(36, 37), np.ones(512), *table.floats(1, 2)], rtol=1e-5, atol=1e-7)
