"""Schemas as pydantic and zod write them: enforced where a grammar can, and checked afterwards where not."""

import datetime
import json
import re
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from llmchat.core.decode.grammar.schema import DATE
from llmchat.core.decode.grammar.source import schema_fault
from tests.formats.families import family
from tests.remote.mock import MockServer


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


def of(annotation):
    return pydantic.TypeAdapter(annotation).json_schema()


def verdict(schema, text):
    try:
        reply = family("plain").say(text, json_schema=json.dumps(schema)).reply
    except AssertionError as error:
        assert "refuses" in str(error)
        return "never written"
    return "caught afterwards" if reply.invalid else "valid"


RECORD = {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "number"}}
BOTH = {"allOf": [{"properties": {"a": {"type": "null"}}}, {"properties": {"b": {}}, "required": ["b"]}]}
UUID = '"12345678-1234-4234-9234-123456789012"'


@pytest.mark.parametrize(
    ("schema", "good", "bad", "how"),
    [
        (RECORD, '{"a": 1}', '{"a": "1"}', "never written"),
        (RECORD | {"propertyNames": {"enum": ["a"]}}, '{"a": 1}', '{"b": 1}', "never written"),
        (RECORD | {"propertyNames": {"pattern": "^x"}}, '{"xa": 1}', '{"b": 1}', "never written"),
        (of(Path), '"a/b"', "1", "never written"),
        (of(pydantic.UUID4), UUID, "1", "never written"),
        (of(Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]), '{"kind": "dog"}', "{}", "caught afterwards"),
        ({"type": "string", "format": "starts_with", "pattern": "^a.*"}, '"ab"', '"b"', "never written"),
        (of(set[int]), "[1, 2]", "[1, 1]", "caught afterwards"),
        (of(Cat), '{"kind": "cat"}', '{"kind": "cat", "more": 1}', "never written"),
        (of(Cat) | {"additionalProperties": True}, '{"kind": "cat", "more": 1}', "[]", "never written"),
        (BOTH, '{"a": null, "b": 1}', '{"a": null}', "never written"),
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
    assert (verdict(schema, good), verdict(schema, bad)) == ("valid", how)


def test_the_pattern_of_dates_is_the_calendar():
    def exists(year, month, day):
        try:
            return bool(datetime.date(year, month, day))
        except ValueError:
            return False

    days = [(year, month, day) for year in (0, 2023, 2024) for month in range(14) for day in range(33)]
    for year, month, day in days + [(year, 2, 29) for year in range(10_000)]:
        assert bool(re.fullmatch(DATE, f"{year:04}-{month:02}-{day:02}")) == exists(year, month, day)


def test_a_fault_names_its_place_and_checking_fetches_nothing():
    assert "at $.a, [1, 1] has non-unique" in schema_fault({"properties": {"a": of(set[int])}}, '{"a": [1, 1]}')
    assert "not JSON" in schema_fault({}, "{")
    with MockServer() as server:
        assert "cannot be checked" in schema_fault({"not": {"$ref": f"{server.url}/other.json"}}, "1")
        assert not server.requests
