"""What the KV cache's 16 and 8 bits cost in quality: python -m benchmarks.kv_cache divergence|recall MODEL...

divergence  The mean KL divergence from NumPy's forward pass in float64, over the last quarter of the text. The weights
            stay unquantised, so only attention is rounded.
recall      How many of ten numbers, planted at even depths of the text, the model gives back when asked for each.

The text is Python's language reference.
"""

import argparse
import pydoc_data.topics
import random
from contextlib import closing

import numpy as np

import llmchat
from benchmarks.accuracy import log_softmax
from llmchat.core.catalog.resolve import locate
from llmchat.core.engine.engine import Engine
from llmchat.core.weights.load import load_network
from tests.engine.networks import read
from tests.reference import reference_logits

WIDTHS = (16, 8)
PLACES = ("harbour", "library", "bakery", "stadium", "orchard", "museum", "airport", "garage", "theatre", "clinic")
TOPICS = pydoc_data.topics.topics


def divergence(name: str, args: argparse.Namespace) -> list[str]:
    ids = llmchat.load_tokenizer(name).encode(TOPICS["specialnames"])[: args.tokens or 3000]
    net, scored, figures = load_network(locate(name), quant="none"), len(ids) // 4, []
    exact = log_softmax(reference_logits(net, ids)[-scored:])
    for bits in WIDTHS:
        with closing(Engine(net, context=len(ids), kv_bits=bits, threads=args.threads)) as engine:
            found = log_softmax(read(engine, ids, rows=scored).astype(float))
        figures.append(f"{(np.exp(exact) * (exact - found)).sum(axis=1).mean():.7f}")
    return figures


def haystack(name: str, tokens: int, seed: int) -> tuple[str, dict[str, int]]:
    """Return a text with a sentence planted in the middle of each tenth, and each place's number."""
    rng, tokenizer = random.Random(seed), llmchat.load_tokenizer(name)
    filler = tokenizer.decode(tokenizer.encode("\n\n".join(rng.sample(list(TOPICS.values()), len(TOPICS))))[:tokens])
    paragraphs = filler.split("\n\n")
    codes = {place: rng.randrange(10_000, 100_000) for place in rng.sample(PLACES, len(PLACES))}
    for index, (place, code) in enumerate(codes.items()):
        paragraphs[len(paragraphs) * (2 * index + 1) // 20] += f"\n\nThe door code of the {place} is {code}."
    return "\n\n".join(paragraphs), codes


def recall(name: str, args: argparse.Namespace) -> list[str]:
    figures = []
    for bits in WIDTHS:
        found = np.zeros(len(PLACES), int)
        with llmchat.load(name, kv_bits=bits, threads=args.threads, draft_model="none") as model:
            for seed in range(args.texts):
                text, codes = haystack(name, args.tokens or 16_000, seed)
                for depth, (place, code) in enumerate(codes.items()):
                    question = f"{text}\n\nWhat is the door code of the {place}?"
                    found[depth] += str(code) in "".join(model.chat(question, temp=0, max_tokens=20))
        figures.append(f"{found.sum()} of {args.texts * len(PLACES)}; by depth {found.tolist()}")
    return figures


def main() -> None:
    measures = {"divergence": divergence, "recall": recall}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--tokens", type=int, help="default: 3,000 for divergence, 16,000 for recall")
    parser.add_argument("--texts", type=int, default=3, help="for recall")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    print("| Model | 16 bits | 8 bits |\n|---|---|---|")
    for name in args.models:
        print("| " + " | ".join([name, *measures[args.measure](name, args)]) + " |", flush=True)


if __name__ == "__main__":
    main()
