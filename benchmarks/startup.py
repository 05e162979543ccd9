"""From the command to its first token, in seconds and in memory, beside llama.cpp's llama-completion.

The files should be in the system's cache. It needs Linux or macOS.

A virtual machine may hand free memory back to its host, and then waits for that at a second a gigabyte. So before each
run, as much memory as the file has is touched and freed, unless --cold-memory is given.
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

TOUCH = "import numpy, sys; numpy.ones(int(sys.argv[1]), 'uint8')"
LLMCHAT = (sys.executable, "-m", "llmchat")
CONTEXT = 4096  # llama.cpp sets all of its cache aside at the start, so it should not be the model's longest


def run(*command: object, **environment: str) -> tuple[float, float]:
    """Seconds until the first output, and the peak of resident megabytes."""
    start = time.perf_counter()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, **streams) as process:
        assert process.stdout and process.stdout.read(1), f"no output from {command}"
        seconds = time.perf_counter() - start
        process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def first_tokens(model: Path, args: argparse.Namespace) -> None:
    shared = ("-m", model, "-t", args.threads, "-c", CONTEXT, "-n", 1, "--temp", 0)
    ours = (*LLMCHAT, "--generate", args.prompt, "--raw", *shared)
    its_quickest = ("--no-conversation", "--no-display-prompt", "--no-warmup", "--fit", "off")
    peer = (args.llama_completion, "-p", args.prompt, *shared, *its_quickest)

    def start(*command: object, **environment: str) -> tuple[float, float]:
        if not args.cold_memory:
            subprocess.run([sys.executable, "-c", TOUCH, str(model.stat().st_size)], check=True)
        return run(*command, **environment)

    with tempfile.TemporaryDirectory() as folder:
        places = {f"LLMCHAT_{name}": folder for name in ("CACHE", "DATA", "CONFIG")}
        compiling, _ = start(*ours, **places)
        rounds = [(*start(*ours, **places), *start(*peer)) for _ in range(args.rounds)]
    seconds, megabytes, its_seconds, its_megabytes = map(statistics.median, zip(*rounds, strict=True))
    times = f"{compiling:.1f} s | {seconds:.2f} s | {its_seconds:.2f} s"
    sizes = f"{model.stat().st_size / 1e6:,.0f} | {megabytes:,.0f} | {its_megabytes:,.0f}"
    print(f"| {model.stem} | {times} | {sizes} |", flush=True)


def shared_machine(model: Path, args: argparse.Namespace) -> None:
    def decoding(threads: int) -> float:
        command = (*LLMCHAT, "bench", "-m", model, "-t", threads, "--prompt", 1, "--repeats", 1, "--json")
        return float(json.loads(subprocess.check_output(list(map(str, command))))["generate_tps"])

    def beside_a_busy_core() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return decoding(args.threads)
            finally:
                busy.kill()

    pairs = [(decoding(args.threads - 1), beside_a_busy_core()) for _ in range(args.rounds)]
    alone, shared = map(statistics.median, zip(*pairs, strict=True))
    print(f"\nBeside a busy process: {shared:.1f} tokens a second, {shared / alone:.0%} of one thread fewer without it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_completion", type=Path)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL.gguf")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cold-memory", action="store_true")
    parser.add_argument("--busy", action="store_true", help="then decode the first model beside a busy process")
    args = parser.parse_args()
    print("| File | Very first start | First token | llama.cpp's | File, MB | Peak memory | llama.cpp's |")
    print("|---" * 7 + "|")
    for model in args.models:
        first_tokens(model, args)
    if args.busy:
        shared_machine(args.models[0], args)


if __name__ == "__main__":
    main()
