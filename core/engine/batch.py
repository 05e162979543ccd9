"""Spans, cut into passes and written into the tables of kernels/tables.py."""

from collections.abc import Iterator, Sequence

import numpy as np

from llmchat.core.base import memory
from llmchat.core.engine.embedded import FIRST_UNCOUNTED_ID, Axes, Embedded, ahead_of, count_uncounted
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.tables import BLOCK, FROM_NOTE, IN_SCRATCH, MOVE, NO_NODE, TOKEN
from llmchat.core.engine.plan import Count, Counts
from llmchat.core.engine.sequences import MAX_TREE, Span, States, TokenSequence

TOKENS, BLOCKS, SPANS = Count("tokens"), Count("blocks"), Count("spans")
LOGIT_TOKENS, LOGIT_BLOCKS = Count("tokens that give logits"), Count("their blocks")
LOGITS = Count("the address of their logits")

Row = tuple[int, ...]


def check_pictures(tokens: Sequence[int]) -> None:
    """Tokens that see each other have to come together, and fit in a pass."""
    for index, token in enumerate(tokens):
        if ahead_of(token) >= min(len(tokens) - index, BATCH):
            raise ValueError("the tokens of a picture that see each other cannot be in one pass")


def passes(spans: Sequence[Span]) -> Iterator[list[Span]]:
    """The same work in order, at most `BATCH` tokens at a time. A tree stays whole, as does a two-way picture."""
    batch: list[Span] = []
    room = BATCH
    for span in spans:
        start, length = 0, len(span.tokens)
        while start < length:
            end = min(length, start + room)
            while end > start and ahead_of(span.tokens[end - 1]):
                end -= 1
            if end == start or (span.parents is not None and end < length):
                yield batch
                batch, room = [], BATCH
                continue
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
        self.positions: list[int | Axes] = []  # for RoPE; after a picture, they may lag behind those in the cache
        self.tokens = np.zeros((BATCH, TOKEN), np.int64)
        self.blocks = np.zeros((BATCH, BLOCK), np.int64)
        self._block_count = 0
        self.moves = memory.allocate(BATCH * MAX_TREE * MOVE, np.int64).reshape(-1, MOVE)
        self.runs = np.zeros(BATCH + 1, np.int64)  # where each span's moves start, and then their end
        self.paths = memory.allocate(BATCH * MAX_TREE, np.int64).reshape(BATCH, MAX_TREE)

    def describe(self, spans: Sequence[Span], states: Sequence[States]) -> Counts:
        """Fill the tables for a pass, and return its counts."""
        self.ids, self.positions, self._block_count = [], [], 0
        ends = [self._add(span, len(span.tokens) - span.rows, len(span.tokens)) for span in spans]
        counts = {SPANS.name: len(spans), LOGIT_TOKENS.name: len(self.ids), LOGIT_BLOCKS.name: self._block_count}
        starts = [self._add(span, 0, len(span.tokens) - span.rows) for span in spans]
        if spans[0].sequence.past.sizes.state:
            rows = ([*start, *end] for start, end in zip(starts, ends, strict=True))
            self._set_moves([_moves(*each) for each in zip(spans, rows, states, strict=True)])
        return counts | {TOKENS.name: len(self.ids), BLOCKS.name: self._block_count}

    def describe_path(self, sequence: TokenSequence, path: Sequence[int], states: States) -> Counts:
        """Fill the tables for keeping these pending nodes."""
        start, past = len(sequence.tokens), sequence.past
        tables = (past.full.address, past.sliding.address)
        self.tokens[: len(path)] = [(place, node, start, place, *tables) for place, node in enumerate(path, start)]
        if past.sizes.state:
            self._set_moves([_chain(sequence, [(FROM_NOTE, _note(sequence, node)) for node in path], states)])
        return {TOKENS.name: len(path), SPANS.name: 1}

    def _add(self, span: Span, start: int, stop: int) -> range:
        """Give these of the span's tokens the next rows, and return them."""
        sequence, rows = span.sequence, range(len(self.ids), len(self.ids) + stop - start)
        length, tables = len(sequence.tokens), (sequence.past.full.address, sequence.past.sliding.address)
        self.ids.extend(span.tokens[start:stop])
        uncounted = sequence.past.uncounted + count_uncounted(span.tokens[:start])
        for index, row in enumerate(rows, start):
            token = span.tokens[index]
            if span.parents is None:
                position = length + index
                self.tokens[row] = (position, NO_NODE, length + len(span.tokens), position + ahead_of(token), *tables)
            else:
                path = sequence.path_to(span.nodes[index])
                position = length + len(path) - 1
                self.tokens[row] = (position, path[-1], length, position, *tables)
                self.paths[row, : len(path)] = path
            self.positions.append(_shifted(position - uncounted, token))
            if token >= FIRST_UNCOUNTED_ID:
                uncounted += 1
        for first in rows[:: self.block_tokens]:
            self.blocks[self._block_count] = (first, min(self.block_tokens, rows.stop - first))
            self._block_count += 1
        return rows

    def _set_moves(self, runs: list[list[Row]]) -> None:
        self.runs[1 : len(runs) + 1] = np.cumsum([len(run) for run in runs])
        self.moves[: self.runs[len(runs)]] = [move for run in runs for move in run]


def _shifted(position: int, token: int) -> int | Axes:
    if not isinstance(token, Embedded) or token.shift is None:
        return position
    time, row, column = token.shift
    return position + time, position + row, position + column


def _note(sequence: TokenSequence, node: int) -> int:
    """The address of a guess's input to the recurrent layers, which `keep` replays."""
    return sequence.notes.ctypes.data + node * sequence.past.sizes.note


def _moves(span: Span, rows: list[int], states: States) -> list[Row]:
    if span.parents is None:
        return _chain(span.sequence, [(row, 0) for row in rows], states)
    return _walk(span.sequence, dict(zip(span.nodes, rows, strict=True)))


def _chain(sequence: TokenSequence, inputs: list[Row], states: States) -> list[Row]:
    """`inputs` are each token's row and note. The state moves on in place, but it leaves a checkpoint by moving out."""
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
