"""LaTeX as Unicode text and as MathML."""

import math
import random
import re
import unicodedata
from xml.etree.ElementTree import fromstring

import pytest

from llmchat.core.history.writers.html_export import reply_html
from llmchat.core.markup.latex import parse
from llmchat.tui.render.maths import displayed, in_line
from tests.markup.losses import lost, on_screen


@pytest.mark.parametrize(
    ("latex", "text"),
    [
        (r"\frac{a+b}{c}", "(a+b)/c"),
        (r"\frac{1}{2a} - \frac12 x + 2\frac12", "1/(2a) − (1/2)x + 2 1/2"),
        (r"\frac{dy}{dx} = -\sqrt{x^2} \cdot \sqrt2 x", "dy/dx = −√(x²) · √2 x"),
        (r"\sqrt[3]{x+1} \ne 2^10", "∛(x+1) ≠ 2¹⁰"),
        (r"e^{-x^2} x_b y", "e^(−x²)x_b y"),
        (r"\hat{y}_{i} + \vec{v}", "y\u0302ᵢ + v\u20d7"),
        (r"\sum_{i=1}^n \log_2 i", "∑ᵢ₌₁ⁿ log₂ i"),
        (r"\lim_{x \to 0} f'(x)", "lim_(x→0) f′(x)"),
        (r"x \not\in \mathbb{R}^n, 30^\circ", "x ∉ ℝⁿ, 30°"),
        (r"5% of 1{,}000 \text{ m}^2", "5%of1,000 m²"),
        (r"total cost = \$5", "total cost = $5"),
        (r"\binom{n}{k} \equiv 1 \pmod{p}", "(n choose k) ≡ 1 (mod p)"),
        (r"\boxed{\begin{bmatrix} 1 & 2 \\ 3 & 4 \end{bmatrix}}", "[ [1, 2; 3, 4] ]"),
    ],
)
def test_in_a_line(latex, text):
    assert on_screen(rf"\({latex}\)") == text


@pytest.mark.parametrize("text", ["$x$", "$ x $", "$$x$$", r"\(x\)", r"\[x\]", r"\begin{equation}x\end{equation}"])
def test_delimiters(text):
    assert on_screen(text).strip() == "x" and "<mi>x</mi>" in reply_html(text)


def test_displayed_rows_line_up_where_there_is_room():
    aligned = parse(r"\begin{align*} f(x) &= (x+1)^2 \\[2pt] &> -1 \\ \end{align*}")
    assert displayed(aligned, 40) == ["f(x) = (x + 1)²", "     > −1"]
    assert displayed(aligned, 10) == ["f(x) = (x + 1)²", "> −1"]
    matrix = parse(r"A = \left[\begin{array}{c|c} 1 & 20 \\ -3 & 4 \\ 5 & 6 \end{array}\right] - B")
    assert displayed(matrix, 40) == ["    ⎡  1 │ 20 ⎤", "A = ⎢ −3 │  4 ⎥ − B", "    ⎣  5 │  6 ⎦"]
    assert displayed(matrix, 10) == ["A = [1, 20; −3, 4; 5, 6] − B"]


def test_a_displayed_formula_has_its_lines_to_itself():
    assert on_screen("So $$a = 1$$.\n$$b = 2$$ and\nmore") == "So\n    a = 1.\n\n    b = 2\nand\nmore"


def test_mathml():
    assert (
        '<math display="block"><mrow><mfrac><mrow><mi>a</mi><mo>+</mo><mi>b</mi></mrow><mrow><msup><mi>c</mi><mn>2</mn>'
        "</msup></mrow></mfrac><mtext>&lt;script&gt;</mtext></mrow></math>"
    ) in reply_html(r"$$\frac{a+b}{c^2}\text{<script>}$$")


VALUES = {"a": 1.3, "b": 2.1, "x": 0.7, "2": 2, "3": 3}
RAISED = "[⁰¹²³⁴-⁹⁺⁻⁽⁾ᵃᵇˣ]+"


def expression(rng, depth):
    """A sum of products in LaTeX, and its value."""
    latex, total = "", 0
    for term in range(rng.randint(1, 2)):
        text, value = factor(rng, depth)
        if rng.random() < 0.5:
            other, by = factor(rng, depth, "abx")
            text, value = text + rng.choice([" ", r" \cdot "]) + other, value * by
        sign = rng.choice("+-") if term else ""
        latex, total = latex + sign + text, total - value if sign == "-" else total + value
    return latex, total


def factor(rng, depth, leaves="abx23"):
    if depth == 0 or rng.random() < 0.4:
        leaf = rng.choice(leaves)
        return leaf, VALUES[leaf]
    (first, one), (second, two) = expression(rng, depth - 1), expression(rng, depth - 1)
    return rng.choice([
        lambda: (rf"\frac{{{first}}}{{{second} + x}}", one / (two + VALUES["x"])),
        lambda: (rf"\frac{{{first} + x}}{{{second}}}", (one + VALUES["x"]) / two),
        lambda: (rf"\frac{{a}}{{{second}}}", VALUES["a"] / two),
        lambda: (rf"\sqrt{{{first}}}", math.sqrt(one)),
        lambda: (rf"{{{first}}}^{{{second}}}", math.pow(one, two)),
    ])()  # fmt: skip


def as_python(text):
    """Read by school rules, with a product that has no sign binding tighter than a slash."""
    text = re.sub(RAISED, lambda raised: f"^({unicodedata.normalize('NFKC', raised[0])})", text).replace("−", "-")
    text = re.sub(r"√(\w)", r"√(\1)", text)
    assert not re.search(r"/(\w|√?\([^()]*\)) ?[\w(√]", text), "a/bc can be read in two ways"
    text = re.sub(r"(?<=[\w)]) ?(?=[\w(√])", "*", text)
    return text.replace("√", "sqrt").replace("^", "**").replace("·", "*")


def test_the_text_has_the_value_of_the_formula():
    rng, checked = random.Random(0), 0
    while checked < 500:
        try:
            latex, value = expression(rng, 2)
        except (ValueError, ArithmeticError):
            continue
        text = in_line(parse(latex))
        if abs(value) < 1e6:
            assert eval(as_python(text), {"sqrt": math.sqrt, **VALUES}) == pytest.approx(value, abs=1e-6), (latex, text)
            checked += 1


COMMANDS = r"""\frac \sqrt \left \right \hat \overline \not \mathbb \boxed \cancel \sum \sin \big \pmod \binom
\underbrace \overset \operatorname \quad \alpha \, \\ \limits \ket \text{} \text{z} \begin{cases} \end{cases}
\begin{array}{c|c} \end{array} {}"""
PIECES = [*"{{{}}}^^__&'[]()|-+=<%$. 12xq中", *(command + " " for command in COMMANDS.split())]


def check_any_input(rng):
    """It is refused, or set without losing a letter or digit. Returns which."""
    latex = "".join(rng.choices(PIECES, k=rng.randint(1, 9)))
    if (tree := parse(latex)) is None:
        return False
    for text in (in_line(tree), "".join(displayed(tree, 60)), "".join(tree.itertext())):
        assert not any(character.isalnum() for character in lost(latex, text)), (latex, text)
    fromstring(reply_html(f"$${latex}$$").replace("<br>", ""))
    return True


def test_any_input_is_set_whole_or_refused():
    rng = random.Random(0)
    assert sum(check_any_input(rng) for _ in range(3000)) > 300


@pytest.mark.parametrize("opening", ["{", r"\sqrt", r"\left(", "x^{", r"\not"])
def test_deep_nesting_is_refused(opening):
    assert parse(opening * 1500 + " x") is None
