"""A JSON Schema as llguidance can enforce it. `validation.py` checks the rest afterwards."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from llmchat.core.base.errors import LlmchatError
from llmchat.core.formats.schemas import TYPES, Schema, properties_of, required_of, resolve

# Left free, a small model can fill its whole reply with spaces between two values.
WHITESPACE = r"[ \t]{1,2}|\n[ \t]{0,40}"
# `lenient` passes over the keywords that it lacks. Without the last, a model that writes "\u00fc" would be cut short.
_SETTINGS = {"whitespace_pattern": WHITESPACE, "lenient": True, "json_allow_general_unicode_escapes": True}

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"  # llguidance's has a 29 February each year

_LARGEST_BOUND = 2**63
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# The keywords that hold a schema or a list of them, and those that hold them by name.
_HOLDERS = ("items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_NAMED_HOLDERS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINERS = {"$ref", "allOf", "anyOf", "oneOf"}
_ASKS_FOR_MORE_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties", "if"}
_ASKS_FOR_MORE_KEYS |= {"propertyNames", "dependencies", "dependentRequired", "dependentSchemas"}


def json_rule(schema: Schema) -> str:
    """The body of a Lark rule."""
    return "%json " + json.dumps(schema | {"x-guidance": _SETTINGS})


def enforceable(root: Schema, *, forgiving: bool = False) -> Schema:
    """`forgiving` also leaves out what is mistaken, for a schema that is not the user's to correct."""
    # Where several schemas describe one object, none of them knows all its keys.
    closes = not any(map(_shares_its_object, _all_within(root)))

    def rewrite(schema: Any) -> Any:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            if forgiving:
                return {}
            raise LlmchatError(f"it has {json.dumps(schema)[:40]} where a schema belongs")
        if schema.get("not") == {}:  # zod's "undefined"
            return False
        schema = _with_parts(_without_mistakes(schema, root) if forgiving else schema, rewrite)
        if closes and properties_of(schema) and not _ASKS_FOR_MORE_KEYS & schema.keys():
            # Or a small model invents keys until it is cut.
            unlisted: Schema = {key: {} for key in required_of(schema) if key not in schema["properties"]}
            schema |= {"properties": schema["properties"] | unlisted, "additionalProperties": False}
        return _within_reach(_with_key_names(schema))

    rewritten = rewrite(root)
    return rewritten if isinstance(rewritten, dict) else {"enum": []}


def standalone(part: Any, root: Schema) -> Schema:
    """A part of `root`, with its own copy of all that it refers to."""
    names: dict[str, str] = {}
    definitions: Schema = {}

    def rewrite(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        schema = _with_parts({key: schema[key] for key in schema if key not in ("$defs", "definitions")}, rewrite)
        if reference := schema.get("$ref"):
            if reference not in names:
                name = names[reference] = str(len(names))
                definitions[name] = rewrite(resolve(reference, root) or {})
            schema["$ref"] = f"#/$defs/{names[reference]}"
        return schema

    rewritten = rewrite(part if isinstance(part, dict) else {})
    return rewritten | {"$defs": definitions} if definitions else dict(rewritten)


@lru_cache(1024)
def compiles(lark: str) -> bool:
    from llguidance import LLMatcher  # slow to import

    return not LLMatcher.validate_grammar_with_warnings(lark)[0]


def _with_parts(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    changed = dict(schema)
    for key, value in schema.items():
        if key in _HOLDERS:
            changed[key] = list(map(change, value)) if isinstance(value, list) else change(value)
        elif key in _NAMED_HOLDERS and isinstance(value, dict):
            changed[key] = {name: change(part) for name, part in value.items()}
    return changed


def _all_within(root: Schema) -> Iterator[Schema]:
    waiting: list[Any] = [root]
    while waiting:
        if isinstance(schema := waiting.pop(), dict):
            yield schema
            _with_parts(schema, waiting.append)


def _shares_its_object(schema: Schema) -> bool:
    several = isinstance(schema.get("allOf"), list) and len(schema["allOf"]) > 1
    combiners = len(_COMBINERS & schema.keys())
    return several or combiners > 1 or bool(combiners and {"properties", "required"} & schema.keys())


def _with_key_names(schema: Schema) -> Schema:
    """`propertyNames`, as zod and pydantic write it for a record, in keywords that can be enforced."""
    names, values = schema.get("propertyNames"), schema.get("additionalProperties", {})
    if not isinstance(names, dict) or {"properties", "patternProperties"} & schema.keys():
        return schema
    if isinstance(names.get("enum"), list):
        return schema | {"properties": {str(name): values for name in names["enum"]}, "additionalProperties": False}
    if isinstance(names.get("pattern"), str):
        return schema | {"patternProperties": {names["pattern"]: values}, "additionalProperties": False}
    return schema


def _within_reach(schema: Schema) -> Schema:
    """Without the keywords whose values llguidance refuses, such as a pattern that looks ahead."""
    schema = {key: value for key, value in schema.items() if not (key in _BOUNDS and _is_huge(value))}
    if "pattern" in schema and not compiles("start: " + json_rule({"type": "string", "pattern": schema["pattern"]})):
        del schema["pattern"]
    if isinstance(patterns := schema.get("patternProperties"), dict):
        trial = {"type": "object", "patternProperties": dict.fromkeys(patterns, True)}
        if not compiles("start: " + json_rule(trial)):
            del schema["patternProperties"]
            schema["additionalProperties"] = True
    if schema.get("format") in ("date", "date-time"):
        schema.setdefault("pattern", f"^{DATE}")
    return schema


def _is_huge(bound: object) -> bool:
    return isinstance(bound, int | float) and abs(bound) >= _LARGEST_BOUND


def _without_mistakes(schema: Schema, root: Schema) -> Schema:
    """Such as `"type": "any"`, `"required": true`, `"enum": null`, or a reference to nowhere."""

    def is_sound(key: str, value: Any) -> bool:
        if key == "type":
            return all(name in TYPES for name in (value or [None] if isinstance(value, list) else [value]))
        if key == "$ref":
            return isinstance(resolve(value, root), dict)
        if key in ("required", "enum", "allOf", "anyOf", "oneOf"):
            return isinstance(value, list) and bool(value)
        if key in _NAMED_HOLDERS:
            return isinstance(value, dict)
        if key in _BOUNDS or key.startswith(("min", "max")):
            return isinstance(value, int | float)
        return key == "const" or (value is not None and key not in ("$id", "id", "$schema", "x-guidance"))

    return {key: value for key, value in schema.items() if is_sound(key, value)}
