"""Numbers as the cells of a table show them, such as "€1,200.50", "15%" or "(300)".

A sheet's text is all that a conversation keeps of it. So where a cell shows less than it stores, the stored number
follows in brackets: "20.09 [=20.0912]". Reading the cell back gives the number that the spreadsheet calculates with.
The equals sign sets that apart from what people write themselves, such as the reference in "20.09 [3]".
"""

import re
from decimal import Decimal
from typing import NamedTuple

MERGED = " [merged]"  # follows a number in the further rows that its cell covers, since it counts only once

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|TRY"
_UNIT = rf"(?:[A-Z]{{0,2}}[$¢-¥₠-⃀฿￥]|{_CODES}|kr\.?|zł|Kč|Ft|Fr\.|元|円)"
_SIGN = "[-+−(]"
_NUMBER = re.compile(
    rf"(?P<before>{_SIGN}?\s?(?P<prefix>{_UNIT})?\s*{_SIGN}?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’\s]{0,40}[0-9])?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    rf"(?P<after>\)?\s?(?P<suffix>%|{_UNIT})?[-)]?)"
)
# A shortcut for most cells: a sign, a currency, the digits and a percent sign
_USUAL = re.compile(r"(-?)([$€£]?)((?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?)(%?)")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－％", "0123456789.,-%")
_STORED = re.compile(r"(.*) \[=(-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]{1,3})?)\]", re.DOTALL)
# By the decimal mark. Groups have three digits, or two in India.
_DIGITS = {
    mark: re.compile(rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})(?:[{mark}][0-9]+)?")
    for mark, group in ((".", r"[,'’\s]"), (",", r"[.'’\s]"))
}


class Amount(NamedTuple):
    value: Decimal
    unit: str  # a currency, "%" or nothing


def read_number(cell: str, decimal_mark: str = ".") -> Amount | None:
    """Return the number in a cell, or None if it holds none. 15% is 0.15, and (300) is -300."""
    if decimal_mark == "." and (usual := _USUAL.fullmatch(cell)):
        sign, currency, digits, percent = usual.groups()
        value = Decimal(sign + digits.replace(",", ""))
        return Amount(value / 100 if percent else value, currency or percent)
    if stored := _STORED.fullmatch(cell):
        unit = re.search(f"%|{_UNIT}", stored[1])
        return Amount(Decimal(stored[2]), unit[0] if unit else "")
    found = _NUMBER.fullmatch(cell.strip().translate(_FULL_WIDTH))
    if not found or not _DIGITS[decimal_mark].fullmatch(found["digits"]):
        return None
    around = found["before"] + found["after"]
    signs = re.findall("[-−(]", around)
    if len(signs) > 1 or around.count("(") != around.count(")"):
        return None
    digits = re.sub(f"[^0-9{decimal_mark}]", "", found["digits"]).replace(",", ".")
    value = Decimal(("-" if signs else "") + digits + (found["exponent"] or ""))
    return Amount(value / 100 if found["suffix"] == "%" else value, found["prefix"] or found["suffix"] or "")


def plain(number: float) -> str:
    """Return a whole number with all its digits, and any other with a spreadsheet's 15, so that 0.1 + 0.2 is 0.3."""
    return str(int(number)) if number % 1 == 0 and -1e17 < number < 1e17 else f"{number:.15g}"


def with_stored(shown: str, number: float) -> str:
    """Return the cell as it is shown, followed by its stored number unless that can be read from it."""
    if (stored := plain(number)) == shown:
        return shown
    read = read_number(shown)
    return shown if read and read.value == Decimal(stored) else followed_by(shown, stored)


def followed_by(shown: str, stored: str) -> str:
    return f"{shown} [={stored}]" if shown else stored


def repeated(cell: str) -> str:
    """Return what stands in the further rows that a merged cell covers."""
    return cell.strip() + MERGED if read_number(cell.strip()) else cell
