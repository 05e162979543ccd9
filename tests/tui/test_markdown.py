"""Markdown to lines: nothing is lost, nothing overflows, and streaming changes nothing."""

import random
import re

import pytest
from rich.cells import cell_len

from llmchat.tui.render import code, markdown, table
from llmchat.tui.render.markdown import Markdown, code_blocks
from llmchat.tui.render.palette import PALETTES
from llmchat.tui.render.wrap import plain, wrap_text

DARK = PALETTES["dark"]


def shown(text, width=40):
    return [plain(line).rstrip() for line in Markdown(width, DARK).lines(text)]


@pytest.mark.parametrize(
    "text",
    [
        "List<String> and <script>x</script>",
        "[/old] [bold]arr[i][/bold]",
        "<div>\nblock\n</div>",
        "&amp; &lt; &#65;",
        "[1]: https://example.com/a",
        r"\(\unknown\) \[1\] C:\dir\\share",
        "2*3*4 and a**2 + b**2",
        "__init__ and snake_case_name",
        "Roses are red,\n  violets are blue,\nthe end",
        "make \\\nall",
        "7. seven\n7. seven again\n9) nine",
        "+ added",
        "<https://example.com>",
    ],
)
def test_shown_as_written(text):
    assert shown(text) == text.split("\n")


def test_markup_becomes_style():
    (line,) = Markdown(60, DARK).lines(r"**bold** *slant* `x` \* [text](http://é.org/ü 'title')")
    assert plain(line) == "bold slant x * text (http://é.org/ü title)"
    styles = {segment.text: segment.style for segment in line}
    assert styles["bold"].bold and styles["slant"].italic and styles["x"].color == DARK.accent.color
    assert not any(style and style.link for style in styles.values())


def test_lists_and_quotes_hang():
    assert shown("- one two three four five six\n  - inner\n-\n\n> quoted\n>\n> twice", 22) == [
        "• one two three four",
        "  five six",
        "  ◦ inner",
        "•",
        "",
        "▎ quoted",
        "▎",
        "▎ twice",
    ]


def test_table_aligns_wide_characters_and_keeps_extra_cells():
    assert shown("| a | n |\n|---|--:|\n| 中文 | 1 |\n| 🦙 | 200 | x |") == [
        "╭──────┬─────┬────╮",
        "│ a    │   n │    │",
        "├──────┼─────┼────┤",
        "│ 中文 │   1 │    │",
        "│ 🦙   │ 200 │ x  │",
        "╰──────┴─────┴────╯",
    ]


def test_table_too_wide_for_columns_becomes_records():
    assert shown("a|b|c|d\n-|-|-|-\nalpha|bravo|charlie|delta", 20)[1:] == [
        "a: alpha",
        "b: bravo",
        "c: charlie",
        "d: delta",
    ]


def test_chinese_fills_the_line_and_no_line_starts_with_a_full_stop():
    assert [plain(line) for line in wrap_text("ab 关于爱因斯坦。他出生于", 15)] == ["ab 关于爱因斯", "坦。他出生于"]


def test_joined_emoji_stay_whole():
    family = "👨‍👩‍👧"
    assert [plain(line) for line in wrap_text(family * 3, 4)] == [family * 2, family]


def test_code_is_highlighted_and_numbered_as_it_is_copied():
    text = '```python\ndef f():\n\treturn """a\nb"""\n```\n\n1. step\n   ```\n   ls\n   ```'
    lines = Markdown(30, DARK).lines(text)
    colours = {segment.text: segment.style.color for line in lines for segment in line if segment.style}
    assert colours["def"] == DARK.secondary.color and colours['b"""'] == DARK.success.color
    assert re.findall(r"\[\d\]", "".join(map(plain, lines))) == ["[1]", "[2]"]
    assert code_blocks(text) == ['def f():\n\treturn """a\nb"""', "ls"]


@pytest.mark.parametrize("depth", [15, 45, 5000])
def test_deep_nesting_keeps_its_text(depth):
    assert "core" in "".join(shown("> " * depth + "core"))


PARTS = [
    *["\n", "\n", "\n\n", " ", "    ", "\t", "- ", "1. ", "> ", "# ", "```", "```py\n", "~~~", "---", "**", "*", "`"],
    *[
        "|",
        "a|b\n-|-\n",
        "[x](y)",
        "<b>",
        "\\",
        "$",
        "$$",
        "\\[",
        "\\]",
        "=",
        "```md\n",
        "|a|\n|-|\n",
        "|b|\n",
        "- [ ] ",
    ],
    *["word", "another word ", "中文字", "🦙", "é", "q" * 50],
]


@pytest.mark.parametrize("seed", range(10))
def test_random_text_streams_to_the_same_lines_and_loses_no_letter(seed):
    rng = random.Random(seed)
    for _ in range(20):
        text = "".join(rng.choices(PARTS, k=rng.randrange(1, 40))) + "z"
        width = rng.choice([24, 41, 80])
        whole = [plain(line) for line in Markdown(width, DARK).lines(text)]
        assert max(map(cell_len, whole), default=0) <= width, text
        for letter in "wq中🦙éxy":
            assert "".join(whole).count(letter) >= text.count(letter), text
        stream, end = Markdown(width, DARK), 0
        while end < len(text):
            end += rng.randrange(1, 6)
            lines = stream.lines(text[:end])
        assert [plain(line) for line in lines] == whole, text


@pytest.mark.parametrize(
    "text",
    ["```python\n" + "x = f(1)\n" * 300, "1. an item\n" * 300, "A paragraph.\n\n" * 300],
    ids=["code", "list", "prose"],
)
def test_a_token_costs_the_same_however_long_the_reply(text, monkeypatch):
    stream = Markdown(40, DARK)
    stream.lines(text)
    parsed, drawn = [], []
    blocks, wrap = markdown._blocks, code.wrap
    monkeypatch.setattr(markdown, "_blocks", lambda tail: parsed.append(tail) or blocks(tail))
    monkeypatch.setattr(code, "wrap", lambda *arguments: drawn.append(1) or wrap(*arguments))
    assert plain(stream.lines(text + "more")[-1]).strip() == "more"
    assert sum(map(len, parsed)) < 50 and len(drawn) <= 1


def test_a_growing_table_draws_only_its_new_rows(monkeypatch):
    text = "| n | name |\n|-|-|\n" + "".join(f"| {number} | someone |\n" for number in range(4000))
    stream = Markdown(40, DARK)
    stream.lines(text)
    drawn, draw = [], table.Table._in_columns
    monkeypatch.setattr(markdown, "_blocks", None)
    monkeypatch.setattr(table.Table, "_in_columns", lambda *arguments: drawn.append(1) or draw(*arguments))
    assert plain(stream.lines(text + "| 4000 | last")[-2]) == "│ 4000 │ last    │" and len(drawn) <= 3


@pytest.mark.parametrize("palette", PALETTES.values(), ids=PALETTES)
def test_no_heading_looks_like_the_name_over_a_message(palette):
    names = [colour + palette.bold for colour in (palette.primary, palette.secondary, palette.accent)]
    for level in range(1, 7):
        ((heading,),) = Markdown(40, palette).lines("#" * level + " You")
        assert heading.style.bold and heading.style not in names and (heading.style.underline or heading.style.italic)


@pytest.mark.parametrize("palette", PALETTES.values(), ids=PALETTES)
def test_wrapped_code_carries_its_source(palette):
    source = "\tif alpha and  beta and gamma:  \n\n    " + "x" * 45 + " 中文\n"
    lines = Markdown(20, palette).lines(f"```py\n{source}```")
    carried = [line[0].style.meta["code"] for line in lines]
    assert "".join(carried) == source and len(lines) > 6
    assert [part.split() for part in carried[1:]] == [plain(line)[1:].split() for line in lines[1:]]


def test_a_long_block_is_lexed_in_steps_and_coloured_to_its_end(monkeypatch):
    lexer, sizes = code._lexer("python"), []
    lex = lexer.get_tokens_unprocessed
    monkeypatch.setattr(lexer, "get_tokens_unprocessed", lambda text: sizes.append(len(text)) or lex(text))
    source = "".join(f"pass  # {number:050}\n" for number in range(400))
    lines = Markdown(80, DARK).lines(f"```python\n{source}```")[1:]
    assert [plain(line).strip() for line in lines] == source.splitlines() and max(sizes) < len(source) / 2
    assert all(line[1].style.color == DARK.secondary.color for line in lines)
