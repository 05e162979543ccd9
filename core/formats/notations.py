"""The notations in which models write a call's arguments, and reading them back."""

import ast
import json
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from llmchat.core.formats.schemas import Schema, may_be, property_choices, types_of

T = TypeVar("T")
Arguments = dict[str, Any]

GEMMA_QUOTE = '<|"|>'
TAG_END = "\n</parameter>"
PYTHON_WORDS = {"True": True, "False": False, "None": None}

_WORDS = {"true": True, "false": False, "null": None} | PYTHON_WORDS
_WORD_OR_NUMBER = r"[A-Za-z]+|-?[0-9][0-9.eE+-]*"
_PYTHON_STRING = r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


class Cursor:
    """A place in a text that is being read. Whatever does not fit raises `ValueError`."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at

    def match(self, pattern: str) -> str:
        self.skip_space()
        if not (found := re.compile(pattern).match(self.text, self.at)):
            raise ValueError(pattern)
        self.at = found.end()
        return found[0]

    def skip_space(self) -> None:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1

    def sees(self, literal: str) -> bool:
        self.skip_space()
        return self.text.startswith(literal, self.at)

    def takes(self, literal: str) -> bool:
        if found := self.sees(literal):
            self.at += len(literal)
        return found

    def until(self, end: str) -> str:
        start, stop = self.at, self.text.index(end, self.at)
        self.at = stop + len(end)
        return self.text[start:stop]

    def items(self, read: Callable[[], T], end: str) -> list[T]:
        """Read the comma-separated items before `end`."""
        items: list[T] = []
        while not self.sees(end):
            if items:
                self.match(",")
            items.append(read())
        return items


@dataclass(frozen=True)
class Notation:
    write: Callable[[Arguments], str]
    read: Callable[[Cursor, Schema], Arguments]


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _finite(number: str) -> float:
    """Parse a float, clamped to the finite ones. A grammar allows 1e999, but infinity could not be saved or sent on."""
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))


def _read_json(cursor: Cursor, schema: Schema) -> Arguments:
    if not cursor.sees("{"):
        raise ValueError("no object")
    arguments, cursor.at = json.JSONDecoder(strict=False, parse_float=_finite).raw_decode(cursor.text, cursor.at)
    return dict(arguments)


def tag_value(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _write_tags(arguments: Arguments) -> str:
    return "".join(f"<parameter={key}>\n{tag_value(value)}{TAG_END}\n" for key, value in arguments.items())


def _read_tags(cursor: Cursor, schema: Schema) -> Arguments:
    """Read `<parameter>` tags. A string has no quotes here, so only the schema tells "12" from 12."""
    arguments = {}
    while cursor.takes("<parameter="):
        key = cursor.until(">")
        text = cursor.until(TAG_END).removeprefix("\n")
        try:
            value = PYTHON_WORDS[text] if text in PYTHON_WORDS else json.loads(text, parse_float=_finite)
            to_strict_json(value)
        except (ValueError, RecursionError):
            value = text
        choices = property_choices(schema, key)
        may_be_text = any("string" in types_of(choice) for choice in choices)
        only_as_text = may_be_text and not any(may_be(value, choice) for choice in choices)
        arguments[key] = text if only_as_text or isinstance(value, str) else value
    return arguments


def to_strict_json(value: object) -> bytes:
    """Encode a value, and raise `ValueError` for what JSON cannot hold: NaN, infinity, half a character."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()


def _read_value(cursor: Cursor, read_key: Callable[[Cursor], str]) -> Any:
    """Read a value in JSON's, Python's or Gemma's spelling."""

    def member() -> tuple[str, Any]:
        key = read_key(cursor)
        cursor.match(":")
        return key, _read_value(cursor, read_key)

    if cursor.takes("{"):
        members = dict(cursor.items(member, "}"))
        cursor.takes("}")
        return members
    if cursor.takes("["):
        items = cursor.items(lambda: _read_value(cursor, read_key), "]")
        cursor.takes("]")
        return items
    if cursor.takes(GEMMA_QUOTE):
        return cursor.until(GEMMA_QUOTE)
    if cursor.sees('"') or cursor.sees("'"):
        return _read_string(cursor)
    word = cursor.match(_WORD_OR_NUMBER)
    return _WORDS[word] if word in _WORDS else json.loads(word, parse_float=_finite)


def _read_string(cursor: Cursor) -> str:
    literal = cursor.match(_PYTHON_STRING).replace("\n", "\\n")
    try:
        return str(json.loads(literal))
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of an escape that Python does not know
            return str(ast.literal_eval(literal))
    except SyntaxError:
        raise ValueError(literal) from None


def gemma_value(value: object) -> str:
    if isinstance(value, str):
        return GEMMA_QUOTE + value + GEMMA_QUOTE
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return to_json(value)


def _read_gemma_key(cursor: Cursor) -> str:
    return cursor.until(GEMMA_QUOTE) if cursor.takes(GEMMA_QUOTE) else cursor.match(r"[^:]+")


def _read_gemma(cursor: Cursor, schema: Schema) -> Arguments:
    if not cursor.sees("{"):
        raise ValueError("no object")
    return dict(_read_value(cursor, _read_gemma_key))


def _write_python(arguments: Arguments) -> str:
    def spell(value: object) -> str:
        return repr(value) if isinstance(value, bool | None) else to_json(value)

    return ", ".join(f"{key}={spell(value)}" for key, value in arguments.items())


def _read_python(cursor: Cursor, schema: Schema) -> Arguments:
    def argument() -> tuple[str, Any]:
        key = cursor.match(r"[^=]+").rstrip()
        cursor.match("=")
        return key, _read_value(cursor, _read_string)

    return dict(cursor.items(argument, ")"))


NOTATIONS = {
    "json": Notation(to_json, _read_json),
    "tags": Notation(_write_tags, _read_tags),
    "gemma": Notation(gemma_value, _read_gemma),
    "python": Notation(_write_python, _read_python),
}
