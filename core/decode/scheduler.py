"""Continuous batching: each step schedules a pass, runs it, and hands the results to its jobs.

A lone chat is a batch of one, and plain decoding is a draft tree of one token. Nothing here knows of threads or of
readers; `scheduler_thread.py` adds those.
"""

import time
from typing import TYPE_CHECKING

import numpy as np

from llmchat.core.decode.generation import Generation
from llmchat.core.decode.jobs import FailOnError, Job
from llmchat.core.decode.preemption import CacheAllotter
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.sequences import Span, TokenSequence
from llmchat.core.errors import BusyError

if TYPE_CHECKING:  # they bring in numba
    from llmchat.core.engine.device import Output
    from llmchat.core.engine.engine import Engine

# A pass that also decodes takes only this fraction of the device's prefill chunk, since the replies wait for it.
SHARED_CHUNK_FRACTION = 1 / 6
MAX_LOGIT_ROWS = 32  # for one job in one pass, since a row can take a megabyte

Batch = dict[Job, Span]


class Scheduler:
    """Runs passes for jobs. After a step, each has its `events`, and perhaps is `done` or has an `error`."""

    def __init__(self, engine: "Engine", drafter: Drafter) -> None:
        self._engine, self._drafter = engine, drafter
        self._allotter = CacheAllotter(engine, drafter.release)
        self._prefilled = 0  # tokens so far; prompts' deadlines are on this clock

    def add(self, job: Job) -> None:
        self._allotter.add(job)

    def remove(self, job: Job) -> None:
        self._allotter.remove(job)

    def step(self, jobs: list[Job]) -> list[Job]:
        """Run one pass for these jobs, and return those that had a place in it."""
        batch, drafts = self._schedule(jobs)
        if not batch:
            return []
        with FailOnError(*batch):
            began = time.perf_counter()
            outputs = self._engine.forward(list(batch.values()))
            seconds = time.perf_counter() - began
            for (job, span), output in zip(batch.items(), outputs, strict=True):
                with FailOnError(job):
                    seconds += self._postprocess(job, span, drafts, output)
            if len(drafts) == len(batch) and any(reply.speculates for reply in drafts):
                self._drafter.note_pass(sum(len(span.tokens) for span in batch.values()), seconds)
        return list(batch)

    def _schedule(self, jobs: list[Job]) -> tuple[Batch, dict[Generation, DraftTree]]:
        """Choose a draft tree for each reply that is decoding, and a chunk for each prompt that gets its turn."""
        sequences = self._allotter.allot(jobs)
        replies = [job for job, sequence in sequences.items() if isinstance(job, Generation) and job.decodes(sequence)]
        budget = self._engine.device.prefill_chunk
        if replies:
            budget = round(budget * SHARED_CHUNK_FRACTION)
        chunks = self._prefill_chunks({job: sequences[job] for job in sequences if job not in replies}, budget)

        # A prefill chunk uses up the spare arithmetic that makes draft tokens cheap.
        speculate = replies and not chunks
        trees = self._drafter.draft(replies) if speculate else [DraftTree.bare(reply.tokens[-1]) for reply in replies]
        drafts = {reply: _within_memory(tree, sequences[reply]) for reply, tree in zip(replies, trees, strict=True)}
        batch: Batch = {reply: draft.span(sequences[reply]) for reply, draft in drafts.items()}
        return batch | chunks, drafts

    def _prefill_chunks(self, prompts: dict[Job, TokenSequence], budget: int) -> Batch:
        """Share out `budget` tokens by deadline, so a short prompt overtakes a long one but cannot starve it."""
        for job, sequence in prompts.items():
            if job.deadline is None:
                job.deadline = self._prefilled + len(job.tokens) - len(sequence.tokens)
        chunks: Batch = {}
        prefixes: list[list[int]] = []  # each chunk's first token, with all the tokens before it
        for job in sorted(prompts, key=lambda job: job.deadline or 0):
            if budget <= 0:
                break
            start = prompts[job].rewind(job.inputs[: job.next_row + 1])  # another job may have cached more of it
            if start < job.next_row and job.inputs[: start + 1] in prefixes:
                continue  # it will get these tokens from the other job's KV cache
            with FailOnError(job):
                if not job.prepare(start):
                    break  # one picture is encoded at a time, or all would be late and hold their memory together
                most = min(budget, job.max_chunk or budget)
                stop = job.chunk_end(min(len(job.tokens), start + most, job.next_row + MAX_LOGIT_ROWS))
                prefixes.append(job.inputs[: start + 1])
                chunks[job] = Span(prompts[job], job.inputs[start:stop], rows=max(0, stop - job.next_row))
                budget -= stop - start
                self._prefilled += stop - start
        return chunks

    def _postprocess(self, job: Job, span: Span, drafts: dict[Generation, DraftTree], output: "Output") -> float:
        """Give a job its logits. Return the seconds spent on keeping accepted tokens, a part of a draft's cost."""
        if not (isinstance(job, Generation) and job in drafts):
            stop = len(span.sequence.tokens)
            job.read(stop - len(span.tokens), stop, np.asarray(output.logits))
            return 0.0
        path = job.verify(drafts[job], output.logits)
        self._drafter.note_path(job, path, output.hidden)
        began = time.perf_counter()
        if span.parents:
            span.sequence.keep(path)
        return time.perf_counter() - began


def foreground_first(jobs: list[Job]) -> list[Job]:
    """Leave out the background replies that would slow the others: all but those that decode while the others do."""
    background = {job for job in jobs if isinstance(job, Generation) and job.reply.signals.background.is_set()}
    foreground = [job for job in jobs if job not in background and not job.waits_for_memory]
    if not (background and foreground):
        return jobs
    decoding = {job for job in jobs if isinstance(job, Generation) and job.made}
    sharing = decoding if decoding.issuperset(foreground) else set()
    return [job for job in jobs if job not in background or job in sharing]


def _within_memory(draft: DraftTree, sequence: TokenSequence) -> DraftTree:
    """Return the draft, or only its root if the KV cache cannot grow by its depth."""
    try:
        sequence.reserve(len(sequence.tokens) + draft.depth)
    except BusyError:
        return DraftTree.bare(draft.tokens[0])
    return draft
