"""Checking a whole reply against its JSON Schema, since a grammar cannot enforce every keyword."""

import datetime
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import jsonschema
import regex
from referencing import Registry
from referencing.exceptions import Unresolvable

from llmchat.core.base.text import one_line
from llmchat.core.formats.schemas import Schema

MAX_PATTERN_SECONDS = 1.0

_DRAFTS: tuple[Any, ...] = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_DATE_TIME = re.compile(r"(?i)(.{10})T([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:\d\d)")


def first_fault(schema: Schema, text: str) -> str | None:
    """What is wrong with the text, and where."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return "it is not JSON"
    formats = jsonschema.FormatChecker()
    formats.checks("date-time", ValueError)(_is_date_time)
    try:
        draft = jsonschema.validators.extend(_draft(schema), {"pattern": _pattern, "multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
        validator = draft(schema, registry=Registry(), format_checker=formats)  # an empty registry fetches nothing
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    except (TimeoutError, RecursionError):
        return "checking it takes too long"
    except (Unresolvable, re.error, regex.error, jsonschema.SchemaError) as mistake:
        return f"it cannot be checked, since the schema has a mistake ({one_line(str(mistake).splitlines()[0], 100)})"
    return None if error is None else f"at {one_line(error.json_path, 80)}, {one_line(error.message, 200)}"


def _draft(schema: Schema) -> Any:
    """The version of JSON Schema that it names, or else the newest in which it is valid."""
    named: Any = jsonschema.validators.validator_for(schema, default=_DRAFTS[0])
    for draft in (named, *_DRAFTS):
        with suppress(jsonschema.SchemaError):
            draft.check_schema(schema, format_checker=None)
            return draft
    named.check_schema(schema, format_checker=None)  # for its error
    return named


def _pattern(validator: Any, pattern: str, value: object, schema: Schema) -> Iterator[jsonschema.ValidationError]:
    """Python's own engine lacks `\\p{L}`, and cannot be interrupted."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=MAX_PATTERN_SECONDS):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[jsonschema.ValidationError]:
    """In decimals, as they were written: in binary, 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and (
        abs(value) == float("inf") or Fraction(str(value)) % Fraction(str(step))
    ):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _is_date_time(value: object) -> bool:
    if not isinstance(value, str):
        return True
    found = _DATE_TIME.fullmatch(value)
    return bool(found and datetime.date.fromisoformat(found[1]))
