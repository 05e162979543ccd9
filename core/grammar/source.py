"""From a GBNF file or a JSON Schema to a checked grammar, with no model needed."""

import json
import re
from typing import Any

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar import gbnf, lark
from llmchat.core.grammar.lark import Grammar
from llmchat.core.nesting import json_levels
from llmchat.core.text import one_line, read_once

MAX_BYTES = 2**20
MAX_KEYS = 3000  # optional properties cost the square of their number
MAX_NESTING = 127  # llguidance reads no deeper JSON

# Validators ignore words that they do not know, so sample data or a request's wrapper would allow any JSON at all.
_SURE_KEYWORDS = {"type", "enum", "const", "$ref", "$schema", "allOf", "anyOf", "oneOf"}
_OTHER_KEYWORDS = re.compile(
    r"properties|required|items|prefixItems|contains|pattern|format|not|if|then|else|minimum|maximum|multipleOf"
    r"|definitions|dependencies|(min|max|additional|unevaluated|unique|pattern|property|dependent|exclusive|content)[A-Z].*"
    r"|\$.*|x-.*"
)
_NOTES = {"title", "description", "default", "examples"}


def load_grammar(options: ReplyOptions) -> Grammar | None:
    if options.grammar:
        return load_gbnf(options.grammar)
    return load_schema(options.json_schema) if options.json_schema else None


def load_gbnf(path: str) -> Grammar:
    return from_gbnf(read_once(path, MAX_BYTES), one_line(path))


def from_gbnf(text: str, name: str) -> Grammar:
    from llmchat.core.grammar.matcher import check_start  # llguidance is slow to import

    rules = gbnf.parse(text, name)
    grammar = Grammar(name, lambda tokens: lark.write(rules, tokens, text, name))
    check_start(grammar)
    return grammar


def load_schema(given: str) -> Grammar:
    """Return the grammar of a JSON Schema. `given` is a file's path, or the JSON itself."""
    from llmchat.core.grammar.schema import enforceable, json_rule  # llguidance is slow to import

    name, schema = _schema_name(given), read_schema(given)
    try:
        text = "start: " + json_rule(enforceable(schema))
    except LlmchatError as error:
        raise LlmchatError(f"Cannot use {name}: {error}.") from None
    return Grammar(name, lambda _: text)


def read_schema(given: str) -> str:
    """Return the text of the normalised schema, which `first_fault` takes."""
    from llmchat.core.grammar.validation import SchemaMistake, normalised_schema  # a plain chat does without it

    name, text = _schema_name(given), given if _inline(given) else read_once(given, MAX_BYTES)
    try:
        schema = json.loads(text)
        json.dumps(schema, allow_nan=False)
    except json.JSONDecodeError as error:
        raise PlacedError(name, text, error.pos, f"this is not JSON ({error.msg.removesuffix(' at')})") from None
    except (RecursionError, ValueError):
        raise LlmchatError(f"{name} nests too deeply, or has a number that is too long or not finite.") from None
    if not _looks_like_schema(schema):
        raise LlmchatError(f'{name} is not a JSON Schema, which is an object with a type, as in {{"type": "string"}}.')
    _check_size(schema, name)
    try:
        return normalised_schema(text)
    except SchemaMistake as mistake:
        raise LlmchatError(f"Cannot use {name}: {mistake}.") from None


def _looks_like_schema(found: Any) -> bool:
    if not isinstance(found, dict):
        return isinstance(found, bool)
    properties = found.get("properties")
    describes = isinstance(properties, dict) and any(isinstance(part, dict) for part in properties.values())
    if not found or describes or _SURE_KEYWORDS & found.keys():
        return True
    words = found.keys() - _NOTES
    return bool(words) and all(map(_OTHER_KEYWORDS.fullmatch, words))


def _check_size(schema: Any, name: str) -> None:
    levels = list(json_levels(schema))
    keys = sum(len(part) for level in levels for part in level if isinstance(part, dict))
    if keys > MAX_KEYS:
        raise LlmchatError(f"{name} has {keys:,} keys, and the limit is {MAX_KEYS:,}. Use a part of it.")
    if len(levels) > MAX_NESTING:
        raise LlmchatError(f"{name} nests deeper than the limit of {MAX_NESTING}. Move some of it into $defs.")


def _inline(given: str) -> bool:
    return given.lstrip().startswith("{")


def _schema_name(given: str) -> str:
    return "the JSON Schema" if _inline(given) else one_line(given)
