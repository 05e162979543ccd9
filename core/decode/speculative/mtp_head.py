"""The MTP head: a model's own multi-token prediction block, which serves in place of a draft model.

It reads each token of the reply together with the state from which the model picked it. It never sees the prompt, but
those states have. For a guess, its own state after the guess's parent stands in for the model's.
"""

import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from llmchat.core.decode.speculative.draft_model import running_seconds
from llmchat.core.decode.speculative.proposer import DraftNode, Proposer
from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.sequences import MAX_TREE, Span
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:  # they bring in numba and gguf
    from llmchat.core.engine.engine import Engine
    from llmchat.core.weights.mtp import MtpBlock

CONTEXT = 1024  # then it starts afresh, before attention makes it slow
MOST_UNREAD = 32  # tokens that it catches up on, after drafts that it sat out


class _Reader:
    """The block's side of one reply. The root of a draft is the end of its sequence, and the guesses are pending."""

    def __init__(self, engine: "Engine", block: "MtpBlock") -> None:
        self._engine, self._block, self.sequence = engine, block, engine.sequence()
        self.unread: deque[tuple[int, Floats]] = deque(maxlen=MOST_UNREAD)
        self._nodes: dict[DraftNode, int] = {}  # those of this draft that it has read, and their numbers in the tree
        self._states: dict[DraftNode, Floats] = {}
        self.logits: dict[DraftNode, Floats] = {}

    def follow(self, root: DraftNode) -> None:
        """Begin a new draft, if the model has gone on."""
        if not self.unread:
            return
        self.sequence.keep([])
        if len(self.sequence.tokens) + MOST_UNREAD + MAX_TREE > CONTEXT:
            self.sequence.rewind([])
        self._nodes, self._states, self.logits = {root: -1}, {}, {}
        self._run([root], [self._input(*pair) for pair in self.unread], None)
        self.unread.clear()

    def read(self, guesses: Sequence[DraftNode]) -> None:
        """And first their ancestors, since each guess needs its parent's state."""
        if new := [guess for guess in dict.fromkeys(guesses) if guess.parent and guess not in self._nodes]:
            self.read([guess.parent for guess in new if guess.parent])
        ready = {guess: guess.parent for guess in new if guess.parent in self._states and guess not in self._nodes}
        first = len(self.sequence.pending)
        if ready and first + len(ready) <= MAX_TREE:
            inputs = [self._input(guess.token, self._states[parent]) for guess, parent in ready.items() if parent]
            self._run(list(ready), inputs, [self._nodes[parent] for parent in ready.values() if parent])
            self._nodes.update(zip(ready, range(first, MAX_TREE), strict=False))

    def _input(self, token: int, state: Floats) -> Embedded:
        """No other sequence takes over what this one has read, so the ids need not tell the states apart."""
        return Embedded(str(token), partial(self._block.input, token, state))

    def _run(self, guesses: list[DraftNode], inputs: list[Embedded], parents: list[int] | None) -> None:
        [(logits, hidden)] = self._engine.forward([Span(self.sequence, inputs, parents, rows=len(guesses))])
        self.logits.update(zip(guesses, logits, strict=True))
        self._states.update(zip(guesses, hidden, strict=True))


class MtpHead:
    def __init__(self, engine: "Engine", block: "MtpBlock") -> None:
        self.seconds = 0.0  # for one level of a draft
        self.share = self.reading_seconds = 0.0  # one layer is too little to count, and it reads no prompt
        self._engine, self._block = engine, block
        self._readers: dict[Proposer, _Reader] = {}

    def note_hidden(self, proposer: Proposer, states: Floats) -> None:
        """Those from which the model picked the reply's last tokens."""
        if proposer not in self._readers:
            self._readers[proposer] = _Reader(self._engine, self._block)
        self._readers[proposer].unread.extend(zip(proposer.tokens[-len(states) :], states, strict=True))

    def predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, Floats]:
        """The logits after each leaf. Those of a reply whose states it has not been told yet are missing."""
        found: dict[DraftNode, Floats] = {}
        began = time.perf_counter()
        for proposer in dict.fromkeys(leaf.proposer for leaf in leaves):
            if (reader := self._readers.get(proposer)) and proposer.root:
                own = [leaf for leaf in leaves if leaf.proposer is proposer]
                try:
                    reader.follow(proposer.root)
                    reader.read(own)
                except LlmchatError:  # no memory: the reply goes on without its guesses
                    self.release(proposer)
                found |= {leaf: reader.logits[leaf] for leaf in own if leaf in reader.logits}
        if found:
            self.seconds = running_seconds(self.seconds, time.perf_counter() - began)
        return found

    def release(self, proposer: Proposer) -> None:
        if reader := self._readers.pop(proposer, None):
            reader.sequence.close()

    def close(self) -> None:
        self._engine.close()
