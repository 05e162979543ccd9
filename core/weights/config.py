"""A model's numbers, under the names of transformers' config.json, each checked as it is taken."""

import reprlib
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from llmchat.core.weights.files import damaged


def is_positive(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 1e-30 < value < 1e31


@dataclass(frozen=True)
class Config:
    """A model's settings. A null counts as absent, and an absent value without a fallback is an error."""

    values: Mapping[str, Any]
    path: Path
    spellings: Mapping[str, str] = field(default_factory=dict)  # what the file calls a key, for messages

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def updated(self, values: Mapping[str, Any]) -> Self:
        """Return a config with these values on top. Nothing is copied, since each layer gets a config of its own."""
        return replace(self, values=ChainMap(dict(values), cast(dict[str, Any], self.values)))

    def checked(self, key: str, fallback: Any, wanted: str, fits: Callable[[Any], bool]) -> Any:
        value = fallback if self.get(key) is None else self.get(key)
        if value is None or not fits(value):
            found = "missing" if value is None else reprlib.repr(value)
            raise damaged(self.path, f"{self.spellings.get(key, key)} is {found}, but must be {wanted}")
        return value

    def count(self, key: str, fallback: int | None = None, *, low: int = 1, high: int = 2**31 - 1) -> int:
        def fits(value: Any) -> bool:
            return type(value) in (int, float) and low <= value <= high and value % 1 == 0

        return int(self.checked(key, fallback, f"a whole number from {low} to {high:,}", fits))

    def number(self, key: str, fallback: float | None = None) -> float:
        return float(self.checked(key, fallback, "a positive number", is_positive))

    def text(self, key: str, fallback: str | None = None) -> str:
        return str(self.checked(key, fallback, "text", lambda value: isinstance(value, str)))

    def table(self, key: str) -> dict[str, Any]:
        return dict(self.checked(key, {}, "an object", lambda value: isinstance(value, dict)))

    def items(self, key: str, length: int, fits: Callable[[Any], bool], fallback: list[Any] | None = None) -> list[Any]:
        def all_fit(value: object) -> bool:
            return isinstance(value, list) and len(value) == length and all(map(fits, value))

        return list(self.checked(key, fallback, f"a list of {length} valid values", all_fit))
