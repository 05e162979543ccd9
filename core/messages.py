"""A chat message, and the token ids that messages become."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Message:
    role: Role
    content: str


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    stop_ids: frozenset[int]  # any of these ends the reply
