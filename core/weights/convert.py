"""Which matrices of a network change their tensor type, and how. The work happens as the rows are read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, quants

from llmchat.core.weights.spec import Bytes, Layer, Matrix, Network
from llmchat.core.weights.tensors import row_bytes

# The tensor types that the engine multiplies as they are stored.
KERNEL_TYPES = (
    *("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS"),
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
)
STEP = 2**16  # values converted at a time, so that the temporary arrays stay in the processor's cache


def _own_matrices(holder: Network | Layer) -> dict[str, Matrix]:
    return {name: value for name, value in vars(holder).items() if isinstance(value, Matrix)}


def matrices(network: Network) -> list[Matrix]:
    """Each matrix once, in a fixed order."""
    holders: list[Network | Layer] = [network, *network.layers]
    return list(dict.fromkeys(matrix for holder in holders for matrix in _own_matrices(holder).values()))


def substitute(network: Network, new: Mapping[Matrix, Matrix]) -> Network:
    def changes(holder: Network | Layer) -> dict[str, Any]:
        return {name: new.get(matrix, matrix) for name, matrix in _own_matrices(holder).items()}

    layers = tuple(replace(layer, **changes(layer)) for layer in network.layers)
    return replace(network, layers=layers, **changes(network))


def resident(network: Network) -> list[Matrix]:
    """The matrices that the engine keeps in memory. It reads an untied embedding from the file, a row at a time."""
    return [matrix for matrix in matrices(network) if matrix is network.output or matrix is not network.embedding]


def weights_per_token(network: Network) -> int:
    return sum(matrix.rows * matrix.columns for matrix in resident(network))


def conversions(network: Network, quant: str) -> dict[Matrix, Matrix]:
    """With the quant "none", only types without a kernel change: to Q8_0, which loses next to nothing of them."""
    q8 = GGMLQuantizationType.Q8_0
    if quant == "none":
        return {matrix: converted(matrix, q8) for matrix in resident(network) if matrix.kind.name not in KERNEL_TYPES}
    return {  # the output matrix suffers most from rounding, so it keeps eight bits
        matrix: converted(matrix, q8 if matrix is network.output else GGMLQuantizationType[quant.upper()])
        for matrix in resident(network)
        if matrix.columns % 32 == 0
    }


def converted(matrix: Matrix, kind: GGMLQuantizationType) -> Matrix:
    step = max(1, STEP // matrix.columns)

    def read(start: int, stop: int) -> Bytes:
        rows = np.empty((stop - start, row_bytes(kind, matrix.columns)), np.uint8)
        with np.errstate(all="ignore"):  # damaged weights show as NaN logits, which the engine reports
            for first in range(start, stop, step):
                last = min(first + step, stop)
                rows[first - start : last - start] = quants.quantize(matrix.floats(first, last), kind)
        return rows

    return replace(matrix, kind=kind, read=read)
