"""What a model's text side costs before the first token: python benchmarks/tokenizer.py MODEL.

CPU time includes the process that runs the chat template. Memory is this process's growth.
"""

import gc
import sys
from pathlib import Path

import psutil


def cost(process: psutil.Process) -> tuple[float, float]:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system, process.memory_info().rss / 1e6


def main(path: Path) -> None:
    process = psutil.Process()
    start = cost(process)

    def report(step: str) -> None:
        seconds, megabytes = (now - then for now, then in zip(cost(process), start, strict=True))
        print(f"{seconds:5.2f} s {megabytes:4.0f} MB  {step}")

    from llmchat.core.formats.load import choose_format
    from llmchat.core.tokenizers.load import load_tokenizer

    tokenizer = load_tokenizer(path)
    report("imports, metadata and tokenizer")
    choose_format(tokenizer).encode([{"role": "user", "content": "Why is the sky blue?"}], tokenizer)
    gc.collect()  # ends the template's process, whose time counts only then
    report("and the format and a short prompt")
    tokenizer.encode("A longer text has every token indexed. " * 100)
    report("and a long text")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
