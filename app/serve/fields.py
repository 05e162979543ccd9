"""Reading a request's JSON so that no field is passed over: what is left at the end is refused."""

from collections.abc import Iterator
from typing import Any, TypeVar

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line

T = TypeVar("T")
Json = dict[str, Any]

# Fields that never change a reply here, and that any API therefore accepts.
HARMLESS = frozenset(
    {
        # They name a user, or tune a vendor's billing, records, caches and hosted tools.
        *("user", "metadata", "client_metadata", "safety_identifier", "service_tier", "inference_geo", "speed"),
        *("store", "prediction", "cache_control", "prompt_cache_key", "prompt_cache_retention"),
        *("prompt_cache_options", "max_tool_calls"),
        # No local model has such a switch, and the sampler that this tunes is off.
        *("verbosity", "xtc_threshold"),
        # They choose what is reported beside a reply.
        *("stream_options", "timings_per_token", "return_progress", "sse_ping_interval", "response_fields"),
        # They tune how ollama or llama-server load, cache and run a model. We never shift a context.
        *("cache_prompt", "id_slot", "n_cache_reuse", "t_max_prompt_ms", "n_keep", "n_discard", "shift", "keep_alive"),
        *("num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "low_vram", "f16_kv"),
        *("use_mmap", "use_mlock", "draft_num_predict", "penalize_newline"),
    }
)

_KINDS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


class Refusal(LlmchatError):
    """An error with its HTTP status. Any other `LlmchatError` is a 400."""

    def __init__(self, *words: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(*words)
        self.status, self.param, self.code = status, param, code


class Fields:
    """One JSON object. A field that is null counts as absent."""

    def __init__(self, values: object, place: str = "", *, size: int = 0) -> None:
        if not isinstance(values, dict):
            raise Refusal(f"{place or 'The body'} must be a JSON object.", param=place or None)
        self._values = {name: value for name, value in values.items() if value is not None}
        self._prefix = f"{place}." if place else ""
        self.size = size  # bytes, if it is a whole body

    def take_any(self, name: str) -> Any:
        return self._values.pop(name, None)

    def take(self, name: str, kind: type[T]) -> T | None:
        value = self.take_any(name)
        if value is None or type(value) is kind:
            return value
        raise self.wrong(name, f"must be {_KINDS[kind]}")

    def need(self, name: str, kind: type[T]) -> T:
        value = self.take(name, kind)
        if value is None:
            raise self.wrong(name, "is missing")
        return value

    def number(self, name: str, low: int, high: int) -> int | None:
        value = self.take(name, int)
        if value is not None and not low <= value <= high:
            raise self.wrong(name, f"must be from {low} to {high}")
        return value

    def choice(self, name: str, *allowed: object) -> Any:
        """Take a field of which only some values can be honoured."""
        value = self.take_any(name)
        if value is not None and value not in allowed:
            raise self.wrong(name, f"cannot be {one_line(repr(value), 60)} on this server")
        return value

    def inner(self, name: str) -> "Fields":
        return Fields(self.take(name, dict) or {}, self._prefix + name)

    def rest(self) -> Json:
        """Return the fields that have not been taken."""
        return self._values

    def each(self, name: str, *, text_as: dict[str, str] | None = None, text_in: str = "text") -> Iterator["Fields"]:
        """Yield the objects of an array. With `text_as`, a string stands for that object with itself in `text_in`."""
        if text_as is not None and isinstance(self._values.get(name), str):
            self._values[name] = [{**text_as, text_in: self._values[name]}]
        for index, entry in enumerate(self.take(name, list) or ()):
            yield Fields(entry, f"{self._prefix}{name}[{index}]")

    def finish(self, *harmless: str) -> None:
        """Refuse any field that is left, unless it is empty or cannot change a reply."""
        given = (name for name, value in self._values.items() if value not in ("", []))
        if left := [name for name in given if name not in harmless and name not in HARMLESS]:
            raise self.wrong(one_line(left[0], 60), "is not supported by this server. Leave it out")

    def wrong(self, name: str, problem: str) -> Refusal:
        return Refusal(f"{self._prefix}{name} {problem}.", param=self._prefix + name)
