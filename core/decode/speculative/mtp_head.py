"""The MTP head: a model's own multi-token prediction block, which serves in place of a draft model.

It reads each token of the reply together with the state from which the model picked it. It never sees the prompt, but
those states have. For a draft token, its own state after the token's parent stands in for the model's.
"""

import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from llmchat.core.decode.speculative.draft_model import running_seconds
from llmchat.core.decode.speculative.draft_vocabulary import DraftLogits, DraftVocabulary
from llmchat.core.decode.speculative.proposer import DraftNode, Proposer
from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.sequences import MAX_TREE, Span
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:  # they bring in numba and gguf
    from llmchat.core.engine.engine import Engine
    from llmchat.core.weights.mtp import MtpBlock

CONTEXT = 1024  # then it starts afresh, before attention makes it slow
MAX_UNREAD = 32  # tokens that it catches up on, after drafts that it was left out of


class _ReplyState:
    """The head's state for one reply. The root of a draft is the end of its sequence, and the rest is pending."""

    def __init__(self, engine: "Engine", block: "MtpBlock") -> None:
        self._engine, self._block, self.sequence = engine, block, engine.sequence()
        self.unread: deque[tuple[int, Floats]] = deque(maxlen=MAX_UNREAD)
        self._nodes: dict[DraftNode, int] = {}  # those of this draft that it has read, and their numbers in the tree
        self._states: dict[DraftNode, Floats] = {}
        self.logits: dict[DraftNode, Floats] = {}

    def follow(self, root: DraftNode) -> None:
        """Begin a new draft, if the model has gone on."""
        if not self.unread:
            return
        self.sequence.keep([])
        if len(self.sequence.tokens) + MAX_UNREAD + MAX_TREE > CONTEXT:
            self.sequence.rewind([])
        self._nodes, self._states, self.logits = {root: -1}, {}, {}
        self._run([root], [self._input(*pair) for pair in self.unread], None)
        self.unread.clear()

    def read(self, nodes: Sequence[DraftNode]) -> None:
        """Run these nodes, and first their ancestors, since each node needs its parent's state."""
        if new := [node for node in dict.fromkeys(nodes) if node.parent and node not in self._nodes]:
            self.read([node.parent for node in new if node.parent])
        ready = {node: node.parent for node in new if node.parent in self._states and node not in self._nodes}
        first = len(self.sequence.pending)
        if ready and first + len(ready) <= MAX_TREE:
            inputs = [self._input(node.token, self._states[parent]) for node, parent in ready.items() if parent]
            self._run(list(ready), inputs, [self._nodes[parent] for parent in ready.values() if parent])
            self._nodes.update(zip(ready, range(first, MAX_TREE), strict=False))

    def _input(self, token: int, state: Floats) -> Embedded:
        """Return one input of the block. No other sequence reuses this one's cache, so its id may ignore the state."""
        return Embedded(str(token), partial(self._block.input, token, state))

    def _run(self, nodes: list[DraftNode], inputs: list[Embedded], parents: list[int] | None) -> None:
        [(logits, hidden)] = self._engine.forward([Span(self.sequence, inputs, parents, rows=len(nodes))])
        self.logits.update(zip(nodes, np.asarray(logits), strict=True))
        self._states.update(zip(nodes, hidden, strict=True))


class MtpHead:
    def __init__(self, engine: "Engine", block: "MtpBlock") -> None:
        self.seconds = 0.0  # for one level of a draft
        self.share = self.prefill_seconds = 0.0  # one layer is too little to count, and it reads no prompt
        self._engine, self._block = engine, block
        self._vocabulary = DraftVocabulary(np.arange(block.network.output.rows))
        self._replies: dict[Proposer, _ReplyState] = {}

    def note_hidden(self, proposer: Proposer, states: Floats) -> None:
        """Take the hidden states from which the model picked the reply's last tokens."""
        if proposer not in self._replies:
            self._replies[proposer] = _ReplyState(self._engine, self._block)
        self._replies[proposer].unread.extend(zip(proposer.tokens[-len(states) :], states, strict=True))

    def predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, DraftLogits]:
        """Return the logits after each leaf. Those of a reply whose hidden states it has not had yet are missing."""
        found: dict[DraftNode, DraftLogits] = {}
        began = time.perf_counter()
        for proposer in dict.fromkeys(leaf.proposer for leaf in leaves):
            if (state := self._replies.get(proposer)) and proposer.root:
                own = [leaf for leaf in leaves if leaf.proposer is proposer]
                try:
                    state.follow(proposer.root)
                    state.read(own)
                except LlmchatError:  # no memory: the reply goes on without its drafts
                    self.release(proposer)
                found |= {
                    leaf: DraftLogits(state.logits[leaf], self._vocabulary) for leaf in own if leaf in state.logits
                }
        if found:
            self.seconds = running_seconds(self.seconds, time.perf_counter() - began)
        return found

    def release(self, proposer: Proposer) -> None:
        if state := self._replies.pop(proposer, None):
            state.sequence.close()

    def close(self) -> None:
        self._engine.close()
