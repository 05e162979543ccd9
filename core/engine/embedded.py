"""Tokens that bring their own embedding, such as those that stand for a part of a picture."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Self

import xxhash

if TYPE_CHECKING:  # resume.py must do without numpy
    from llmchat.core.weights.spec import Floats

FIRST_ID = 2**30  # past every vocabulary
FIRST_UNCOUNTED_ID = 2**31  # ids stay below 2**32, for resume files

Axes = tuple[int, int, int]  # time, row and column


class Embedded(int):
    """A token with its own embedding. Its id is a hash of its content, so the prefix cache works for pictures too.

    The vector is asked for only when a pass reads the token, so a picture that is in the cache is never encoded.
    """

    vector: Callable[[], "Floats"]
    ahead: int  # how many of the tokens after it two-way layers let it see; they have to be in the same pass
    shift: Axes | None  # added to its position on each axis of RoPE

    def __new__(
        cls,
        identity: str,
        vector: Callable[[], "Floats"],
        *,
        ahead: int = 0,
        shift: Axes | None = None,
        counted: bool = True,
    ) -> Self:
        """Make a token. RoPE's position moves on only after a `counted` one, which its id tells the cache."""
        first = FIRST_ID if counted else FIRST_UNCOUNTED_ID
        token = super().__new__(cls, first + xxhash.xxh3_64_intdigest(identity.encode()) % FIRST_ID)
        token.vector, token.ahead, token.shift = vector, ahead, shift
        return token


def ahead_of(token: int) -> int:
    return token.ahead if isinstance(token, Embedded) else 0


def count_uncounted(tokens: Iterable[int]) -> int:
    return sum(token >= FIRST_UNCOUNTED_ID for token in tokens)
