"""Replies as models write them, on the screen and in the HTML export."""

import random
import re

import pytest

from llmchat.core.history.writers.html_export import reply_html
from llmchat.core.markup import blocks
from llmchat.tui.render.markdown import code_blocks
from tests.markup.losses import in_html, lost, on_screen

both = pytest.mark.parametrize("show", [on_screen, in_html])

AS_WRITTEN = [
    *(
        "(8-2)*3*2 = 36",
        "π*r*r",
        "5!*3!*2",
        "长*宽*高",
        "a[i]*b[j]*c",
        "x²*y*z",
        "(a+b)**2 - (a-b)**2",
        "f(*args, **kw)",
    ),
    *(
        "COUNT(*), SUM(*)",
        "'*' or '*'",
        "*.py,*.js",
        "**/build/**",
        "src/**/*.py",
        ".*foo.*",
        "/* a */",
        "x_{i} + y_{j}",
    ),
    *("handlers[i](event)", "handlers[i]()", "[a+b](c/d)", "a<br>b"),
]
PRICES = [
    *(
        "$5 and $10",
        "$5-$10",
        "5$ or 10$",
        "$20 - $5 = $15",
        "US$5/CA$7",
        "$ 5 and $ 6",
        "($5) or ($)",
        "$5/month, in $",
    ),
    *(
        "$HOME/$USER",
        "$PATH:$(pwd)",
        "${a}${b}",
        "cheap ($$) or dear ($$)",
        "$$ to $$$",
        "价格$5，折后4$",
        "df$a + df$b",
    ),
]


@both
@pytest.mark.parametrize("text", AS_WRITTEN + PRICES)
def test_every_character_is_shown(show, text):
    assert show(text).strip() == text


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**注意：**请先备份。", "<strong>注意：</strong>请先备份。"),
        ("这是**“重点”**内容", "这是<strong>“重点”</strong>内容"),
        ("**2*3 = 6**", "<strong>2*3 = 6</strong>"),
        (
            "**A**tomic (*so*) _and_ ***so***.",
            "<strong>A</strong>tomic (<em>so</em>) <em>and</em> <em><strong>so</strong></em>.",
        ),
        ("**/help** costs **$5**, or \\$6", "<strong>/help</strong> costs <strong>$5</strong>, or $6"),
    ],
)
def test_emphasis(text, html):
    assert f"<p>{html}</p>" in reply_html(text) and on_screen(text) == re.sub("<.*?>", "", html)


@pytest.mark.parametrize("margin", ["", "> ", "   "])
@pytest.mark.parametrize(("opening", "closing"), [("$$", "$$"), ("So: \\[", "\\]")])
def test_maths_is_not_markdown(margin, opening, closing):
    lines = [opening, "A", "=", "4 s^2", "- \\pi s^2", "> 0", closing, "- next"]
    text = ("1. Area\n" if margin.isspace() else "") + "\n".join(margin + line for line in lines)
    assert "A = 4s² − πs² > 0\n" in on_screen(text) and on_screen(text).endswith(" next")
    assert "A=4s2−πs2>0" in in_html(text) and reply_html(text).count("<ul>") == 1


@both
def test_a_formula_that_cannot_be_set_or_was_cut_stays_as_written(show):
    for text in (r"$\unknown{a}_1 *b* <c>$", "$$\nA\n=\nb\n- c", r"\(e^(x+1)\)", r"$\frac{1}{$", "$file_name$"):
        assert show(text).split() == text.split()


def test_a_price_rating_in_a_list_opens_no_formula():
    assert on_screen("- Price: $$\n- Place: Rome") == "• Price: $$\n• Place: Rome"


@pytest.mark.parametrize(
    ("cell", "shown"),
    [("`ls | wc -l`", "ls | wc -l"), (r"`ls \| wc`", "ls | wc"), ("$|x|$", "|x|"), ("$P(A|B)$", "P(A|B)"),
     ("$|a|$ || b", "|a| || b"), ("`<br>`", "<br>"), ("$5", "$5"), ("`", "`")],
)  # fmt: skip
def test_a_cell_keeps_its_bars(cell, shown):
    text = f"| {cell} | b |\n|-|-|\n| {cell} | {cell} |"
    assert [part.strip() for part in on_screen(text).split("\n")[3].split("│")] == ["", shown, shown, ""]
    assert reply_html(text).count("<td") == 2 and in_html(text).count(shown) == 3


def test_a_line_break_in_a_cell():
    text = "| a |\n|-|\n| one<br>two<br/>3 |"
    assert "│ one │\n│ two │\n│ 3   │" in on_screen(text) and "one<br>\ntwo<br>\n3" in reply_html(text)


def test_a_block_of_markdown_holds_its_own_fences():
    inner = "# Use\n```sh\nmake\n```\nDone."
    text = f"```markdown\n{inner}\n```\nProse.\n```sh\nls\n```"
    assert code_blocks(text) == [inner, "ls"]
    assert "\nProse.\n" in on_screen(text) and "<p>Prose.</p>" in reply_html(text)


def test_tasks_have_boxes_and_markers_stay():
    text = "- [ ] open\n- [x] done\n\n7. [x] seven\n7. again\n\n+ 34"
    assert on_screen(text) == "☐ open\n☑ done\n\n7. ☑ seven\n7. again\n\n+ 34"
    html = reply_html(text)
    assert re.findall("'(.) '", html) == ["☐", "☑", "+"] and html.count('value="7"') == 2


FORMULAS = [
    r"$\hat{y}_{i} + \hat{z}_{j}$",
    r"\(a*b*c < 5\% \)",
    r"$$\frac{a+b}{c!} - x^{q_1}$$",
    r"$\text{a<b} \odd*x*$",
]
OTHERS = [
    "**bold**",
    "*slant*",
    "`a*b|c`",
    "[site](https://e.org/a_b)",
    "word",
    "中文",
    "\n",
    "\n\n",
    "\n- ",
    "\n> ",
    "\n## ",
]


@both
@pytest.mark.parametrize("seed", range(5))
def test_no_mixture_loses_a_letter_digit_or_operator(show, seed):
    rng = random.Random(seed)
    for _ in range(40):
        kinds = rng.choices([AS_WRITTEN, PRICES, FORMULAS, OTHERS], k=12)
        text = " ".join(rng.choice(kind) for kind in kinds)
        assert not lost(text, show(text)), text


def test_the_check_sees_a_loss():
    assert lost("**So** (8-2)*3*2", "So (8-2)32") == {"*": 2}


@both
def test_a_model_that_opens_fences_without_end(show):
    assert show("```md\n" * 1500 + "```\nend").count("md") >= 1499


@both
def test_the_first_line_of_a_fence_is_shown(show):
    assert "py title=<a.py>" in show("```py title=<a.py>\nx\n```") and "print(1)" in show("- ```print(1)\n  ```")


@pytest.mark.parametrize("show", [on_screen, reply_html])
@pytest.mark.parametrize("header", ["|a" * 300 + "|", "|" + "long " * 300 + "|a" * 30 + "|"], ids=["many", "long"])
def test_a_large_header_is_not_repeated_for_each_row(show, header):
    def size(rows):
        return len(show(f"{header}\n{'|-' * 300}|\n" + "|b|\n" * rows))

    assert size(11) - size(1) < 10 * 200


def test_a_fence_in_a_list_is_read_no_further_than_its_item(monkeypatch):
    read, line = [], blocks._line
    monkeypatch.setattr(blocks, "_line", lambda state, number: read.append(number) or line(state, number))
    assert len(code_blocks("- ```md\n" * 200)) == 200 and len(read) < 10 * 200
