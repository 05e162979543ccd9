"""Time a model on a graphics card: a prompt, decoding, draft trees, and what the host adds to a pass.

    card.py MODEL.gguf [--device NAME] [--llama-bench PATH] [--depth TOKENS]

With llama.cpp's llama-bench, the two take turns. synthetic_gguf.py and synthetic_families.py write files to time.
`LLMCHAT_TEST_DEVICE=NAME python3 run.py --tests tests/gpu` checks the same card's results.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from llmchat.core.backends.local.devices import open_card
from llmchat.core.backends.local.measure import speed
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.gpu.driver import Region
from llmchat.core.engine.sequences import Span
from llmchat.core.values.events import ignore
from llmchat.core.weights.load import load_network

PROMPT, TOKENS, TREES, ACCEPTED = 512, 64, (8, 16, 32, 64), [0, 1, 3]


def seconds(work: Callable[[], object], runs: int = 20) -> float:
    times = []
    for _ in range(runs + 1):  # the first records the pass
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def peer(program: str, model: Path, depth: int) -> list[float]:
    sizes = ["-p", PROMPT, "-n", TOKENS, "-d", depth, "-r", 3, "-fa", 1, "-o", "json"]
    output = subprocess.run([program, "-m", model, *map(str, sizes)], capture_output=True, check=True).stdout
    return [statistics.median(test["samples_ts"]) for test in json.loads(output)]


def passes(engine: Engine, depth: int) -> None:
    random, sequence = np.random.default_rng(1), engine.sequence()

    def ids(count: int) -> list[int]:
        return random.integers(engine.vocabulary, size=count).tolist()

    def draft(size: int) -> None:
        (output,) = engine.forward([Span(sequence, ids(size), [(node - 1) // 2 for node in range(size)], rows=size)])
        for node in ACCEPTED:
            output.logits[node]
        sequence.keep(ACCEPTED)

    engine.run([Span(sequence, ids(depth + 1))])
    one = seconds(lambda: engine.run([Span(sequence, ids(1))]))
    runner, gpu = engine._runner, engine.device
    calls = gpu.compile(runner.calls((1, 1)))
    again = gpu.driver.record(calls, long=False)
    on_card = seconds(lambda: (again(), gpu.driver.read([Region(calls[0][0].buffers[0], 0, 4)])))
    print(
        f"A token: {len(calls)} calls and {one * 1e3:.2f} ms, {(one - on_card) * 1e3:.2f} of them outside the kernels."
    )
    costs = (f"{size}: {seconds(lambda size=size: draft(size)) / one:.2f}" for size in TREES)
    print("A tree of so many tokens, of which three are read and kept, in plain passes:", ", ".join(costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--llama-bench")
    for name, default in {"depth": 0, "rounds": 3, "kv-bits": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    network, context = load_network(args.model), args.depth + 2 * PROMPT
    gpu = open_card(args.device, network, context, args.kv_bits, ignore)
    engine, rates = Engine(network, context=context, kv_bits=args.kv_bits, device=gpu), defaultdict(list)
    for _ in range(args.rounds):
        sizes = {"prompt": PROMPT, "tokens": TOKENS, "depth": args.depth, "parallel": 1, "repeats": 3}
        rates["llmchat"].append(speed(engine, **sizes, report=ignore))
        if args.llama_bench:
            rates["llama.cpp"].append(peer(args.llama_bench, args.model, args.depth))
    print(f"{args.model.name} on {gpu.driver.identity}, after {args.depth:,} tokens")
    for name, runs in rates.items():
        print(f"{name:10}", "prompt {:,.0f}, decoding {:,.1f} tokens a second".format(*np.median(runs, axis=0)))
    passes(engine, args.depth)


if __name__ == "__main__":
    main()
