"""Tokens in, logits out. The logits are the same to the bit for any threads, cache, tree and company in the pass."""

import hashlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Report, ignore
from llmchat.core.base.limits import default_threads
from llmchat.core.engine import saving
from llmchat.core.engine.batch import check_pictures, passes
from llmchat.core.engine.kernels import attention
from llmchat.core.engine.kernels.cache import arithmetic_id
from llmchat.core.engine.runner import Runner
from llmchat.core.engine.sequences import CLOSED, Sequences, Span, TokenSequence, check_ids
from llmchat.core.engine.team import Team
from llmchat.core.weights.spec import Floats, Network

PROMPT_SLICE = 192  # tokens of a prompt for one pass; only a picture that has to stay whole makes it longer


class Engine:
    """One thread at a time may use it and its sequences, but any may ask for `capacity`."""

    def __init__(
        self,
        network: Network,
        *,
        context: int,
        threads: int | None = None,
        team: Team | None = None,
        report: Report = ignore,
    ) -> None:
        """Engines that take turns may share a `team`, in place of `threads` of their own."""
        self.context, self.vocabulary = context, network.output.rows
        self.fingerprint = hashlib.sha256(f"{network.identity} {arithmetic_id()}".encode()).hexdigest()
        self.team = team or Team(threads or default_threads())  # between passes, it may run other plans
        try:
            runner = Runner(network, self.team, report)
        except BaseException:
            if team is None:
                self.team.close()
            raise
        self.hidden: list[Floats] = []  # for each span of the last run, the (rows, width) that its logits came from
        self._runner: Runner | None = runner
        self._sequences = Sequences(context, runner.layout.sizes, runner.settle)

    def sequence(self) -> TokenSequence:
        """A new, empty one. Close it when it is done."""
        return self._sequences.open()

    def capacity(self) -> int:
        """The most tokens that a sequence can have: the context, or fewer if the memory would not hold them now."""
        return self._sequences.capacity()

    def run(self, spans: Sequence[Span]) -> list[Floats]:
        """Add each span to its sequence, and return its logits as (rows, vocabulary).

        If the memory does not suffice, it raises `BusyError` before any sequence has changed.
        """
        runner = self._loaded()
        for span in spans:
            check_ids(span.tokens, self.vocabulary)
            check_pictures(span.tokens)
        self._sequences.admit(spans)
        padded = np.empty((sum(span.rows for span in spans), attention.padded(self.vocabulary)), np.float32)
        hidden, done = np.empty((len(padded), runner.hidden.shape[1]), np.float32), 0
        for batch in passes(spans):
            with self._sequences.extending(batch) as states:
                all_numbers = runner.run(batch, states, padded[done:])
            if not all_numbers:
                self._sequences.clear()
                raise LlmchatError("The model is damaged: its output is not a number. Download it again.")
            rows = sum(span.rows for span in batch)
            hidden[done : done + rows] = runner.hidden[:rows]
            done += rows
        bounds = list(pairwise(accumulate((span.rows for span in spans), initial=0)))
        self.hidden = [hidden[start:end] for start, end in bounds]
        return [padded[start:end, : self.vocabulary] for start, end in bounds]

    def state_size(self, sequence: TokenSequence) -> int:
        """The bytes that `save_state` writes."""
        return saving.size(sequence.past)

    def save_state(self, sequence: TokenSequence, file: BinaryIO) -> None:
        """Write what is cached of a sequence. It suits only an engine with the same `fingerprint`."""
        saving.save(sequence.past, self._loaded().layout, file)

    def load_state(self, sequence: TokenSequence, file: BinaryIO, tokens: Sequence[int]) -> None:
        """Make the sequence what it was when `save_state` wrote it with these tokens."""
        sequence.rewind([])
        sequence.reserve(len(tokens))
        saving.load(sequence.past, file, tokens)

    def close(self) -> None:
        """Stop the threads and give the memory back."""
        self.team.close()
        self._sequences.clear()
        self._sequences.settle = lambda *_: None  # it would keep the weights alive
        self._runner = None

    def _loaded(self) -> Runner:
        if self._runner is None:
            raise LlmchatError(CLOSED)
        return self._runner
