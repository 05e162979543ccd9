"""Matrices made of other matrices' rows. Nothing is read until the rows are asked for."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from llmchat.core.weights.spec import Bytes, Matrix

_turned = threading.local()  # one matrix for each thread, in whatever order the rows of the experts are read


def in_memory(values: NDArray[np.float16] | NDArray[np.float32]) -> Matrix:
    kind = GGMLQuantizationType.F16 if values.dtype == np.float16 else GGMLQuantizationType.F32
    data = np.ascontiguousarray(values).view(np.uint8)
    return Matrix(kind, len(values), values.shape[1], lambda start, stop: data[start:stop])


def slice_rows(matrix: Matrix, first: int, rows: int) -> Matrix:
    return replace(matrix, rows=rows, read=lambda start, stop: matrix.read(first + start, first + stop))


def plus(matrix: Matrix, offset: float) -> Matrix:
    """Return a matrix with a number added to every weight."""

    def read(start: int, stop: int) -> Bytes:
        return (matrix.floats(start, stop) + np.float32(offset)).view(np.uint8)

    return replace(matrix, kind=GGMLQuantizationType.F32, read=read)


def alternating(matrix: Matrix, run: int) -> tuple[Matrix, Matrix]:
    """Split a matrix into the two whose rows alternate in it, `run` rows at a time."""

    def every_other_row(first: int) -> Matrix:
        def read(start: int, stop: int) -> Bytes:
            return np.ascontiguousarray(matrix.read(2 * start, 2 * stop)[first::2])

        return replace(matrix, rows=matrix.rows // 2, read=read)

    def every_other_run(first: int) -> Matrix:
        return stacked([slice_rows(matrix, start, run) for start in range(first, matrix.rows, 2 * run)])

    half = every_other_row if run == 1 else every_other_run
    return half(0), half(run)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Stack matrices of one shape and type, each below the last."""
    height = parts[0].rows

    def read(start: int, stop: int) -> Bytes:
        pieces = [
            parts[index].read(max(start - index * height, 0), min(stop - index * height, height))
            for index in range(start // height, (stop - 1) // height + 1)
        ]
        return np.concatenate(pieces)

    return replace(parts[0], rows=height * len(parts), read=read)


def each_transposed(matrix: Matrix, count: int) -> Matrix:
    """Transpose each of the `count` float matrices that are stacked in one."""
    height = matrix.rows // count
    return stacked([transposed(slice_rows(matrix, index * height, height)) for index in range(count)])


def transposed(matrix: Matrix) -> Matrix:
    """Transpose a float matrix. A thread reads it whole, and keeps it until its last row or another matrix is read."""

    def read(start: int, stop: int) -> Bytes:
        if getattr(_turned, "source", None) is not matrix:
            values = matrix.read(0, matrix.rows)
            turned = values.view(f"u{values.shape[1] // matrix.columns}").T
            _turned.source, _turned.rows = matrix, np.ascontiguousarray(turned).view(np.uint8)
        rows: Bytes = _turned.rows[start:stop]
        if stop == matrix.columns:
            _turned.source = _turned.rows = None
        return rows

    return Matrix(matrix.kind, matrix.columns, matrix.rows, read)
