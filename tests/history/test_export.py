"""The four exports. In each, hostile text stays text."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmchat.core.history import export
from llmchat.core.history.conversation import ReplyRecord, Setup
from llmchat.core.history.store import Store
from llmchat.core.text import printable
from llmchat.core.values.messages import File, Image, Message, Reasoning, Text, ToolCall, ToolResult
from tests.history.helpers import HOSTILE, PICTURE, Page, branching, chat, with_every_part

ACTIVE = {"script", "img", "iframe", "link", "object", "string", "b", "think"}
PARTS = [
    *("<script>", "</script>", "<img src=//x onerror=y>", "<!--", "<b", ">", "![a](http://x/y)", "![r]", "[r]: /u"),
    *("[a](javascript:x)", "<think>", "</think>", "```", "~~~", "`", "\\", "|", "|-|-|", "- ", "> ", "    ", "a"),
    *("\n", "\n", "\n\n", "> " * 25, "[" * 25, "```html\n"),
]


def seen(archive, kind):
    """The page that a browser gets; for Markdown, from a viewer that lets everything through."""
    text = export.render(archive, kind)
    viewer = MarkdownIt("commonmark", {"maxNesting": 200}).enable("table")
    viewer.validateLink = lambda url: True
    return Page(viewer.render(text) if kind == "md" else text)


def exported(*texts):
    with Store.temporary() as store:
        return store.archive(chat(store, *texts))


def test_markdown_and_text_show_the_active_branch(store):
    archive = store.archive(branching(store))
    title, _, rest = export.render(archive, "md").split("\n\n", 2)
    assert title == "# Who was 爱因斯坦?"
    assert rest == (
        "## System\n\nBe brief.\n\n## User\n\nWho was 爱因斯坦?\n\n## Assistant\n\nA physicist.\n\n"
        "*repo · 41.5 tok/s*\n\n"
        "## User\n\nBorn when?\n\n## Assistant\n\nIn 1879\n\n*repo · 41.5 tok/s · cut at the token limit*\n"
    )
    assert export.render(archive, "txt").endswith(
        "[User]\nBorn when?\n\n[Assistant]\nIn 1879\n(repo · 41.5 tok/s · cut at the token limit)\n"
    )


def test_thoughts_stand_apart_and_files_calls_and_results_are_shown(store):
    archive = store.archive(with_every_part(store))
    text = export.render(archive, "txt")
    assert "[User]\n(File: report.pdf)\n\n" in text
    assert "[Files]\n(File: report.pdf)\n    [page 1]\n    Turnover rose.\n" in text
    assert "(Picture: dot.png)\n\nWhat is the sum?" in text
    assert '(Thinking)\n    I should add.\n\n(Call: add)\n    {\n      "a": 2,' in text
    assert "[Tool]\n(Result: add)\n    five\n\n(Failed: add)\n    overflow" in text
    assert "[Assistant]\nIt is 5.\n(m · read report.pdf, page 2)\n\n[Files]" in text
    assert "**Thinking**\n\n```\nI should add.\n```\n\n**Call: add**" in export.render(archive, "md")
    page = seen(archive, "html")
    assert page.tags.count("details") == 6
    assert page.links == ["data:image/png;base64," + base64.b64encode(PICTURE.data).decode()]


@pytest.mark.parametrize("kind", ["md", "txt", "html"])
def test_hostile_text_stays_text_in_every_part(kind):
    asked = Message("user", (File.of(HOSTILE, HOSTILE), Image(HOSTILE, '"><script>', b"x"), Text("Hi")))
    called = Message("assistant", (Reasoning(HOSTILE), ToolCall(HOSTILE, {"<b>": "```"})))
    archive = exported(asked, called, Message("tool", (ToolResult("1", HOSTILE, HOSTILE),)))
    text = export.render(archive, kind)
    assert text == printable(text)
    if kind != "txt":
        assert not ACTIVE & set(seen(archive, kind).tags)
        text = seen(archive, kind).text
    assert text.count(printable(HOSTILE)) == (7 if kind == "html" else 8)  # an appendix repeats the file's name


def test_json_holds_every_branch_the_setup_and_the_seeds(store):
    document = json.loads(export.render(store.archive(branching(store)), "json"))
    assert [m["role"] for m in document["messages"]] == ["system", "user", "assistant", "user", "assistant"]
    assert [m["content"] for m in document["other_branches"]] == ["Born where?", "In Ulm.", "In Ger"]
    assert document["model"] == {"model": "owner/repo", "context": 512}
    assert document["options"] == {"stop": ["END"], "temp": 0.3}
    replies = [m["reply"] for m in document["messages"] + document["other_branches"] if "reply" in m]
    assert [reply["seed"] for reply in replies] == [7, 4294967295, 8, 9]


@pytest.mark.parametrize("kind", export.FORMATS)
def test_hostile_text_stays_text_wherever_it_stands(store, kind):
    conversation = store.create(Setup(system=HOSTILE), HOSTILE)
    question = store.append(conversation, None, Message.of("user", HOSTILE, File.of("<b>", HOSTILE)))
    store.append(conversation, question, Message.of("assistant", HOSTILE), ReplyRecord(HOSTILE))
    archive = store.archive(conversation)
    text = export.render(archive, kind)
    assert not set(text) & set("\x1b\x07\x9b")
    if kind == "json":
        assert json.loads(text)["messages"][2]["content"] == HOSTILE
        return
    if kind != "txt":
        page = seen(archive, kind)
        assert not ACTIVE & set(page.tags)
        text = page.text
    assert text.count(printable(HOSTILE)) == 6 + (kind == "html")  # which has the title twice


@settings(derandomize=True, deadline=None, max_examples=250)
@given(st.lists(st.sampled_from(PARTS), max_size=14).map("".join), st.sampled_from(["md", "html"]))
def test_no_reply_runs_fetches_or_swallows_the_next_message(reply, kind):
    page = seen(exported("Hi", reply, "*last*"), kind)
    assert not ACTIVE & set(page.tags)
    assert all(link.startswith("http://x") for link in page.links)
    assert page.text.count("<script>") >= reply.count("<script>") or "```" in reply or "~~~" in reply or "|" in reply
    assert page.tags[-3:] == (["h2", "p", "em"] if kind == "md" else ["article", "header", "div"])


def test_ordinary_markdown_is_left_alone():
    reply = "# Title\n\nUse `List<String>` if a < b:\n\n```html\n<b>x</b>\n```\n\n- [docs](https://example.com)"
    assert reply in export.render(exported("Hi", reply), "md")
    assert export.render(exported("Hi", "```py\ncut"), "md").endswith("\n\n```py\ncut\n```\n")


def test_html_lays_out_a_reply():
    reply = "Roses\nViolets\n\n|a|b|\n|-|-|\n|1|2|\n\n```python\n\nif x < 1: pass\n```"
    page = seen(exported("Hi", Message.of("assistant", reply, Reasoning("hm"))), "html")
    assert {"details", "br", "table", "span"} <= set(page.tags)
    assert "\nif x < 1: pass\n" in page.text


def test_html_keeps_what_only_looks_like_markup():
    text = r"2*3*4, 2**8 + 3**2, __init__.py, \(\unknown\), \\host\share and &lt;"
    page = seen(exported("Hi", f"{text} *one* ***two***"), "html")
    assert f"{text} one two" in page.text and page.tags[-3:] == ["em", "em", "strong"]


@pytest.mark.parametrize("kind", ["md", "html"])
@pytest.mark.parametrize("margin", ["", "> "])
def test_a_table_loses_no_cell(kind, margin):
    def page(row):
        lines = ["| | Code |", "|-|-|", row]
        return seen(exported("Hi", "\n".join(margin + line for line in lines)), kind)

    assert "fallback" in page("| Or | `first || fallback` |").text
    assert "table" in page(r"| Or | first \| fallback |").tags


@pytest.mark.parametrize("reply", ["> " * 50 + "deep", "[" * 300_000 + "deep"])
def test_what_is_too_deep_or_long_to_parse_is_still_shown(reply):
    assert reply in seen(exported("Hi", reply), "html").text
    assert f"```\n{reply}\n```" in export.render(exported("Hi", reply), "md")


def test_what_is_just_inside_the_limits_is_laid_out():
    assert seen(exported("Hi", "> " * 17 + "deep"), "html").tags.count("blockquote") == 17
    for lines, coloured in ((2000, True), (2001, False)):
        assert ("span" in seen(exported("Hi", "```python\n" + "x = 12345\n" * lines), "html").tags) == coloured


@pytest.mark.parametrize(
    ("title", "name"),
    [("../../etc/passwd", "etc-passwd.md"), ("CON", "chat-con.md"), ("?*", "conversation.md"), ("你 好", "你-好.md")],
)
def test_file_names(title, name):
    assert export.file_name(title, "md") == name
