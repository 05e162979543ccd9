"""Write GBNF's rules in the Lark dialect that llguidance takes.

Every terminal is one character. llguidance's lexer is greedy and never goes back, so longer terminals, which its own
converter makes, would change the language: `("a" | "ab") "bc"` would refuse `abc`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar.gbnf import Characters, Item, Repeat, Rule, Token, complement

MAX_CHAIN = 500  # llguidance follows rules by recursion, and a few thousand overflow its stack


@dataclass(frozen=True)
class Vocabulary:
    """What a grammar knows of a tokenizer."""

    pieces: Sequence[bytes]  # empty for a token that is no text
    names: Mapping[str, int]  # of the special tokens


def write(rules: list[Rule], vocabulary: Vocabulary | None, text: str, name: str) -> str:
    """`text` and `name` are those that the rules were read from, for errors."""

    def token_ids(token: Token) -> Sequence[tuple[int, int]]:
        if vocabulary is None:
            return [(256, 256)]  # past the bytes
        size, which = len(vocabulary.pieces), token.which
        if isinstance(which, str):
            if which not in vocabulary.names and which.encode() not in vocabulary.pieces:
                raise PlacedError(name, text, token.at, "this model has no such token")
            number = vocabulary.names[which] if which in vocabulary.names else vocabulary.pieces.index(which.encode())
            which = ((number, number),)
        ids = complement(which, size) if token.negated else which
        if not ids or max(high for _, high in which) >= size:
            raise PlacedError(name, text, token.at, f"this model's token ids run from 0 to {size - 1}")
        return ids

    def spell(item: Item) -> str:
        match item:
            case Characters(ranges):
                return "/[" + "".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in ranges) + "]/"
            case Token():
                return "<[" + ",".join(f"{low}-{high}" for low, high in token_ids(item)) + "]>"
            case Repeat(rule, least, most):
                return f"r{rule}{{{least},{'' if most is None else most}}}"
            case _:
                return f"r{item}"

    lines = ["start: r0"]
    for number in _reachable(rules, name):
        lines.append(f"r{number}: " + " | ".join(" ".join(map(spell, items)) or '""' for items in rules[number]))
    return "\n".join(lines)


def _reachable(rules: list[Rule], name: str) -> list[int]:
    """Walk the rules depth first and left to right, as llguidance will."""
    seen, path = set(), [iter([0])]
    while path:
        number = next(path[-1], None)
        if number is None:
            path.pop()
        elif number not in seen:
            if len(path) > MAX_CHAIN:
                raise LlmchatError(f"{name}: its rules lead to one another in a chain of more than {MAX_CHAIN}.")
            seen.add(number)
            items = (item.rule if isinstance(item, Repeat) else item for items in rules[number] for item in items)
            path.append(item for item in items if isinstance(item, int))
    return sorted(seen)
