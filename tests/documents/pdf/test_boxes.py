import numpy as np
import pytest

from llmchat.core.documents.pdf.boxes import touch, with_any


@pytest.mark.parametrize("count", [0, 20, 900])
def test_skipping_distant_pairs_misses_no_box(count):
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 500, (2, count, 2))
    boxes, others = np.concatenate([corners, corners + rng.integers(0, 20, corners.shape)], axis=2)
    expected = [
        any(a <= right and left <= c and b <= bottom and top <= d for a, b, c, d in others.tolist())
        for left, top, right, bottom in boxes.tolist()
    ]
    assert with_any(boxes, others, touch).tolist() == expected
