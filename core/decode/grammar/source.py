"""From a GBNF file or a JSON Schema to a checked grammar, with no model needed."""

import json
from typing import Any

from llmchat.core.base.errors import LlmchatError, PlacedError
from llmchat.core.base.options import ReplyOptions
from llmchat.core.base.text import one_line, read_once
from llmchat.core.decode.grammar import gbnf, lark
from llmchat.core.decode.grammar.lark import Grammar

MAX_BYTES = 2**20
MAX_KEYS = 3000  # optional properties cost the square of their number

# Left free, a small model can fill its whole reply with spaces between two values.
_WHITESPACE = {"whitespace_pattern": r"[ \t]{1,2}|\n[ \t]{0,40}"}
# Validators ignore words that they do not know, so sample data or a request's wrapper would allow any JSON at all.
_KEYWORDS = {"type", "enum", "const", "properties", "required", "items", "prefixItems", "pattern", "format"}
_KEYWORDS |= {"$ref", "allOf", "anyOf", "oneOf", "not", "if"}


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
    text = "start: %json " + json.dumps(read_schema(given) | {"x-guidance": _WHITESPACE})
    return _checked(Grammar(_schema_name(given), lambda _: text))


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
    if not isinstance(schema, dict) or (schema and not _KEYWORDS & schema.keys()):
        raise LlmchatError(f'{name} is not a JSON Schema, which is an object with a type, as in {{"type": "string"}}.')
    if keys > MAX_KEYS:
        raise LlmchatError(f"{name} has {keys:,} keys, and the limit is {MAX_KEYS:,}. Use a part of it.")
    return schema


def _inline(given: str) -> bool:
    return given.lstrip().startswith("{")


def _schema_name(given: str) -> str:
    return "the JSON Schema" if _inline(given) else one_line(given)


def _checked(grammar: Grammar) -> Grammar:
    from llmchat.core.decode.grammar.matcher import check_start  # llguidance is slow to import

    check_start(grammar)
    return grammar
