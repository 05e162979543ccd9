"""Read llama.cpp's GBNF into rules."""

import difflib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from llmchat.core.errors import PlacedError

MAX_NESTING = 100
MAX_PARTS = 20_000  # llguidance numbers its symbols in 16 bits, and makes up to three of a part
MAX_REPEAT = 100_000
MAX_SEQUENCE = 1000  # a row of optional items costs the square of its length

Ranges = tuple[tuple[int, int], ...]  # inclusive


@dataclass(frozen=True)
class Characters:
    """Matches any one character in these ranges."""

    ranges: Ranges


@dataclass(frozen=True)
class Token:
    """One token of the vocabulary, by ids or by name."""

    which: Ranges | str
    negated: bool
    at: int


@dataclass(frozen=True)
class Repeat:
    rule: int
    least: int
    most: int | None


Item = Characters | Token | Repeat | int  # a number is a rule
Rule = list[list[Item]]  # alternatives, each a sequence

_NAME = re.compile(r"[A-Za-z0-9_-]+")
_SPACE = re.compile(r"(?:[ \t]|#[^\r\n]*+)*+")
_LINES = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*+)*+")
_HEX = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
_COUNTS = re.compile(r"\{\s*+([0-9]{1,18})\s*+(,\s*+([0-9]{1,18})?\s*+)?\}")
_TOKEN = re.compile(r"(!?)(<[^>\n]+>)")
_IDS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {same: same for same in '\\"[]-'}
_MARKS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNICODE: Ranges = ((0, 0xD7FF), (0xE000, sys.maxunicode))  # without the surrogates
_LONGEST_SHOWN = 80  # characters of a name


def parse(text: str, name: str) -> list[Rule]:
    """Return the rules, with `root` first and each group as a rule of its own. `name` is the text's, for errors."""
    return _Reader(text, name).grammar()


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name, self.at = text, name, 0
        self.rules: list[Rule] = [[]]  # a rule without alternatives is not defined yet
        self.numbers = {"root": 0}
        self.first_use: dict[str, int] = {}
        self.parts = 0

    def grammar(self) -> list[Rule]:
        self.take(_LINES)
        while self.at < len(self.text):
            number = self.number(self.expect(_NAME, "a rule's name")[0])
            self.take(_SPACE)
            if not self.skip("::="):
                raise self.error("expected ::= after the rule's name")
            self.take(_LINES)
            self.rules[number] = self.alternatives(0)
            if self.peek() not in ("", "\r", "\n"):
                raise self.error(f"unexpected {self.peek()!r}")
            self.take(_LINES)
        defined = [name for name, number in self.numbers.items() if self.rules[number]]
        for name, at in self.first_use.items():
            if not self.rules[self.numbers[name]]:
                near = difflib.get_close_matches(name[:_LONGEST_SHOWN], defined, 1)
                hint = f"; did you mean {near[0]}?" if near else ""
                raise self.error(f"the rule {name[:_LONGEST_SHOWN]} is not defined{hint}", at)
        if not self.rules[0]:
            raise self.error("there is no rule named root, where a grammar starts", 0)
        return self.rules

    def alternatives(self, depth: int) -> Rule:
        rule = [self.sequence(depth)]
        while True:
            end = self.at
            self.take(_LINES)
            if not self.skip("|"):
                self.at = end
                return rule
            self.take(_LINES)
            self.count_parts(1)
            rule.append(self.sequence(depth))

    def sequence(self, depth: int) -> list[Item]:
        """Read items in a row. Outside parentheses, the end of the line ends them."""
        items: list[Item] = []
        space, start = _LINES if depth else _SPACE, self.at
        while (last := self.term(depth)) is not None:
            self.take(space)
            while counts := self.counts():
                least, most = counts
                halvings = ((most or least) // 2).bit_length()  # llguidance spells a count out by them
                self.count_parts(2 * halvings)
                last = [] if most == 0 else [Repeat(self.add([last]), least, most)]
                self.take(space)
            items += last
        if sum(1 for _ in references([items])) > MAX_SEQUENCE:
            raise self.error(f"this passes the limit of {MAX_SEQUENCE:,} names, groups and repetitions in a row", start)
        return items

    def term(self, depth: int) -> list[Item] | None:
        start = self.at
        if self.skip('"'):
            items: list[Item] = []
            while not self.skip('"'):
                at, code = self.at, self.character(start)
                items.append(self.characters([(code, code)], False, at))
            return items
        if self.skip("["):
            return [self.character_class(start)]
        if self.skip("."):
            return [Characters(_UNICODE)]
        if self.skip("("):
            if depth == MAX_NESTING:
                raise self.error(f"parentheses nest deeper than the limit of {MAX_NESTING}", start)
            self.take(_LINES)
            group = self.add(self.alternatives(depth + 1))
            if not self.skip(")"):
                line = self.text.count("\n", 0, start) + 1
                raise self.error(f"expected ) to close the ( of line {line}")
            return [group]
        if self.peek() in ("<", "!"):
            return [self.token()]
        if name := self.take(_NAME):
            self.first_use.setdefault(name[0], start)
            return [self.number(name[0])]
        return None

    def character_class(self, start: int) -> Characters:
        negated, ranges = self.skip("^"), []
        while not self.skip("]"):
            at = self.at
            low = high = self.character(start)
            if not self.text.startswith("-]", self.at) and self.skip("-"):
                high = self.character(start)
            if high < low:
                raise self.error("this range runs backwards", at)
            ranges.append((low, high))
        return self.characters(ranges, negated, start)

    def characters(self, ranges: list[tuple[int, int]], negated: bool, at: int) -> Characters:
        """Return a character class without the surrogates, which UTF-8 cannot spell."""
        given = complement(ranges, sys.maxunicode + 1) if negated else ranges
        both = ((max(low, first), min(high, last)) for low, high in given for first, last in _UNICODE)
        if real := tuple((low, high) for low, high in both if low <= high):
            return Characters(real)
        problem = r"no character matches this; write one above \uFFFF as \UXXXXXXXX" if ranges else "empty []"
        raise self.error(problem, at)

    def character(self, opened: int) -> int:
        if not self.peek():
            raise self.error(f"this {self.text[opened]} is never closed", opened)
        if digits := self.take(_HEX):
            return int(digits[1][1:], 16)
        escaped, character = self.skip("\\"), self.peek()
        if escaped and character not in _ESCAPES:
            raise self.error(r"unknown escape; there are \n \r \t \\ \" \[ \] \- \xXX \uXXXX \UXXXXXXXX", self.at - 1)
        self.at += 1
        return ord(_ESCAPES[character] if escaped else character)

    def token(self) -> Token:
        at = self.at
        negated, name = self.expect(_TOKEN, "a token, such as <think> or <[1000]>").groups()
        if not name.startswith("<["):
            return Token(name, bool(negated), at)
        ranges = []
        for part in name[2:].removesuffix("]>").split(","):
            if not (ids := _IDS.fullmatch(part)) or int(ids[1]) > int(ids[2] or ids[1]):
                raise self.error("expected token ids, such as <[1000,1005-1010]>", at)
            ranges.append((int(ids[1]), int(ids[2] or ids[1])))
        return Token(tuple(ranges), bool(negated), at)

    def counts(self) -> tuple[int, int | None] | None:
        at = self.at
        if self.peek() in _MARKS:
            self.at += 1
            return _MARKS[self.text[at]]
        if self.peek() != "{":
            return None
        first, comma, second = self.expect(_COUNTS, "a count, such as {3}, {3,} or {0,3}").groups()
        least, most = int(first), int(second or first)
        if most < least:
            raise self.error("the second count is less than the first", at)
        if most > MAX_REPEAT:
            raise self.error(f"this count is over the limit of {MAX_REPEAT:,}", at)
        return least, None if comma and not second else most

    def number(self, name: str) -> int:
        if name not in self.numbers:
            self.numbers[name] = self.add([])
        return self.numbers[name]

    def add(self, rule: Rule) -> int:
        self.count_parts(1)
        self.rules.append(rule)
        return len(self.rules) - 1

    def count_parts(self, more: int) -> None:
        self.parts += more
        if self.parts > MAX_PARTS:
            raise self.error(f"this passes the limit of {MAX_PARTS:,} rules, groups, alternatives and repetitions")

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def skip(self, text: str) -> bool:
        found = self.text.startswith(text, self.at)
        if found:
            self.at += len(text)
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.error(f"expected {what}")

    def error(self, problem: str, at: int | None = None) -> PlacedError:
        return PlacedError(self.name, self.text, self.at if at is None else at, problem)


def references(rule: Rule) -> Iterator[int]:
    """Yield the numbers of the rules that this one uses, from left to right."""
    inner = (item.rule if isinstance(item, Repeat) else item for items in rule for item in items)
    return (item for item in inner if isinstance(item, int))


def complement(ranges: Ranges | list[tuple[int, int]], end: int) -> list[tuple[int, int]]:
    """Return the ranges of the numbers below `end` that are in none of these ranges."""
    gaps, start = [], 0
    for low, high in sorted([*ranges, (end, end)]):
        if start < low <= end:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps
