"""From a GBNF file or a JSON Schema to a checked grammar, with no model needed."""

import json
import re
from typing import Any

from llmchat.core.base.errors import LlmchatError, PlacedError
from llmchat.core.base.options import ReplyOptions
from llmchat.core.base.text import one_line, read_once
from llmchat.core.decode.grammar import gbnf, lark
from llmchat.core.decode.grammar.lark import Grammar
from llmchat.core.decode.grammar.schema import enforceable, json_rule

MAX_BYTES = 2**20
MAX_KEYS = 3000  # optional properties cost the square of their number

# Validators ignore words that they do not know, so sample data or a request's wrapper would allow any JSON at all.
_SURE_KEYWORDS = {"type", "enum", "const", "$ref", "$schema", "allOf", "anyOf", "oneOf"}
_LIKELY_KEYWORDS = {"properties", "required", "items", "prefixItems", "pattern", "format", "not", "if"}
_OTHER_KEYWORDS = re.compile(r"(min|max|additional|unevaluated|unique|pattern|property|dependent)[A-Z].*|\$.*|x-.*")
_NOTES = {"title", "description", "default", "examples", "definitions", "then", "else", "contains"}


def load_grammar(options: ReplyOptions) -> Grammar | None:
    if options.grammar:
        return load_gbnf(options.grammar)
    return load_schema(options.json_schema) if options.json_schema else None


def load_gbnf(path: str) -> Grammar:
    return from_gbnf(read_once(path, MAX_BYTES), one_line(path))


def from_gbnf(text: str, name: str) -> Grammar:
    rules = gbnf.parse(text, name)
    return _checked(Grammar(name, lambda tokens: lark.write(rules, tokens, text, name)))


def load_schema(given: str) -> Grammar:
    name, schema = _schema_name(given), read_schema(given)
    try:
        text = "start: " + json_rule(enforceable(schema))
    except (LlmchatError, RecursionError) as error:
        cause = error if isinstance(error, LlmchatError) else "it nests too deeply"
        raise LlmchatError(f"Cannot use {name}: {cause}.") from None
    return _checked(Grammar(name, lambda _: text, schema))


def schema_fault(schema: dict[str, Any], text: str) -> str | None:
    """One line on why a whole reply is not valid, if it is not."""
    from llmchat.core.decode.grammar.validation import first_fault  # jsonschema is slow to import

    fault = first_fault(schema, text)
    return fault and f"The reply does not satisfy its JSON Schema: {fault}. Ask again, or simplify the schema."


def read_schema(given: str) -> dict[str, Any]:
    """`given` is a file's path, or the JSON itself."""
    name, text = _schema_name(given), given if _inline(given) else read_once(given, MAX_BYTES)
    keys = 0

    def counted(found: dict[str, Any]) -> dict[str, Any]:
        nonlocal keys
        keys += len(found)
        return found

    try:
        schema = json.loads(text, object_hook=counted)
        json.dumps(schema, allow_nan=False)
    except json.JSONDecodeError as error:
        raise PlacedError(name, text, error.pos, f"this is not JSON ({error.msg.removesuffix(' at')})") from None
    except (RecursionError, ValueError):
        raise LlmchatError(f"{name} nests too deeply, or has a number that is too long or not finite.") from None
    if not isinstance(schema, dict) or _is_other_json(schema):
        raise LlmchatError(f'{name} is not a JSON Schema, which is an object with a type, as in {{"type": "string"}}.')
    if keys > MAX_KEYS:
        raise LlmchatError(f"{name} has {keys:,} keys, and the limit is {MAX_KEYS:,}. Use a part of it.")
    return schema


def _is_other_json(found: dict[str, Any]) -> bool:
    if not found or _SURE_KEYWORDS & found.keys():
        return False
    unknown = [key for key in found.keys() - _LIKELY_KEYWORDS - _NOTES if not _OTHER_KEYWORDS.fullmatch(key)]
    return bool(unknown) or not _LIKELY_KEYWORDS & found.keys()


def _inline(given: str) -> bool:
    return given.lstrip().startswith("{")


def _schema_name(given: str) -> str:
    return "the JSON Schema" if _inline(given) else one_line(given)


def _checked(grammar: Grammar) -> Grammar:
    from llmchat.core.decode.grammar.matcher import check_start  # llguidance is slow to import

    check_start(grammar)
    return grammar
