"""Write GBNF's rules in the Lark dialect that llguidance takes.

llguidance's lexer is greedy and never goes back, so the terminals that its own converter makes change the language:
`("a" | "ab") "bc"` refuses `abc`. Two translations are exact. A grammar without recursion is a regular expression,
and the whole of it becomes one terminal, which is the fastest. In any other, every terminal is one character.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar.gbnf import Characters, Item, Ranges, Repeat, Rule, Token, complement, references
from llmchat.core.grammar.loops import with_loops, with_shared_starts, without_loops_in_loops

MAX_CHAIN = 500  # llguidance follows rules by recursion, and a few thousand overflow its stack
MAX_SPELT_OUT = 2000  # in a terminal, it copies a rule to each place that uses it
TEXTLESS_TOKEN = 256  # without a model, the tokens are the bytes and then this one


class Tokens(Protocol):
    """What a grammar knows of a tokenizer."""

    @property
    def pieces(self) -> Sequence[bytes]:
        """Each token's bytes. They are empty for a token that is not text."""

    @property
    def markers(self) -> Mapping[str, int]:
        """The special tokens, by name."""


@dataclass(frozen=True)
class TokenList:
    """`Tokens` that keep no tokenizer alive."""

    pieces: Sequence[bytes]
    markers: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Grammar:
    name: str
    lark: Callable[[Tokens | None], str]  # without tokens, a token in the grammar matches no text


def write(rules: list[Rule], tokens: Tokens | None, text: str, name: str) -> str:
    """Return the rules as Lark. `text` and `name` are those that the rules were read from, for errors."""

    def token_ids(token: Token) -> Sequence[tuple[int, int]]:
        if tokens is None:
            return [(TEXTLESS_TOKEN, TEXTLESS_TOKEN)]
        size, which = len(tokens.pieces), token.which
        if isinstance(which, str):
            if which not in tokens.markers and which.encode() not in tokens.pieces:
                raise PlacedError(name, text, token.at, "this model has no such token")
            number = tokens.markers[which] if which in tokens.markers else tokens.pieces.index(which.encode())
            which = ((number, number),)
        ids = complement(which, size) if token.negated else which
        if not ids or max(high for _, high in which) >= size:
            raise PlacedError(name, text, token.at, f"this model's token ids run from 0 to {size - 1}")
        return ids

    rules = with_loops(rules, _walk(rules, name))
    rules = without_loops_in_loops(rules, _walk(rules, name))
    reachable = _walk(rules, name)
    if _is_one_terminal(rules, reachable):
        c, r = "C", "R"  # how the names of classes and of rules begin; in Lark, a capital makes a terminal
    else:
        c, r = "c", "r"
        rules = with_shared_starts(rules)
        reachable = _walk(rules, name)
    classes: dict[Ranges, int] = {}  # named, since llguidance compiles a pattern anew wherever it stands

    def spell(item: Item) -> str:
        match item:
            case Characters(ranges):
                return f"{c}{classes.setdefault(ranges, len(classes))}"
            case Token():
                return "<[" + ",".join(f"{low}-{high}" for low, high in token_ids(item)) + "]>"
            case Repeat(rule, least, most):
                return f"{r}{rule}{{{least},{'' if most is None else most}}}"
            case _:
                return f"{r}{item}"

    lines = [f"start: {r}0"]
    for number in reachable:
        alternatives = (" ".join(map(spell, items)) or '""' for items in rules[number])
        lines.append(f"{r}{number}: {' | '.join(alternatives)}")
    for ranges, number in classes.items():
        lines.append(f"{c}{number}: /[" + "".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in ranges) + "]/")
    return "\n".join(lines)


def _walk(rules: list[Rule], name: str) -> list[int]:
    """Return the rules that `root` leads to, depth first as llguidance will go, each after those that it uses."""
    seen, path, done = {0}, [(0, references(rules[0]))], []
    while path:
        number = next(path[-1][1], None)
        if number is None:
            done.append(path.pop()[0])
        elif number not in seen:
            if len(path) == MAX_CHAIN:
                raise LlmchatError(f"{name}: its rules lead to one another in a chain of more than {MAX_CHAIN}.")
            seen.add(number)
            path.append((number, references(rules[number])))
    return done


def _is_one_terminal(rules: list[Rule], order: list[int]) -> bool:
    sizes: dict[int, float] = {}
    for number in order:
        if any(isinstance(item, Token) for items in rules[number] for item in items):
            return False
        # A rule that has no size yet is one that leads back to itself.
        sizes[number] = 1.0 + sum(sizes.get(used, math.inf) for used in references(rules[number]))
    return sizes[0] <= MAX_SPELT_OUT
