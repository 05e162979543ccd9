"""Recurrent mixers and experts against NumPy, and what they refuse. test_same_bits.py has them in batches and trees."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Linear
from tests.engine.hybrids import hybrid_network
from tests.engine.networks import matrix_of
from tests.engine.test_forward import logits
from tests.reference import reference_logits

TOKENS = np.random.default_rng(0).integers(101, size=230).tolist()
ROUTER_OF_38 = Linear(matrix_of(np.ones((38, 64), np.float32), Type.F32, 64))


def changed(net, index, part, **changes):
    layers = list(net.layers)
    layers[index] = replace(layers[index], **{part: replace(getattr(layers[index], part), **changes)})
    return replace(net, layers=tuple(layers))


@pytest.mark.parametrize(("count", "chosen"), [(37, 3), (2, 1), (8, 8), (130, 8)])
def test_logits_match_numpy(count, chosen):
    net = hybrid_network(attention=False, count=count, chosen=chosen)  # so that no F16 cache blurs a close choice
    np.testing.assert_allclose(logits(net, TOKENS, threads=2), reference_logits(net, TOKENS), atol=5e-4)


def test_experts_of_mixed_tensor_types():
    net = hybrid_network(kinds=(Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.F16), width=256, count=4, chosen=4)
    assert np.corrcoef(logits(net, TOKENS[:40]).ravel(), reference_logits(net, TOKENS[:40]).ravel())[0, 1] > 0.995


def test_an_expert_that_is_never_chosen_is_never_used():
    net = hybrid_network(attention=False)
    part = net.layers[1].ffn
    net = changed(net, 1, "ffn", choice_bias=np.float32([-9] * 20 + [0] * 17))
    spoilt = part.gate.matrix.floats(0, part.gate.rows).copy()
    spoilt[: 20 * 64] = np.nan
    assert np.array_equal(
        logits(changed(net, 1, "ffn", gate=Linear(matrix_of(spoilt, Type.F32, 64))), TOKENS), logits(net, TOKENS)
    )


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_router_of_no_numbers_is_reported_as_damage(layer, value):
    router = matrix_of(np.full((37, 64), value, np.float32), Type.F32, 64)
    with pytest.raises(LlmchatError, match="not a number"):
        logits(changed(hybrid_network(), layer, "ffn", router=Linear(router)), TOKENS)


@pytest.mark.parametrize(
    ("layer", "part", "changes", "words"),
    [
        (0, "ffn", {"chosen": 38}, "chooses 38 of 37"),
        (0, "ffn", {"chosen": 0}, "chooses 0 of 37"),
        (2, "ffn", {"router": replace(ROUTER_OF_38, bias=np.ones(37, np.float32))}, "bias of the matrix .* router"),
        (2, "ffn", {"router": ROUTER_OF_38}, "experts' gate matrix"),
        (1, "ffn", {"scales": np.ones(36, np.float32)}, "not 37 floats"),
        (0, "mixer", {"value_heads": 18}, "to output gate is"),
        (0, "mixer", {"key_heads": 4}, "not 1 to 8 for each"),
        (0, "mixer", {"key_size": 24}, "not multiples of 32"),
        (0, "mixer", {"key_size": 64}, "its convolution is"),
        (0, "mixer", {"decay_rate": np.ones(5, np.float32)}, "not 6 floats"),
        (0, "mixer", {"taps": np.ones((1100, 512), np.float32)}, "larger than 1 MiB"),
        (1, "mixer", {"taps": np.ones((1, 64), np.float32)}, "two or more rows"),
    ],
)
def test_sizes_are_checked_before_a_kernel_sees_them(layer, part, changes, words):
    with pytest.raises(LlmchatError, match=words):
        logits(changed(hybrid_network(), layer, part, **changes), TOKENS)
