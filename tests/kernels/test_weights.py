"""Loading matrices into the kernels' arrangement."""

import threading
import time
import tracemalloc

import numpy as np
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.cpu import weights as weights_module
from llmchat.core.engine.cpu.kernels.interleaving import interleaving_kernel
from llmchat.core.engine.cpu.weights import Weights
from llmchat.core.values.events import ignore
from llmchat.core.weights.spec import Matrix


def test_a_large_matrix_is_loaded_without_a_second_copy():
    """NumPy reports its arrays to tracemalloc; the weights' own room is mapped, and so is not counted."""
    rows = 32_000  # whole strips on every CPU, so that none is filled up with zeros
    matrix = Matrix(Type.Q8_0, rows, 2048, lambda start, stop: np.ones((stop - start, 2176), np.uint8))
    assert interleaving_kernel(matrix.kind).address
    tracemalloc.start()
    try:
        weights = Weights([matrix])
        weights.fill(2, ignore)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert weights[matrix].min() == 1
    assert peak < weights.size / 50


def test_touching_the_memory_early_overwrites_no_weight(monkeypatch):
    """The first piece is touched late, and the others not at all, as when the weights' turn comes at once."""
    begun, touch = threading.Event(), weights_module._touch

    def slowly(piece):
        begun.set()
        time.sleep(0.2)
        return touch(piece)

    monkeypatch.setattr(weights_module, "TOUCH_PIECE", 8192)
    monkeypatch.setattr(weights_module, "_touch", slowly)
    matrix = Matrix(Type.Q8_0, 64, 2048, lambda start, stop: np.ones((stop - start, 2176), np.uint8))
    assert interleaving_kernel(matrix.kind).address
    weights = Weights([matrix])
    weights.touch(1)
    begun.wait()
    weights.fill(1, ignore)
    time.sleep(0.3)
    assert weights[matrix].min() == 1
