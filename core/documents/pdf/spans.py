"""From a page's pieces to spans of text, with marks on what is raised or struck out."""

import re
from itertools import groupby, pairwise

import numpy as np

from llmchat.core.documents import markdown
from llmchat.core.documents.layout.cells import CELL_GAP, Cell
from llmchat.core.documents.pdf import boxes
from llmchat.core.documents.pdf.boxes import BOTTOM, LEFT, RIGHT, TOP, heights, middles, shared, widths, with_any
from llmchat.core.documents.pdf.bulk import Flags, Floats
from llmchat.core.documents.pdf.characters import RIGHT_TO_LEFT, Characters, Pieces, differ
from llmchat.core.documents.pdf.right_to_left import Glyph, in_reading_order

_RAISED_BY_HABIT = re.compile(r"(?:st|nd|rd|th|e|er|re|ème|[\W_ºª]+)")  # as in 1st, or with ® and *
# Wingdings has its characters in the private use area.
_WINGDINGS = str.maketrans("\uf06f\uf070\uf071\uf072\uf0a8\uf078\uf0fd\uf0fe\uf0fb\uf0fc", "☐☐☐☐☐☒☒☒✗✓")
_PRIVATE = re.compile("[\uf06f-\uf0fe]")


def cells_of(characters: Characters, pieces: Pieces, rules: Floats, strike_outs: Floats) -> list[Cell]:
    """Return the text in PDFium's order, joined up to each line's end, wide gap or vertical rule."""
    if not len(pieces):
        return []
    is_struck = _are_struck(characters, pieces, rules, strike_outs)
    before, after = pieces.boxes[:-1], pieces.boxes[1:]
    gaps = after[:, LEFT] - before[:, RIGHT]
    is_walled_off = _are_walled_off(characters, pieces, rules)
    is_start = is_walled_off | pieces.is_askew
    is_start[0] = True
    is_start[1:] |= differ(before, after) | (abs(gaps) > heights(after) / 2) | (is_struck[1:] != is_struck[:-1])
    is_start[1:] |= (pieces.starts[1:] - pieces.ends[:-1] > 1) | pieces.is_askew[:-1]
    first = np.flatnonzero(is_start)
    last = np.append(first[1:], len(pieces)) - 1

    text, starts, ends = characters.text, pieces.starts[first], pieces.ends[last]
    sizes, is_askew = characters.sizes(starts)
    columns = (
        starts,
        ends,
        np.minimum.reduceat(pieces.boxes[:, LEFT], first),
        np.maximum.reduceat(pieces.boxes[:, RIGHT], first),
        characters.baselines(starts),
        np.maximum(sizes, np.minimum(heights(pieces.boxes)[first] / 2, 4)),
        is_askew | pieces.is_askew[first],
        is_struck[first],
        is_walled_off[first],
    )
    spans, previous_end = [], 0
    for start, end, left, right, baseline, size, askew, struck, walled_off in zip(
        *(c.tolist() for c in columns), strict=True
    ):
        skipped, own = text[previous_end:start], text[start:end]
        separator = "\n" if "\n" in skipped else " " if skipped else ""
        if not own.isascii() and _PRIVATE.search(own):
            own = _with_wingdings(characters, start, end)
        spans.append(Cell(own, left, right, baseline, size, separator, askew, struck, walled_off))
        previous_end = end
    if not text.isascii() and RIGHT_TO_LEFT.search(text):
        spans = _with_right_to_left_lines(text, pieces, spans, first.tolist(), last.tolist())
    return _joined(spans)


def _are_walled_off(characters: Characters, pieces: Pieces, rules: Floats) -> Flags:
    """Return which pieces begin a cell in spite of a narrow gap: after a vertical rule, or as a number set apart."""
    before, after = pieces.boxes[:-1], pieces.boxes[1:]
    gaps = (after[:, LEFT] - before[:, RIGHT]) / np.maximum(heights(after), 1)
    is_walled_off = np.zeros(len(pieces), bool)
    is_narrow = (abs(gaps) > 0.2) & (abs(gaps) < 1)
    ends, starts = pieces.ends[:-1], pieces.starts[1:]
    at = np.flatnonzero(is_narrow & (characters.are_digits(ends - 1) | characters.are_digits(starts)))
    at = at[~differ(before[at], after[at])]
    is_walled_off[at + 1] = characters.are_placed_apart(ends[at], starts[at])
    if len(upright := rules[heights(rules) > widths(rules)]):
        at = np.flatnonzero(is_narrow)
        between = np.column_stack([before[at, RIGHT], after[at, TOP], after[at, LEFT], after[at, BOTTOM]])
        is_walled_off[at + 1] |= with_any(between, upright, _is_divided_by)
    return is_walled_off


def _is_divided_by(gap: Floats, rule: Floats) -> Flags:
    x, y = middles(rule, 0), middles(gap, 1)
    return (gap[..., LEFT] < x) & (x < gap[..., RIGHT]) & (rule[..., TOP] < y) & (y < rule[..., BOTTOM])


def crosses(text: Floats, rule: Floats) -> Flags:
    """Return whether the rule runs through the middle part of the text's box."""
    return (abs(middles(rule, 1) - middles(text, 1)) < 0.25 * heights(text)) & (shared(text, rule, 0) > 0)


def _are_struck(characters: Characters, pieces: Pieces, rules: Floats, strike_outs: Floats) -> Flags:
    is_struck = with_any(pieces.boxes, strike_outs, boxes.centred_in)
    if not len(rules):
        return is_struck
    level = rules[widths(rules) > heights(rules)]
    piece, rule = boxes.pairs(pieces.boxes, level, crosses)
    if not len(piece):
        return is_struck
    text, starts = pieces.boxes[piece], pieces.starts[piece]
    sizes = characters.sizes(starts)[0]
    height = (characters.baselines(starts) - middles(level[rule], 1)) / np.maximum(sizes, 1)
    # A line of a chart or of a table goes on past the text that it happens to cross.
    ends_with_text = widths(level[rule]) < np.bincount(rule, widths(text))[rule] * 1.5 + sizes
    strikes = (height > 0.15) & (height < 0.5) & ends_with_text & ~pieces.is_askew[piece]
    struck_width = np.bincount(piece, shared(text, level[rule], 0) * strikes, len(pieces))
    return is_struck | (struck_width > 0.6 * widths(pieces.boxes))


def _with_wingdings(characters: Characters, start: int, end: int) -> str:
    def translated(found: re.Match[str]) -> str:
        is_wingdings = b"wingdings" in characters.font_name(start + found.start()).lower()
        return found[0].translate(_WINGDINGS) if is_wingdings else found[0]

    return _PRIVATE.sub(translated, characters.text[start:end])


def _with_right_to_left_lines(
    text: str, pieces: Pieces, spans: list[Cell], first: list[int], last: list[int]
) -> list[Cell]:
    """Return the spans, with those of each line that has Arabic or Hebrew made anew from its glyphs."""
    places = zip(pieces.starts.tolist(), pieces.ends.tolist(), pieces.boxes.tolist(), strict=True)
    glyphs = [Glyph(text[start:end], box[LEFT], box[RIGHT]) for start, end, box in places]
    lines: list[list[int]] = []
    for at, span in enumerate(spans):
        leader = spans[lines[-1][0]] if lines else None
        if leader and not (span.is_askew or leader.is_askew) and abs(span.baseline - leader.baseline) < 0.7 * span.size:
            lines[-1].append(at)
        else:
            lines.append([at])
    result = []
    for line in lines:
        leader = spans[line[0]]
        if leader.is_askew or not any(RIGHT_TO_LEFT.search(spans[at].text) for at in line):
            result += [spans[at] for at in line]
            continue
        placed = [(glyph, spans[at]) for at in line for glyph in glyphs[first[at] : last[at] + 1]]
        placed.sort(key=lambda pair: pair[0].left)
        groups, edge = [[placed[0]]], placed[0][0].right
        for glyph, span in placed[1:]:
            if glyph.left - edge > CELL_GAP * leader.size or span.is_struck != groups[-1][-1][1].is_struck:
                groups.append([])
            groups[-1].append((glyph, span))
            edge = max(edge, glyph.right)
        for at, group in enumerate(reversed(groups)):
            own = [glyph for glyph, _ in group]
            left, right = own[0].left, max(glyph.right for glyph in own)
            ordered, separator = in_reading_order(own, leader.size), " " if at else "\n"
            result.append(
                Cell(ordered, left, right, leader.baseline, leader.size, separator, False, group[0][1].is_struck)
            )
    return result


def _joined(spans: list[Cell]) -> list[Cell]:
    groups: list[list[Cell]] = []
    for span in spans:
        if groups and _continues(groups[-1][-1], span):
            groups[-1].append(span)
        else:
            groups.append([span])
    return [group[0] if len(group) == 1 and not group[0].is_struck else _marked(group) for group in groups]


def _continues(before: Cell, span: Cell) -> bool:
    size = max(before.size, span.size)
    if abs(span.baseline - before.baseline) > 0.7 * size or span.is_walled_off or span.is_askew or before.is_askew:
        return False
    return -size < span.left - before.right < CELL_GAP * size


def _marked(spans: list[Cell]) -> Cell:
    """Return the spans of one cell as one."""
    largest = max(span.size for span in spans)
    main = max((span for span in spans if span.size > 0.85 * largest), key=lambda span: len(span.text))
    for before, span in pairwise(spans):
        if span.separator == "\n":  # PDFium takes a shifted baseline for a new line
            span.separator = " " if span.left - before.right > 0.15 * main.size else ""

    def look(span: Cell) -> tuple[bool, int]:
        rise = (main.baseline - span.baseline) / main.size
        return span.is_struck, 1 if rise > 0.2 else -1 if rise < -0.1 and span.size < 0.85 * main.size else 0

    text, was_shifted = "", False
    for (is_struck, shift), same in groupby(spans, look):
        head, *rest = same
        own = head.text + "".join(span.separator + span.text for span in rest)
        separator = head.separator if text else ""
        if was_shifted and not separator and own[0].isalnum():
            separator = " "
        was_shifted = shift > 0 and not _RAISED_BY_HABIT.fullmatch(own)
        if was_shifted:
            own = markdown.raised(own)
        elif shift < 0 and text[-1:].isdigit() and own[0].isdigit():
            own = f"_{own}"
        text += separator + (markdown.marked(markdown.STRUCK, own) if is_struck and any(map(str.isalnum, own)) else own)
    return Cell(
        text,
        spans[0].left,
        max(span.right for span in spans),
        main.baseline,
        main.size,
        spans[0].separator,
        main.is_askew,
    )
