"""The forward pass on a card: against NumPy and transformers, and its promise of identical bits."""

import io
import random
from contextlib import closing
from dataclasses import replace
from math import erf

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.gpu import cache_memory
from llmchat.core.engine.rows import Rows
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Linear, Norm
from tests.engine.hybrids import hybrid_network
from tests.engine.networks import matrix_of, random_network, read
from tests.engine.test_same_bits import CONTEXT, NETWORKS, compare_a_mix
from tests.gpu.steps import run_steps
from tests.reference import reference_logits
from tests.tiny_models import MODELS, write_gguf
from tests.weights.test_architectures import TOLERANCE, error

TOKENS = np.random.default_rng(0).integers(101, size=1200).tolist()
SHAPES = {
    "every option": {"extras": True, "size": 24},
    "one key head": {"heads": 7, "kv_heads": 1, "size": 64},
    "heads of 256": {"heads": 2, "kv_heads": 1, "size": 256},
    "wide heads": {"heads": 1, "kv_heads": 1, "size": 512},
}


def one_layer(**shape):
    net = random_network(**shape)
    return replace(net, layers=net.layers[:1])


@pytest.mark.parametrize(("kv_bits", "tolerance"), [(16, 0.01), (8, 0.1)])
@pytest.mark.parametrize("shape", SHAPES)
def test_logits_match_numpy_over_two_pages(gpu, shape, kv_bits, tolerance):
    net = (random_network if shape == "every option" else one_layer)(**SHAPES[shape])
    found = read(Engine(net, context=160, kv_bits=kv_bits, device=gpu), TOKENS[:160], rows=40)
    np.testing.assert_allclose(found, reference_logits(net, TOKENS[:160])[-40:], atol=tolerance)


@pytest.mark.parametrize(("count", "chosen"), [(37, 3), (300, 8)])
def test_recurrent_layers_and_experts_match_numpy(gpu, count, chosen):
    net = hybrid_network(attention=False, count=count, chosen=chosen)  # so that no F16 cache blurs a close choice
    net = replace(net, layers=net.layers[:2]) if count > 37 else net
    found = read(Engine(net, context=70, device=gpu), TOKENS[:70], rows=70)
    np.testing.assert_allclose(found, reference_logits(net, TOKENS[:70]), atol=5e-4)


@pytest.mark.parametrize("name", MODELS)
def test_each_family_matches_transformers(gpu, name, tmp_path):
    if name in ("llama3.2", "qwen3-yarn") and gpu.name.startswith("llvmpipe"):
        pytest.skip("its long prompt would take a software device minutes, and only the host's RoPE table differs")
    assert error(name, write_gguf(tmp_path / "model", MODELS[name]), device=gpu) < TOLERANCE


@pytest.mark.parametrize(("name", "kv_bits"), [*((name, 16) for name in NETWORKS), ("every option", 8)])
def test_any_mix_gives_the_bits_of_a_sequence_alone(gpu, card, name, kv_bits, monkeypatch):
    monkeypatch.setattr(cache_memory, "FIRST_BYTES", 0)  # so that each pool has to grow
    engine, alone = (Engine(NETWORKS[name](), context=CONTEXT, kv_bits=kv_bits, device=gpu) for _ in range(2))
    passes = 6 if card.software else 80
    assert compare_a_mix(engine, alone, random.Random(name), passes, monkeypatch) > passes


@pytest.mark.parametrize("parts", [4096, 20])
def test_pages_apart_or_together_give_the_same_bits(gpu, parts):
    """With too few parts for a page each, a workgroup takes several pages even when decoding."""
    engine = Engine(one_layer(heads=2, kv_heads=1), context=len(TOKENS), device=gpu)
    expected, sequence = read(engine, TOKENS[:1155], rows=5), engine.sequence()
    assert sequence.rewind(TOKENS[:1151]) == 1150
    engine._runner._buffers.part_count = parts
    (tree,) = engine.run([Span(sequence, [7, *TOKENS[1150:1154]], [-1, -1, 1, 2, 3], rows=4)])
    sequence.keep([1, 2, 3, 4])
    np.testing.assert_array_equal(np.vstack([tree, *engine.run([Span(sequence, TOKENS[1154:1155])])]), expected)


def test_the_tokens_of_a_picture_see_each_other_as_on_the_cpu(gpu):
    net = one_layer()
    net = replace(net, layers=(replace(net.layers[0], mixer=replace(net.layers[0].mixer, two_way=True)),))
    vectors = np.random.default_rng(1).standard_normal((20, 64), np.float32)
    picture = [Embedded(str(i), lambda i=i: vectors[i], ahead=19 - i) for i in range(20)]
    tokens = [*TOKENS[:120], *picture, 5]
    with closing(Engine(net, context=141, threads=1)) as cpu:
        expected = read(cpu, tokens, rows=30)
    np.testing.assert_allclose(read(Engine(net, context=141, device=gpu), tokens, rows=30), expected, atol=0.01)


def test_the_steps_of_encoders_match_numpy(gpu):
    rng, x, out = np.random.default_rng(2), Rows.named("x", 96), Rows.named("out", 32)
    weights, (scale, shift), data = (rng.standard_normal(shape, np.float32) for shape in ((32, 96), (2, 96), (3, 96)))
    layer = Linear(matrix_of(weights, Type.F32, 96), input_limits=(-1.0, 1.5), output_limits=(-3.0, 9.0))

    def write(do):
        do.norm(x, Norm(scale, 1e-5, shift))
        do.linear(x, (layer, out))
        do.activate(out, "exact gelu")

    normed = (data - data.mean(1, keepdims=True)) / np.sqrt(data.var(1, keepdims=True) + 1e-5) * scale + shift
    product = (normed.clip(-1, 1.5) @ weights.T).clip(-3, 9)
    expected = product * (1 + np.vectorize(erf)(product / 2**0.5)) / 2
    np.testing.assert_allclose(*run_steps(gpu, [layer.matrix], write, [{x: data}], out), expected, atol=1e-4)


def test_a_saved_state_holds_nothing_of_another_conversation(gpu):
    engine = Engine(random_network(kinds=(Type.Q8_0,)), context=200, device=gpu)

    def saved(sequence):
        engine.save_state(sequence, file := io.BytesIO())
        return file.getvalue()

    short, longer, shared = (engine.sequence() for _ in range(3))
    engine.run([Span(short, TOKENS[:9], rows=0)])
    clean = saved(short)
    short.rewind([])
    engine.run([Span(longer, TOKENS[:50], rows=0)])
    assert shared.rewind(TOKENS[:10]) == 9 and saved(shared) == clean and any(clean[8:])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_no_numbers_are_an_error(gpu, value):
    net = random_network(kinds=(Type.Q8_0,))
    net.layers[1].ffn_norm.weight[3] = value
    with pytest.raises(LlmchatError, match="damaged"):
        read(Engine(net, context=8, device=gpu), [1, 2])
