"""An engine's speed and a model's perplexity, by llama.cpp's methods, so that the figures can be compared."""

import statistics
import time
from collections.abc import Sequence

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Progress, Report
from llmchat.core.decode.generate import Engine

STRIDE = 32  # rows of logits at a time, since they are large


def speed(engine: Engine, *, prompt: int, tokens: int, depth: int, repeats: int, report: Report) -> tuple[float, float]:
    """Tokens a second, for a prompt and for decoding, each after `depth` tokens."""
    ids = np.random.default_rng(0).integers(engine.vocabulary, size=engine.context).tolist()
    done, total = depth, depth + repeats * (prompt + tokens)
    report(Progress("prompt", 0, total))
    engine.feed(ids[: depth + 1])  # the first pass also warms up

    def rate(count: int, batch: int) -> float:
        nonlocal done
        report(Progress("prompt", done, total))
        engine.rewind(ids[: depth + 1])
        start = time.perf_counter()
        for first in range(depth, depth + count, batch):
            engine.feed(ids[first : first + batch])
        done += count
        return count / (time.perf_counter() - start)

    prompt_rates, decoding_rates = zip(*((rate(prompt, prompt), rate(tokens, 1)) for _ in range(repeats)), strict=True)
    return statistics.median(prompt_rates), statistics.median(decoding_rates)


def perplexity(engine: Engine, ids: Sequence[int], start: Sequence[int], report: Report) -> tuple[float, int]:
    """With the number of tokens scored: those in the second half of each whole context, which begins with `start`."""
    size = engine.context
    total = len(ids) // size * size
    if not total:
        raise LlmchatError(f"The text has {len(ids):,} tokens, but a chunk is {size:,}. Give more, or lower --context.")
    surprises: list[float] = []
    for first in range(0, total, size):
        chunk = [*start, *ids[first + len(start) : first + size]]
        for position in range(size // 2, size - 1, STRIDE):
            report(Progress("prompt", first + position, total))
            wanted = chunk[position + 1 : position + 1 + STRIDE]
            cached = engine.rewind(chunk[: position + 1])
            rows = engine.feed(chunk[cached : position + len(wanted)], rows=len(wanted))
            rows -= rows.max(axis=1, keepdims=True)
            surprises.extend(np.log(np.exp(rows).sum(axis=1, dtype=float)) - rows[np.arange(len(rows)), wanted])
    with np.errstate(over="ignore"):
        return float(np.exp(np.mean(surprises))), len(surprises)
