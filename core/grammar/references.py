"""Walking a JSON Schema, and gathering all that it refers to under its own `$defs`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urldefrag, urljoin

from llmchat.core.formats.schemas import Schema, resolve

# The keywords that hold a schema or a list of them, and those that hold them by name.
_HOLDERS = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties"}
_HOLDERS |= {"unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_NAMED_HOLDERS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
# These serve only to be referred to.
_ADDRESSES = {"$defs", "definitions", "$id", "id", "$anchor", "$dynamicAnchor"}


def with_parts(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """Return a copy in which `change` has been applied to each schema directly within it."""
    changed = dict(schema)
    for key, value in schema.items():
        if key in _HOLDERS:
            changed[key] = list(map(change, value)) if isinstance(value, list) else change(value)
        elif key in _NAMED_HOLDERS and isinstance(value, dict):
            changed[key] = {name: change(part) for name, part in value.items()}
    return changed


def standalone(part: Any, root: Schema) -> Schema:
    """Return a part of `root` with its own copy of what it refers to. Only JSON pointers are followed."""
    return _gathered(part, lambda schema: resolve(schema["$ref"], root))


def flattened(root: Schema) -> Schema:
    """Return the schema with JSON pointers in place of references that go by `$id` or `$anchor`."""
    places: dict[str, Schema] = {"": root}
    bases: dict[int, str] = {}  # by the identity of a schema, the address that its reference is relative to

    def index(schema: Any, base: str) -> None:
        if not isinstance(schema, dict):
            return
        address, old_anchor = urldefrag(str(schema.get("$id", "")))
        if address:
            base = urljoin(base, address)
            places[base] = schema
        for anchor in (old_anchor, schema.get("$anchor"), schema.get("$dynamicAnchor")):
            if anchor:
                places[f"{base}#{anchor}"] = schema
        bases[id(schema)] = base
        with_parts(schema, lambda part: index(part, base))

    def target(schema: Schema) -> Any:
        address, fragment = urldefrag(schema["$ref"])
        base = bases.get(id(schema), bases[id(root)])
        address = urljoin(base, address) if address else base
        return places.get(f"{address}#{fragment}") or resolve(f"#{fragment}", places.get(address, {}))

    index(root, "")
    return _gathered(root, target)


def _gathered(part: Any, target: Callable[[Schema], Any]) -> Schema:
    """Return a copy with all that it refers to under `$defs`. `target` tells where a schema's `$ref` leads."""
    names: dict[int, str] = {}  # by the identity of a target
    targets: list[Schema] = []

    def copy(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        copied = with_parts({key: value for key, value in schema.items() if key not in _ADDRESSES}, copy)
        found = target(schema) if "$ref" in schema else None
        if found is False:
            return False
        if not isinstance(found, dict) or not found:
            copied.pop("$ref", None)
            return copied
        if id(found) not in names:
            names[id(found)] = str(len(targets))
            targets.append(found)
        return copied | {"$ref": f"#/$defs/{names[id(found)]}"}

    whole = copy(part)
    definitions: Schema = {}
    while len(definitions) < len(targets):  # a loop, since a chain of references may be longer than Python's stack
        definitions[str(len(definitions))] = copy(targets[len(definitions)])
    if not isinstance(whole, dict):
        return {"not": {}} if whole is False else {}
    return whole | {"$defs": definitions} if definitions else whole
