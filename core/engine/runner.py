"""A loaded network, with the threads and the plans that run its passes."""

import os
from collections.abc import Sequence

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Progress, Report
from llmchat.core.base.text import one_line
from llmchat.core.engine.batch import LOGITS, Batch
from llmchat.core.engine.buffers import Buffers
from llmchat.core.engine.checks import checked_matrices
from llmchat.core.engine.kernels import attention, matmul, schedule
from llmchat.core.engine.kernels.jit import Kernel
from llmchat.core.engine.layout import Layout
from llmchat.core.engine.sequences import Span, States, TokenSequence
from llmchat.core.engine.steps import Steps, heads_together
from llmchat.core.engine.team import Team
from llmchat.core.engine.transformer import forward
from llmchat.core.engine.weights import Weights
from llmchat.core.weights.spec import Floats, Network


class Runner:
    def __init__(self, net: Network, team: Team, report: Report) -> None:
        matrices = checked_matrices(net)
        weights = Weights(matrices)
        self.layout, self._team, self._buffers = Layout(net), team, Buffers()
        widest = max((heads_together(layer, team.threads) for layer in self.layout.pages), default=1)
        self._batch = Batch(block_tokens=attention.QUERIES // widest)
        a_pass, a_path = (Steps(net, weights, self._buffers, self.layout, self._batch, team.threads) for _ in range(2))
        self.hidden = forward(net, a_pass)
        a_path.settle()
        self._forward, self._settle = a_pass.plan, a_path.plan
        loaders = [matmul.interleaving_kernel(matrix.kind) for matrix in matrices]
        _compile([*loaders, *self._forward.kernels, *self._settle.kernels, schedule.work], report)
        weights.fill(team.threads, report)

    def run(self, spans: Sequence[Span], states: Sequence[States], logits: Floats) -> bool:
        """One pass. The rows of `logits` are padded, as `Steps.logits` has them. Returns whether all are numbers."""
        counts = self._batch.describe(spans, states)
        self._buffers.begin(self._batch.ids, self._batch.positions)
        self._team.run(self._forward, counts | {LOGITS.name: logits.ctypes.data})
        return not self._buffers.damaged[0]

    def settle(self, sequence: TokenSequence, path: Sequence[int], states: States) -> None:
        self._team.run(self._settle, self._batch.describe_path(sequence, path, states))


def _compile(kernels: list[Kernel], report: Report) -> None:
    missing = [kernel for kernel in dict.fromkeys(kernels) if not kernel.ready()]
    for done, kernel in enumerate(missing):
        report(Progress("compile", done, len(missing)))
        try:
            kernel.address  # noqa: B018
        except ImportError as error:  # numba needs MSVCP140.dll, which comes with neither Windows nor Python
            fix = "Install Microsoft's Visual C++ Redistributable" if os.name == "nt" else "Install llmchat again"
            raise LlmchatError(f"numba does not load: {one_line(str(error)).rstrip('.')}. {fix}.") from None
