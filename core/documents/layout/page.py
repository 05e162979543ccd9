"""The text of a page's cells, with its tables in Markdown."""

from itertools import pairwise

from llmchat.core.documents.layout.cells import Cell, Row, rows_of
from llmchat.core.documents.layout.columns import regions
from llmchat.core.documents.layout.tables import Table, continued, tables_in


def page_text(cells: list[Cell], earlier: Table | None = None, *, is_in_order: bool) -> tuple[str, Table | None]:
    """Return the text and its last table. `earlier` is the last table of the page before.

    Cells that are in the order of their file keep that order, which is nearly always the one to read them in. Others
    are read by column and row.
    """
    rows = rows_of(cells)
    order = {cell: at for at, cell in enumerate(cells)} if is_in_order else {}
    if is_in_order and all(len(row) == 1 for row in rows):
        return "".join(cell.separator + cell.text for cell in cells).strip(), None
    parts = regions(rows)
    if not is_in_order or _jumps_between(parts, cells):
        cells = [cell for part in parts for row in part for cell in _as_line(row)] + [c for c in cells if c.is_askew]
    tables = [table for part in parts for table in tables_in(part, order)]
    if tables and earlier:
        continued(tables[0], earlier)
    table_of = {cell: at for at, table in enumerate(tables) for row in table.rows for cell in row}
    texts, written, was_in_table = [], set(), False
    for cell in cells:
        if (at := table_of.get(cell)) is None:
            texts.append(("\n" if was_in_table else cell.separator) + cell.text)
        elif at not in written:
            written.add(at)
            texts.append(f"\n\n{tables[at].text(order).strip()}\n")
        was_in_table = at is not None
    return "".join(texts).replace("\n\n\n", "\n\n").strip(), tables[-1] if tables else None


def _jumps_between(parts: list[list[Row]], cells: list[Cell]) -> bool:
    """Return whether the file draws its columns together, a line of each in turn."""
    if len(parts) < 2:
        return False
    part_of = {cell: at for at, part in enumerate(parts) for row in part for cell in row}
    jumps = sum(part_of.get(before) != part_of.get(after) for before, after in pairwise(cells) if after.is_long)
    return jumps > len(parts) + sum(cell.is_long for cell in cells) / 4


def _as_line(row: Row) -> Row:
    """Return the row, with its cells set to be written on a line of their own and apart from each other."""
    for at, cell in enumerate(row):
        if at:
            cell.separator = " | " if len(row[at - 1].text) > 2 else " "
        elif cell.separator:
            cell.separator = "\n"
    return row
