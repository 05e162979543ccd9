"""Where a sequence can go back to, if its network forgets.

A recurrent state cannot be cut short, and a sliding window lets go of its old pages. So both are kept as they were
at a few positions: close together where edits, retries and next turns go back to, and far apart everywhere else.
"""

from collections.abc import Iterable
from itertools import pairwise

STEP = 256  # one is made at each multiple of this
STRIDE = 2048  # those at a multiple of this stay for good, which bounds what any rewind has to read again
WINDOWS_IN_STRIDE = 8  # but they are at least this many windows apart, or the window would save nothing
SPARE = 3  # how many others a sequence keeps, beside the one for a retry
MARGIN = 8  # one is made this far before a prompt's end: the next turn often rewrites the opening of the reply
NEAR = 32  # tokens that cost about as much to read again as a checkpoint does to keep


def stride(window: int) -> int:
    return STRIDE * max(1, -(-WINDOWS_IN_STRIDE * window // STRIDE))


def most(tokens: int, window: int) -> int:
    """How many a sequence of this length can have."""
    return SPARE + 1 + tokens // stride(window)


def due(start: int, end: int, prompt_end: int) -> list[int]:
    """Those to make on the way from `start` to `end`, in order."""
    steps = range(start - start % STEP + STEP, end + 1, STEP)
    return sorted(position for position in {*steps, prompt_end - MARGIN} if start < position <= end)


def least_useful(positions: Iterable[int], window: int, prompt_end: int, end: int) -> int | None:
    """The one to give up, if there are too many.

    A checkpoint saves the tokens since the one before it, and is the likelier to be wanted the nearer it is to the
    end of the prompt or of the sequence. The one that a retry needs always stays.
    """
    ordered = sorted(positions)
    for_retry = max(position for position in ordered if position <= max(0, prompt_end - MARGIN))
    worth = {
        position: (position - before) / (NEAR + min(abs(prompt_end - position), end - position))
        for before, position in pairwise(ordered)
        if position % stride(window) and position != for_retry
    }
    return min(worth, key=worth.__getitem__) if len(worth) > SPARE else None
