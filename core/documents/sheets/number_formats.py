"""Values as Excel's number formats show them.

anydoc knows the formats, but only converts whole workbooks, and does not say which cell a text came from. So it is
given a workbook of our own, with one value in each row. That is slow for a large sheet, so a format that only puts
text around rounded digits, as most do, is learnt from a few samples and then applied by Python.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from html import escape

from llmchat.core.documents.cell_numbers import followed_by, plain, with_stored
from llmchat.core.documents.sheets.looks import NumberFormat
from llmchat.core.text import printable

_SAMPLES = (1.0, 1.23412341, 123456789012.0)
_FRACTION = 0.001234  # below 1 also as a percentage
_ONE = re.compile(r"(?P<before>\D*)1(?P<percent>00)?(?:\.(?P<places>0+))?(?P<after>\D*)")  # how a simple format shows 1
_CONDITION = re.compile(r"\[[<>=]")  # with one, a format may show other numbers in other ways
_FIRST_CUSTOM = 164  # lower numbers are the built-in formats
_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_FIXED_PARTS = {
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><sheets><sheet name="a" r:id="a"/></sheets></workbook>',
    "xl/_rels/workbook.xml.rels": '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    f'<Relationship Id="a" Type="{_LINKS}/worksheet" Target="sheet.xml"/></Relationships>',
}

Formatted = tuple[NumberFormat, float]


def shown_numbers(numbers: Iterable[Formatted]) -> dict[Formatted, str]:
    """Return the cell's text for each number in its format. It is empty if the format shows nothing."""
    distinct = list(dict.fromkeys(numbers))
    texts = zip(distinct, _texts(distinct) if distinct else (), strict=True)
    # A zero that its format leaves blank is no secret.
    return {key: with_stored(text, key[1]) if text or not key[1] else "" for key, text in texts}


@dataclass(frozen=True, slots=True)
class SimpleFormat:
    """A format that puts fixed text around rounded digits, for numbers of one sign."""

    before: str
    digits: str  # as Python's `format` takes it
    after: str
    factor: int  # 100 for a percentage
    last_place: int  # 100 if the last digit that is shown is the number's hundredths
    is_readable: bool = False  # `read_number` understands the text around the digits
    fewest_units: float = 1  # of the last place, below which the format shows numbers in another way, as .5 for 0.5

    def shown(self, number: float) -> str:
        return f"{self.before}{abs(number) * self.factor:{self.digits}}{self.after}"

    def cell(self, number: float) -> str | None:
        """Return what `shown_numbers` would, or None for a number that Python might round otherwise than Excel."""
        units = abs(number) * self.last_place
        if not self.fewest_units <= units < 1e11 / self.factor or 0.499 < units % 1 < 0.501:
            return None
        shown, rounded = self.shown(number), (units + 0.5) // 1 / self.last_place
        if self.is_readable and rounded == abs(number):
            return shown
        stored = plain(number)
        is_exact = self.is_readable and rounded == abs(float(stored))
        return shown if is_exact else followed_by(shown, stored)


@cache
def simple_format(number_format: NumberFormat, is_negative: bool) -> SimpleFormat | None:
    """Return the format as Python can apply it, or None unless that gives anydoc's text for every sample."""
    samples = [-sample if is_negative else sample for sample in _SAMPLES]
    *texts, fraction_text = _texts([(number_format, sample) for sample in (*samples, _FRACTION)])
    if _CONDITION.search(str(number_format)) or not (one := _ONE.fullmatch(texts[0])):
        return None
    places, factor = len(one["places"] or ""), 100 if one["percent"] else 1
    for grouping in ("", ","):
        simple = SimpleFormat(one["before"], f"{grouping}.{places}f", one["after"], factor, factor * 10**places)
        if list(map(simple.shown, samples)) == texts:
            is_readable = with_stored(texts[0], samples[0]) == texts[0]
            fewest_units = 1 if not is_negative and simple.shown(_FRACTION) == fraction_text else 10**places
            return replace(simple, is_readable=is_readable, fewest_units=fewest_units)
    return None


def _texts(numbers: list[Formatted]) -> Iterator[str]:
    import anydoc  # late, since many sheets have no number formats

    (block,) = anydoc.to_document(_workbook(numbers), "xlsx").blocks
    assert block.table
    for _, slot in block.table.grid[1:]:
        blocks = slot.cell.blocks if slot.cell else []
        yield "".join(inline.text or "" for block in blocks for inline in block.content or ()).strip()


def _workbook(numbers: list[Formatted]) -> bytes:
    styles = {each: index for index, each in enumerate(dict.fromkeys([0, *(each for each, _ in numbers)]))}
    ids = {each: each if isinstance(each, int) else _FIRST_CUSTOM + index for each, index in styles.items()}
    codes = [(id, escape(printable(each)).replace("\n", "&#10;")) for each, id in ids.items() if isinstance(each, str)]
    code_xml = "".join(f'<numFmt numFmtId="{id}" formatCode="{code}"/>' for id, code in codes)
    style_xml = "".join(f'<xf numFmtId="{id}"/>' for id in ids.values())
    # The first row and column are filled, so that no empty one is trimmed.
    rows = [f'<row><c><v>0</v></c><c s="{styles[each]}"><v>{n!r}</v></c></row>' for each, n in [(0, 0), *numbers]]
    style_sheet = f"<numFmts>{code_xml}</numFmts><cellXfs>{style_xml}</cellXfs>"
    parts = _FIXED_PARTS | {
        "xl/styles.xml": f"<styleSheet {_MAIN}>{style_sheet}</styleSheet>",
        "xl/sheet.xml": f"<worksheet {_MAIN}><sheetData>{''.join(rows)}</sheetData></worksheet>",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return data.getvalue()
