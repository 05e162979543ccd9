"""Measuring how deeply JSON nests, without recursion."""

from collections.abc import Iterator
from itertools import islice
from typing import Any


def json_levels(value: object) -> Iterator[list[Any]]:
    """Yield the objects and arrays at each depth, the outermost first."""
    level: list[Any] = [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        yield level
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]


def is_deeper_than(value: object, levels: int) -> bool:
    return any(islice(json_levels(value), levels, None))
