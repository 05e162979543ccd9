"""Which matrices of a network change their tensor type, and how. The work happens as the rows are read."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, quants

from llmchat.core.weights.spec import Bytes, DeltaNet, Experts, Floats, Linear, Matrix, Network
from llmchat.core.weights.tensors import row_bytes

# The tensor types that the engine multiplies as they are stored: the keys of `FORMATS`, which is a layer above.
KERNEL_TYPES = (
    *("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS"),
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
    *("Q1_0", "Q2_0", "TQ2_0"),
)
FLOATS = ("F32", "F16", "BF16")
BLOCK = 32  # weights that share a scale, in Q8_0 and Q4_0
NEARLY_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # adding 0.5 would take this very number to 1
STEP = 2**16  # values converted at a time, so that the temporary arrays stay in the processor's cache


def _inner_parts(part: Any) -> Iterable[Any]:
    """Return the items of a tuple or the fields of a dataclass. `is_dataclass` would make each start slower."""
    if isinstance(part, tuple):
        return part
    return vars(part).values() if hasattr(part, "__dataclass_fields__") else ()


def matrices(part: object) -> list[Matrix]:
    """Return each matrix of a network, or of a part of one, once and in a fixed order."""
    found: dict[Matrix, None] = {}
    _add_matrices([part], found)
    return list(found)


def _add_matrices(parts: Iterable[object], found: dict[Matrix, None]) -> None:
    for part in parts:
        if isinstance(part, Matrix):
            found[part] = None
        elif part is not None:
            _add_matrices(_inner_parts(part), found)


def substitute(part: Any, new: Mapping[Any, Any]) -> Any:
    """Return a network, or a part of one, with matrices or linear layers replaced. A part without any stays as is."""
    if isinstance(part, Matrix) or (isinstance(part, Linear) and part in new):
        return new.get(part, part)
    inner = [substitute(one, new) for one in _inner_parts(part)]
    if all(map(operator.is_, inner, _inner_parts(part))):
        return part
    return tuple(inner) if isinstance(part, tuple) else replace(part, **dict(zip(vars(part), inner, strict=True)))


def resident(network: Network) -> list[Matrix]:
    """Return the matrices that stay in memory. Tables that are only looked up are read a row at a time."""
    tables = [network.embedding, network.layer_inputs.table if network.layer_inputs else None]
    return [matrix for matrix in matrices(network) if matrix is network.output or matrix not in tables]


def shares_read(network: Network) -> dict[Matrix, float]:
    """Return the share of each resident matrix that a token reads: all of it, unless it holds experts."""
    shares = dict.fromkeys(resident(network), 1.0)
    for layer in network.layers:
        if isinstance(ffn := layer.ffn, Experts):
            shares |= dict.fromkeys(matrices((ffn.gate, ffn.up, ffn.down)), ffn.chosen / ffn.count)
    return shares


def weights_per_token(network: Network) -> int:
    return round(sum(matrix.rows * matrix.columns * share for matrix, share in shares_read(network).items()))


def _sensitive(network: Network) -> Iterator[Matrix]:
    """Yield the small matrices whose errors grow: they choose experts, or say how fast a state decays."""
    for layer in network.layers:
        if isinstance(layer.ffn, Experts):
            yield from matrices((layer.ffn.router, layer.ffn.shared_gate))
        if isinstance(layer.mixer, DeltaNet):
            yield from matrices((layer.mixer.strength, layer.mixer.decay))


def conversions(network: Network, quant: str) -> dict[Matrix, Matrix]:
    """Map matrices to their converted ones: floats to `quant`, and types without a kernel to Q8_0."""
    q8, exact, new = GGMLQuantizationType.Q8_0, set(_sensitive(network)), {}
    for matrix in resident(network):
        if matrix.kind.name not in KERNEL_TYPES:
            new[matrix] = converted(matrix, q8)
        elif quant != "none" and matrix.kind.name in FLOATS and matrix not in exact and matrix.columns % BLOCK == 0:
            # The output matrix suffers most from rounding, so it keeps eight bits.
            new[matrix] = converted(matrix, q8 if matrix is network.output else GGMLQuantizationType[quant.upper()])
    return new


def _to_q8_0(values: Floats) -> Bytes:
    """Quantise as `quants.quantize` does, in half its time. A first start with safetensors waits for this."""
    blocks = values.reshape(-1, BLOCK)
    scales = np.abs(blocks.T, order="C").max(axis=0) / 127  # NumPy is slow to find the largest of a short row
    scaled = blocks * np.where(scales == 0, 0, 1 / scales)[:, None]
    scaled += np.copysign(NEARLY_HALF, scaled)  # so that cutting off the fraction rounds away from zero
    parts = (scales.astype(np.float16)[:, None], scaled.astype(np.int8))
    return np.hstack([part.view(np.uint8) for part in parts]).reshape(len(values), -1)


def converted(matrix: Matrix, kind: GGMLQuantizationType) -> Matrix:
    step = max(1, STEP // matrix.columns)
    quantise = _to_q8_0 if kind == GGMLQuantizationType.Q8_0 else partial(quants.quantize, qtype=kind)

    def read(start: int, stop: int) -> Bytes:
        rows = np.empty((stop - start, row_bytes(kind, matrix.columns)), np.uint8)
        with np.errstate(all="ignore"):  # damaged weights show as NaN logits, which the engine reports
            for first in range(start, stop, step):
                last = min(first + step, stop)
                rows[first - start : last - start] = quantise(matrix.floats(first, last))
        return rows

    return replace(matrix, kind=kind, read=read)
