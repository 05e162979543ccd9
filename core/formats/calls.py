"""How a family writes tool calls, and reading them back. The families are in prompts/replies/calls.toml."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from llmchat.core.formats.notations import NOTATIONS, Cursor, to_strict_json
from llmchat.core.formats.schemas import Schema
from llmchat.core.formats.thoughts import read_table
from llmchat.core.values.messages import ToolCall

NAME, ARGUMENTS, ID = "{name}", "{arguments}", "{id}"
ID_PATTERN = "[A-Za-z0-9]{1,32}"

_FIELDS = re.compile(r"(\{(?:name|arguments|id)\})")
_WORDS_AND_SIGNS = re.compile(r"\w+|\S")


def fields_and_text(spelling: str) -> list[str]:
    return [part for part in _FIELDS.split(spelling) if part]


@dataclass(frozen=True)
class CallSyntax:
    """How a family writes tool calls. calls.toml describes the fields."""

    name: str
    call: tuple[str, ...]
    open: tuple[str, ...] = ()
    open_first: tuple[str, ...] = ()
    between: str | None = None
    close: str = ""
    gap: str = ""
    notation: str = "json"
    single: bool = False
    sign: str | None = None
    needs: str | None = None
    text_in_thought: bool = False

    @property
    def openers(self) -> tuple[str, ...]:
        return (*self.open_first, *self.open)

    def write(self, calls: Sequence[ToolCall]) -> str:
        def spell(call: ToolCall) -> str:
            fields = {NAME: call.name, ARGUMENTS: NOTATIONS[self.notation].write(call.arguments)}
            return "".join(fields.get(part, part) for part in fields_and_text(self.call[0]))

        spelled = list(map(spell, calls))
        blocks = [self.between.join(spelled)] if self.between and spelled else spelled
        return self.gap.join(self.openers[0] + block + self.close for block in blocks)

    def heads(self, name: str) -> set[str]:
        """Return the ways that a call of this tool begins after its opener, up to the name and any closing quote."""
        parts = [spelling.partition(NAME) for spelling in self.call]
        return {before + name + ('"' if after.startswith('"') else "") for before, _, after in parts}

    def read(self, cursor: Cursor, schemas: Mapping[str, Schema]) -> list[ToolCall] | None:
        """Read the block of calls whose opener the cursor has just passed. Return None unless it is whole and valid."""
        with suppress(ValueError, RecursionError):
            calls = [self._read_call(cursor, schemas)]
            while self.between and cursor.takes(self.between.strip()):
                calls.append(self._read_call(cursor, schemas))
            _expect(cursor, self.close)
            return calls
        return None

    def _read_call(self, cursor: Cursor, schemas: Mapping[str, Schema]) -> ToolCall:
        start = cursor.at
        for spelling in self.call:
            cursor.at = start
            with suppress(ValueError):
                return self._read_spelling(spelling, cursor, schemas)
        raise ValueError("no call")

    def _read_spelling(self, spelling: str, cursor: Cursor, schemas: Mapping[str, Schema]) -> ToolCall:
        name, arguments = "", {}
        for part in fields_and_text(spelling):
            if part == NAME:
                name = cursor.match("|".join(map(re.escape, sorted(schemas, key=len, reverse=True))))
            elif part == ARGUMENTS:
                arguments = NOTATIONS[self.notation].read(cursor, schemas[name])
            elif part == ID:
                cursor.match(ID_PATTERN)
            else:
                _expect(cursor, part)
        to_strict_json(arguments)
        return ToolCall(name, arguments)


def _expect(cursor: Cursor, text: str) -> None:
    """Move past a text, allowing any whitespace between its words and signs."""
    if not all(cursor.takes(word) for word in _WORDS_AND_SIGNS.findall(text)):
        raise ValueError(text)


@cache
def built_in_calls() -> dict[str, CallSyntax]:
    return {name: CallSyntax(name, **values) for name, values in read_table("calls.toml").items()}


def generic_calls() -> CallSyntax:
    """Return the syntax that is taught to a model without one of its own."""
    return built_in_calls()["hermes"]
