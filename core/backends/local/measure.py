"""An engine's speed and a model's perplexity, by llama.cpp's methods, so that the figures can be compared."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.values.events import Progress, Report

ROWS_AT_ONCE = 32  # of logits, since they are large


def speed(
    engine: Engine, *, prompt: int, tokens: int, depth: int, parallel: int, repeats: int, report: Report
) -> tuple[float, float]:
    """Return the tokens a second of prefill, and of decoding `parallel` sequences, both after `depth` tokens."""
    random = np.random.default_rng(0)
    done, total = 0, parallel * depth + repeats * (prompt + parallel * tokens)

    with ExitStack() as stack:
        sequences = [stack.enter_context(closing(engine.sequence())) for _ in range(parallel)]
        starts = [random.integers(engine.vocabulary, size=depth + 1).tolist() for _ in sequences]
        for sequence, start in zip(sequences, starts, strict=True):
            report(Progress("prompt", done, total))
            engine.run([Span(sequence, start)])  # this also warms up
            done += depth

        def rate(together: int, passes: int, length: int) -> float:
            nonlocal done
            report(Progress("prompt", done, total))
            for sequence, start in zip(sequences, starts, strict=True):
                if unread := start[sequence.rewind(start) : depth]:  # recurrent layers may have to go further back
                    engine.run([Span(sequence, unread, rows=0)])
            ids = random.integers(engine.vocabulary, size=(passes, together, length)).tolist()
            began = time.perf_counter()
            for slices in ids:
                engine.run(list(map(Span, sequences, slices)))
            done += together * passes * length
            return together * passes * length / (time.perf_counter() - began)

        rates = [(rate(1, 1, prompt), rate(parallel, tokens, 1)) for _ in range(repeats)]
    prompt_rates, decoding_rates = zip(*rates, strict=True)
    return statistics.median(prompt_rates), statistics.median(decoding_rates)


def perplexity(engine: Engine, ids: Sequence[int], start: Sequence[int], report: Report) -> tuple[float, int]:
    """Return the perplexity and the number of tokens scored: the second half of each context, begun with `start`."""
    size = engine.context
    total = len(ids) // size * size
    if not total:
        problem = f"The text has {len(ids):,} tokens, but a chunk is {size:,}."
        raise LlmchatError(f"{problem} Give more, or lower ", OptionName("context"), ".")
    losses: list[float] = []
    with closing(engine.sequence()) as sequence:
        for first in range(0, total, size):
            chunk = [*start, *ids[first + len(start) : first + size]]
            sequence.rewind(chunk[: size // 2 + 1])
            for position in range(size // 2, size - 1, ROWS_AT_ONCE):
                report(Progress("prompt", first + position, total))
                wanted = chunk[position + 1 : position + 1 + ROWS_AT_ONCE]
                unread = chunk[len(sequence.tokens) : position + len(wanted)]
                [rows] = engine.run([Span(sequence, unread, rows=len(wanted))])
                rows -= rows.max(axis=1, keepdims=True)
                losses.extend(np.log(np.exp(rows).sum(axis=1, dtype=float)) - rows[np.arange(len(rows)), wanted])
    with np.errstate(over="ignore"):
        return float(np.exp(np.mean(losses))), len(losses)
