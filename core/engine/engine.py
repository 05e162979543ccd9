"""Tokens in, logits out. On one device, they are the same to the bit for any threads, cache, tree and batch."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from llmchat.core.engine import saving
from llmchat.core.engine.batch import check_pictures, passes
from llmchat.core.engine.cpu.device import Cpu
from llmchat.core.engine.device import Device, Output, Runner
from llmchat.core.engine.sequences import CLOSED, Sequences, Span, States, TokenSequence, check_ids
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Report, ignore
from llmchat.core.weights.spec import Floats, Network


class Engine:
    """One thread at a time may use an engine and its sequences, but any may ask for its `capacity`."""

    def __init__(
        self,
        network: Network,
        *,
        context: int,
        kv_bits: int = 16,
        threads: int | None = None,
        device: Device | None = None,
        report: Report = ignore,
    ) -> None:
        """Load the network on the `device`, or else on the CPU with that many `threads`."""
        self.context, self.vocabulary = context, network.embedding.rows
        self.device = device or Cpu(threads)
        self.fingerprint = hashlib.sha256(
            f"{network.identity} {kv_bits} {self.device.fingerprint}".encode()
        ).hexdigest()
        try:
            runner = self.device.load(network, context, kv_bits, report)
        except BaseException:
            if device is None:
                self.device.close()
            raise
        self._runner: Runner | None = runner
        self._sequences: Sequences | None = Sequences(context, runner.memory, partial(_settle, runner))
        self._no_output = Output(
            *(np.empty((0, size), np.float32) for size in (network.output.rows, network.output.columns))
        )

    def sequence(self) -> TokenSequence:
        """Open a new, empty sequence. Close it when it is done."""
        if not self._sequences:
            raise LlmchatError(CLOSED)
        return self._sequences.open()

    def capacity(self) -> int:
        """Return the most tokens that a sequence can have: the context, or fewer if the memory would not hold them."""
        sequences = self._sequences  # the engine's own thread may close it at any time
        return sequences.capacity() if sequences else self.context

    def forward(self, spans: Sequence[Span]) -> list[Output]:
        """Add each span to its sequence, and return the output for its last `rows` tokens.

        If the memory does not suffice, it raises `BusyError` before any sequence has changed.
        """
        runner, sequences = self._runner, self._sequences
        if not (runner and sequences):
            raise LlmchatError(CLOSED)
        for span in spans:
            check_ids(span.tokens, self.vocabulary)
            check_pictures(span.tokens, runner.batch.size)
        sequences.admit(spans)
        pieces: dict[TokenSequence, list[Output]] = {span.sequence: [] for span in spans}
        for batch in passes(spans, runner.batch.size):
            with sequences.extending(batch) as states:
                runner.batch.describe(batch, states)
                output = runner.run()
            if output is None:
                sequences.clear()
                raise LlmchatError("The model is damaged: its output is not a number. Download it again.")
            if len(spans) == 1 and batch[0] is spans[0] and spans[0].rows:  # nothing was cut or has to be shared out
                return [output]
            start = 0
            for span in batch:
                if span.rows:
                    rows = slice(start, start + span.rows)
                    pieces[span.sequence].append(Output(output.logits[rows], output.hidden[rows]))
                    start += span.rows
        return [_joined(own or [self._no_output]) for own in pieces.values()]

    def run(self, spans: Sequence[Span]) -> list[Floats]:
        """Do as `forward` does, and return only each span's logits, as (rows, vocabulary)."""
        return [np.asarray(output.logits) for output in self.forward(spans)]

    def state_size(self, sequence: TokenSequence) -> int:
        """Count the bytes that `save_state` writes."""
        return saving.size(sequence.cache)

    def save_state(self, sequence: TokenSequence, file: BinaryIO) -> None:
        """Write a sequence's KV cache. It suits only an engine with the same `fingerprint`."""
        saving.save(sequence.cache, file)

    def load_state(self, sequence: TokenSequence, file: BinaryIO, tokens: Sequence[int]) -> None:
        """Make the sequence what it was when `save_state` wrote it with these tokens."""
        sequence.rewind([])
        sequence.reserve(len(tokens))
        saving.load(sequence.cache, file, tokens)

    def close(self) -> None:
        """Close the device, and give the memory back."""
        self._runner = self._sequences = None
        self.device.close()


def _settle(runner: Runner, sequence: TokenSequence, path: Sequence[int], states: States) -> None:
    runner.batch.describe_path(sequence, path, states)
    runner.settle()


def _joined(pieces: list[Output]) -> Output:
    return pieces[0] if len(pieces) == 1 else Output(*map(np.concatenate, zip(*pieces, strict=True)))
