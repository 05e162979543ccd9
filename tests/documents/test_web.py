"""A web page gives what a browser shows: forms as they are filled in, struck text, and nothing that CSS hides."""

import pytest

from llmchat.core.documents.web import page_text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<strike>90</strike> <s>80</s> <del>70</del> 60", "~~90~~ ~~80~~ ~~70~~ 60"),
        ('<span style="text-decoration: underline LINE-THROUGH">90</span>', "~~90~~"),
        ("<style>.old { text-decoration-line: line-through }</style><h2 class=old>A <s>b</s></h2>", "## ~~A b~~"),
        ('<ul style="text-decoration:line-through"><li>a<li>b</ul>', "- ~~a~~\n- ~~b~~"),
        ('<table><tr><td>a<td>b<tr style="text-decoration:line-through"><td>c<td>d</table>', "| ~~c~~ | ~~d~~ |"),
        ('10<span style="vertical-align:super">6</span>', "10^6"),
        (
            "<math><mfrac><msup><mi>x</mi><mn>2</mn></msup><msqrt><mn>3</mn></msqrt></mfrac>",
            r"$\frac{{x}^{2}}{\sqrt{3}}$",
        ),
        ("Pets: <select><option>No<option selected>Yes</select>", "Pets: Yes"),
        ("<select><optgroup label=a><option>No<option>Yes</select>", "No"),
        ("<select multiple><option selected>a<option>b<option selected>c</select>", "a, c"),
        ("<input type=radio> No <input type=radio checked> Yes", "☐ No ☒ Yes"),
        ("Town: <input value=Leeds><input type=hidden value=x><input type=password value=y>", "Town: Leeds"),
        (
            "<svg><title>a</title><text>Sales<tspan x=0>in <tspan>M</tspan>ay</tspan></text><text>42</text></svg>",
            "[drawing: Sales in May; 42]",
        ),
        ("<svg><switch><foreignObject><p>Start</p></foreignObject><text>Sta...</text></switch>", "[drawing: Start]"),
        ("Go<svg hidden><title>arrow</title><path/></svg>", "Go"),
        ('<img src=a> <img src=a alt=""> <img src=a width=1 height=1>', "[picture]"),
    ],
)
def test_what_a_browser_shows(html, text):
    shown, has_hidden_text = page_text(html)
    assert shown.removeprefix("| a | b |\n| --- | --- |\n") == text and not has_hidden_text


def page(css, attributes):
    return f"<style>{css}</style><p>Seen</p><div class=outer><p class=x id=y {attributes}>word <b>word</b></p></div>"


@pytest.mark.parametrize(
    ("css", "attributes"),
    [
        ("", "hidden"),
        ("", "style='DISPLAY : None'"),
        ("", "style='visibility:hidden'"),
        ("", "style='font-size:0px'"),
        (".x { font: 0/0 a }", ""),
        ("", "style='opacity:0'"),
        ("", "style='max-height:0;overflow:hidden'"),
        ("", "style='color:#fff'"),
        (".outer { background: navy } .x { color: rgb(0, 0, 128) }", ""),
        ("/* a */ h1, .outer > p { display: none }", ""),
        ("#y { display: none } p.x { display: block }", ""),
        (".x { display: none !important }", "style='display:block'"),
        (".outer { color: white }", ""),
    ],
)
def test_hidden_words_are_left_out(css, attributes):
    assert page_text(page(css, attributes)) == ("Seen", True)


@pytest.mark.parametrize(
    ("css", "attributes"),
    [
        (".x { display: none } #y { display: block }", ""),
        (".x { display: none } @media (min-width: 40em) { .x { display: block } }", ""),
        ("@media print { .x { display: none } }", ""),
        (".x::before, .x:hover, .other { display: none }", ""),
        (".outer { font-size: 0 } .x { font-size: 12px }", ""),
        (".x { font: bold 12px/0 serif }", ""),
        (".outer { visibility: hidden } .x { visibility: visible }", ""),
        (".outer { background: #123 }", "style='color:white'"),
        (".outer { background: url(a.png) }", "style='color:white'"),
        ("@import 'unknown.css';", "style='color:white'"),
        ("body { display: none }", ""),
    ],
)
def test_words_that_a_reader_can_see_stay(css, attributes):
    assert page_text(page(css, attributes)) == ("Seen\n\nword **word**", False)


@pytest.mark.parametrize("html", ["<svg><g display=none><text>word</text></g></svg>", "<dialog>word</dialog>"])
def test_a_hidden_label_of_a_drawing_and_a_closed_dialog_are_left_out(html):
    assert page_text(f"<p>Seen</p>{html}") == ("Seen", True)
