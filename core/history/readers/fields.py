"""Taking values of the right kind out of JSON that may come from anyone."""

import base64
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from llmchat.core.errors import LlmchatError
from llmchat.core.history.parts import shallow
from llmchat.core.history.readers.sources import ImportSource
from llmchat.core.values.messages import File, Image, Role, ToolCall
from llmchat.core.values.openai_shape import ROLES, read_past_call
from llmchat.core.values.pictures import media_type

MAX_MESSAGES = 100_000
MAX_UPLOADS = 128 * 2**20  # in one conversation, which is held in memory whole
MAX_NUMBER = 2**53  # JSON is exact everywhere up to this
EARLIEST = 86_400.0  # a day into 1970, so that it is a date in every time zone
MILLISECONDS = 1e11  # as seconds, a larger time would lie past the year 5000

T = TypeVar("T")
JsonObject = dict[str, Any]
ReadUpload = Callable[[str, bytes], File | Image]  # from a file's name and content; raises LlmchatError

_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object", bool: "true or false"}
_ROLES: dict[str, Role] = {
    **ROLES,
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
}


@dataclass
class Context:
    """What the readers of one import share."""

    source: ImportSource
    read_upload: ReadUpload | None = None
    left_out: Counter[str] = field(default_factory=Counter)  # by a plural noun, such as "voice recordings"
    models: dict[str, bool] = field(default_factory=dict)  # whether each is on this machine
    room: int = MAX_UPLOADS  # bytes of uploads that the conversation being read may still take

    def uploaded_picture(self, name: str, id: str) -> list[Image]:
        return self.picture(name, self._upload(id))

    def uploaded_file(self, name: str, id: str) -> list[File | Image]:
        """Return an upload as a list of one attachment, or an empty list if it cannot be read."""
        if self.read_upload and (data := self._upload(id)):
            with suppress(LlmchatError):
                part = self.read_upload(name, data)
                self.room -= len(part.text) if isinstance(part, File) else 0  # a small file may hold much text
                return [part]
        self.left_out["attached files"] += 1
        return []

    def _upload(self, id: str) -> bytes | None:
        data = self.source.upload(id, self.room)
        self.room -= len(data or b"")
        return data

    def picture(self, name: str, data: bytes | None) -> list[Image]:
        """Return a list of one picture, or an empty list if it is missing or of an unknown kind."""
        if data and (kind := media_type(data)):
            return [Image(name, kind, data)]
        self.left_out["pictures that are not in the file, too large, or of an unknown kind"] += 1
        return []

    def unknown(self, kind: str) -> None:
        self.left_out[f"parts of the type {kind[:40]!r}"] += 1


def get(values: JsonObject, name: str, default: T) -> T:
    """Return a field, or `default` if it is missing. Raise unless it has the same type as `default`."""
    value: Any = values.get(name)
    if value is None:
        return default
    kind = type(default)
    if kind in _KINDS:
        if type(value) is not kind:
            raise LlmchatError(f'"{name}" must be {_KINDS[kind]}.')
    elif type(value) not in (int, kind) or not 0 <= value < MAX_NUMBER:
        raise LlmchatError(f'"{name}" must be {"a whole number" if kind is int else "a number"}, 0 or more.')
    return value  # type: ignore[no-any-return]


def get_object(values: JsonObject, *names: str) -> JsonObject:
    """Return the object at the end of a path of names, or an empty one."""
    for name in names:
        values = get(values, name, {})
    return values


def get_list(values: JsonObject, name: str, kind: type[T]) -> list[T]:
    items: list[Any] = get(values, name, [])
    if not all(type(item) is kind for item in items):
        raise LlmchatError(f'each item of "{name}" must be {_KINDS[kind]}.')
    return items


def get_role(values: JsonObject, name: str = "role") -> Role:
    """Return the role that a field names, in any program's word for it."""
    speaker = get(values, name, "")
    if (role := _ROLES.get(speaker.strip().lower())) is None:
        raise LlmchatError(f"its role is {speaker[:40]!r}; only system, user, assistant and tool can be imported.")
    return role


def get_time(values: JsonObject, name: str, default: float | None = None) -> float:
    """Read ISO 8601, seconds or milliseconds. A future time becomes now, or its conversation would stay the newest."""
    value = values.get(name)
    if not value:
        return default or time.time()
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        else:
            seconds = value / 1000 if value > MILLISECONDS else float(value)
    except (ValueError, TypeError, OverflowError):
        raise LlmchatError(f'"{name}" must be a time such as 2025-01-31T12:00:00Z.') from None
    return min(max(seconds, EARLIEST), time.time())


def from_base64(text: str) -> bytes | None:
    """Decode base64, bare or as a data: URL. Any other address gives None, since nothing is fetched."""
    try:
        return base64.b64decode(text.partition(",")[2] if text.startswith("data:") else text, validate=True)
    except ValueError:
        return None


def tool_call(name: str, arguments: object, id: str = "") -> ToolCall:
    """Build a tool call. Arguments that are no JSON object, such as a program's text, become its "input"."""
    return shallow(read_past_call({"id": id, "function": {"name": name or "tool", "arguments": arguments}}))


def check_count(messages: int) -> None:
    if messages > MAX_MESSAGES:
        raise LlmchatError(f"it holds {messages:,} messages, and the limit is {MAX_MESSAGES:,}.")


@contextmanager
def in_message(number: int) -> Iterator[None]:
    try:
        yield
    except LlmchatError as error:
        raise LlmchatError(f"message {number}: ", *error.args) from None
