"""Finding tables by the gaps that run down through rows of cells. It needs no rules, since many tables have none."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from operator import lt

from llmchat.core.documents import markdown
from llmchat.core.documents.layout.cells import Cell, Row, is_running_text

_WIDEST_ROW_GAP = 4  # between baselines, in sizes of the font
_WIDEST_LINE_GAP = 1.6  # likewise, between the lines of one cell
_CLEAR_GUTTER = 1.5  # in sizes of the font; a narrower one may be spaces that happen to line up
_SPARSEST = 0.25  # the share of cells that are filled; fewer are the labels of a drawing
_LIST_MARKER = re.compile(r"\W|\(?(?:\d+(?:\.\d+)*|[a-zA-Z]|[ivx]+)[.)]|\[\d+\]")

_MOST_TITLE_ROWS = 3  # above the row that names each column

Column = tuple[float, float, int]  # its left, its right, and a bit for each row that has a cell in it


class Table:
    def __init__(self, rows: list[Row], columns: list[Column]) -> None:
        self.rows = rows
        self.header: list[str] | None = None  # of the table on the page before, if this one goes on without its own
        self.set_columns(columns)

    def set_columns(self, columns: list[Column]) -> None:
        self.columns = columns
        lefts = [column[0] for column in columns]
        self.column_of = {cell: bisect_right(lefts, cell.left) - 1 for row in self.rows for cell in row}

    def add_titles(self, titles: list[Row]) -> None:
        """Make these rows part of the header. A title over several columns goes to the one under its middle."""
        cells = [cell for row in titles for cell in row]
        for cell in cells:
            middle = (cell.left + cell.right) / 2
            distances = [max(left - middle, middle - right) for left, right, _ in self.columns]
            self.column_of[cell] = distances.index(min(distances))
        self.rows[0] = cells + self.rows[0]

    def by_column(self, row: Row) -> list[list[Cell]]:
        cells: list[list[Cell]] = [[] for _ in self.columns]
        for cell in row:
            cells[self.column_of[cell]].append(cell)
        return cells

    def grid(self, order: dict[Cell, int]) -> list[list[str]]:
        """Return the text by row and column. The lines of a wrapped cell are joined, if `order` has them in a run."""
        grid: list[list[list[Cell]]] = []
        order = order if self.is_row_by_row(order) else {}
        for cells in map(self.by_column, self.rows):
            if grid and _wraps(grid[-1], cells, order):
                for above, below in zip(grid[-1], cells, strict=True):
                    above += below
            else:
                grid.append(cells)
        texts = [[_cell_text(cells) for cells in row] for row in grid]
        return [self.header, *texts] if self.header else texts

    def is_row_by_row(self, order: dict[Cell, int]) -> bool:
        """Return whether the file has the cells row by row, as it has most tables, and not one column after another."""
        if not order:
            return False
        columns = [self.column_of[cell] for cell in sorted(self.column_of, key=order.__getitem__)]
        returns = sum(map(lt, columns[1:], columns))
        return returns >= max(sum(len(row) > 1 for row in self.rows) / 5, 1)

    def text(self, order: dict[Cell, int]) -> str:
        return markdown.table(self.grid(order))


def tables_in(rows: list[Row], order: dict[Cell, int]) -> Iterator[Table]:
    """Yield the tables among the rows. `order` has each cell's place in the file, if that means anything."""
    start = top = 0  # the rows from `top` up to `start` are titles
    while start < len(rows):
        if len(rows[start]) < 2:
            start += 1
            top = top if start - top <= _MOST_TITLE_ROWS and len(rows[top]) > 1 else start
            continue
        end, columns = _longest_run(rows, range(start, len(rows)))
        end += start
        if end < len(rows) and len(rows[end]) > 1 and _is_near(rows[end - 1], rows[end]):
            # A title over several columns would keep them from parting, so the table begins below it.
            below_titles = end + 1 - _longest_run(rows, range(end, start - 1, -1))[0]
            are_titles = below_titles < end or not any(map(_has_number, rows[start:end]))
            if are_titles and start < below_titles <= start + _MOST_TITLE_ROWS:
                start = below_titles
                continue
        # A last row with one cell belongs to the table only if it is the end of a wrapped cell, or an amount.
        while end > start + 1 and len(rows[end - 1]) == 1 and rows[end - 1][0].left < columns[0][1]:
            end -= 1
        if end > start + 1 and _is_table(table := Table(rows[start:end], columns), order):
            if prose := _prose_beside(table, order):
                rest = [[cell for cell in row if cell not in prose] for row in table.rows]
                yield from tables_in([row for row in rest if row], order)
                start = top = end
                continue
            _join_headers(table)
            if (
                top < start
                and len(rows[top]) > len(table.columns) / 2
                and not any(map(_has_number, rows[top : start + 1]))
            ):
                table.add_titles(rows[top:start])
            yield table
        start = top = max(end, start + 1)


def _longest_run(rows: list[Row], indices: range) -> tuple[int, list[Column]]:
    """Return how many of these rows, from the first on, fit into the same columns, and those columns."""
    columns: list[Column] = []
    for count, at in enumerate(indices):
        if count and not _is_near(rows[at - indices.step], rows[at]):
            return count, columns
        if not (wider := _with_row(columns, rows[at], count)):
            return count, columns
        columns = wider
    return len(indices), columns


def continued(table: Table, earlier: Table) -> None:
    """Give a table without a header the columns and the header of the one on the page before, if it fits them."""
    if not _has_number(table.rows[0]) or (_has_number(earlier.rows[0]) and not earlier.header):
        return
    columns = [(left, right, 1) for left, right, _ in earlier.columns]
    for number, row in enumerate(table.rows, 1):
        if len(columns := _with_row(columns, row, number)) != len(earlier.columns):
            return
    table.header = earlier.header or list(map(_cell_text, earlier.by_column(earlier.rows[0])))
    table.set_columns(columns)


def _has_number(row: Row) -> bool:
    return any(cell.is_number for cell in row)


def _is_near(one: Row, other: Row) -> bool:
    return abs(other[0].baseline - one[0].baseline) < _WIDEST_ROW_GAP * max(one[0].size, other[0].size)


def _with_row(columns: list[Column], row: Row, number: int) -> list[Column]:
    """Return the columns with the row's cells in them. There are none if that joins two columns that a row parts."""
    own = 1 << number
    merged: list[Column] = []
    left, right, used, shared = 0.0, float("-inf"), 0, []
    # The last letter of a cell may reach a little under the next column's header.
    cells = [(cell.left, max(cell.right - cell.size / 3, cell.left + 1), own) for cell in row]
    for start, end, users in sorted(columns + cells):
        if start >= right:
            merged.append((left, right, used))
            left, right, used = start, end, users
        elif used & users not in (0, own):
            return []
        else:
            if used & users:
                shared.append(start)
            right, used = max(right, end), used | users
    # A row of values may have a wide space in one cell, as in "0.00 Dr". Two numbers are never one cell.
    if shared:
        pairs = [pair for pair in pairwise(row) if pair[1].left in shared]
        if (
            len(shared) > 1
            or len(merged) < 3
            or not _has_number(row)
            or any(a.is_number and b.is_number for a, b in pairs)
        ):
            return []
    return [*merged[1:], (left, right, used)]


def _is_table(table: Table, order: dict[Cell, int]) -> bool:
    full = [row for row in table.rows if len(row) > 1]
    if len(full) < 2 or len(table.column_of) < _SPARSEST * len(table.rows) * len(table.columns):
        return False
    if len(table.columns) == 2 and all(_LIST_MARKER.fullmatch(row[0].text) for row in full):
        return False
    gutter = max(after[0] - before[1] for before, after in pairwise(table.columns))
    is_formula = all(len(cell.text) < 3 and not cell.is_number for cell in full[0])
    if len(full) < 3 and (is_formula or gutter < _CLEAR_GUTTER * full[0][0].size):
        return False
    if not order or table.is_row_by_row(order):
        return True
    # What comes column by column may also be a sidebar and the text beside it.
    columns = table.by_column(list(table.column_of))
    is_prose = any(map(is_running_text, columns)) or all(cell.is_long for cell in full[0])
    return len(full) > 0.7 * len(table.rows) and not is_prose


def _prose_beside(table: Table, order: dict[Cell, int]) -> set[Cell]:
    """Return the first or last column if it is text that runs beside the table, and that the file has apart from it."""
    if len(table.columns) < 3 or not table.is_row_by_row(order):
        return set()
    columns = table.by_column(list(table.column_of))
    for own in (set(columns[0]), set(columns[-1])):
        if sum(cell.is_long for cell in own) > max(len(own) / 2, 1):
            places = [order[cell] for cell in table.column_of if cell not in own]
            first, last = min(places), max(places)
            if not any(first < order[cell] < last for cell in own):
                return own
    return set()


def _join_headers(table: Table) -> None:
    """Join a column that has only a header to a neighbour that has none, as when amounts stand right of theirs."""
    if _has_number(table.rows[0]):
        return
    columns = list(table.columns)
    at = 0
    while at < len(columns):
        left, right, users = columns[at]
        if not users & 1:
            is_numbers = all(cell.is_number for cell in table.column_of if left <= cell.left < right)
            for other in (at - 1, at + 1) if is_numbers else (at + 1, at - 1):
                if 0 <= other < len(columns) and columns[other][2] == 1:
                    at = min(at, other)
                    columns[at : at + 2] = [(columns[at][0], columns[at + 1][1], users | 1)]
                    break
        at += 1
    if len(columns) < len(table.columns):
        table.set_columns(columns)


def _wraps(above: list[list[Cell]], below: list[list[Cell]], order: dict[Cell, int]) -> bool:
    """Return whether the cells below are further lines of the row above."""
    pairs = [(upper[-1], lower[0]) for upper, lower in zip(above, below, strict=True) if upper and lower]
    lines = [cells[0] for cells in below if cells]
    if not pairs:  # short cells are often centred beside a wrapped one
        return lines[0].baseline - max(cells[-1].baseline for cells in above if cells) < 0.9 * lines[0].size
    if not order or len(pairs) < len(lines) or len(pairs) == sum(map(bool, above)) > 1:
        return False
    return all(
        order[lower] == order[upper] + 1
        and lower.baseline - upper.baseline < _WIDEST_LINE_GAP * lower.size
        and not (upper.is_number and lower.is_number)
        for upper, lower in pairs
    )


def _cell_text(cells: list[Cell]) -> str:
    # A hyphen at the end of a line has no separator after it.
    return "".join((" " if cell.separator or not at else "") + cell.text for at, cell in enumerate(cells)).strip()
