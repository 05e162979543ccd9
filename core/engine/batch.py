"""Spans, cut into passes and written into the tables of kernels/tables.py."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmchat.core.engine.embedded import FIRST_UNCOUNTED_ID, Axes, Embedded, ahead_of, count_uncounted
from llmchat.core.engine.kernels.tables import BLOCK, FROM_NOTE, IN_SCRATCH, MOVE, NO_NODE, TOKEN, TREE_PAGE
from llmchat.core.engine.pages import PageTable, pages_for
from llmchat.core.engine.sequences import MAX_TREE, Span, States, TokenSequence
from llmchat.core.system import memory

Row = tuple[int, ...]


def check_pictures(tokens: Sequence[int], size: int) -> None:
    """Tokens that see each other have to come together, and fit in a pass of this size."""
    for index, token in enumerate(tokens):
        if ahead_of(token) >= min(len(tokens) - index, size):
            raise ValueError("the tokens of a picture that see each other cannot be in one pass")


def passes(spans: Sequence[Span], size: int) -> Iterator[list[Span]]:
    """Yield the same work in order, `size` tokens at a time. A tree stays whole, as does a two-way picture."""
    lengths = [len(span.tokens) for span in spans]
    if all(lengths) and 0 < sum(lengths) <= size:  # as for every token of a reply, so it is worth a short way
        yield list(spans)
        return
    batch: list[Span] = []
    room = size
    for span in spans:
        start, length = 0, len(span.tokens)
        while start < length:
            end = min(length, start + room)
            while end > start and ahead_of(span.tokens[end - 1]):
                end -= 1
            if end == start or (span.parents is not None and end < length):
                yield batch
                batch, room = [], size
                continue
            rows = max(0, end - max(start, length - span.rows))
            batch.append(Span(span.sequence, span.tokens[start:end], span.parents, rows))
            start, room = end, room - (end - start)
    if batch:
        yield batch


class PassSize(NamedTuple):
    """How many rows of each table a pass has."""

    spans: int
    tokens: int
    blocks: int = 0
    logit_tokens: int = 0  # those that give logits
    logit_blocks: int = 0


class Batch:
    """The tables of a pass. The tokens that give logits come first, so that the last layers can skip the others."""

    def __init__(self, size: int, context: int, *, block_tokens: int) -> None:
        self.size, self.block_tokens = size, block_tokens  # the most tokens in a pass, and in a block of queries
        self.counts = PassSize(0, 0)
        self.ids: list[int] = []
        self.positions: list[int | Axes] = []  # for RoPE; after a picture, they may lag behind those in the cache
        self.tokens = np.zeros((size, TOKEN), np.int64)
        self.blocks = np.zeros((size, BLOCK), np.int64)
        self.paths = memory.allocate(size * MAX_TREE, np.int64).reshape(size, MAX_TREE)
        self.pages = memory.allocate(2 * size * (pages_for(context) + 2), np.int64)
        self.moves = memory.allocate(size * MAX_TREE * MOVE, np.int64).reshape(-1, MOVE)
        self.runs = np.zeros(size + 1, np.int64)  # where each span's moves start, and then their end
        self.pages_used = self._block_count = 0

    def describe(self, spans: Sequence[Span], states: Sequence[States]) -> None:
        """Fill the tables for a pass."""
        self.ids, self.positions, self._block_count, self.pages_used = [], [], 0, 0
        listed = [(span, self._list_pages(span.sequence, len(span.tokens))) for span in spans]
        ends = [self._add(span, len(span.tokens) - span.rows, len(span.tokens), tables) for span, tables in listed]
        with_logits = len(self.ids), self._block_count
        starts = [self._add(span, 0, len(span.tokens) - span.rows, tables) for span, tables in listed]
        if spans[0].sequence.cache.sizes.state:
            rows = ([*start, *end] for start, end in zip(starts, ends, strict=True))
            self._set_moves([_moves(*each) for each in zip(spans, rows, states, strict=True)])
        self.counts = PassSize(len(spans), len(self.ids), self._block_count, *with_logits)

    def describe_path(self, sequence: TokenSequence, path: Sequence[int], states: States) -> None:
        """Fill the tables for keeping these pending nodes."""
        self.pages_used = 0
        start, tables = len(sequence.tokens), self._list_pages(sequence, len(path))
        self.tokens[: len(path)] = [(place, node, start, place, *tables) for place, node in enumerate(path, start)]
        if sequence.cache.sizes.state:
            self._set_moves([_chain(sequence, [(FROM_NOTE, _note(sequence, node)) for node in path], states)])
        self.counts = PassSize(1, len(path))

    def _add_page_table(self, table: PageTable, positions: int) -> int:
        """Copy the handles of the first `positions` to the list of pages, and return where that of page 0 is."""
        start, handles = self.pages_used, table.handles[: pages_for(positions) - TREE_PAGE]
        self.pages_used += len(handles)
        self.pages[start : self.pages_used] = handles
        return start - TREE_PAGE

    def _list_pages(self, sequence: TokenSequence, more: int) -> Row:
        """Return a token's two `PAGE_TABLES`. Without sliding layers, the second is the first again."""
        starts = [self._add_page_table(table, len(sequence.tokens) + more) for table in sequence.cache.tables()]
        return starts[0], starts[-1]

    def _add(self, span: Span, start: int, stop: int, tables: Row) -> range:
        """Give these of the span's tokens the next rows, and return the rows."""
        sequence, rows = span.sequence, range(len(self.ids), len(self.ids) + stop - start)
        if not rows:
            return rows
        length = len(sequence.tokens)
        self.ids.extend(span.tokens[start:stop])
        uncounted = sequence.cache.uncounted + count_uncounted(span.tokens[:start])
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
    """Return the handle of a draft token's input to the recurrent layers, which `keep` replays."""
    return sequence.notes[node].handle


def _moves(span: Span, rows: list[int], states: States) -> list[Row]:
    if span.parents is None:
        return _chain(span.sequence, [(row, 0) for row in rows], states)
    return _walk(span.sequence, dict(zip(span.nodes, rows, strict=True)))


def _chain(sequence: TokenSequence, inputs: list[Row], states: States) -> list[Row]:
    """`inputs` are each token's row and note. The state moves on in place, but it leaves a checkpoint by moving out."""
    moves: list[Row] = []
    source, start = sequence.cache.state.handle, len(sequence.tokens)
    for end, state in states.items():
        target = state.handle
        for row, note in inputs[len(moves) : end - start]:
            moves.append((source, target, row, note))
            source = target
    return moves


def _walk(sequence: TokenSequence, rows: dict[int, int]) -> list[Row]:
    """Go through a tree, depth first and in scratch memory. Each branch starts again from the sequence's state."""
    moves: list[Row] = []
    state, reached = sequence.cache.state.handle, NO_NODE
    for path in sorted(map(sequence.path_to, rows)):
        goes_on = sequence.parents[path[-1]] == reached
        for node in path[-1:] if goes_on else path:
            source = state if node == path[0] else IN_SCRATCH
            moves.append((source, IN_SCRATCH, rows[node] if node == path[-1] else FROM_NOTE, _note(sequence, node)))
        reached = path[-1]
    return moves
