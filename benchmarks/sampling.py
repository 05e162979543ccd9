"""What sampling and grammars add to a token: python benchmarks/sampling.py [--token-ms 25] [GRAMMAR.gbnf ...]

It needs the test extras, for Llama 3's vocabulary. Times are CPU time on one thread, the best of two runs. The large
input has ten times the prompt, the reply and the schema.
"""

import argparse
import json
import time
from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.grammar.matcher import Masks
from llmchat.core.grammar.source import load_gbnf, load_schema
from llmchat.core.tokenizers.load import load_tokenizer

CHAINS = {
    "The default samplers": {},
    "Greedy": {"temp": 0},
    "With penalties and DRY": {"repeat_penalty": 1.1, "dry_multiplier": 0.8},
    "The same, over all the text": {
        "repeat_penalty": 1.1,
        "dry_multiplier": 0.8,
        "repeat_last_n": -1,
        "dry_penalty_last_n": -1,
    },
    "Top-p without top-k": {"top_k": 0},
    "Typical without top-k": {"top_k": 0, "typical": 0.9},
    "Mirostat 2": {"mirostat": 2},
}
# The reply's token always leads by far, so min-p is off where the sampler should work as hard as for a doubtful one.
UNDER_GRAMMARS = {"a sure token": {}, "a doubtful one": {"min_p": 0}, "that without top-k": {"min_p": 0, "top_k": 0}}
PROMPT_TOKENS = 2000
CHAIN_TOKENS = 20  # that a chain is timed on; its cost does not grow over a reply
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "born": {"type": "integer"},
        "known_for": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "born", "known_for", "tags"],
    "additionalProperties": False,
}
PEOPLE = [
    ("Ada Lovelace", 1815, "Notes on the Analytical Engine, with a program for Bernoulli numbers", ["mathematics"]),
    ("Émilie du Châtelet", 1706, "The French translation of Newton's Principia", ["physics", "translation"]),
    ("Alan Turing", 1912, "A model of computation, and breaking ciphers in the war", ["logic", "computing"]),
]


class WholeMasks:
    """In a sampler's place: the mask alone, which a sampler makes only where the likeliest tokens do not decide."""

    def __init__(self, matcher):
        self.constraint = matcher

    def pick(self, row):
        self.constraint.allowed()
        return int(row.argmax())


def schema_and_reply(size):
    """So many lists of people."""
    names = [f"people{number}" for number in range(size)]
    lists = {name: {"type": "array", "items": PERSON} for name in names}
    people = [dict(zip(PERSON["required"], person, strict=True)) for person in PEOPLE]
    reply = json.dumps(dict.fromkeys(names, people), ensure_ascii=False)
    return json.dumps({"type": "object", "properties": lists, "required": names}), reply


def milliseconds(start, tokens, noise):
    """For one token. `start` makes a sampler. The reply's token leads, and the random others seldom fit a grammar."""
    best = np.inf
    for _ in range(2):
        sampler, spent = start(), 0.0
        for index, token in enumerate(tokens):
            row = noise[index % len(noise)].copy()  # in the CPU's cache, as the engine leaves it
            row[token] = 20
            began = time.thread_time()
            picked = sampler.pick(row)
            if sampler.constraint:
                sampler.constraint.accept(picked)
            spent += time.thread_time() - began
            assert picked == token or not sampler.constraint
        best = min(best, spent)
    return 1000 * best / len(tokens)


def measure(tokenizer, masks, paths, size):
    random = np.random.default_rng(0)
    noise = 2 * random.standard_normal((16, tokenizer.size), np.float32)
    prompt = np.minimum(random.zipf(1.2, size * PROMPT_TOKENS) + 256, tokenizer.size - 1).tolist()
    schema, reply = schema_and_reply(size)
    tokens = tokenizer.encode(reply)

    def matcher(grammar):
        found = masks.matcher(grammar, tokenizer.end_ids)
        found.constrains = True  # in a reply, that depends on whether a thought is open
        return found

    def sampler(options, grammar=None):
        constraint = matcher(grammar) if grammar else None
        return Sampler(ReplyOptions(**options), 0, prompt, tokenizer.piece, tokenizer.size, constraint)

    times = {name: milliseconds(partial(sampler, one), tokens[:CHAIN_TOKENS], noise) for name, one in CHAINS.items()}
    grammars = {"a JSON Schema": load_schema(schema)} | {Path(path).name: load_gbnf(path) for path in paths}
    for name, grammar in grammars.items():
        for way, options in UNDER_GRAMMARS.items():
            times[f"Under {name}, {way}"] = milliseconds(partial(sampler, options, grammar), tokens, noise)
        if size == 1:
            times[f"A whole mask of {name}"] = milliseconds(lambda one=grammar: WholeMasks(matcher(one)), tokens, noise)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--token-ms", type=float, default=25, help="a token's time, from llmchat bench")
    parser.add_argument("grammars", nargs="*", help="GBNF files for JSON, to time beside the schema")
    args = parser.parse_args()
    tokenizer = load_tokenizer(Path(str(resources.files("llama_models") / "llama3" / "tokenizer.model")))
    masks = Masks(tokenizer)
    usual, large = (measure(tokenizer, masks, args.grammars, size) for size in (1, 10))
    print(f"| Step | ms a token | Of {args.token_ms:g} ms | On the large input |\n|---|---|---|---|")
    for name, spent in usual.items():
        print(
            f"| {name} | {spent:.2f} | {spent / args.token_ms:.1%} | {f'{large[name]:.2f}' if name in large else ''} |"
        )


if __name__ == "__main__":
    main()
