"""From the command to its first token, in seconds and in memory, beside llama-cpp-python; then a shared machine.

It needs Linux or macOS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(*command: object, **environment: str) -> tuple[float, float]:
    """Seconds until the first output, and the peak of resident megabytes."""
    start = time.perf_counter()
    variables = os.environ | environment | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        list(map(str, command)), env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as p:
        assert p.stdout and p.stdout.read(1), "no output"
        seconds = time.perf_counter() - start
        p.stdout.read()
        peak = os.wait4(p.pid, 0)[2].ru_maxrss
    return seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--python", default=sys.executable, help="one that has llama-cpp-python")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    llmchat = (sys.executable, "-m", "llmchat")
    options = ("-m", args.model, "-t", args.threads, "--format", "llama3")
    ours = (*llmchat, "--generate", "Hello", *options, "-n", 1, "--temp", 0)
    peer = (args.python, Path(__file__).with_name("llama_cpp_python.py"), "reply", args.model, args.threads)

    def decoding(threads: int) -> float:
        command = (*llmchat, "bench", "-m", args.model, "-t", threads, "--prompt", 1, "--repeats", 1, "--json")
        return float(json.loads(subprocess.check_output(list(map(str, command))))["generate_tps"])

    def beside_a_busy_core() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return decoding(args.threads)
            finally:
                busy.kill()

    with tempfile.TemporaryDirectory() as folder:
        places = {f"LLMCHAT_{name}": folder for name in ("CACHE", "DATA", "CONFIG")}
        rows = {"llmchat, first start": [run(*ours, **places)], "llmchat": [], "llama-cpp-python": []}
        for _ in range(args.rounds):
            rows["llmchat"].append(run(*ours, **places))
            rows["llama-cpp-python"].append(run(*peer))
    print(
        f"| {args.model.stem}, {args.model.stat().st_size / 1e6:,.0f} MB | First token | Peak memory |\n|---|---|---|"
    )
    for name, runs in rows.items():
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {seconds:.2f} s | {megabytes:,.0f} MB |", flush=True)
    pairs = [(decoding(args.threads - 1), beside_a_busy_core()) for _ in range(args.rounds)]
    alone, shared = map(statistics.median, zip(*pairs, strict=True))
    print(f"\nBeside a busy process: {shared:.1f} tokens a second, {shared / alone:.0%} of one thread fewer without it")


if __name__ == "__main__":
    main()
