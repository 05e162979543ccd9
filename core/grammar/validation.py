"""Checking whole JSON against its schema, since no grammar can enforce every keyword. Nothing is ever fetched."""

import json
from functools import lru_cache
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.notations import to_strict_json
from llmchat.core.grammar.references import standalone
from llmchat.core.system.child import ScriptWorker
from llmchat.core.text import one_line, reason
from llmchat.core.values.request import Tool

MAX_SECONDS = 5.0
MAX_MEMORY = 2**30
KEPT_SCHEMAS = 256  # a client sends the same tools with every request

_TOO_HARD = f"checking it takes more than {MAX_SECONDS:g} s or {MAX_MEMORY >> 20:,} MiB"
_worker = ScriptWorker(Path(__file__).with_name("validation_worker.py"), str(MAX_SECONDS))


class SchemaMistake(LlmchatError):
    """A schema cannot be used. The message is only the cause, to go into a line that names the schema."""


@lru_cache(KEPT_SCHEMAS)
def normalised_schema(text: str, *, forgiving: bool = False) -> str:
    """Return the schema as `first_fault` takes it, with the spellings of older drafts and other dialects put right.

    `forgiving` leaves out what is mistaken, rather than raise, for a schema that is not the user's to correct.
    """
    answer = _ask({"schema": text, "forgiving": forgiving}) or {"mistake": _TOO_HARD}
    if "mistake" in answer:
        raise SchemaMistake(one_line(answer["mistake"], 300).rstrip("."))
    return answer["schema"]


def normalised_parameters(tool: Tool) -> str:
    """Normalise a tool's schema, which may have mistakes such as `"type": "any"` or a reference to nowhere."""
    try:
        try:
            return normalised_schema(to_strict_json(tool.parameters).decode(), forgiving=True)
        except SchemaMistake:
            return normalised_schema(json.dumps(standalone(tool.parameters, tool.parameters)), forgiving=True)
    except (RecursionError, TypeError, ValueError):
        raise SchemaMistake("its parameters are no JSON Schema, or nest too deeply") from None


def first_fault(schema: str, text: str) -> str | None:
    """Return what is wrong with the text under a normalised schema, and where; or None if it is valid."""
    answer = _ask({"schema": schema, "text": text})
    if answer is None:
        return _TOO_HARD
    return one_line(answer["fault"], 300) if answer else None


def arguments_fault(tool: Tool, arguments: dict[str, object]) -> str | None:
    try:
        return first_fault(normalised_parameters(tool), json.dumps(arguments))
    except SchemaMistake as mistake:
        return f"it cannot be checked: {mistake}"


def _ask(request: dict[str, object]) -> dict[str, str] | None:
    try:
        return _worker.ask(request, MAX_MEMORY)
    except OSError as error:
        raise LlmchatError(f"The process that checks JSON Schemas did not start ({reason(error)}).") from None
