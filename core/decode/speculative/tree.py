"""A draft tree: the tokens that may follow a reply's last one, which one pass verifies together."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmchat.core.engine.sequences import Span, TokenSequence


@dataclass(frozen=True)
class DraftTree:
    """Node 0 is the reply's last token, and the others are draft tokens. A parent comes before its children."""

    tokens: list[int]
    parents: list[int]

    @classmethod
    def bare(cls, token: int) -> "DraftTree":
        """Return a tree without draft tokens, which is plain decoding."""
        return cls([token], [-1])

    @property
    def depth(self) -> int:
        """The number of nodes on its longest path."""
        depths = {-1: 0}
        for node, parent in enumerate(self.parents):
            depths[node] = depths[parent] + 1
        return max(depths.values())

    def span(self, sequence: TokenSequence) -> Span:
        """Return the work of verifying it. A tree of one token is an ordinary span."""
        return Span(sequence, self.tokens, self.parents if len(self.tokens) > 1 else None, rows=len(self.tokens))

    def child(self, node: int, token: int) -> int | None:
        pairs = enumerate(zip(self.parents, self.tokens, strict=True))
        return next((child for child, pair in pairs if pair == (node, token)), None)

    def path(self, tokens: Sequence[int]) -> list[int]:
        """Return the nodes that spell the start of these tokens, from node 0 down."""
        path = [-1]
        for token in tokens:
            if (node := self.child(path[-1], token)) is None:
                break
            path.append(node)
        return path[1:]
