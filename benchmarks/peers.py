"""Time llmchat beside the llama-bench of each peer, in alternating runs, and print the medians as a table.

A peer is first tried in all its settings, and later only in those that won. Long prompts and 8-bit caches need flash
attention, and take the setting that won on a shorter prompt. Without a model, it only prints and draws saved results.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

US = "llmchat"
SHORT = 512  # tokens of a prompt on which a peer may be faster without flash attention
TESTS = ("prompt_tps", "generate_tps")
COLOURS = {US: "#d9480f", "llama.cpp": "0.6"}


class Case(NamedTuple):
    file: str
    prompt: int
    kv_bits: int


class Run(NamedTuple):
    file: str
    prompt: int
    kv_bits: int
    engine: str
    setting: str
    prompt_tps: float
    generate_tps: float


Medians = dict[Case, dict[str, list[float]]]  # for each engine, a rate for each of `TESTS`


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def run_ours(model: Path, case: Case, args: argparse.Namespace) -> Run:
    counts = ("--prompt", case.prompt, "--tokens", args.tokens, "--depth", args.depth, "--repeats", 1)
    command = (sys.executable, "-m", "llmchat", "bench", "-m", model, "-t", args.threads, "--kv-bits", case.kv_bits)
    result = json.loads(output(*command, *counts, "--device", "cpu", "--json"))
    return Run(*case, US, "", *(result[test] for test in TESTS))


def run_peer(model: Path, case: Case, name: str, program: str, done: list[Run], args: argparse.Namespace) -> list[Run]:
    usage = output(program, "--help")
    if args.depth and "--n-depth" not in usage:
        return []
    command = [program, "-m", model, "-t", args.threads, "-p", case.prompt, "-n", args.tokens, "-r", 1, "-o", "json"]
    command += ["-d", args.depth] if args.depth else []
    command += ["-ctk", "q8_0", "-ctv", "q8_0"] if case.kv_bits == 8 else []
    command += ["--no-warmup"] if case.prompt > SHORT and "--no-warmup" in usage else []  # it would be the whole prompt

    is_short = case.prompt <= SHORT and case.kv_bits == 16
    settings = ["-fa 1", *(["-fa 0"] if is_short else []), *(["-fa 1 -rtr 1"] if "--run-time-repack" in usage else [])]
    earlier = [run for run in done if (run.file, run.engine) == (case.file, name) and run.setting in settings]
    earlier = [run for run in earlier if run.prompt <= min(case.prompt, SHORT) and run.kv_bits == 16]
    if earlier:
        winners = {
            max(earlier, key=lambda run, test=test: getattr(run, test)).setting for test in TESTS[: 1 + is_short]
        }
        settings = [setting for setting in settings if setting in winners]
    results = {setting: json.loads(output(*command, *setting.split())) for setting in settings}
    return [Run(*case, name, setting, *(test["avg_ts"] for test in tests)) for setting, tests in results.items()]


def medians(runs: list[Run]) -> Medians:
    """Return each engine's median rates, each at its best setting."""
    groups, best = defaultdict(list), defaultdict(dict)
    for run in runs:
        groups[Case(*run[:3]), run.engine, run.setting].append(run)
    for (case, engine, _), group in groups.items():
        rates = [statistics.median(getattr(run, test) for run in group) for test in TESTS]
        best[case][engine] = list(map(max, rates, best[case].get(engine, rates)))
    return best


def print_table(results: Medians) -> None:
    peers = list(dict.fromkeys(engine for rates in results.values() for engine in rates if engine != US))
    rows = [["File", "Test", "KV bits", US, *peers], ["---"] * (4 + len(peers))]
    for case, rates in results.items():
        for index, test in enumerate([f"Prompt of {case.prompt:,}", "Decoding"][: 1 + (case.prompt <= SHORT)]):
            ours, theirs = rates[US][index], [rates[peer][index] if peer in rates else None for peer in peers]
            cells = [f"{rate:.1f} ({ours / rate:.2f}x)" if rate else "" for rate in theirs]
            rows.append([case.file, test, str(case.kv_bits), f"**{ours:.1f}**", *cells])
    print("\n".join("| " + " | ".join(row) + " |" for row in rows), flush=True)


def draw_files(figure: Any, results: Medians, threads: int) -> None:
    """Draw bars for each file, at the shortest prompt."""
    prompt = min(case.prompt for case in results)
    files = {case.file: rates for case, rates in results.items() if (case.prompt, case.kv_bits) == (prompt, 16)}
    figure.set_size_inches(9, 1.2 + 0.7 * len(files))
    panels, names = figure.subplots(1, 2, sharey=True), list(next(iter(files.values())))
    for index, (panel, title) in enumerate(zip(panels, (f"{prompt}-token prompt", "Decoding"), strict=True)):
        for place, name in enumerate(names):
            places = np.arange(len(files)) + (place - (len(names) - 1) / 2) * 0.8 / len(names)
            rates = [result[name][index] for result in files.values()]
            bars = panel.barh(places, rates, 0.75 / len(names), label=name, color=COLOURS.get(name, "0.3"))
            panel.bar_label(bars, fmt=" %.0f")
        panel.set(title=title, xlabel=f"tokens a second, {threads} threads")
    panels[0].set_yticks(range(len(files)), list(files))
    panels[0].invert_yaxis()
    panels[1].legend(frameon=False)


def draw_lengths(figure: Any, results: Medians, threads: int) -> None:
    """Draw speed against the prompt's length, for the file that has the most results."""
    file, lines = statistics.mode(case.file for case in results), defaultdict(dict)
    for case, rates in sorted(results.items()):
        for name in rates if case.file == file else ():
            lines[name, case.kv_bits][case.prompt] = rates[name][0]
    figure.set_size_inches(8, 4)
    panel, lengths = figure.subplots(), sorted({length for line in lines.values() for length in line})
    for (name, bits), line in sorted(lines.items(), key=lambda item: -item[1][max(item[1])]):
        style = {"color": COLOURS.get(name, "0.3"), "linestyle": "-" if bits == 16 else "--", "marker": "o"}
        panel.plot(list(line), list(line.values()), label=f"{name}, {bits}-bit cache", **style)
    panel.set(title=file, xlabel="tokens in the prompt", ylabel=f"tokens a second, {threads} threads", xscale="log")
    panel.set_ylim(bottom=0)
    panel.set_xticks(lengths, [f"{length:,}" for length in lengths])
    panel.minorticks_off()
    figure.legend(frameon=False, loc="outside right center")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL.gguf")
    parser.add_argument("--llama-bench", nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    parser.add_argument("--prompt", type=int, nargs="+", default=[SHORT])
    parser.add_argument("--kv-bits", type=int, nargs="+", default=[16], choices=(16, 8), help="a peer's 8 are Q8_0")
    for name, default in {"threads": 2, "tokens": 64, "depth": 0, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--results", type=Path, help="JSON Lines of earlier runs like these, which this one adds to")
    parser.add_argument("--plot", type=Path, help="draw each file's speeds in this file; needs matplotlib")
    parser.add_argument("--plot-lengths", type=Path, help="draw speed against prompt length in this file")
    args = parser.parse_args()

    saved = args.results.read_text().splitlines() if args.results and args.results.exists() else []
    runs = [Run(**json.loads(line)) for line in saved]
    for model, prompt, _, bits in product(args.models, args.prompt, range(args.rounds), args.kv_bits):
        case = Case(model.stem, prompt, bits)
        new = [run_ours(model, case, args)]
        for name, program in args.llama_bench:
            new += run_peer(model, case, name, program, runs, args)
        runs += new
        print(*(" ".join(map(str, run)) for run in new), sep="\n", file=sys.stderr)
        if args.results:
            args.results.write_text("".join(json.dumps(run._asdict()) + "\n" for run in runs))
    print_table(medians(runs))

    for path, draw in ((args.plot, draw_files), (args.plot_lengths, draw_lengths)):
        if path:
            from matplotlib import pyplot

            pyplot.rcParams |= {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
            draw(figure := pyplot.figure(layout="constrained"), medians(runs), args.threads)
            figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
