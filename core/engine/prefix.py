"""The common prefix of two runs of tokens. It has a file of its own because resume.py must do without numpy."""

from collections.abc import Sequence


def shared_start(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the tokens that both begin with. It compares slices, which is far quicker than a loop."""
    known, limit = 0, min(len(first), len(second))
    middle = limit
    while known < limit:
        if list(first[known:middle]) == list(second[known:middle]):
            known = middle
        else:
            limit = middle - 1
        middle = (known + limit + 1) // 2
    return known
