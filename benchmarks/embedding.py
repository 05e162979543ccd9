"""Time embedding beside ONNX Runtime, a PDF's first search, and a later search: python benchmarks/embedding.py.

--onnx names a Python that has onnxruntime. It runs Xenova's int8 file of all-MiniLM-L6-v2, whose layers have the very
shapes of granite-embedding's, on texts of the same length. The two take turns, and each time is the median.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable

import numpy as np
from huggingface_hub import hf_hub_download

from llmchat.core.config.options import ReplyOptions
from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.long import MOST_PASSAGES
from llmchat.core.documents.search import Search
from llmchat.core.embedding.open import DEFAULT_EMBEDDER, find_embedder, open_embedder
from llmchat.core.embedding.vectors import search_model
from llmchat.core.values.messages import File, Page
from llmchat.core.values.request import Request

TEXTS, TOKENS, TURNS = 32, 256, 5
MANY = 50_000  # passages
QUESTION = "What happens to the output when the program uses several processes?"
# For each line that it reads, it prints the seconds of the quicker way: one text at a time, or eight.
ONNX = f"""
import sys, time, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
def timed(together):
    ids = np.random.randint(1000, 30000, (together, {TOKENS}))
    inputs = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range({TEXTS} // together):
        session.run(None, inputs)
    return time.perf_counter() - wall, time.process_time() - cpu
for _ in sys.stdin:
    seconds = np.minimum(timed(1), timed(8))
    time.sleep(0.2)  # its threads spin for a while
    print(*seconds, flush=True)
"""


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds on the clock, and those of the CPU with the processes that convert documents."""
    wall, cpu = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
    work()
    return time.perf_counter() - wall, time.process_time() + sum(os.times()[2:4]) - cpu


def medians(times: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(column) for column in zip(*times, strict=True)]


def compare(threads: int, python: str | None) -> None:
    embedder = open_embedder(threads=threads)
    texts, times = np.random.default_rng(0).integers(1000, 30_000, (TEXTS, TOKENS)).tolist(), {"llmchat": []}
    if python:
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        peer, times["ONNX Runtime"] = (
            subprocess.Popen([python, "-c", ONNX, model, str(threads)], text=True, **pipes),
            [],
        )
    for _ in range(1 + TURNS):
        times["llmchat"].append(timed(lambda: embedder.embed_tokens(texts)))
        if python:
            print(file=peer.stdin, flush=True)
            times["ONNX Runtime"].append(tuple(map(float, peer.stdout.readline().split())))
    if python:
        peer.communicate()
    for name, (_, *warm) in times.items():
        wall, cpu = (TEXTS * TOKENS / seconds for seconds in medians(warm))
        print(f"{name}, {threads} threads: {wall:,.0f} tokens a second, {cpu:,.0f} a CPU second", flush=True)


def search(files: list[File]) -> Search:
    found = Search(files, Request(options=ReplyOptions(embedder=DEFAULT_EMBEDDER), keeps_vectors=True))
    list(found.prepare(threading.Event()))
    found.best(QUESTION, MOST_PASSAGES)
    return found


def first_and_later(pdf: str) -> None:
    found: list[Search] = []
    wall, cpu = timed(lambda: found.append(search(read_attachments([pdf]))))
    passages = found[0].passages
    print(f"From attaching to the first search, {len(passages):,} passages: {wall:.1f} s, {cpu:.1f} s of CPU")

    # So many passages would take minutes to embed, and random vectors take as long to search.
    model, chance = search_model(*find_embedder(DEFAULT_EMBEDDER)), random.Random(0)
    texts = [
        f"{number} {chance.choice(passages).text}".encode()[:990].decode(errors="ignore") for number in range(MANY)
    ]
    rows = np.random.default_rng(0).normal(size=(MANY, model.embedder.dimensions)).astype(np.float16)
    model.remembered |= {model.key(text.rstrip()): row.tobytes() for text, row in zip(texts, rows, strict=True)}

    def copy() -> list[File]:
        """Return the file with strings of its own, as each turn gets it from the store."""
        return [File("many", tuple(Page(text.encode().decode(), f"page {n}") for n, text in enumerate(texts)))]

    wall, cpu = timed(lambda: search(copy()))
    print(f"Indexing {MANY:,} passages whose vectors are known: {wall:.1f} s, {cpu:.1f} s of CPU")
    wall, cpu = medians([timed(lambda files=files: search(files)) for files in (copy() for _ in range(TURNS))])
    print(f"A later search among them: {1000 * wall:.0f} ms, {1000 * cpu:.0f} ms of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="for the comparison; a search takes all cores")
    parser.add_argument("--onnx", metavar="PYTHON")
    parser.add_argument("--pdf", metavar="FILE", help="such as manual.pdf:1-200")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMCHAT_DATA"] = folder  # so that no vector is cached
        compare(args.threads, args.onnx)
        if args.pdf:
            first_and_later(args.pdf)


if __name__ == "__main__":
    main()
