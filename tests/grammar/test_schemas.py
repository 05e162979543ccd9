"""Schemas as pydantic and zod write them: enforced where a grammar can, and checked afterwards where not."""

import datetime
import enum
import json
import re
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from llmchat.core.grammar import validation
from llmchat.core.grammar.schema import DATE
from llmchat.core.grammar.source import read_schema
from llmchat.core.grammar.validation import first_fault
from llmchat.core.system.child import ScriptWorker
from tests.formats.families import family


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Colour(enum.Enum):
    RED = "red"


def of(annotation):
    return pydantic.TypeAdapter(annotation).json_schema()


def fault(schema, text):
    return first_fault(read_schema(json.dumps(schema)), text)


def outcome(schema, text):
    try:
        family("plain").say(text, json_schema=json.dumps(schema))
    except AssertionError as error:
        assert "refuses" in str(error)
        return "never written"
    return "caught afterwards" if fault(schema, text) else "valid"


RECORD = {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "number"}}
BOTH = {"allOf": [{"properties": {"a": {"type": "null"}}}, {"properties": {"b": {}}, "required": ["b"]}]}
IN_COMPONENTS = {"$ref": "#/components/Cat", "components": {"Cat": of(Cat)}}
BY_ANCHOR = {"$id": "urn:x:y", "items": {"$ref": "#n"}, "$defs": {"n": {"$anchor": "n", "type": "integer"}}}
OWN_CHILD = {"type": ["object", "null"], "properties": {"a": {"$ref": "#", "type": ["object", "null", "integer"]}}}
UUID = '"12345678-1234-4234-9234-123456789012"'


@pytest.mark.parametrize(
    ("schema", "good", "bad", "how"),
    [
        (RECORD, '{"a": 1}', '{"a": "1"}', "never written"),
        (RECORD | {"propertyNames": {"enum": ["a"]}}, '{"a": 1}', '{"b": 1}', "never written"),
        (RECORD | {"propertyNames": {"pattern": "^x"}}, '{"xa": 1}', '{"b": 1}', "never written"),
        (of(Path), '"a/b"', "1", "never written"),
        (of(pydantic.UUID4), UUID, UUID.replace("-4", "-1"), "never written"),
        (of(Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]), '{"kind": "dog"}', "{}", "never written"),
        (of(set[Literal["a", "b", "c"]]), '["c", "a"]', '["c", "a", "c"]', "never written"),
        (of(set[Literal[1, 2, 3, 4, 5, 6]]), "[6, 5, 4, 3, 2, 1]", "[1, 1, 1, 1, 1, 1, 1]", "never written"),
        (of(dict[Colour, int]), '{"red": 1}', '{"blue": 1}', "never written"),
        ({"type": "string", "format": "starts_with", "pattern": "^a.*"}, '"ab"', '"b"', "never written"),
        (of(set[int]), "[1, 2]", "[1, 1]", "caught afterwards"),
        (of(Cat), '{"kind": "cat"}', '{"kind": "cat", "more": 1}', "never written"),
        (of(Cat) | {"additionalProperties": True}, '{"kind": "cat", "more": 1}', "[]", "never written"),
        (BOTH, '{"a": null, "b": 1}', '{"a": null}', "never written"),
        (BOTH, '{"b": 1}', '{"b": 1, "invented": 1}', "never written"),
        (
            BOTH | {"unevaluatedProperties": {"type": "null"}},
            '{"b": 1, "c": null}',
            '{"b": 1, "c": 1}',
            "never written",
        ),
        (IN_COMPONENTS, '{"kind": "cat"}', '{"kind": "cat", "invented": 1}', "never written"),
        (BY_ANCHOR, "[1]", '["1"]', "never written"),
        (OWN_CHILD, '{"a": {"a": null}}', '{"a": {"a": 1}}', "never written"),
        ({"minimum": 1.5}, "2", "1", "never written"),
        ({"type": "array", "maxItems": 10**9, "minItems": 1.0}, "[1]", "[]", "never written"),
        ({"if": {"type": "integer"}, "then": {"minimum": 1}}, "1", "0", "caught afterwards"),
        (of(datetime.time), '"23:59:59Z"', '"12:00:60Z"', "never written"),
        (of(datetime.date), '"2024-02-29"', '"2021-02-29"', "never written"),
        (of(datetime.datetime), '"2000-02-29T23:59:59Z"', '"1900-02-29T00:00:00Z"', "never written"),
        (of(datetime.date) | {"pattern": "^2"}, '"2024-02-29"', '"2021-02-29"', "caught afterwards"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "1.5", "1", "caught afterwards"),
        ({"not": {"type": "null"}}, "1", "null", "caught afterwards"),
        ({"type": "string", "pattern": r"^(?!a)\p{L}"}, '"é"', '"a"', "caught afterwards"),
        ({"type": "number", "multipleOf": 0.01}, "0.07", "0.075", "never written"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, "0.5", "0", "never written"),
    ],
)
def test_an_invalid_reply_is_never_written_or_else_caught(schema, good, bad, how):
    assert (outcome(schema, good), outcome(schema, bad)) == ("valid", how)


def test_the_pattern_of_dates_is_the_calendar():
    def exists(year, month, day):
        try:
            return bool(datetime.date(year, month, day))
        except ValueError:
            return False

    days = [(year, month, day) for year in (0, 2023, 2024) for month in range(14) for day in range(33)]
    for year, month, day in days + [(year, 2, 29) for year in range(10_000)]:
        assert bool(re.fullmatch(DATE, f"{year:04}-{month:02}-{day:02}")) == exists(year, month, day)


@pytest.mark.parametrize(
    ("schema", "text", "problem"),
    [
        ({"properties": {"a": of(set[int])}}, '{"a": [1, 1]}', "at $.a, [1,1] has non-unique"),
        (of(set[int] | None), str([1] * 99), "at $, the value has non-unique"),
        ({}, "{", "not JSON"),
        ({}, "NaN", "not JSON"),
        ({}, '"\\ud800"', "not JSON"),
        ({"maximum": 2**64}, str(2**64 + 1), "greater than"),
        ({"format": "ipv6"}, '"::1%eth0"', "ipv6"),
        ({"format": "duration"}, '"PT1D"', "duration"),
        (of(pydantic.UUID4), UUID.replace("-4", "-1"), "uuid4"),
        ({"pattern": r"^\d$"}, '"٣"', "does not match"),
        ({"pattern": "^a$"}, '"a\\n"', "does not match"),
        ({"pattern": r"^[\w-.]{,2}\Z"}, '"a-."', "does not match"),
        ({"items": [{"const": 1}], "additionalItems": False, "type": "array"}, "[1, 2]", "at $[1]"),
        ({"$schema": "https://example.com/dialect", "title": None, "minimum": 1}, "0", "less than"),
    ],
)
def test_the_check_at_the_end_needs_no_mask_and_names_the_place(schema, text, problem):
    assert problem in fault(schema, text)


def test_a_check_that_would_never_end_fails_and_the_next_one_works(monkeypatch):
    script = Path(validation.__file__).with_name("validation_worker.py")
    monkeypatch.setattr(validation, "_worker", ScriptWorker(script, "0.3"))
    doubling = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(50)}
    schema = json.dumps({"$ref": "#/$defs/0", "$defs": doubling | {"50": {"type": "integer"}}})
    assert "takes more than" in first_fault(schema, "null")
    monkeypatch.undo()
    assert first_fault("{}", "1") is None
