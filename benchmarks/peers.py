"""Time llmchat beside the llama-bench of each peer, in alternating runs, and print the medians as a table.

The first round tries each peer in all its settings. Later rounds repeat those that won at prompts or at decoding.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from llmchat.core.catalog.speed import bandwidth
from llmchat.core.weights.convert import shares_read
from llmchat.core.weights.load import load_network
from llmchat.core.weights.tensors import size_of

Rates = tuple[float, float]  # tokens a second: the prompt, decoding
Settings = dict[str, Callable[[], Rates]]
US = "llmchat"
PROBE = 2**30  # bytes that are read to measure the bandwidth


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def json_rates(*command: object) -> Rates:
    result = json.loads(output(*command))
    return result["prompt_tps"], result["generate_tps"]


def llama_bench_rates(*command: object) -> Rates:
    prompt, decoding = (test["avg_ts"] for test in json.loads(output(*command)))
    return prompt, decoding


def engines(model: Path, args: argparse.Namespace) -> dict[str, Settings]:
    counts = ("--prompt", args.prompt, "--tokens", args.tokens, "--depth", args.depth, "--repeats", 1)
    ours = (sys.executable, "-m", "llmchat", "bench", "-m", model, "-t", args.threads, *counts, "--json")
    found: dict[str, Settings] = {US: {"": partial(json_rates, *ours)}}
    for name, program in args.llama_bench:
        usage = output(program, "--help")
        if args.depth and "--n-depth" not in usage:
            continue
        command = [program, "-m", model, "-t", args.threads, "-p", args.prompt, "-n", args.tokens]
        command += ["-r", 1, "-o", "json", *(["-d", args.depth] if args.depth else [])]
        choices = ["-fa 1", "-fa 0", *(["-fa 1 -rtr 1"] if "--run-time-repack" in usage else [])]
        found[name] = {flags: partial(llama_bench_rates, *command, *flags.split()) for flags in choices}
    return found


def bytes_per_token(model: Path) -> float:
    return sum(size_of(matrix) * share for matrix, share in shares_read(load_network(model)).items())


def measure(model: Path, args: argparse.Namespace) -> tuple[dict[str, Rates], float]:
    """Each engine's medians at its best settings, and the memory bandwidth."""
    remaining, bandwidths = engines(model, args), []
    runs: dict[str, dict[str, list[Rates]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        bandwidths.append(bandwidth(args.threads, PROBE))
        for name, settings in remaining.items():
            for setting, run in settings.items():
                runs[name][setting].append(rates := run())
                print(f"{model.stem}: {name} {setting}: {rates[0]:.1f}, {rates[1]:.1f}", file=sys.stderr)
            best = {max(settings, key=lambda s, i=i, n=name: runs[n][s][0][i]) for i in (0, 1)}
            remaining[name] = {setting: run for setting, run in settings.items() if setting in best}

    def best_median(name: str, index: int) -> float:
        return max(statistics.median(rates[index] for rates in runs[name][setting]) for setting in remaining[name])

    return {name: (best_median(name, 0), best_median(name, 1)) for name in runs}, statistics.median(bandwidths)


def row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def plot(results: dict[str, dict[str, Rates]], args: argparse.Namespace) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 1.2 + 0.7 * len(results)), sharey=True, layout="constrained")
    names = list(next(iter(results.values())))
    for index, (panel, title) in enumerate(zip(panels, (f"{args.prompt}-token prompt", "Decoding"), strict=True)):
        for place, name in enumerate(names):
            rates = [result[name][index] for result in results.values()]
            colour = "#d9480f" if name == US else str(0.25 * place + 0.2)
            places = np.arange(len(results)) + (place - (len(names) - 1) / 2) * 0.8 / len(names)
            panel.bar_label(panel.barh(places, rates, 0.75 / len(names), label=name, color=colour), fmt=" %.0f")
        panel.set(title=title, xlabel=f"tokens a second, {args.threads} threads")
    panels[0].set_yticks(range(len(results)), list(results))
    panels[0].invert_yaxis()
    panels[1].legend(frameon=False)
    figure.savefig(args.plot, metadata={"Date": None, "Creator": None} if args.plot.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL.gguf")
    parser.add_argument("--llama-bench", nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    for name, default in {"threads": 2, "prompt": 512, "tokens": 64, "depth": 0, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--plot", type=Path, help="also draw the table in this file; needs matplotlib")
    args = parser.parse_args()

    results: dict[str, dict[str, Rates]] = {}
    for model in args.models:
        rates, memory_speed = measure(model, args)
        if not results:
            row(["File", "Test", *rates, "Share of bandwidth"])
            row(["---"] * (len(rates) + 3))
        results[model.stem] = rates
        share = f"{rates[US][1] * bytes_per_token(model) / memory_speed:.0%} of {memory_speed / 1e9:.1f} GB/s"
        for index, test in enumerate(("prompt", "decoding")):
            ours = rates[US][index]
            peers = [f"{rate[index]:.1f} ({ours / rate[index]:.2f}x)" for name, rate in rates.items() if name != US]
            row([model.stem, test, f"**{ours:.1f}**", *peers, share if index else ""])
    if args.plot:
        plot(results, args)


if __name__ == "__main__":
    main()
