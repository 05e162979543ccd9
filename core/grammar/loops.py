"""Rewriting rules so that a token costs the same however long the reply is. The language stays the same.

llama.cpp forbids left recursion, so its grammars say `spaces ::= (" " spaces)?`. An Earley parser such as llguidance
pays for every earlier round at each new one there, and nothing for the same language as `" "*`.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from llmchat.core.grammar.gbnf import Item, Repeat, Rule, references

FEW_ALTERNATIVES = 32
MAX_FACTORING = 8  # rules that it adds to a chain


def with_loops(rules: list[Rule], reachable: Iterable[int]) -> list[Rule]:
    """`a ::= x a | y` becomes `a ::= x* y`, also where that `a` is inside a group or a rule that only `a` uses."""
    rules = list(rules)
    uses = Counter([0, *(used for number in reachable for used in references(rules[number]))])

    def add(rule: Rule) -> int:
        rules.append(rule)
        return len(rules) - 1

    def split(number: int, target: int) -> tuple[Rule, Rule]:
        """Split the rule into the two parts of `rounds target | exits`."""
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
        """Return a rule that, repeated without limit, matches the same as this one does."""
        if number not in rounds:
            rounds[number] = number  # for a branch that leads back here
            branches: Rule = []
            for items in given[number]:
                match items:
                    case [int(inner)]:
                        branches.append([one_round(inner)])
                    case [Repeat(inner, 0 | 1 as least, most)] if most != 0:
                        branches += [[one_round(inner)]] if least else [[one_round(inner)], []]
                    case _:
                        branches.append(items)
            if branches != given[number]:
                rounds[number] = len(rules)
                waiting.append(len(rules))
                rules.append(branches)
        return rounds[number]

    def rewritten(item: Item) -> Item:
        if isinstance(item, Repeat) and item.most is None:
            return Repeat(one_round(item.rule), item.least, None)
        return item

    while waiting:
        number = waiting.pop()
        rules[number] = [list(map(rewritten, items)) for items in rules[number]]
    return rules


def with_shared_starts(given: list[Rule]) -> list[Rule]:
    """`"ab" | "ac"` becomes `"a" ("b" | "c")`, since the parser's time is the square of the alternatives still open."""
    rules = list(given)

    def factored(rule: Rule, depth: int) -> Rule:
        if len(rule) <= FEW_ALTERNATIVES or depth == MAX_FACTORING:
            return rule
        by_start: dict[tuple[Item, ...], Rule] = {}
        for items in dict.fromkeys(map(tuple, rule)):
            by_start.setdefault(items[:1], []).append(list(items))
        return [branches[0] if len(branches) == 1 else joined(branches, depth) for branches in by_start.values()]

    def joined(branches: Rule, depth: int) -> list[Item]:
        shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*branches, strict=False)))
        rests = factored([items[shared:] for items in branches], depth + 1)
        rules.append(rests)
        return [*branches[0][:shared], len(rules) - 1]

    for number, rule in enumerate(given):
        rules[number] = factored(rule, 0)
    return rules
