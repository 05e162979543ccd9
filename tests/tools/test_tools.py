"""The built-in tools, Python functions as tools, and the loop around them."""

import datetime
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest

import llmchat
from llmchat.core.chat import turn
from llmchat.core.config.settings import Settings
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.tools import folder, toolbox
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.messages import Message, ToolCall
from tests.cli.shell import answer, run
from tests.documents.samples import docx, paragraph, pdf
from tests.scripted import call

HI = [{"role": "user", "content": "Hi"}]


def use(name, /, current=None, **arguments):
    box = ToolSources(Settings(), lambda: current).toolbox(["calculator", "clock", "files", "history"])
    return box.run(ToolCall(name, arguments), threading.Event()).text


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project" / "src").mkdir(parents=True)
    monkeypatch.chdir(root.parent)
    (tmp_path / "outside.txt").write_text("secret")
    Path(".env").write_text("secret")
    Path("src/a.py").write_bytes("one\r\nCafé two\r\n".encode("utf-16"))
    Path("long.txt").write_text("\n".join(f"line {number}" for number in range(1, 301)))
    if os.name == "posix":
        for name, target in {"out": "../outside.txt", "up": "..", "env": ".env", "inner": "src/a.py"}.items():
            os.symlink(target, name)
        os.mkfifo("pipe")
    return tmp_path


def test_listing_searching_and_reading(project):
    listed = use("list_files").split("\n")
    assert {"src/", "long.txt"} <= set(listed) and ".env" not in listed
    assert use("search_files", text="CAFÉ", path="src") == "src/a.py:2: Café two"
    assert use("read_file", path="src/a.py") == "one\nCafé two"
    assert use("read_file", path="long.txt").endswith("line 200\n[300 lines in all. For more, give first_line 201.]")
    assert use("read_file", path="long.txt", first_line=299) == "line 299\nline 300"
    assert use("search_files", text="line").count("\n") == 40


@pytest.mark.skipif(os.name != "posix", reason="it makes links")
def test_nothing_outside_or_hidden_is_read(project):
    for path in ("../outside.txt", str(project / "outside.txt"), "out", "up/outside.txt", ".env", "env", "src/../.env"):
        for found in (use("read_file", path=path), use("search_files", text="secret", path=path)):
            assert found.startswith("Error:") and "secret" not in found
    for path in ("..", "up", "~", "/", "nul\0", "*"):
        assert use("list_files", path=path).startswith("Error:")
    assert use("search_files", text="secret") == "No file that was searched holds that."
    assert "not a file" in use("read_file", path="pipe") and use("read_file", path="inner") == "one\nCafé two"


def test_search_looks_into_documents_and_large_files_and_names_what_it_skips(project, monkeypatch):
    Path("big.log").write_text("all is well\n" * 500_000 + "the Needle broke\n")
    Path("a.docx").write_bytes(docx(paragraph("First") + paragraph("a ＮＥＥＤＬＥ")))
    Path("b.pdf").write_bytes(pdf(["needle"]))
    Path("excel.csv").write_bytes("Müller;needle".encode("cp1252"))
    Path("broken.xlsx").write_bytes(b"PK")
    Path("program").write_bytes(b"\0needle")
    assert use("search_files", text="needle").split("\n") == [
        "a.docx:3: a ＮＥＥＤＬＥ",
        "b.pdf:2: needle",
        "big.log:500001: the Needle broke",
        "[Not searched, as unreadable: broken.xlsx]",
        "[Not searched, as not UTF-8: excel.csv]",
        "[Not searched, as not text: program]",
    ]
    assert use("read_file", path="a.docx", first_line=3) == "a ＮＥＥＤＬＥ"
    monkeypatch.setattr(folder, "SEARCH_SECONDS", -1)
    assert use("search_files", text="two", path="src").endswith("as time ran out; name a smaller folder: src/a.py]")


@pytest.mark.skipif(os.name != "posix", reason="it sets the time zone")
def test_the_clock_tells_the_local_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        time.tzset()
        told = use("current_time")
    time.tzset()
    shown = datetime.datetime.strptime(told, "%A, %Y-%m-%d %H:%M NPT (UTC%z)")
    assert told.endswith("+05:45)") and told.startswith(f"{shown:%A}") and 0 <= time.time() - shown.timestamp() < 3600


def test_an_argument_of_the_wrong_type_is_a_result_that_says_so():
    assert use("read_file", path=5).startswith("Error:") and "path" in use("read_file")


def test_searching_earlier_conversations_leaves_out_the_open_one():
    with Store.open() as store:
        for question, reply in (("Where is my bike?", "In the shed."), ("What did I ask about the bike?", "")):
            chat = store.create(Setup())
            store.append(chat, store.append(chat, None, Message.of("user", question)), Message.of("assistant", reply))
    found = use("search_conversations", words="bike", current=chat)
    title = f'Conversation "Where is my bike?", {datetime.date.today()}'
    assert found.split("\n") == [title, "user: Where is my bike?", "assistant: In the shed."]


def test_a_typed_function_is_described_converted_for_and_run(scripted):
    def weather(day: datetime.date, unit: Literal["C", "F"] = "C") -> dict:
        """The weather on a day."""
        return {"year": day.year, "unit": unit}

    scripted.replies = ["<think>hm</think>Let me see." + call("weather", day="2026-01-31"), "Cold."]
    reply = llmchat.load().chat(HI, tools=[weather], temp=0)
    assert "".join(reply) == reply.finished.text == "Let me see.\n\nCold."
    assert [(one.name, one.arguments) for one in reply.finished.tool_calls] == [("weather", {"day": "2026-01-31"})]
    first, second = (prompt for prompt, _ in scripted.asked)
    assert "The weather on a day." in first and '"enum": ["C", "F"]' in first and '{"year":2026,"unit":"C"}' in second
    assert [message["role"] for message in reply.messages] == ["assistant", "tool", "assistant"]
    list(llmchat.load().chat([*HI, *reply.messages, *HI], tools=[weather], temp=0))
    assert '{"year":2026' in scripted.asked[-1][0] and "hm" not in scripted.asked[-1][0]


def test_a_plain_description_is_returned_as_a_call(scripted):
    described = {
        "type": "function",
        "function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}},
    }
    scripted.replies = [call("f", n=1)]
    reply = llmchat.load().chat(HI, tools=[described], temp=0)
    assert ("".join(reply), reply.finished.tool_calls[0].arguments, len(scripted.asked)) == ("", {"n": 1}, 1)


def test_failing_hanging_and_wordy_tools_are_results(scripted, monkeypatch):
    async def misbehave(how: str):
        if how == "hang":
            threading.Event().wait(5)
        return "é" * 10**6 if how == "talk" else 1 / 0

    monkeypatch.setattr(toolbox, "MAX_SECONDS", 0.5)
    scripted.replies = [call("misbehave", how="fail"), call("misbehave", how="hang"), "Sorry."]
    reply = llmchat.load().chat(HI, tools=[misbehave], temp=0)
    assert "".join(reply) == "Sorry."
    failed, hung = (message["content"] for message in reply.messages if message["role"] == "tool")
    assert "ZeroDivisionError" in failed and "no result in 0.5 seconds" in hung
    box = toolbox.Toolbox(lambda: [llmchat.api._function(misbehave)])
    cut = box.run(ToolCall("misbehave", {"how": "talk"}), threading.Event()).text
    assert cut.count("é") == toolbox.MAX_RESULT and "Cut" in cut


def test_a_server_that_is_starting_does_not_hold_up_another_turns_tools():
    starting, released = threading.Event(), threading.Event()

    def find_slowly():
        starting.set()
        assert released.wait(20)
        return []

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(lambda: toolbox.Toolbox(find_slowly).offered)
        starting.wait()
        assert use("calculate", expression="6*7") == "42"
        released.set()
        assert slow.result() == ()


def test_results_never_fill_the_context(scripted):
    def talk():
        return "word " * 300

    scripted.replies = [call("talk")]
    reply = llmchat.load(report=lambda event: None).chat(HI, tools=[talk], temp=0, max_tokens=60)
    list(reply)
    results = [message["content"] for message in reply.messages if message["role"] == "tool"]
    assert results[0] == talk() and "Cut" in results[-1] and len(results) < turn.MAX_ROUNDS
    assert not reply.messages[-1].get("tool_calls")


def test_a_function_runs_on_the_callers_thread_and_only_unanswered_calls_come_back(scripted):
    def where():
        return threading.current_thread().name

    scripted.replies = [call("where"), call("offered")]
    reply = llmchat.load().chat(HI, tools=[where, {"name": "offered"}], temp=0)
    list(reply)
    assert reply.messages[1]["content"] == where() and [one.name for one in reply.finished.tool_calls] == ["offered"]


def test_the_rounds_are_bounded(scripted, monkeypatch):
    monkeypatch.setattr(turn, "MAX_ROUNDS", 2)
    scripted.replies = [call("calculate", expression="1")]
    assert len(answer("Hi", "--tool", "calculator", "--temp", 0, "-n", 200)["tool_calls"]) == 2
    assert len(scripted.asked) == 3


def test_no_tool_is_on_by_default_and_calls_are_saved_but_an_import_enables_nothing(scripted, tmp_path):
    scripted.replies = [call("calculate", expression="6*7"), "42."]
    assert run("--generate", "Hi", "--tool", "calculator", "--temp", 0, "--save").out == "42.\n"
    exported = run("export", "--as", "json").out
    assert [message["role"] for message in json.loads(exported)["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert "6*7" in run("export", "--as", "txt").out
    run("delete", 1)
    assert run("import", "-", piped=exported.encode()).status == 0
    run("--generate", "Again", "--resume")
    assert "6*7" in scripted.asked[-1][0] and "Angles without deg are radians" in scripted.asked[0][0]
    assert "arithmetic" not in scripted.asked[-1][0]
