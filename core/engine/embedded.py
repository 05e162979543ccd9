"""Tokens that stand for a part of a picture. They bring their own embedding."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import xxhash

if TYPE_CHECKING:  # resume.py must do without numpy
    from llmchat.core.weights.spec import Floats

FIRST_ID = 2**30  # past every vocabulary; ids stay below 2**31


class Embedded(int):
    """Its id comes from what it shows, so the cache knows a picture again as it knows a text.

    The vector is asked for only when a pass reads the token, so a picture that is in the cache is never encoded.
    """

    vector: Callable[[], "Floats"]

    def __new__(cls, identity: str, vector: Callable[[], "Floats"]) -> Self:
        token = super().__new__(cls, FIRST_ID + xxhash.xxh3_64_intdigest(identity.encode()) % FIRST_ID)
        token.vector = vector
        return token
