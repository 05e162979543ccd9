"""From a batch to the one table that a card's kernels read. kernels/tables.py has its layout."""

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.embedded import FIRST_ID
from llmchat.core.engine.gpu.kernels import tables
from llmchat.core.engine.gpu.kernels.tables import FIRST_PART, HEADER, ID, ITEM, JOINED, PATH, TOKEN
from llmchat.core.engine.kernels.tables import (
    LAST_SEEN,
    MAX_TREE,
    MOVE,
    NO_NODE,
    NODE,
    PAGE,
    PAGE_TABLES,
    POSITION,
    SETTLED,
)

FEW_TOKENS = 64  # up to this many are too few to fill a card, so each page of their attention is an item of its own
LEAST_PARTS = 3  # for each token: a node may need one for the settled pages, and two for those of its ancestors


def most_words(batch: Batch, parts: int) -> int:
    """Bound the size of a table."""
    return HEADER + batch.size * (TOKEN + MAX_TREE + 1) + parts * ITEM + batch.pages.size + batch.moves.size + 16


def pass_table(batch: Batch, parts: int, serial: int) -> NDArray[np.int32]:
    """Make the table. There is room for so many `parts` of attention."""
    counts = batch.counts
    rows: list[list[int]] = [[*row, 0, 0, 0, 0] for row in batch.tokens[: counts.tokens].tolist()]
    pages_start = HEADER + TOKEN * len(rows)
    rest: list[int] = batch.pages[: batch.pages_used].tolist()
    for row, token in zip(rows, batch.ids, strict=False):
        row[ID] = token if token < FIRST_ID else -1
    for index, row in enumerate(rows):
        row[PAGE_TABLES] += pages_start
        row[PAGE_TABLES + 1] += pages_start
        if row[NODE] != NO_NODE and counts.blocks:
            row[PATH] = pages_start + len(rest)
            rest += batch.paths[index, : row[POSITION] - row[SETTLED] + 1].tolist()

    rest += [0] * (-(pages_start + len(rest)) % ITEM)  # kernels load an item, or a move, at once
    items_start, item_counts, first_part = pages_start + len(rest), [0], 0
    allowed = parts // len(rows) if len(rows) <= FEW_TOKENS else 1
    for first, count in batch.blocks[: counts.blocks].tolist():
        items, first_part = _items(rows[first : first + count], first, allowed, first_part)
        rest += items
        item_counts.append(item_counts[-1] + len(items) // ITEM)

    moves_start, runs = pages_start + len(rest), batch.runs[: counts.spans + 1].tolist()
    rest += batch.moves[: runs[-1]].ravel().tolist()
    header = [0] * HEADER
    header[tables.TOKEN_COUNT : tables.TOKEN_COUNT + 2] = counts.tokens, counts.logit_tokens
    header[tables.ITEM_COUNT : tables.ITEM_COUNT + 2] = item_counts[-1], item_counts[counts.logit_blocks]
    header[tables.SPAN_COUNT], header[tables.SERIAL] = counts.spans, serial
    header[tables.ITEMS_START], header[tables.RUNS_START] = items_start, pages_start + len(rest)
    rest += [moves_start + MOVE * start for start in runs]
    return np.array([*header, *(word for row in rows for word in row), *rest], np.int32)


def _items(rows: list[list[int]], first: int, allowed: int, first_part: int) -> tuple[list[int], int]:
    """Cut a block's attention into items, and give its tokens their parts. Returns the items and the next free part."""
    pages = max(row[LAST_SEEN] for row in rows) // PAGE + 1
    shared = pages if rows[0][NODE] == NO_NODE else rows[0][SETTLED] // PAGE  # the pages that all its tokens see alike
    joined = max(1, min(shared, pages + 1 - allowed))
    items = [first, len(rows), 0, joined] if shared else []
    for page in range(joined, shared):
        items += (first, len(rows), page, page + 1)
    for token, row in enumerate(rows, first):
        row[FIRST_PART], row[JOINED] = first_part, joined
        first_part += pages + 1 - joined
        for page in range(shared, row[POSITION] // PAGE + 1):
            items += (token, 1, page, page + 1)
    return items, first_part
