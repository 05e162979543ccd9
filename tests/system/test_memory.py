"""Memory for the kernels."""

import sys

import numpy as np
import psutil
import pytest

from llmchat.core.system.memory import HUGE_PAGE, allocate


@pytest.mark.skipif(sys.platform != "linux", reason="only there does it ask for huge pages")
def test_an_array_in_huge_pages_takes_no_more_than_its_size():
    size, process = HUGE_PAGE + 2**16, psutil.Process()
    before = process.memory_info().rss
    arrays = [allocate(size, np.uint8, huge=True) for _ in range(32)]
    for array in arrays:
        assert array.ctypes.data % HUGE_PAGE == 0 and not array.any()
        array[:] = 1
    assert process.memory_info().rss - before < 1.3 * len(arrays) * size
