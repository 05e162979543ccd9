"""Each sampler as its definition reads, on dicts from token to logit. Slow, and without NumPy."""

import math
from itertools import accumulate, pairwise
from random import Random


def recorded_logits(seed):
    """What llama.cpp's samplers were given for tests/vectors/samplers.jsonl."""
    random = Random(seed)
    return [6 * random.random() ** 6 + 3 * (chr(token) in "abc:") for token in range(288)]


def softmax(logits, temp=1):
    """Return the tokens with the likeliest first."""
    best = max(logits.values())
    weights = {token: math.exp((logit - best) / temp) for token, logit in logits.items()}
    total = sum(weights.values())
    return {token: weights[token] / total for token in sorted(logits, key=logits.get, reverse=True)}


def entropy(logits):
    return -sum(p * math.log(p) for p in softmax(logits).values())


def only(logits, tokens):
    return {token: logits[token] for token in tokens}


def until(chances, order, mass):
    sums = accumulate(chances[token] for token in order)
    return order[: 1 + sum(total < mass for total in sums)]


def top_k(logits, k):
    return only(logits, list(softmax(logits))[:k])


def top_p(logits, p):
    chances = softmax(logits)
    return only(logits, until(chances, list(chances), p))


def min_p(logits, p):
    chances = softmax(logits)
    floor = p * max(chances.values())
    return only(logits, [token for token in chances if chances[token] >= floor])


def typical(logits, p):
    chances, expected = softmax(logits), entropy(logits)
    return only(logits, until(chances, sorted(chances, key=lambda t: abs(-math.log(chances[t]) - expected)), p))


def tfs(logits, z):
    chances = softmax(logits)
    bends = [abs(a - b) for a, b in pairwise(a - b for a, b in pairwise(chances.values()))]
    whole = sum(bends)
    for kept, total in enumerate(accumulate(bends)):
        if total / whole > z and kept >= 1:
            return top_k(logits, kept)
    return logits


def dynamic(logits, temp, spread, exponent):
    low, high = max(0, temp - spread), temp + spread
    return softmax(logits, low + (high - low) * (entropy(logits) / math.log(len(logits))) ** exponent)


def mirostat_1(logits, mu):
    best = list(softmax(logits).values())[:100]
    pairs = [(math.log((i + 2) / (i + 1)), math.log(a / b)) for i, (a, b) in enumerate(pairwise(best))]
    s = sum(t * b for t, b in pairs) / sum(t * t for t, _ in pairs)
    return top_k(logits, max(1, int(((s - 1) * 2**mu / (1 - len(logits) ** (1 - s))) ** (1 / s))))


def mirostat_2(logits, mu):
    return only(logits, [t for t, p in softmax(logits).items() if -math.log2(p) <= mu]) or top_k(logits, 1)


def penalties(logits, recent, repeat, frequency, presence):
    def penalised(logit, uses):
        return (logit / repeat if logit > 0 else logit * repeat) - uses * frequency - presence if uses else logit

    return {token: penalised(logit, recent.count(token)) for token, logit in logits.items()}


def dry(logits, recent, multiplier, base, allowed, breaker):
    """`recent` is bytes, each a token."""

    def penalty(token):
        tail = recent.rpartition(breaker)[2]
        run = max((n for n in range(1, len(tail) + 1) if [*tail[-n:], token] in windows[n + 1]), default=0)
        return multiplier * base ** (run - allowed) if run >= allowed and [token] != list(breaker) else 0

    windows = [[list(recent[at : at + n]) for at in range(len(recent))] for n in range(len(recent) + 2)]
    return {token: logit - penalty(token) if token in set(recent) else logit for token, logit in logits.items()}
