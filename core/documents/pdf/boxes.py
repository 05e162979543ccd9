"""Arrays of boxes. Each row is left, top, right and bottom, in points from the top left of the upright page."""

from collections.abc import Callable

import numpy as np

from llmchat.core.documents.pdf.bulk import Flags, Floats, Integers

LEFT, TOP, RIGHT, BOTTOM = range(4)

Test = Callable[[Floats, Floats], Flags]

_PAIRS_AT_ONCE = 100_000
_FEWEST_TO_HALVE = 16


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
    # NumPy is far faster along a few long rows than along many short ones.
    one, other = matrix[:2].T @ corners.T.astype(float).reshape(2, 2, -1) + matrix[2, :, None]
    return np.concatenate([np.minimum(one, other), np.maximum(one, other)]).T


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


def with_any(boxes: Floats, others: Floats, test: Test) -> Flags:
    """Return for each box whether the test holds between it and any of the others."""
    found = np.zeros(len(boxes), bool)
    if len(others):
        found[pairs(boxes, others, test)[0]] = True
    return found


def pairs(boxes: Floats, others: Floats, test: Test) -> tuple[Integers, Integers]:
    """Return the indices of each box and other box between which the test holds. Both may have further columns.

    The test must fail for boxes that do not touch, since most such pairs are skipped.
    """
    if len(boxes) * len(others) <= _PAIRS_AT_ONCE or len(boxes) <= _FEWEST_TO_HALVE:
        own, other = np.nonzero((boxes[:, TOP, None] <= others[:, BOTTOM]) & (boxes[:, BOTTOM, None] >= others[:, TOP]))
        holds = test(boxes[own], others[other]) if len(own) else own
        return own[holds], other[holds]
    # Halve the boxes along their longer extent, and compare each half only with the others that are near it.
    found = []
    for half in np.array_split(np.argsort(boxes[:, np.ptp(boxes[:, :2], axis=0).argmax()]), 2):
        some = boxes[half]
        near = np.flatnonzero(touch(others, np.concatenate([some[:, :2].min(axis=0), some[:, 2:4].max(axis=0)])))
        in_half, in_near = pairs(some, others[near], test)
        found.append((half[in_half], near[in_near]))
    own, other = map(np.concatenate, zip(*found, strict=True))
    return own, other
