"""A draft model: a much smaller one with the same tokens, which predicts what follows the leaves of a draft."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from llmchat.core.decode.speculative.draft_vocabulary import DraftLogits, DraftVocabulary
from llmchat.core.decode.speculative.proposer import DraftNode, Proposer
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.sequences import MAX_TREE, Span, TokenSequence
from llmchat.core.errors import LlmchatError

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine

# It reads only the end of a long text, where attention would make it slow. That window moves by whole strides, so that
# its cache lasts.
MIN_WINDOW, STRIDE = 256, 1024
CONTEXT = MIN_WINDOW + STRIDE + MAX_TREE
# It starts on a prompt once the reply is so long that the gain it has missed would have paid for that. So a short reply
# pays nothing. In plain passes: what it gains with each token, and what a model takes for each token of a prompt.
TOKEN_GAIN, PREFILL_COST = 0.2, 0.1
MAX_CATCH_UP = 256  # tokens that it reads before one pass
MAX_BEHIND = 16  # unread tokens that may go into the same pass as the leaves
NEWEST_WEIGHT = 0.1  # the weight of the newest pass in `seconds`


def running_seconds(mean: float, taken: float) -> float:
    """Return the new mean time of a pass. One counts as at most twice the mean, and the first, cold one as half."""
    return mean + NEWEST_WEIGHT * (min(taken, 2 * mean) - mean) if mean else taken / 2


class _ReplyState:
    """The draft model's state for one reply. The last tokens and the draft are a pending tree in its sequence."""

    def __init__(self, sequence: TokenSequence) -> None:
        self.sequence = sequence
        self.root: DraftNode | None = None  # of the draft that is growing
        self.has_drafted = False  # until then, what it reads is the prompt
        self._unread: list[int] = []  # the reply's last tokens, down to that root
        self._nodes: dict[tuple[int, ...], int] = {}  # from the path of a draft token that it read, to its node number

    def follow(self, proposer: Proposer, share: float) -> Span | None:
        """Begin a new draft. If the draft model is far behind the reply, return a span to prefill first."""
        sequence = self.sequence
        text = proposer.tokens[max(0, len(proposer.tokens) - MIN_WINDOW) // STRIDE * STRIDE :]
        sequence.keep(DraftTree(sequence.pending, sequence.parents).path(text[len(sequence.tokens) :]))
        self.root, self._nodes = proposer.root, {}
        self._unread = unread = text[sequence.rewind(text) :]
        if len(unread) <= MAX_BEHIND or len(unread) * share * PREFILL_COST > proposer.made * TOKEN_GAIN:
            return None
        count = min(len(unread) - 1, MAX_CATCH_UP)
        self._unread = unread[count:]
        return Span(sequence, unread[:count], rows=0)

    def span(self, leaves: list[DraftNode]) -> Span | None:
        """Return a span that ends with these leaves, or None if the draft model is still too far behind."""
        if len(self._unread) > MAX_BEHIND:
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
    def __init__(self, engine: "Engine", share: float, vocabulary: DraftVocabulary) -> None:
        self.seconds = 0.0  # for a pass
        self.share = share  # its weights, over those of the model
        self.prefill_seconds = 0.0  # in all
        self._engine, self._vocabulary = engine, vocabulary
        self._replies: dict[Proposer, _ReplyState] = {}

    def predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, DraftLogits]:
        """Return the logits after each leaf, from one pass. Those of a reply that it is far behind are missing."""
        with suppress(LlmchatError):  # no memory, or a token that it lacks: the reply goes on without its drafts
            return self._predict(leaves)
        for leaf in leaves:
            self.release(leaf.proposer)
        return {}

    def release(self, proposer: Proposer) -> None:
        if state := self._replies.pop(proposer, None):
            state.sequence.close()

    def close(self) -> None:
        self._engine.close()

    def _predict(self, leaves: Sequence[DraftNode]) -> dict[DraftNode, DraftLogits]:
        spans, answered = [], []
        for proposer in dict.fromkeys(leaf.proposer for leaf in leaves):
            if proposer not in self._replies:
                self._replies[proposer] = _ReplyState(self._engine.sequence())
            state, own = self._replies[proposer], [leaf for leaf in leaves if leaf.proposer is proposer]
            if state.root is not proposer.root and (behind := state.follow(proposer, self.share)):
                began = time.perf_counter()
                self._engine.run([behind])
                # Catching up after drafts that it was left out of is no prefill, but a cost of asking it again.
                if not state.has_drafted:
                    self.prefill_seconds += time.perf_counter() - began
            own += [child for leaf in own for child in leaf.lookahead_children()]
            if span := state.span(own):
                state.has_drafted = True
                spans.append(span)
                answered += own
        if not spans:
            return {}
        began = time.perf_counter()
        logits = self._engine.run(spans)
        self.seconds = running_seconds(self.seconds, time.perf_counter() - began)
        rows = dict(zip(answered, (DraftLogits(row, self._vocabulary) for rows in logits for row in rows), strict=True))
        for leaf in leaves:
            leaf.lookahead = {child.token: rows.pop(child) for child in leaf.children if child in rows}
        return rows
