"""Turn a rule that ends in itself into a loop.

llama.cpp forbids left recursion, so its grammars say `spaces ::= (" " spaces)?`. An Earley parser such as llguidance
pays for every earlier round at each new one there, and nothing for the same language as `" "*`.
"""

from collections import Counter
from collections.abc import Iterable

from llmchat.core.decode.grammar.gbnf import Repeat, Rule, references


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
