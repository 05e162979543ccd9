"""Which parts of a table's style hold for a cell, such as that for the first row, by ECMA-376, 17.7.6."""

from collections.abc import Iterator

from llmchat.core.documents.office_xml import Element, attribute, find, find_all, name, value

# The switches of tblLook, with their bits in its older form
_SWITCHES = {"firstRow": 0x20, "lastRow": 0x40, "firstColumn": 0x80, "lastColumn": 0x100}
_SWITCHES |= {"noHBand": 0x200, "noVBand": 0x400}
_USUAL_SWITCHES = "04A0"  # the first row, the first column and banded rows
_CORNERS = {
    "nwCell": {"firstRow", "firstCol"},
    "neCell": {"firstRow", "lastCol"},
    "swCell": {"lastRow", "firstCol"},
    "seCell": {"lastRow", "lastCol"},
}


def nearest(element: Element, wanted: str) -> Iterator[Element]:
    """Yield the outermost descendants of that name. Rows and cells may be wrapped, such as in a form's control."""
    for child in element:
        if name(child) == wanted:
            yield child
        else:
            yield from nearest(child, wanted)


def parts_by_cell(table: Element, styles: list[Element]) -> dict[Element, list[Element]]:
    """Return each cell's parts of the styles, the strongest first. `styles` are the table's own and its bases."""
    look = find(table, "tblPr/tblLook")
    bits = int(attribute(look, "val", _USUAL_SWITCHES), 16)
    on = {key for key, bit in _SWITCHES.items() if attribute(look, key, "1" if bits & bit else "0") in ("1", "true")}
    by_condition: dict[str, list[Element]] = {}
    for part in (part for style in styles for part in find_all(style, "tblStylePr")):
        by_condition.setdefault(attribute(part, "type"), []).append(part)

    def band(at: int, side: str) -> int:
        sizes = (value(holder, f"tblPr/tblStyle{side}BandSize") for holder in (table, *styles))
        return 1 + at // max(int(next(filter(None, sizes), "1")), 1) % 2

    rows, found = list(nearest(table, "tr")), {}
    for down, row in enumerate(rows):
        cells, row_band = list(nearest(row, "tc")), band(down - ("firstRow" in on), "Row")
        is_header = down == 0 or find(row, "trPr/tblHeader") is not None
        for across, cell in enumerate(cells):
            holds = {
                "firstRow": "firstRow" in on and is_header,
                "lastRow": "lastRow" in on and down == len(rows) - 1,
                "firstCol": "firstColumn" in on and across == 0,
                "lastCol": "lastColumn" in on and across == len(cells) - 1,
                f"band{row_band}Horz": "noHBand" not in on,
            }
            conditions = [condition for condition, does_hold in holds.items() if does_hold]
            if "noVBand" not in on:
                conditions.append(f"band{band(across - ('firstColumn' in on), 'Col')}Vert")
            corners = [corner for corner, sides in _CORNERS.items() if sides.issubset(conditions)]
            parts = [part for one in (*corners, *conditions, "wholeTable") for part in by_condition.get(one, ())]
            found[cell] = parts + styles
    return found
