"""Arrays of boxes. Each row is left, top, right and bottom, in points from the top left of the upright page."""

from collections.abc import Callable

import numpy as np

from llmchat.core.documents.pdf.bulk import Flags, Floats

LEFT, TOP, RIGHT, BOTTOM = range(4)

_PAIRS_AT_ONCE = 20_000
_BOXES_IN_A_BAND = 128


class Frame:
    """The page, turned clockwise by quarters so that most of its text is upright."""

    def __init__(self, crop_box: tuple[float, float, float, float], quarters: int) -> None:
        left, bottom, right, top = crop_box
        self.quarters = quarters
        self.width, self.height = (top - bottom, right - left) if quarters % 2 else (right - left, top - bottom)
        # From PDF's coordinates, in which y grows upwards. A point is the row (x, y, 1).
        self.matrix: Floats = np.array(
            [
                [[1, 0], [0, -1], [-left, top]],
                [[0, 1], [1, 0], [-bottom, -left]],
                [[-1, 0], [0, 1], [right, -bottom]],
                [[0, -1], [-1, 0], [top, right]],
            ][quarters],
            float,
        )


def moved_points(points: Floats, matrix: Floats) -> Floats:
    moved: Floats = points @ matrix[:2] + matrix[2]
    return moved


def moved(corners: Floats, matrix: Floats) -> Floats:
    """Return the boxes after the transform. Each row of `corners` is x and y of two opposite corners."""
    one, other = moved_points(corners[:, :2], matrix), moved_points(corners[:, 2:], matrix)
    return np.concatenate([np.minimum(one, other), np.maximum(one, other)], axis=1)


def widths(boxes: Floats) -> Floats:
    return boxes[..., RIGHT] - boxes[..., LEFT]


def heights(boxes: Floats) -> Floats:
    return boxes[..., BOTTOM] - boxes[..., TOP]


def middles(boxes: Floats, axis: int) -> Floats:
    """Return the centres' x for the axis 0, and their y for 1."""
    return (boxes[..., axis] + boxes[..., axis + 2]) / 2


def shared(one: Floats, other: Floats, axis: int) -> Floats:
    """Return the length over which the boxes overlap along the axis. It is negative where they do not."""
    length: Floats = np.minimum(one[..., axis + 2], other[..., axis + 2]) - np.maximum(one[..., axis], other[..., axis])
    return length


def touch(one: Floats, other: Floats) -> Flags:
    return (shared(one, other, 0) >= 0) & (shared(one, other, 1) >= 0)


def centred_in(inner: Floats, outer: Floats) -> Flags:
    x, y = middles(inner, 0), middles(inner, 1)
    return (outer[..., LEFT] <= x) & (x <= outer[..., RIGHT]) & (outer[..., TOP] <= y) & (y <= outer[..., BOTTOM])


def with_any(boxes: Floats, others: Floats, test: Callable[[Floats, Floats], Flags]) -> Flags:
    """Return for each box whether the test holds between it and any of the others. Both may have further columns.

    The test must fail for two boxes of which one lies wholly above the other, since most such pairs are skipped.
    """
    found = np.zeros(len(boxes), bool)
    if not len(others):
        return found
    if len(boxes) * len(others) <= _PAIRS_AT_ONCE:
        return np.any(test(boxes[:, None], others[None]), axis=1, out=found)
    from_the_top = np.argsort(boxes[:, TOP])
    for start in range(0, len(boxes), _BOXES_IN_A_BAND):
        band = from_the_top[start : start + _BOXES_IN_A_BAND]
        own = boxes[band]
        near = others[(others[:, BOTTOM] >= own[0, TOP]) & (others[:, TOP] <= own[:, BOTTOM].max())]
        found[band] = test(own[:, None], near[None]).any(axis=1)
    return found
