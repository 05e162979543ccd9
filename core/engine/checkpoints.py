"""The positions that a sequence can be rewound to, if its network is recurrent or has a sliding window.

A recurrent state cannot be cut short, and a sliding window lets go of its old pages. So both are kept as they were
at a few positions: close together where edits, retries and next turns go back to, and far apart everywhere else.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

STEP = 256  # a checkpoint is made at each multiple of this
STRIDE = 2048  # those at a multiple of this stay for good, which bounds what any rewind has to read again
WINDOWS_IN_STRIDE = 8  # but they are at least this many windows apart, or the window would save nothing
SPARE = 3  # how many other checkpoints a sequence keeps, beside the needed ones
NEEDED = 2  # the checkpoints that an edit and a retry go back to
MARGIN = 8  # one is made this far before a prompt's end: the next turn often rewrites the opening of the reply
NEAR = 32  # tokens that cost about as much to read again as a checkpoint does to keep


def stride(window: int) -> int:
    """Return the distance between the checkpoints that stay for good."""
    return STRIDE * max(1, math.ceil(WINDOWS_IN_STRIDE * window / STRIDE))


def most(tokens: int, window: int) -> int:
    """Count the checkpoints that a sequence of this length can have."""
    return SPARE + NEEDED + tokens // stride(window)


class LastPrompt(NamedTuple):
    """The last prompt that a sequence was rewound to. Prefill while the user types makes it longer, step by step."""

    new_from: int = 0  # where its last message starts, as far as can be told
    end: int = 0
    answered: bool = False

    def followed_by(self, kept: int, end: int) -> "LastPrompt":
        """Return the next prompt, of which `kept` tokens are cached."""
        is_new_turn = self.answered and end > self.end + NEAR  # a retry or an edit adds little or nothing
        return LastPrompt(kept if is_new_turn else min(self.new_from, kept), end)


def due(start: int, end: int, prompt: LastPrompt) -> list[int]:
    """Return the checkpoints to make on the way from `start` to `end`, in order."""
    steps = range(start - start % STEP + STEP, end + 1, STEP)
    return sorted(position for position in {*steps, prompt.end - MARGIN} if start < position <= end)


def least_useful(positions: Iterable[int], window: int, prompt: LastPrompt, end: int) -> int | None:
    """Return the checkpoint to give up, if there are too many. Those that an edit and a retry need always stay.

    A checkpoint saves the tokens since the one before it, and is the likelier to be wanted the nearer it is to the end.
    """
    ordered = sorted(positions)
    needed = {ordered[bisect_right(ordered, max(0, place)) - 1] for place in (prompt.new_from, prompt.end - MARGIN)}
    worth = {
        position: (position - before) / (NEAR + end - position)
        for before, position in pairwise(ordered)
        if position % stride(window) and position not in needed
    }
    return min(worth, key=worth.__getitem__) if len(worth) > SPARE else None
