"""Looking into a JSON Schema: where its references lead, and which kinds of value it allows."""

from typing import Any
from urllib.parse import unquote

from llmchat.core.errors import LlmchatError

Schema = dict[str, Any]

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
MAX_DEPTH = 16  # of references and unions within one another, which may go round in a circle
MAX_STEPS = 20_000

_IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array", "pattern": "string"}
_PYTHON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def type_of(value: object) -> str:
    return _PYTHON_TYPES.get(type(value), "null")


def resolve(reference: object, root: Schema) -> Any:
    """Return what a `$ref` points to, or None if that is outside `root`: nothing is ever fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def properties_of(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_of(schema: Schema) -> list[str]:
    required = schema.get("required")
    return [key for key in required if isinstance(key, str)] if isinstance(required, list) else []


def choices(schema: object, root: Schema) -> list[Schema]:
    """Expand a schema into a union of plain ones, without `$ref`, `allOf` or unions, and with at most one `type`."""
    steps = 0

    def expand(schema: object, depth: int) -> list[Schema]:
        nonlocal steps
        if schema is False or depth > MAX_DEPTH:
            return []
        if not isinstance(schema, dict):
            return [{}]
        rest, unions = _unions(schema, root)
        found = [rest]
        for union in unions:
            others = [choice for member in union for choice in expand(member, depth + 1)]
            steps += 1 + len(found) * len(others)
            if steps > MAX_STEPS:
                raise LlmchatError("its schema has too many unions within one another")
            found = [both for one in found for other in others if (both := _both(one, other)) is not None]
        return found

    return expand(schema, 0)


def _unions(schema: Schema, root: Schema) -> tuple[Schema, list[list[Any]]]:
    """Split a schema into its plain keywords and its unions. A value must fit those, and one member of each union."""
    rest: Schema = {}
    unions: list[list[Any]] = []
    for key, value in schema.items():
        if key == "$ref":
            unions.append([resolve(value, root)])
        elif key == "allOf" and isinstance(value, list):
            unions += [[part] for part in value]
        elif key in ("anyOf", "oneOf") and isinstance(value, list):
            unions.append(value)
        elif key == "type" and isinstance(value, list):
            unions.append([{"type": name} for name in value])
        else:
            rest[key] = value
    return rest, unions


def _both(one: Schema, other: Schema) -> Schema | None:
    """Merge two plain schemas. Properties and `required` add up; of any other keyword, the second's counts."""
    both = one | other
    if "type" in one and "type" in other and one["type"] != other["type"]:
        if (one["type"], other["type"]) not in (("integer", "number"), ("number", "integer")):
            return None
        both["type"] = "integer"
    if "properties" in both:
        first, second = properties_of(one), properties_of(other)
        both["properties"] = (
            first | second | {key: {"allOf": [first[key], second[key]]} for key in first if key in second}
        )
    if "required" in both:
        both["required"] = list(dict.fromkeys(required_of(one) + required_of(other)))
    return both


def listed_values(choice: Schema) -> list[Any] | None:
    """Return the values of `const` or `enum`, if the schema has either."""
    if "const" in choice:
        return [choice["const"]]
    return choice["enum"] if isinstance(choice.get("enum"), list) else None


def types_of(choice: Schema) -> list[str]:
    """Return the JSON types that a plain schema allows."""
    if (values := listed_values(choice)) is not None:
        return list(map(type_of, values))
    if choice.get("type") in TYPES:
        return [choice["type"]]
    return [name for keyword, name in _IMPLIED_TYPES.items() if keyword in choice][:1] or list(TYPES)


def may_be(value: object, choice: Schema) -> bool:
    """Return whether a value fits a plain schema's type and listed values."""
    types, values = types_of(choice), listed_values(choice)
    has_type = type_of(value) in types or (type_of(value) == "integer" and "number" in types)
    return has_type and (values is None or value in values)


def property_choices(root: Schema, key: str) -> list[Schema]:
    """Return the plain schemas that one argument of a tool may have."""
    objects = choices(root, root)
    schemas = [properties_of(one)[key] for one in objects if key in properties_of(one)]
    schemas = schemas or [one.get("additionalProperties") or {} for one in objects]
    return [choice for schema in schemas for choice in choices(schema, root)]
