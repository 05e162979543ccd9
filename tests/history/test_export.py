"""The four exports. In each, hostile text stays text."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmchat.core.base.messages import Message
from llmchat.core.base.text import attached, printable
from llmchat.core.history import export
from llmchat.core.history.conversation import Reply, Setup
from llmchat.core.history.store import Store
from tests.history.helpers import HOSTILE, Page, branching, chat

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
    question = store.append(conversation, None, Message("user", attached([("<b>", HOSTILE)], HOSTILE)))
    store.append(conversation, question, Message("assistant", HOSTILE), Reply(HOSTILE))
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
    reply = "<think>hm</think>Roses\nViolets\n\n|a|b|\n|-|-|\n|1|2|\n\n```python\n\nif x < 1: pass\n```"
    page = seen(exported("Hi", reply), "html")
    assert {"details", "br", "table", "span"} <= set(page.tags)
    assert "\nif x < 1: pass\n" in page.text


def test_html_keeps_what_only_looks_like_markup():
    text = r"2*3*4, 2**8 + 3**2, __init__.py, \(x\), \\host\share and &lt;"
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


@pytest.mark.skipif(os.name != "posix", reason="makes a symbolic link")
def test_writes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    export.write(exported("Hi"), "txt", tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and "Hi" in (tmp_path / "real").read_text()
