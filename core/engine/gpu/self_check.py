"""A child process that lists the cards, or tries one: a faulty driver can crash or hang the process that uses it.

It prints one line of JSON. `choice.py` keeps the results.
"""

import dataclasses
import faulthandler
import json
import sys
import time
from contextlib import closing
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.cpu.device import Cpu
from llmchat.core.engine.device import Device
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.gpu.cards import Card, Speed, Verdict, list_cards
from llmchat.core.engine.gpu.device import Gpu
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError, OutOfMemoryError
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.spec import (
    Attention,
    DeltaNet,
    Experts,
    FeedForward,
    Floats,
    Layer,
    Linear,
    Matrix,
    Network,
    Norm,
    Rope,
)
from llmchat.core.weights.tensors import size_of

MOST_SECONDS = 300
WIDTH, HEAD_SIZE, VOCABULARY = 2048, 128, 1024
TIMED_LAYERS = 12  # 450 MB of weights, which is more than any cache holds
SMALLEST_WIDTH = 256  # for a software device, which is only checked
TOKENS = 130  # more than a page
MOST_DIFFERENCE = 0.05  # from the CPU's logits, as a share of their spread; rounding explains a third of it
SCALES = {Type.Q4_K: {"d": 1e-4, "dmin": 7.5e-4}, Type.Q6_K: {"d": 2e-5}, Type.Q8_0: {"d": 3e-4}}  # weights near 0.02


def random_matrix(random: np.random.Generator, kind: Type, rows: int, columns: int) -> Matrix:
    format, start = FORMATS[kind], 0
    data = np.frombuffer(bytearray(random.bytes(rows * columns // format.columns * format.size)), np.uint8)
    for field, size in format.layout.items():
        if field in SCALES[kind]:
            half = np.array([SCALES[kind][field]], np.float16)
            data.reshape(-1, format.size)[:, start : start + size] = half.view(np.uint8)
        start += size
    return Matrix(kind, rows, columns, lambda first, stop: data.reshape(rows, -1)[first:stop])


def random_network(width: int, layers: int) -> Network:
    """Make a network of Llama's kind, with the tensor types of the usual files. Its layers are copies of one."""
    random, heads, norm = np.random.default_rng(0), width // HEAD_SIZE, Norm(np.ones(width, np.float32), 1e-5)
    shapes = [(Type.Q4_K, rows, width) for rows in (width, width // 2, width // 2, width, 4 * width, 4 * width)]
    originals = [random_matrix(random, *shape) for shape in (*shapes, (Type.Q6_K, width, 4 * width))]
    rope = Rope(10000.0 ** -np.linspace(0, 1, HEAD_SIZE // 2), neighbours=False)

    def layer() -> Layer:
        q, k, v, out, *ffn = (Linear(dataclasses.replace(each, read=partial(each.read))) for each in originals)
        attention = Attention(q, k, v, out, heads, heads // 2, HEAD_SIZE, HEAD_SIZE**-0.5, rope)
        return Layer(norm, attention, norm, FeedForward(*ffn))

    table = random_matrix(random, Type.Q8_0, VOCABULARY, width)
    return Network(table, tuple(layer() for _ in range(layers)), norm, table, context=1024, identity="self-check")


def with_every_kind_of_layer(net: Network) -> Network:
    """Add a delta net and a mixture of experts. All experts are chosen, since rounding could tip a close choice."""
    random, width, norm, heads = np.random.default_rng(1), net.embedding.columns, net.output_norm, 2
    inner, head_norm = heads * HEAD_SIZE, Norm(np.ones(HEAD_SIZE, np.float32), norm.epsilon)

    def linear(rows: int, columns: int = width) -> Linear:
        return Linear(random_matrix(random, Type.Q8_0, rows, columns))

    taps, rates = random.uniform(-1, 1, (4, 3 * inner)).astype(np.float32), np.full(heads, -0.1, np.float32)
    projections = (linear(3 * inner), linear(inner), linear(heads), linear(heads), linear(width, inner))
    mixer = DeltaNet(*projections, taps, rates, rates, head_norm, heads, HEAD_SIZE, heads, HEAD_SIZE, tiled=False)
    experts = Experts(linear(2), linear(2 * inner), linear(2 * inner), linear(2 * width, inner), chosen=2)
    return dataclasses.replace(net, layers=(*net.layers, Layer(norm, mixer, norm, experts)))


def fault_of(gpu: Gpu, width: int) -> str:
    """Compare the card's logits with the CPU's, and with its own for a batch, a single token and a draft tree."""
    net, tokens = with_every_kind_of_layer(random_network(width, layers=1)), list(range(TOKENS))
    with (
        closing(Engine(net, context=net.context)) as cpu,
        closing(Engine(net, context=net.context, device=gpu)) as card,
    ):
        expected, found = (each.run([Span(each.sequence(), tokens, rows=4)])[0] for each in (cpu, card))
        sequence = card.sequence()
        card.run([Span(sequence, tokens[:-4], rows=0)])
        (tree,) = card.run([Span(sequence, [0, *tokens[-4:-1]], parents=[-1, -1, 1, 2], rows=3)])
        sequence.keep([1, 2, 3])
        again: Floats = np.concatenate([tree, *card.run([Span(sequence, tokens[-1:])])])
    if not np.std(found - expected) < MOST_DIFFERENCE * np.std(expected):
        return "its results differ from the CPU's"
    return "" if np.array_equal(found, again) else "its results depend on the batch"


def speed_of(device: Device) -> Speed:
    net = random_network(WIDTH, TIMED_LAYERS)
    with closing(Engine(net, context=net.context, device=device)) as engine:
        sequence = engine.sequence()

        def seconds(tokens: int) -> float:
            began = time.perf_counter()
            engine.run([Span(sequence, [1] * tokens)])
            return time.perf_counter() - began

        prefill, decoding = min(seconds(192) / 192 for _ in range(3)), min(seconds(1) for _ in range(12))
    size = sum(map(size_of, matrices(net)))
    return Speed(prefill=size / prefill, decoding=size / decoding)


def verdict_on(card: Card) -> Verdict:
    try:
        gpu = Gpu(card.open())
        fault = fault_of(gpu, SMALLEST_WIDTH if card.software else WIDTH)
        speeds = (None, None) if fault or card.software else (speed_of(gpu), speed_of(Cpu()))
    except LlmchatError as error:
        return Verdict(fault=str(error).split(". ")[0], passing=isinstance(error, OutOfMemoryError))
    return Verdict(gpu.driver.identity, fault, *speeds)


def main() -> None:
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    results = [verdict_on(Card(**json.loads(sys.argv[1])))] if sys.argv[1:] else list_cards()
    print(f"\n{json.dumps([dataclasses.asdict(each) for each in results])}", flush=True)  # a driver may print too


if __name__ == "__main__":
    main()
