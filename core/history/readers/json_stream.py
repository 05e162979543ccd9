"""JSON of any size, taken one conversation at a time."""

import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import ijson
import webencodings

from llmchat.core.errors import LlmchatError

# Limits on one conversation that another program wrote. Our own may be as large as the store let it grow.
MAX_BYTES = 256 * 2**20
MAX_VALUES = 20_000_000  # a file of tiny ones takes far more memory than its size
MEMORY_PER_BYTE = 4  # what storing a conversation takes, beside the values that were read
MAX_DEPTH = 200
EXPLAINED = 4 * 2**20  # characters of a file in which a mistake is given its exact place

# JavaScript can cut an emoji in two. The parser would garble such a half, or stop at it.
_SURROGATES = re.compile(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})")
_LONGEST_ESCAPE = 12
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_LONG_NUMBER = (ValueError, ArithmeticError, SystemError)  # as the parser passes on Python's refusal of one

JsonEvent = tuple[str, Any]


class JsonStream:
    def __init__(self, chunks: Iterable[bytes], is_conversation: Callable[[object], bool]) -> None:
        self.broken_characters = 0
        self._is_conversation = is_conversation
        self._bytes = self._values = 0  # since the last conversation
        self._is_ours = False
        self._events = chain.from_iterable(self._parse(self._mended(_decoded(chunks))))

    def __iter__(self) -> Iterator[Any]:
        """Yield each top-level value, but the items of a list of conversations one by one.

        An object with such a list as its "conversations" follows them, with None in the list's place.
        """
        for kind, value in self._events:
            if kind == "start_array":
                if (rest := (yield from self._list())) is not None:
                    yield rest
            elif kind == "start_map":
                yield (yield from self._object())
            else:
                yield value

    def release(self) -> None:
        """Tell the stream that the values so far have left memory, so that they no longer count against the limits."""
        self._bytes = self._values = 0

    def _list(self) -> Generator[Any, None, list[Any] | None]:
        """Yield the items if they are conversations, and return them otherwise."""
        items = self._items(1)
        first = list(islice(items, 1))
        if not first or not self._is_conversation(first[0]):
            return [*first, *items]
        yield first.pop()
        yield from items
        return None

    def _object(self) -> Generator[Any, None, dict[str, Any]]:
        values = {}
        for kind, name in self._events:
            if kind == "end_map":
                break
            kind, value = next(self._events)
            if name == "conversations" and kind == "start_array":
                values[name] = yield from self._list()
            else:
                values[name] = self._value(kind, value, 1)
            if name == "format":
                self._is_ours = value == "llmchat"
        return values

    def _items(self, depth: int) -> Iterator[Any]:
        for kind, value in self._events:
            if kind == "end_array":
                return
            yield self._value(kind, value, depth)

    def _value(self, kind: str, value: Any, depth: int) -> Any:
        if kind not in ("start_map", "start_array"):
            return float(value) if type(value) is Decimal else value
        if depth > MAX_DEPTH:
            raise LlmchatError(f"it is nested too deeply: the limit is {MAX_DEPTH} levels.")
        if kind == "start_array":
            return list(self._items(depth + 1))
        values = {}
        for kind, name in self._events:
            if kind == "end_map":
                break
            kind, value = next(self._events)
            values[name] = value if kind == "string" else self._value(kind, value, depth + 1)
        return values

    def _mended(self, texts: Iterable[str]) -> Iterator[str]:
        """Replace each half of a character with U+FFFD. A text's end waits for the next, since an escape may go on."""
        held = ""
        for text in chain(filter(None, texts), [""]):
            held += text
            may_go_on = text and "\\" in held[-_LONGEST_ESCAPE:]
            cut = max(0, len(held) - _LONGEST_ESCAPE) if may_go_on else len(held)
            pieces, done = [], 0
            for found in _SURROGATES.finditer(held):
                if found.start() >= cut:
                    break
                cut = max(cut, found.end())
                if found[1]:
                    pieces += [held[done : found.start()], "\ufffd"]
                    done = found.end()
                    self.broken_characters += 1
            yield "".join([*pieces, held[done:cut]])
            held = held[cut:]

    def _parse(self, texts: Iterable[str]) -> Iterator[list[JsonEvent]]:
        """Yield the parser's events for each text. Those before a mistake are yielded before its error is raised."""
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        start, lines = "", 1
        try:
            for text in filter(None, texts):
                start += text if len(start) < EXPLAINED else ""
                self._bytes += len(data := text.encode())
                parser.send(data)
                self._values += len(events)
                lines += text.count("\n")
                yield events
                events.clear()
                if self._bytes > MAX_BYTES or self._values > MAX_VALUES:
                    self._check_large()
            parser.close()
        except ijson.JSONError as error:
            yield events
            raise LlmchatError(_mistake(error, start, lines)) from None
        except _LONG_NUMBER:
            raise LlmchatError("it holds a number with thousands of digits.") from None
        yield events

    def _check_large(self) -> None:
        if not self._is_ours:
            limits = f"{MAX_BYTES // 2**20} MiB or {MAX_VALUES:,} values"
            raise LlmchatError(f"a conversation in it is larger than the limit of {limits}. Remove that one.")
        from llmchat.core.system import memory  # it is slow to import

        needed = MEMORY_PER_BYTE * self._bytes
        memory.require(needed, "a conversation in it", "Close other programs, and import it again.")


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    try:
        yield from webencodings.iter_decode(chunks, "utf-8", errors="strict")[0]
    except UnicodeDecodeError:
        raise LlmchatError(
            "it is not UTF-8 text. Save it as UTF-8; give a zip file by its name, not by a pipe."
        ) from None


def _mistake(error: Exception, start: str, lines: int) -> str:
    """Describe a syntax error. ijson does not say where it is, so Python's parser looks for one near the start."""
    if "premature EOF" in str(error):
        return "it ends too early." if start.strip() else "it is empty."
    if len(start) < EXPLAINED and (found := _first_mistake(start)):
        before, after = start[: found.pos].rstrip(), start[found.pos : found.pos + 12]
        problem = f"{found.msg.removesuffix(' at')} at {after!r}"
        if before.endswith(",") and after.startswith(("]", "}")):
            problem = f"remove the comma before the {after[0]}"
        return f"it is not valid JSON (line {found.lineno}, column {found.colno}): {problem}."
    problem = " ".join(str(error).partition("(right here)")[0].split())
    if re.search("NaN|Infinity", problem):
        return "it holds NaN or Infinity, which JSON does not allow. Write null in their place."
    return f"it is not valid JSON (at or after line {lines:,}): {problem}"


def _first_mistake(text: str) -> json.JSONDecodeError | None:
    decoder, at = json.JSONDecoder(parse_constant=int), 0  # int refuses NaN, as ijson does
    try:
        while value := _NOT_SPACE.search(text, at):
            at = decoder.raw_decode(text, value.start())[1]
    except json.JSONDecodeError as error:
        return error
    except (RecursionError, ValueError):
        pass
    return None
