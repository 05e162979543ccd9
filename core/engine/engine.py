"""Tokens in, logits out. The logits are the same to the bit for any batch size, thread count and cache state."""

import hashlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from llmchat.core.base.errors import LlmchatError, PromptTooLongError
from llmchat.core.base.events import Progress, Report, ignore
from llmchat.core.base.limits import default_threads
from llmchat.core.engine.buffers import LOGIT_ROWS, Buffers
from llmchat.core.engine.checks import checked_matrices
from llmchat.core.engine.kernels import matmul, schedule
from llmchat.core.engine.kernels.jit import Kernel, arithmetic_id
from llmchat.core.engine.kvcache import KeyValueCache
from llmchat.core.engine.steps import Steps
from llmchat.core.engine.team import Plan, Team
from llmchat.core.engine.transformer import forward
from llmchat.core.engine.weights import Weights
from llmchat.core.weights.spec import Floats, Network

BATCH = matmul.BATCH
PLANS = 32  # kept for reuse: decoding needs one for each length of draft


class Engine:
    """One thread at a time may use it."""

    def __init__(self, network: Network, *, context: int, threads: int | None = None, report: Report = ignore) -> None:
        matrices = checked_matrices(network)
        self.context, self.vocabulary = context, network.output.rows
        self.fingerprint = hashlib.sha256(f"{network.identity} {arithmetic_id()}".encode()).hexdigest()
        self._network, self._weights = network, Weights(matrices)
        self._buffers, self._cache = Buffers(network), KeyValueCache(network, context)
        self._team = Team(threads or default_threads())
        self._plans: dict[tuple[int, int], Plan] = {}
        loaders = [matmul.interleaving_kernel(matrix.kind) for matrix in matrices]
        _compile([*loaders, *self._plan(1, 1).kernels, schedule.work], report)
        self._weights.fill(self._team.threads, report)

    @property
    def tokens(self) -> list[int]:
        """Those whose keys and values are cached."""
        return self._cache.tokens

    def rewind(self, tokens: Sequence[int]) -> int:
        """Keep the cached start of `tokens`, but leave at least one of them to feed. Returns how many are kept."""
        kept = max(0, min(len(self.tokens), len(tokens) - 1))
        if self.tokens[:kept] != list(tokens[:kept]):
            kept = next(i for i in range(kept) if self.tokens[i] != tokens[i])
        self._cache.keep(kept)
        return kept

    def feed(self, tokens: Sequence[int], *, rows: int = 1) -> Floats:
        """Append the tokens, and return the logits after each of the last `rows`."""
        self._check(tokens, len(self.tokens))
        logits = np.empty((min(rows, len(tokens)), self.vocabulary), np.float32)
        start, first_row = 0, len(tokens) - len(logits)
        while start < len(tokens):
            end = min(len(tokens), start + BATCH, max(start, first_row) + LOGIT_ROWS)
            count = max(0, end - max(start, first_row))
            self._cache.reserve(len(self.tokens) + end - start)
            self._buffers.begin(tokens[start:end], len(self.tokens))
            self._team.run(self._plan(end - start, count))
            self.tokens.extend(map(int, tokens[start:end]))
            if count:
                logits[end - first_row - count : end - first_row] = self._buffers.logits[:count]
            start = end
        if not np.isfinite(logits).all():
            self._cache.keep(0)
            raise LlmchatError("The model is damaged: its output is not a number. Download it again.")
        return logits

    @property
    def state_size(self) -> int:
        return self._cache.size

    def save_state(self, file: BinaryIO) -> None:
        """Write the cache. It suits only an engine with the same `fingerprint`."""
        self._cache.save(file)

    def load_state(self, file: BinaryIO, tokens: Sequence[int]) -> None:
        """Read what `save_state` wrote for these tokens, or for more that begin with them."""
        self._check(tokens, 0)
        self._cache.load(file, tokens)

    def close(self) -> None:
        """Stop the threads and give the memory back."""
        self._team.close()
        self._plans.clear()
        self._cache.keep(0)
        for name in ("_weights", "_buffers", "_network"):
            vars(self).pop(name, None)

    def _check(self, tokens: Sequence[int], position: int) -> None:
        if "_weights" not in vars(self):
            raise LlmchatError("The model has been closed. Load it again.")
        if position + len(tokens) > self.context:
            raise PromptTooLongError(position + len(tokens), self.context)
        for token in tokens:
            if not isinstance(token, int | np.integer) or not 0 <= token < self.vocabulary:
                raise LlmchatError(f"{token!r} is no token id of this model, which has 0 to {self.vocabulary - 1}.")

    def _plan(self, tokens: int, rows: int) -> Plan:
        plan = self._plans.pop((tokens, rows), None)
        if plan is None:
            steps = Steps(self._network, self._weights, self._buffers, self._cache, self._team.threads)
            forward(self._network, steps, tokens, rows)
            plan = steps.plan
        self._plans[tokens, rows] = plan  # now the newest
        if len(self._plans) > PLANS:
            del self._plans[next(iter(self._plans))]
        return plan


def _compile(kernels: list[Kernel], report: Report) -> None:
    missing = [kernel for kernel in dict.fromkeys(kernels) if not kernel.ready()]
    for done, kernel in enumerate(missing):
        report(Progress("compile", done, len(missing)))
        kernel.address  # noqa: B018
