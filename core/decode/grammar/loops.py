"""Rewriting rules so that a token costs the same however long the reply is. The language stays the same.

llama.cpp forbids left recursion, so its grammars say `spaces ::= (" " spaces)?`. An Earley parser such as llguidance
pays for every earlier round at each new one there, and nothing for the same language as `" "*`.
"""

from collections import Counter
from collections.abc import Iterable

from llmchat.core.decode.grammar.gbnf import Item, Repeat, Rule, references


def with_loops(rules: list[Rule], reachable: Iterable[int]) -> list[Rule]:
    """`a ::= x a | y` becomes `a ::= x* y`, also where that `a` is inside a group or a rule that only `a` uses."""
    rules = list(rules)
    uses = Counter([0, *(used for number in reachable for used in references(rules[number]))])

    def add(rule: Rule) -> int:
        rules.append(rule)
        return len(rules) - 1

    def split(number: int, target: int) -> tuple[Rule, Rule]:
        """The rule as `rounds target | exits`."""
        rounds: Rule = []
        exits: Rule = []
        for items in rules[number]:
            last = items[-1] if items else None
            inner = last.rule if isinstance(last, Repeat) and (last.least, last.most) == (0, 1) else last
            if inner == target:
                rounds.append(items[:-1])
            elif isinstance(inner, int) and uses[inner] == 1 and (parts := split(inner, target))[0]:
                rounds.append([*items[:-1], add(parts[0])])
                exits += [[*items[:-1], add(parts[1])]] if parts[1] else []
            else:
                exits.append(items)
                continue
            if isinstance(last, Repeat):
                exits.append(items[:-1])
        return rounds, exits

    for number in [number for number, count in uses.items() if count > 1]:
        rounds, exits = split(number, number)
        if rounds and exits:
            rules[number] = [[Repeat(add(rounds), 0, None), add(exits)]]
    return rules


def without_loops_in_loops(given: list[Rule], reachable: Iterable[int]) -> list[Rule]:
    """`(x+ | y)+` becomes `(x | y)+`, since the parser would keep every way of cutting a run of x into rounds."""
    rules, waiting = list(given), list(reachable)
    rounds: dict[int, int] = {}

    def one_round(number: int) -> int:
        """A rule that, repeated without limit, matches the same as this one does."""
        if number not in rounds:
            rounds[number] = number  # for a way that leads back here
            ways: Rule = []
            for items in given[number]:
                match items:
                    case [int(inner)]:
                        ways.append([one_round(inner)])
                    case [Repeat(inner, 0 | 1 as least, most)] if most != 0:
                        ways += [[one_round(inner)]] if least else [[one_round(inner)], []]
                    case _:
                        ways.append(items)
            if ways != given[number]:
                rounds[number] = len(rules)
                waiting.append(len(rules))
                rules.append(ways)
        return rounds[number]

    def rewritten(item: Item) -> Item:
        if isinstance(item, Repeat) and item.most is None:
            return Repeat(one_round(item.rule), item.least, None)
        return item

    while waiting:
        number = waiting.pop()
        rules[number] = [list(map(rewritten, items)) for items in rules[number]]
    return rules
