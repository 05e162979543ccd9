"""Spans, cut into passes and written into the tables of kernels/tables.py."""

from collections.abc import Iterator, Sequence

import numpy as np

from llmchat.core.base import memory
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.tables import BLOCK, FROM_NOTE, IN_SCRATCH, MOVE, NO_NODE, POSITION, TOKEN
from llmchat.core.engine.plan import Count
from llmchat.core.engine.sequences import MAX_TREE, Span, States, TokenSequence

TOKENS, BLOCKS, SPANS = Count("tokens"), Count("blocks"), Count("spans")
LOGIT_TOKENS, LOGIT_BLOCKS = Count("tokens that give logits"), Count("their blocks")
LOGITS = Count("the address of their logits")

Row = tuple[int, ...]


def passes(spans: Sequence[Span]) -> Iterator[list[Span]]:
    """The same work in order, at most `BATCH` tokens at a time. A tree stays whole."""
    batch: list[Span] = []
    room = BATCH
    for span in spans:
        start, length = 0, len(span.tokens)
        while start < length:
            if room < (1 if span.parents is None else length):
                yield batch
                batch, room = [], BATCH
            end = min(length, start + room)
            rows = max(0, end - max(start, length - span.rows))
            batch.append(Span(span.sequence, span.tokens[start:end], span.parents, rows))
            start, room = end, room - (end - start)
    if batch:
        yield batch


class Batch:
    """The tokens that give logits come first, so that the last layers can leave out the others."""

    def __init__(self, block_tokens: int) -> None:
        self.block_tokens = block_tokens
        self.ids: list[int] = []
        self.tokens = np.zeros((BATCH, TOKEN), np.int64)
        self.blocks = np.zeros((BATCH, BLOCK), np.int64)
        self.moves = memory.allocate(BATCH * MAX_TREE * MOVE, np.int64).reshape(-1, MOVE)
        self.runs = np.zeros(BATCH + 1, np.int64)  # where each span's moves start, and then their end
        self._parents = memory.allocate(BATCH * MAX_TREE, np.int64).reshape(BATCH, MAX_TREE)

    @property
    def positions(self) -> np.typing.NDArray[np.int64]:
        return self.tokens[: len(self.ids), POSITION]

    def describe(self, spans: Sequence[Span], states: Sequence[States]) -> dict[Count, int]:
        """Fill the tables for a pass, and return its counts."""
        described = [self._rows(span, number) for number, span in enumerate(spans)]
        self.ids = []
        rows: list[Row] = []
        blocks: list[Row] = []
        places: list[list[int]] = [[] for _ in spans]  # each token's row
        counts = {SPANS: len(spans)}
        for tokens_count, blocks_count in ((LOGIT_TOKENS, LOGIT_BLOCKS), (TOKENS, BLOCKS)):
            for span, its_rows, its_places in zip(spans, described, places, strict=True):
                silent = len(span.tokens) - span.rows
                part = slice(silent, None) if tokens_count == LOGIT_TOKENS else slice(silent)
                start = len(rows)
                rows += its_rows[part]
                self.ids += span.tokens[part]
                its_places[:0] = range(start, len(rows))
                firsts = range(start, len(rows), self.block_tokens)
                blocks += [(first, min(self.block_tokens, len(rows) - first)) for first in firsts]
            counts[tokens_count], counts[blocks_count] = len(rows), len(blocks)
        self.tokens[: len(rows)], self.blocks[: len(blocks)] = rows, blocks
        if spans[0].sequence.past.sizes.state:
            self._set_moves([_moves(*each) for each in zip(spans, places, states, strict=True)])
        return counts

    def describe_path(self, sequence: TokenSequence, path: Sequence[int], states: States) -> dict[Count, int]:
        """Fill the tables for keeping these pending nodes."""
        start, past = len(sequence.tokens), sequence.past
        tables = (past.full.address, past.sliding.address)
        self.tokens[: len(path)] = [(start + depth, node, start, 0, *tables) for depth, node in enumerate(path)]
        if past.sizes.state:
            self._set_moves([_chain(sequence, [(FROM_NOTE, _note(sequence, node)) for node in path], states)])
        return {TOKENS: len(path), SPANS: 1}

    def _rows(self, span: Span, number: int) -> list[Row]:
        sequence = span.sequence
        start, tables = len(sequence.tokens), (sequence.past.full.address, sequence.past.sliding.address)
        if span.parents is None:
            end = start + len(span.tokens)
            return [(position, NO_NODE, end, 0, *tables) for position in range(start, end)]
        self._parents[number, : len(sequence.parents)] = sequence.parents
        parents = self._parents[number].ctypes.data
        return [(start + len(sequence.path_to(node)) - 1, node, start, parents, *tables) for node in span.nodes]

    def _set_moves(self, runs: list[list[Row]]) -> None:
        self.runs[1 : len(runs) + 1] = np.cumsum([len(run) for run in runs])
        self.moves[: self.runs[len(runs)]] = [move for run in runs for move in run]


def _note(sequence: TokenSequence, node: int) -> int:
    return sequence.notes.ctypes.data + node * sequence.past.sizes.note


def _moves(span: Span, rows: list[int], states: States) -> list[Row]:
    if span.parents is None:
        return _chain(span.sequence, [(row, 0) for row in rows], states)
    return _walk(span.sequence, dict(zip(span.nodes, rows, strict=True)))


def _chain(sequence: TokenSequence, inputs: list[Row], states: States) -> list[Row]:
    """The state moves on in place, but for the step after a checkpoint: that leaves one behind, at no cost."""
    moves: list[Row] = []
    source, start = sequence.past.state.ctypes.data, len(sequence.tokens)
    for end, state in states.items():
        target = state.ctypes.data
        for row, note in inputs[len(moves) : end - start]:
            moves.append((source, target, row, note))
            source = target
    return moves


def _walk(sequence: TokenSequence, rows: dict[int, int]) -> list[Row]:
    """Through a tree, depth first and in scratch memory. Each new branch starts again from the sequence's state."""
    moves: list[Row] = []
    state, reached = sequence.past.state.ctypes.data, NO_NODE
    for path in sorted(map(sequence.path_to, rows)):
        goes_on = sequence.parents[path[-1]] == reached
        for node in path[-1:] if goes_on else path:
            source = state if node == path[0] else IN_SCRATCH
            moves.append((source, IN_SCRATCH, rows[node] if node == path[-1] else FROM_NOTE, _note(sequence, node)))
        reached = path[-1]
    return moves
