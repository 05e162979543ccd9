"""A chat message, and the token ids that messages become."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, cast, get_args

from llmchat.core.errors import LlmchatError
from llmchat.core.text import check_text

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Message:
    role: Role
    content: str


def as_message(message: Message | Mapping[str, str]) -> Message:
    """A message from a caller, checked."""
    fields = vars(message) if isinstance(message, Message) else message if isinstance(message, Mapping) else {}
    role, content = fields.get("role"), fields.get("content")
    if role not in get_args(Role) or not isinstance(content, str):
        raise LlmchatError("Each message needs a role (system, user or assistant) and text as its content.")
    return Message(cast(Role, role), check_text(content, "A message"))


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    stop_ids: frozenset[int]  # any of these ends the reply
