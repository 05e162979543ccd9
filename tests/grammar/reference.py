"""Random grammars, sentences for them, and a slow recogniser that shares nothing with llguidance."""

from contextlib import suppress

from llmchat.core.errors import PlacedError
from llmchat.core.grammar.gbnf import Characters, Repeat
from llmchat.core.grammar.matcher import check_follows

TERMS = ['"a"', '"b"', '"ab"', '"é"', '""', "[ab]", "[^a]", "[a-é]", ".", r'"\n"', "[🍇-🍓]"]
COUNTS = [*[""] * 8, "?", "?", "*", "+", "{2}", "{0,2}", "{1,}", "{0}"]
LETTERS = "aabbé\n🍇x"


def random_grammar(random):
    """Return a grammar that may be ambiguous, and recursive on either side."""
    names = ["root", "x", "y"][: random.randint(1, 3)]

    def term(depth):
        roll = random.random()
        if roll < 0.2 and depth < 2:
            return f"({alternatives(depth + 1)})"
        return random.choice(names if roll > 0.8 else TERMS)

    def sequence(depth):
        return " ".join(term(depth) + random.choice(COUNTS) for _ in range(random.randint(1, 3)))

    def alternatives(depth):
        return " | ".join(sequence(depth) for _ in range(random.randint(1, 2)))

    return "".join(f"{name} ::= {alternatives(0)}\n" for name in names)


def sentences(rules, random, count):
    """Yield texts that the rules make, each followed by one with a character added, changed or lost."""

    def spell(item, depth):
        if depth > 30:
            raise RecursionError
        if isinstance(item, Characters):
            low, high = random.choice(item.ranges)
            return chr(max(1, random.choice([low, high, random.randint(low, min(high, low + 90))])))
        if isinstance(item, Repeat):
            rounds = min(item.least + int(random.expovariate(0.5 + depth / 10)), item.most or 9)
            return "".join(spell(item.rule, depth + 1) for _ in range(rounds))
        return "".join(spell(part, depth + 1) for part in random.choice(rules[item]))

    for _ in range(count // 2):
        text = "".join(random.choices(LETTERS, k=3))
        with suppress(RecursionError):
            text = spell(0, 0)
        at = random.randint(0, len(text))
        yield text
        yield text[:at] + random.choice(["", random.choice(LETTERS + text)]) + text[at + random.randint(0, 1) :]


def recognises(rules, text):
    """Grow, for each rule and start, the set of places where it can end, until nothing changes."""
    ends = {(rule, start): set() for rule in range(len(rules)) for start in range(len(text) + 1)}

    def step(item, places):
        if isinstance(item, Characters):
            inside = (at for at in places if at < len(text))
            return {at + 1 for at in inside if any(low <= ord(text[at]) <= high for low, high in item.ranges)}
        if isinstance(item, int):
            return {end for at in places for end in ends[item, at]}
        reached = set()
        for rounds in range(1 + (item.most or item.least + len(text))):
            reached |= places if rounds >= item.least else set()
            places = step(item.rule, places)
        return reached

    size = -1
    while size < (size := sum(map(len, ends.values()))):
        for (rule, start), found in reversed(ends.items()):
            for items in rules[rule]:
                places = {start}
                for item in items:
                    places = step(item, places)
                found |= places
    return len(text) in ends[0, 0]


def accepts(grammar, text):
    try:
        check_follows(grammar, text, "text")
    except PlacedError:
        return False
    return True
