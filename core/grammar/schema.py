"""Rewriting a JSON Schema so that llguidance can enforce it. What is left out, `validation.py` checks at the end."""

import json
from functools import lru_cache
from itertools import permutations
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.schemas import Schema, choices, listed_values, properties_of, required_of
from llmchat.core.grammar.matcher import compile_error
from llmchat.core.grammar.references import flattened, with_parts
from llmchat.core.grammar.validation import KEPT_SCHEMAS

# Left free, a small model can fill its whole reply with spaces between two values.
WHITESPACE = r"[ \t]{1,2}|\n[ \t]{0,40}"
# `lenient` reads `oneOf` as `anyOf`. Without general escapes, a model that writes "\u00fc" would be cut short.
_SETTINGS = {"whitespace_pattern": WHITESPACE, "lenient": True, "json_allow_general_unicode_escapes": True}

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]+)?(?:[Zz]|[+-]{_CLOCK})"
_HEX = "[0-9a-fA-F]"
# llguidance's formats apply only in JSON, and not to the unescaped strings of Qwen's and Gemma's calls. They also allow
# a 29 February each year and a leap second each minute, and lack pydantic's `uuid4` and its like.
_FORMATS = {
    "date": DATE,
    "time": _TIME,
    "date-time": f"{DATE}[Tt]{_TIME}",
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
} | {f"uuid{n}": f"{_HEX}{{8}}-{_HEX}{{4}}-{n}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}" for n in range(1, 9)}

# llguidance takes numbers as floats and then as 64 bits. It negates -2**63 without end, which kills the process.
_LARGEST_NUMBER = 2**63 - 1024
_LARGEST_COUNT = 10_000  # llguidance spells an array out, item by item
_LARGEST_SPELLED_SET = 5  # values, which make 326 arrays
_MAX_MERGED = 1000  # objects that several schemas describe; where they refer to each other, there may be no end of them

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_COMBINERS = {"$ref", "allOf", "anyOf", "oneOf"}
_STRUCTURE = {"type", "enum", "const", "properties", "required", "additionalProperties", "items", "prefixItems"}
_STRUCTURE |= {"additionalItems", *_COMBINERS}
_LIMITS = {"pattern", "format", "multipleOf", "patternProperties", *_BOUNDS, *_COUNTS}
_ASKS_FOR_MORE_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties", "if"}
_ASKS_FOR_MORE_KEYS |= {"propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef"}
_MAY_NAME_MORE_KEYS = {"additionalProperties", "if", "dependentSchemas", "$dynamicRef"}


def json_rule(schema: Schema) -> str:
    """Return the body of a Lark rule that matches JSON under this schema."""
    return "%json " + json.dumps(schema | {"x-guidance": _SETTINGS})


@lru_cache(KEPT_SCHEMAS)
def enforceable(normalised: str) -> Schema:
    """Return as much of a normalised schema as compiles: all that llguidance knows, only its structure, or nothing."""
    root = json.loads(normalised)
    if isinstance(root, bool):
        root = {} if root else {"not": {}}
    for keywords in (_STRUCTURE | _LIMITS, _STRUCTURE):
        try:
            schema = _Rewriter(flattened(root), keywords).whole()
        except (LlmchatError, RecursionError, TypeError):  # a keyword that the draft ignores may have any type
            continue
        error = compile_error("start: " + json_rule(schema))
        if not error:
            return schema
        if cause := error.partition("Unsatisfiable schema: ")[2]:
            raise LlmchatError(f"no value can satisfy it ({cause})")
    return {}


class _Rewriter:
    """Keeps only the given keywords, and closes objects, since a small model would invent keys without end."""

    def __init__(self, root: Schema, keywords: set[str]) -> None:
        self._root, self._keywords = root, keywords
        self._definitions: Schema = {}
        self._merged: dict[str, str] = {}  # a schema as JSON -> the name of the definition that stands for it

    def whole(self) -> Schema:
        for name, schema in self._root.get("$defs", {}).items():
            self._definitions[name] = self._rewrite(schema)
        schema = self._rewrite(self._root)
        return {"allOf": [False]} if schema is False else schema | {"$defs": self._definitions}

    def _rewrite(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        if schema.get("not") in ({}, True):  # zod's "undefined"
            return False
        schema = _with_required_tag(schema)
        if self._combines(schema):
            branches = choices(schema, self._root)
            if self._keywords == _STRUCTURE or any(map(properties_of, branches)):
                return self._merge(schema, branches)
        schema = _with_listed_sets(_with_key_names(schema, self._root), self._root)
        schema = _without_unsupported(_closed(schema))
        if "patternProperties" in schema and not self._supports_patterns(schema["patternProperties"]):
            schema = schema | {"patternProperties": {}, "additionalProperties": True}
        return with_parts({key: value for key, value in schema.items() if key in self._keywords}, self._rewrite)

    def _combines(self, schema: Schema) -> bool:
        """Return whether several schemas describe one value, so that none of them knows all its keys."""
        beside = len((_STRUCTURE | {"unevaluatedProperties"}) & schema.keys()) > 1
        return len(schema.get("allOf", ())) > 1 or (beside and bool(_COMBINERS & schema.keys()))

    def _merge(self, schema: Schema, branches: list[Schema]) -> Any:
        """Return a reference to the merged choices. It is named first, since it may refer to itself."""
        if not branches:
            return False
        key = json.dumps(schema)
        if key not in self._merged:
            if len(self._merged) == _MAX_MERGED:
                raise LlmchatError("it combines too many schemas")
            name = self._merged[key] = f"merged{len(self._merged)}"
            self._definitions[name] = {"anyOf": list(map(self._rewrite, branches))}
        return {"$ref": f"#/$defs/{self._merged[key]}"}

    def _supports_patterns(self, patterns: Schema) -> bool:
        """Return whether these patterns of keys can be kept. llguidance refuses those that overlap."""
        return "patternProperties" in self._keywords and _compiles({"patternProperties": dict.fromkeys(patterns, True)})


def _closed(schema: Schema) -> Schema:
    """Return the schema with no keys allowed beyond its `properties` and `required`, unless it asks for more."""
    if not properties_of(schema) or listed_values(schema) is not None:
        return schema
    if "unevaluatedProperties" in schema and not _MAY_NAME_MORE_KEYS & schema.keys():
        return schema | {"additionalProperties": schema["unevaluatedProperties"]}
    if _ASKS_FOR_MORE_KEYS & schema.keys():
        return schema
    unlisted: Schema = {key: {} for key in required_of(schema) if key not in schema["properties"]}
    return schema | {"properties": schema["properties"] | unlisted, "additionalProperties": False}


def _with_required_tag(schema: Schema) -> Schema:
    """Make a tagged union's tag required: pydantic needs it, though its schema calls one with a default optional."""
    match schema:
        case {"discriminator": {"propertyName": str(tag)}, "oneOf": _}:
            rest = {key: value for key, value in schema.items() if key != "discriminator"}
            return rest | {"required": list(dict.fromkeys([*required_of(schema), tag]))}
    return schema


def _with_key_names(schema: Schema, root: Schema) -> Schema:
    """Rewrite `propertyNames`, as zod and pydantic write it for a record, into keywords that can be enforced."""
    if "propertyNames" not in schema or {"properties", "patternProperties"} & schema.keys():
        return schema
    branches, values = choices(schema["propertyNames"], root), schema.get("additionalProperties", {})
    names = branches[0] if len(branches) == 1 else {}
    if (listed := listed_values(names)) is not None:
        return schema | {"properties": {str(name): values for name in listed}, "additionalProperties": False}
    if pattern := _without_unsupported(names).get("pattern"):
        return schema | {"patternProperties": {pattern: values}, "additionalProperties": False}
    return schema


def _with_listed_sets(schema: Schema, root: Schema) -> Schema:
    """Bound a set of listed values, in which a small model would repeat one without end. Spell a small set out."""
    if not schema.get("uniqueItems") or schema.get("type") != "array" or {"prefixItems", "enum"} & schema.keys():
        return schema
    branches = choices(schema.get("items", {}), root)
    values = listed_values(branches[0]) if len(branches) == 1 else None
    if values is None:
        return schema
    most = int(min(len(values), schema.get("maxItems", len(values))))
    if len(values) > _LARGEST_SPELLED_SET:
        return schema | {"maxItems": most}
    sizes = range(int(schema.get("minItems", 0)), most + 1)
    return {"enum": [list(order) for size in sizes for order in permutations(values, size)]}


def _without_unsupported(schema: Schema) -> Schema:
    """Return the schema without the values that llguidance refuses, such as a pattern that looks ahead."""
    kept: Schema = {}
    for key, value in schema.items():
        if key in _COUNTS:
            if value <= _LARGEST_COUNT:
                kept[key] = int(value)
        elif key in (*_BOUNDS, "enum", "const"):
            if _has_only_small_numbers(value):
                kept[key] = value
        elif key not in ("pattern", "multipleOf") or _compiles({key: value}):
            kept[key] = value
    if kept.get("format") in _FORMATS:
        kept.setdefault("pattern", f"^{_FORMATS[kept['format']]}$")
    return kept


def _has_only_small_numbers(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_has_only_small_numbers, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int | float) or abs(value) <= _LARGEST_NUMBER


def _compiles(schema: Schema) -> bool:
    return not compile_error("start: " + json_rule(schema))
