"""A draft: the guesses of what follows a reply's last token, which one pass checks together."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmchat.core.engine.sequences import Span, TokenSequence


@dataclass(frozen=True)
class DraftTree:
    """Node 0 is the last token, and the others are guesses. A parent comes before its children."""

    tokens: list[int]
    parents: list[int]

    @classmethod
    def bare(cls, token: int) -> "DraftTree":
        """Without guesses: plain decoding."""
        return cls([token], [-1])

    @property
    def depth(self) -> int:
        """The nodes on its longest path."""
        depths = {-1: 0}
        for node, parent in enumerate(self.parents):
            depths[node] = depths[parent] + 1
        return max(depths.values())

    def span(self, sequence: TokenSequence) -> Span:
        """Return the work of verifying it. A tree of one token is an ordinary span."""
        return Span(sequence, self.tokens, self.parents if len(self.tokens) > 1 else None, rows=len(self.tokens))

    def children(self, node: int) -> list[int]:
        return [child for child, parent in enumerate(self.parents) if parent == node]

    def child(self, node: int, token: int) -> int | None:
        return next((child for child in self.children(node) if self.tokens[child] == token), None)

    def path(self, tokens: Sequence[int]) -> list[int]:
        """The nodes that spell the start of these tokens, from node 0 down."""
        path = [-1]
        for token in tokens:
            if (node := self.child(path[-1], token)) is None:
                break
            path.append(node)
        return path[1:]
