"""A draft model: a much smaller one with the same tokens, which predicts what follows the leaves of a draft."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from llmchat.core.decode.speculative.proposer import DraftNode, Proposer
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.sequences import MAX_TREE, Span, TokenSequence
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine

# It reads only the end of a long text, where attention would make it slow. That window moves by whole strides, so that
# its cache lasts.
LEAST_WINDOW, STRIDE = 256, 1024
CONTEXT = LEAST_WINDOW + STRIDE + MAX_TREE
# It starts on a prompt once the reply is so long that the gain it has missed would have paid for that. So a short reply
# pays nothing. In plain passes: what it gains with each token, and what a model takes for each token of a prompt.
TOKEN_GAIN, READING_COST = 0.2, 0.1
MOST_CATCH_UP = 256  # tokens that it reads before one pass
MOST_BEHIND = 16  # unread tokens that may go into the same pass as the leaves
MEMORY = 0.1  # the weight of the newest pass in `seconds`


def running_seconds(mean: float, taken: float) -> float:
    """A pass counts as at most twice the mean, since any may be held up. The first is cold, and counts half."""
    return mean + MEMORY * (min(taken, 2 * mean) - mean) if mean else taken / 2


class _Reader:
    """The draft model's side of one reply. The last tokens and the draft are a pending tree in its sequence."""

    def __init__(self, sequence: TokenSequence) -> None:
        self.sequence = sequence
        self.root: DraftNode | None = None  # of the draft that is growing
        self.has_guessed = False  # until then, what it reads is the prompt
        self._unread: list[int] = []  # the reply's last tokens, down to that root
        self._nodes: dict[tuple[int, ...], int] = {}  # by its path, the number in the tree of each guess that it read

    def follow(self, proposer: Proposer, share: float) -> Span | None:
        """Begin a new draft. Returns what has to be read first, if it is far behind."""
        sequence = self.sequence
        text = proposer.tokens[max(0, len(proposer.tokens) - LEAST_WINDOW) // STRIDE * STRIDE :]
        sequence.keep(DraftTree(sequence.pending, sequence.parents).path(text[len(sequence.tokens) :]))
        self.root, self._nodes = proposer.root, {}
        self._unread = unread = text[sequence.rewind(text) :]
        if len(unread) <= MOST_BEHIND or len(unread) * share * READING_COST > proposer.made * TOKEN_GAIN:
            return None
        count = min(len(unread) - 1, MOST_CATCH_UP)
        self._unread = unread[count:]
        return Span(sequence, unread[:count], rows=0)

    def span(self, leaves: list[DraftNode]) -> Span | None:
        """The leaves come last, after whatever leads to them. None if it is still too far behind."""
        if len(self._unread) > MOST_BEHIND:
            return None
        above = dict.fromkeys(node for leaf in leaves for node in leaf.ancestors())
        inner = [node for node in above if node not in leaves and node.path not in self._nodes]
        tokens = self._unread[:-1]
        if len(self.sequence.pending) + len(tokens) + len(inner) + len(leaves) > MAX_TREE:
            return None
        parents, self._unread = list(range(-1, len(tokens) - 1)), []
        for node in (*inner, *leaves):
            parents.append(self._nodes[node.parent.path] if node.parent else len(tokens) - 1)
            self._nodes[node.path] = len(self.sequence.pending) + len(tokens)
            tokens.append(node.token)
        return Span(self.sequence, tokens, parents, rows=len(leaves))


class DraftModel:
    def __init__(self, engine: "Engine", share: float) -> None:
        self.seconds = 0.0  # for a pass
        self.share = share  # its weights, over those of the model
        self.reading_seconds = 0.0  # in all, for prompts
        self._engine = engine
        self._readers: dict[Proposer, _Reader] = {}

    def predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, Floats]:
        """The logits after each leaf, from one pass. Those of a reply that it has not caught up with are missing."""
        with suppress(LlmchatError):  # no memory, or a token that it lacks: the reply goes on without its guesses
            return self._predict(leaves)
        for leaf in leaves:
            self.release(leaf.proposer)
        return {}

    def release(self, proposer: Proposer) -> None:
        if reader := self._readers.pop(proposer, None):
            reader.sequence.close()

    def close(self) -> None:
        self._engine.close()

    def _predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, Floats]:
        spans, answered = [], []
        for proposer in dict.fromkeys(leaf.proposer for leaf in leaves):
            if proposer not in self._readers:
                self._readers[proposer] = _Reader(self._engine.sequence())
            reader, own = self._readers[proposer], [leaf for leaf in leaves if leaf.proposer is proposer]
            if reader.root is not proposer.root and (behind := reader.follow(proposer, self.share)):
                began = time.perf_counter()
                self._engine.run([behind])
                if not reader.has_guessed:  # catching up after drafts that it sat out is a cost of asking it again
                    self.reading_seconds += time.perf_counter() - began
            own += [rider for leaf in own for rider in leaf.riders()]
            if span := reader.span(own):
                reader.has_guessed = True
                spans.append(span)
                answered += own
        if not spans:
            return {}
        began = time.perf_counter()
        logits = self._engine.run(spans)
        self.seconds = running_seconds(self.seconds, time.perf_counter() - began)
        rows = dict(zip(answered, (row for rows in logits for row in rows), strict=True))
        for leaf in leaves:
            leaf.foreseen = {child.token: rows.pop(child) for child in leaf.children if child in rows}
        return rows
