"""What a pass of n tokens costs, with a row of logits for each. This bounds what drafting and batching can gain.

Its limit is the larger of a one-token pass and n tokens of a long prompt with their logits. Lengths take turns,
so that a change in the machine's speed reaches them all.
"""

import argparse
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from llmchat.core.engine.cpu.device import Cpu
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from llmchat.core.weights.load import load_network

DEPTH = 64  # tokens in each sequence before the pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--lengths", type=int, nargs="+", default=range(2, 33))
    for name, default in {"threads": 2, "rounds": 5, "sequences": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    engine = Engine(load_network(args.model), context=DEPTH + Cpu.prefill_chunk + 1, threads=args.threads)
    ids = np.random.default_rng(0).integers(engine.vocabulary, size=DEPTH + Cpu.prefill_chunk).tolist()
    sequences = [engine.sequence() for _ in range(args.sequences)]

    def seconds(together: int, length: int) -> float:
        for sequence in sequences[:together]:
            if unread := ids[sequence.rewind(ids[: DEPTH + 1]) : DEPTH]:
                engine.run([Span(sequence, unread, rows=0)])
        spans = [Span(sequence, ids[DEPTH : DEPTH + length], rows=length) for sequence in sequences[:together]]
        start = time.perf_counter()
        engine.run(spans)
        return time.perf_counter() - start

    times = defaultdict(list)
    for _ in range(args.rounds):
        for shape in [
            (1, Cpu.prefill_chunk),
            (1, 1),
            (args.sequences, 1),
            (1, 1),
            *((1, length) for length in args.lengths),
        ]:
            times[shape].append(seconds(*shape))
    median = {shape: statistics.median(samples) for shape, samples in times.items()}
    one, prompt_token = median[1, 1], median[1, Cpu.prefill_chunk] / Cpu.prefill_chunk

    print(f"One token takes {one * 1000:.1f} ms, and a prompt token with its logits {prompt_token * 1000:.2f} ms.")
    print(f"{args.sequences} sequences decode {args.sequences * one / median[args.sequences, 1]:.2f}x as fast as one.")
    print("| Tokens | One-token passes | Over the limit |\n|---|---|---|")
    for length in args.lengths:
        cost = median[1, length]
        print(f"| {length} | {cost / one:.2f} | {cost / max(one, length * prompt_token):.2f} |")


if __name__ == "__main__":
    main()
