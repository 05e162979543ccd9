"""What sampling and grammars add to a token: python benchmarks/sampling.py [--token-ms 25] [GRAMMAR.gbnf ...]

It needs the test extras, for Llama 3's vocabulary. Times are CPU time on one thread, the best of three runs.
"""

import argparse
import json
import time
from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np

from llmchat.core.base.options import ReplyOptions
from llmchat.core.decode.grammar.matcher import Masks
from llmchat.core.decode.grammar.source import load_gbnf, load_schema
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.formats.tokenizers.load import load_tokenizer

CHAINS = {
    "default chain": {},
    "greedy": {"temp": 0},
    "default, with penalties and DRY": {"repeat_penalty": 1.1, "dry_multiplier": 0.8},
    "top-p without top-k": {"top_k": 0},
    "Mirostat 2": {"mirostat": 2},
}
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
SCHEMA = {"type": "object", "properties": {"people": {"type": "array", "items": PERSON}}, "required": ["people"]}
PEOPLE = [
    ("Ada Lovelace", 1815, "Notes on the Analytical Engine, with a program for Bernoulli numbers", ["mathematics"]),
    ("Émilie du Châtelet", 1706, "The French translation of Newton's Principia", ["physics", "translation"]),
    ("Alan Turing", 1912, "A model of computation, and breaking ciphers in the war", ["logic", "computing"]),
]
REPLY = json.dumps({"people": [dict(zip(PERSON["required"], p, strict=True)) for p in PEOPLE]}, ensure_ascii=False)


class WholeMasks:
    """In a sampler's place: the mask alone, over the whole vocabulary, which top-k lets a sampler do without."""

    def __init__(self, masks, grammar):
        self.constraint = masks.matcher(grammar, ())

    def pick(self, row):
        self.constraint.allowed()
        return int(row.argmax())


def milliseconds(start, rows):
    """For one token. `start` makes a sampler."""
    best = np.inf
    for _ in range(3):
        sampler, spent = start(), 0.0
        for token, row in rows:
            row = row.copy()  # in the CPU's cache, as the engine leaves it
            began = time.thread_time()
            picked = sampler.pick(row)
            if sampler.constraint:
                sampler.constraint.accept(picked)
            spent += time.thread_time() - began
            assert picked == token or not sampler.constraint
        best = min(best, spent)
    return 1000 * best / len(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--token-ms", type=float, default=25, help="a token's time, from llmchat bench")
    parser.add_argument("grammars", nargs="*", help="GBNF files for JSON, to time beside the schemas")
    args = parser.parse_args()
    tokenizer = load_tokenizer(Path(str(resources.files("llama_models") / "llama3" / "tokenizer.model")))
    masks = Masks(tokenizer)

    # The reply's token leads, and its rivals are random. Few of those fit a grammar, which is the slow case.
    random, rows = np.random.default_rng(0), []
    for token in tokenizer.encode(REPLY):
        rows.append((token, 2 * random.standard_normal(tokenizer.size, np.float32)))
        rows[-1][1][token] = 20

    def timed(options, grammar=None):
        def start():
            matcher = grammar and masks.matcher(grammar, tokenizer.end_ids)
            if matcher:
                matcher.constrains = True  # in a reply, that depends on whether a thought is open
            return Sampler(ReplyOptions(**options), 0, [], tokenizer.piece, tokenizer.size, matcher)

        return milliseconds(start, rows)

    times = {name: timed(options) for name, options in CHAINS.items()}
    grammars = {"a JSON Schema": load_schema(json.dumps(SCHEMA)), "any JSON, by schema": load_schema("{}")}
    for name, grammar in (grammars | {Path(path).name: load_gbnf(path) for path in args.grammars}).items():
        times[f"added by {name}"] = timed({}, grammar) - times["default chain"]
        times[f"{name}, a whole mask (without top-k)"] = milliseconds(partial(WholeMasks, masks, grammar), rows)

    print(f"{len(rows)} tokens of JSON, a vocabulary of {tokenizer.size:,}\n")
    print(f"| Step | ms a token | Of {args.token_ms:g} ms |\n|---|---|---|")
    for name, spent in times.items():
        print(f"| {name} | {spent:.3f} | {spent / args.token_ms:.1%} |")


if __name__ == "__main__":
    main()
