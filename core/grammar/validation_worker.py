"""The process in which JSON is checked against a schema. It is started as a script, and imports nothing of ours.

Each line on stdin is a JSON request, and each line on stdout its answer. The validator is native code that cannot be
interrupted, and some schemas take it exponential time or overflow its stack: hence a process.
"""

import faulthandler
import json
import re
import sys
import threading
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

STACK = 16 * 2**20  # bytes; on Windows, the main thread's is too small for the deepest schema that we take
KEPT_VALIDATORS = 64
LONGEST_SHOWN = 60  # characters of a value

# A mistake in one of these changes nothing about what is valid.
_NOTES = {"title", "description", "examples", "$comment", "deprecated", "readOnly", "writeOnly", "$id", "id"}
_EXCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# Python and browsers take these in a pattern, but JSON Schema's dialect does not: `[\w-.]`, `\Z` and `a{,3}`.
_RESPELLED = ((r"(\\[wds])-(?=[^\[\]]+\])", r"\1\\-"), (r"\\Z$", "$"), (r"\{,(?=\d+\})", "{0,"))
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09|draft/2020-12)/schema#?")
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-%d[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_PYDANTIC_FORMATS = {f"uuid{version}": re.compile(_UUID % version, re.IGNORECASE) for version in range(1, 9)}


@lru_cache(KEPT_VALIDATORS)
def _validator(schema: str) -> Any:
    from jsonschema_rs import JsonTextValidator

    formats: Any = {name: lambda text, one=one: bool(one.fullmatch(text)) for name, one in _PYDANTIC_FORMATS.items()}
    return JsonTextValidator(schema, formats=formats, validate_formats=True, offline=True)


def _normalise(text: str, forgiving: bool) -> dict[str, str]:
    """Return the schema in a form that the validator takes, or its mistake. `forgiving` drops mistakes instead."""
    from jsonschema_rs import ValidationError

    schema = json.loads(text, object_hook=_without_empty_enum if forgiving else None)
    if isinstance(schema, dict) and not _KNOWN_DRAFT.fullmatch(str(schema.get("$schema"))):
        schema.pop("$schema", None)
    if schema != json.loads(text):  # otherwise the text stays, with all the digits of its numbers
        text = json.dumps(schema)
    while True:
        try:
            _validator(text)
            return {"schema": text}
        except ValidationError as error:
            if not _repair(schema, error.instance_path, forgiving):
                return {"mistake": _mistake(error)}
            text = json.dumps(schema)


def _mistake(error: Any) -> str:
    if elsewhere := re.match("Resource '(.*?)' is not present", error.message):
        return f"it refers to {elsewhere[1]}, and nothing is ever fetched. Copy that into its $defs"
    if not error.instance_path:
        return str(error.message)
    return f"at {_place(error)}, JSON Schema does not allow {_value(error)[:LONGEST_SHOWN]}"


def _without_empty_enum(found: dict[str, Any]) -> dict[str, Any]:
    """Drop an empty `enum`, which a tool's server writes where it has no values to suggest."""
    return {key: value for key, value in found.items() if (key, value) != ("enum", [])}


def _repair(schema: Any, path: list[Any], forgiving: bool) -> bool:
    """Rewrite or drop the keyword that the validator refused. Return False if its meaning is not clear."""
    try:
        holder, key = reduce(getitem, path[:-1], schema), path[-1]
        value = holder[key]
    except (LookupError, TypeError):  # it names no place, as for a reference to nowhere
        return False
    is_tuple = key == "items" and isinstance(value, list) and all(isinstance(item, dict | bool) for item in value)
    if is_tuple and "2020" in schema.get("$schema", "2020"):
        holder["prefixItems"] = holder.pop("items")  # a tuple before 2020, and as zod writes one for OpenAPI
        if "additionalItems" in holder:
            holder["items"] = holder.pop("additionalItems")
    elif key in _EXCLUSIVE and isinstance(value, bool):  # a flag beside the bound, in draft 4 and OpenAPI 3.0
        del holder[key]
        if value and _EXCLUSIVE[key] in holder:
            holder[key] = holder.pop(_EXCLUSIVE[key])
    elif key == "required" and isinstance(value, list) and (once := list(dict.fromkeys(map(str, value)))) != value:
        holder[key] = once
    elif key == "pattern" and isinstance(value, str) and _respelled(value) != value:
        holder[key] = _respelled(value)
    elif path[-2:-1] == ["properties"] and not isinstance(value, dict):
        holder[key] = {}
        return forgiving
    else:
        del holder[key]
        return forgiving or key in _NOTES or (key, value) == ("required", [])
    return True


def _respelled(pattern: str) -> str:
    for foreign, ours in _RESPELLED:
        pattern = re.sub(foreign, ours, pattern)
    return pattern


def _check(schema: str, text: str) -> dict[str, str]:
    from jsonschema_rs import ValidationError

    validator = _validator(schema)
    try:
        if not validator.is_valid(text):  # which is far quicker than collecting reasons
            validator.validate(text)
    except ValidationError as error:
        return {"fault": _described(_most_telling(error))}
    except ValueError:
        return {"fault": "it is not JSON"}
    return {}


def _most_telling(error: Any) -> Any:
    """Return the error to show. For a union, that is the fault in the one member that the value was meant to be."""
    if error.kind.name in ("anyOf", "oneOf"):
        members = [faults for faults in error.kind.context if not any(map(_rules_out, faults))]
        if len(members) == 1 and members[0]:
            return _most_telling(members[0][0])
    return error


def _rules_out(error: Any) -> bool:
    return error.kind.name in ("type", "const")


def _described(error: Any) -> str:
    """Return the error's place and message. A long value is left out, or it would crowd out the rest."""
    message, value = error.message, _value(error)
    if len(value) > LONGEST_SHOWN:
        message = message.replace(value, "the value")
    return f"at {_place(error)}, {message}"


def _place(error: Any) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)


def _value(error: Any) -> str:
    return json.dumps(error.instance, ensure_ascii=False, separators=(",", ":"), default=str)


def _answer(request: dict[str, Any]) -> dict[str, str]:
    if "text" in request:
        return _check(request["schema"], request["text"])
    try:
        return _normalise(request["schema"], request["forgiving"])
    except (ValueError, RecursionError) as error:
        return {"mistake": str(error)}


def main() -> None:
    import jsonschema_rs  # noqa: F401  (before the clock starts, since a cold disk is no fault of the schema)

    seconds = float(sys.argv[1])
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer = json.dumps(_answer(json.loads(line)))
        faulthandler.cancel_dump_traceback_later()
        print(answer, flush=True)


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    threading.stack_size(STACK)
    (worker := threading.Thread(target=main)).start()
    worker.join()
