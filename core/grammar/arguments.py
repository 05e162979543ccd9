"""A tool's JSON Schema as Lark rules for its arguments, in each notation that models write them in.

Arguments may come in any order. Were they held to the schema's, a model that began with a required one could not go
back to an optional one before it.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.notations import GEMMA_QUOTE, PYTHON_WORDS, TAG_END, gemma_value, tag_value, to_json
from llmchat.core.formats.schemas import Schema, choices, listed_values, properties_of, required_of, types_of
from llmchat.core.grammar.matcher import compile_error
from llmchat.core.grammar.references import standalone
from llmchat.core.grammar.schema import WHITESPACE, json_rule
from llmchat.core.tokenizers.markers import Finder

MAX_RULES = 50_000
MAX_FLAGS = 64  # llguidance keeps one bit for each argument that has come

_NO_VALUE = "an argument can have no value"
_ANY_TEXT = "/(?s:.*)/"
# A key that the schema does not list: a word, without a space at its end.
_FREE_KEY = r"/[\p{L}\p{N}_][\p{L}\p{N}_.\/ -]{0,127}/ & ~/.* /"
_SINGLE_QUOTED = r"/'([^'\\\x00-\x1f]|\\['\x22\\nrt]|\\u[0-9a-cefA-CEF][0-9a-fA-F]{3})*'/"
_STRING_LIMITS = {"pattern", "format", "minLength", "maxLength"}
_RESPELLED = {"/": r"\/", "\n": r"\n", r"\d": "[0-9]", r"\w": "[0-9A-Za-z_]"}  # in JSON Schema, those two are ASCII


class LarkRules:
    """The rules of one grammar. Each distinct body is written once."""

    def __init__(self, markers: Mapping[str, int]) -> None:
        self._finder = Finder(markers)
        self._names: dict[str, str] = {}
        self._count = 0
        self.lines = [f"WS: /{WHITESPACE}/"]

    def new_name(self) -> str:
        self._count += 1
        if self._count > MAX_RULES:
            raise LlmchatError("they are too large. Offer fewer")
        return f"r{self._count}"

    def rule(self, body: str, *, terminal: bool = False) -> str:
        if body not in self._names:
            self._names[body] = self.new_name().upper() if terminal else self.new_name()
            self.lines.append(f"{self._names[body]}: {body}")
        return self._names[body]

    def literal(self, text: str) -> str:
        """Return a rule's body for exactly this text. A special token's name in it must come as that token."""
        parts = self._finder.split(text)
        return " ".join(f"<[{part}]>" if isinstance(part, int) else to_json(part) for part in parts) or '""'


def either(branches: Iterable[str]) -> str:
    return "(" + " | ".join(dict.fromkeys(branches)) + ")"


class ArgumentRules:
    """Writes the rules for one tool's arguments. Each method returns a piece of a rule's body."""

    def __init__(self, rules: LarkRules, notation: str, root: Schema) -> None:
        self._rules, self._notation, self._root = rules, notation, root
        self._values: dict[str, str] = {}
        self._comma = '"," WS?'

    def arguments(self) -> str:
        branches = []
        for choice in choices(self._root, self._root):
            if "object" not in types_of(choice):
                continue
            if choice.get("properties") == {} and "patternProperties" not in choice:  # a tool without arguments
                choice = {"additionalProperties": False} | choice
            if self._notation == "json" and not properties_of(choice):
                branches.append(self._json(choice | {"type": "object"}))
            elif self._notation in ("json", "gemma"):
                branches.append(self._object(choice))
            else:
                branches.append(self._members(choice, outermost=True))
        if not branches:
            raise LlmchatError("its parameters must be an object")
        return either(branches)

    def _json(self, schema: Any) -> str:
        return self._rules.rule(json_rule(standalone(schema, self._root)))

    def _object(self, choice: Schema) -> str:
        return f'"{{" WS? {self._members(choice, outermost=False)} WS? "}}"'

    def _members(self, choice: Schema, *, outermost: bool) -> str:
        """Match an object's members in any order: each at most once, and all that are required."""
        required = list(dict.fromkeys(required_of(choice)))
        if len(required) > MAX_FLAGS:
            raise LlmchatError(f"an object requires more than {MAX_FLAGS} keys")
        more = choice.get("additionalProperties", not properties_of(choice))
        schemas = dict.fromkeys(required, choice.get("additionalProperties", True)) | properties_of(choice)
        keys = [key for key in schemas if choices(schemas[key], self._root)]
        if keys[: len(required)] != required:
            raise LlmchatError(_NO_VALUE)
        members = [self._member(to_json(self._spelled_key(key)), schemas[key], outermost) for key in keys]

        # Further keys, which may repeat.
        patterns = {_pattern(pattern): schema for pattern, schema in choice.get("patternProperties", {}).items()}
        unlisted = " & ".join([_FREE_KEY, *(f"~{to_json(key)}" for key in schemas)])
        free = {f"{unlisted} & {pattern}": schema for pattern, schema in patterns.items() if pattern}
        if not patterns:
            free[unlisted] = more
        others = [self._member(f"({key})", one, outermost) for key, one in free.items() if choices(one, self._root)]

        # A parametric rule carries a bit for each member that has come. The required ones have the lowest.
        first, rest = self._rules.new_name(), self._rules.new_name()
        comma = "" if self._notation == "tags" else self._comma
        ends = f'"" %if is_ones([0:{len(required)}])' if required else '""'
        for name, before in ((first, ""), (rest, comma)):
            branches = [
                f"{before} {member} {rest}::set_bit({bit}) %if bit_clear({bit})"
                for bit, member in enumerate(members[:MAX_FLAGS])
            ]
            branches += [f"{before} {member} {rest}::_" for member in members[MAX_FLAGS:] + others]
            if not branches:
                return '""'
            self._rules.lines.append(f"{name}::_ : " + "\n | ".join([ends, *branches]))
        return f"{first}::0x0"

    def _spelled_key(self, key: str) -> str:
        return to_json(key)[1:-1] if self._notation == "json" else key

    def _member(self, key: str, schema: Any, outermost: bool) -> str:
        """Match one member. Its key and the next sign are one terminal, since the lexer never backtracks."""
        if self._notation == "tags":
            head, value = f'"<parameter=" {key} ">\\n"', f"{self._tag_value(schema)} WS?"
        elif self._notation == "json":
            head, value = f'"\\"" {key} "\\":"', f"WS? {self._json(schema)}"
        elif self._notation == "gemma":
            head, value = f'{key} ":"', self._value(schema)
        elif outermost:
            head, value = f'{key} "="', self._value(schema)
        else:
            head, value = f'("\\"" {key} "\\":" | "\'" {key} "\':")', f"WS? {self._value(schema)}"
        return self._rules.rule(f"{self._rules.rule(head, terminal=True)} {value}")

    def _tag_value(self, schema: Any) -> str:
        """Match a value and its closing tag. A string stands there as it is, and anything else as JSON."""
        branches, end = [], to_json(TAG_END)
        for choice in choices(schema, self._root):
            if (values := listed_values(choice)) is not None:
                branches += [
                    to_json(word + TAG_END) for value in values for word in (tag_value(value), *_python_word(value))
                ]
                continue
            for kind in types_of(choice):
                if kind == "string":
                    branches += self._tag_string(choice)
                elif kind in ("boolean", "null"):
                    branches.append(self._tag_value({"enum": [None] if kind == "null" else [True, False]}))
                else:
                    branches.append(f"{self._json(choice | {'type': kind})} {end}")
        return _any_of(branches)

    def _tag_string(self, choice: Schema) -> list[str]:
        """Match a string. An empty one may have a single line break, so no other may begin with the closing tag."""
        bare_end = to_json(TAG_END.lstrip())
        text = f"{_raw_text(choice, TAG_END)} & ~({bare_end} {_ANY_TEXT})"
        branches = [self._rules.rule(f"({text}) {to_json(TAG_END)}", terminal=True)]
        return branches if _STRING_LIMITS & choice.keys() else [*branches, bare_end]

    def _value(self, schema: Any) -> str:
        """Match a value in Gemma's notation or Python's. The rule is named first, since it may refer to itself."""
        key = json.dumps(schema)
        if key not in self._values:
            name = self._values[key] = self._rules.new_name()
            branches: list[str] = []
            for choice in choices(schema, self._root):
                if (values := listed_values(choice)) is not None:
                    branches += map(self._constant, values)
                else:
                    branches += [self._typed(choice, kind) for kind in types_of(choice)]
            self._rules.lines.append(f"{name}: {_any_of(branches)}")
        return self._values[key]

    def _constant(self, value: object) -> str:
        if self._notation == "gemma":
            return self._rules.literal(gemma_value(value))
        return either(map(to_json, [to_json(value), repr(value)]))

    def _typed(self, choice: Schema, kind: str) -> str:
        if kind == "object":
            return self._object(choice)
        if kind == "array":
            return self._array(choice)
        if kind in ("boolean", "null"):
            return either(map(self._constant, [None] if kind == "null" else [True, False]))
        if kind == "string" and self._notation == "gemma":
            quote = self._rules.literal(GEMMA_QUOTE)
            text = _raw_text(choice, GEMMA_QUOTE)
            if quote.startswith("<"):
                return f"{quote} {self._rules.rule(text, terminal=True)} {quote}"
            return self._rules.rule(f"{quote} ({text}) {quote}", terminal=True)
        value = self._json(choice | {"type": kind})
        return f"{value} | {_SINGLE_QUOTED}" if kind == "string" and not _STRING_LIMITS & choice.keys() else value

    def _array(self, choice: Schema) -> str:
        first, rest = choice.get("prefixItems", []), choice.get("items", {})
        if isinstance(rest, list):  # a tuple, where the schema names a draft before 2020
            first, rest = rest, False
        least, most = int(choice.get("minItems", 0)), choice.get("maxItems")
        if first:
            items = f" {self._comma} ".join(map(self._value, first[: None if most is None else int(most)]))
            if least > len(first):
                items += f" ({self._comma} {self._value(rest)}){{{least - len(first)}}}"
        elif most == 0 or not choices(rest, self._root):
            items = ""
        else:
            count = f"{{{max(least - 1, 0)},{'' if most is None else int(most) - 1}}}"
            further = "" if most == 1 else f"({self._comma} {self._value(rest)}){count}"
            items = f"({self._value(rest)} {further}){'' if least else '?'}"
        return f'"[" {items} "]"'


def _any_of(branches: list[str]) -> str:
    if not branches:
        raise LlmchatError(_NO_VALUE)
    return either(branches)


def _python_word(value: object) -> list[str]:
    """Return True, False or None as Qwen's template spells it, or nothing for another value."""
    return [word for word, meaning in PYTHON_WORDS.items() if meaning is value]


def _raw_text(choice: Schema, end: str) -> str:
    """Match a string that has no escapes, and therefore cannot contain the text that ends it."""
    limits = [f"/(?s:.){{{int(choice.get('minLength', 0))},{choice.get('maxLength', '')}}}/"]
    limits.append(f"~({_ANY_TEXT} {to_json(end)} {_ANY_TEXT})")
    if isinstance(choice.get("pattern"), str) and (pattern := _pattern(choice["pattern"])):
        limits.append(pattern)
    return " & ".join(limits)


def _pattern(pattern: str) -> str | None:
    """Return a schema's pattern, which may match anywhere, as a terminal; or None if llguidance refuses it."""
    at_start, at_end = pattern.startswith("^"), pattern.endswith("$") and not pattern.endswith("\\$")
    inner = pattern.removeprefix("^")
    if at_end:
        inner = inner.removesuffix("$")
    inner = re.sub(r"\\.|[/\n]", lambda found: _RESPELLED.get(found[0], found[0]), inner)
    terminal = f"/{'' if at_start else '(?s:.*)'}(?:{inner}){'' if at_end else '(?s:.*)'}/"
    return None if compile_error(f"start: {terminal}") else terminal
