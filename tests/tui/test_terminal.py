"""The installed app in a real terminal: a real chat, a kill, and every way out."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

if os.name != "posix":
    pytest.skip("needs a pseudo-terminal", allow_module_level=True)

from llmchat.core.history.store import Store
from tests.backends.remote.mock import WAIT, delta
from tests.tiny_models import write_gguf
from tests.tui.terminal import PATIENCE, PROGRAM, Terminal

QUIT = "\x11"


def saved():
    with Store.open() as store:
        newest = [each.id for each in store.conversations(1)]
        return [node.message.text for each in newest for node in store.branch(each)]


def saved_unsent():
    with Store.open() as store:
        return "".join(each.text for each in store.archive(store.conversation().id).unsent)


@pytest.fixture
def server(server):
    server.stream = [delta("Once upon"), WAIT]
    return server


def in_a_reply(terminal):
    terminal.sees("llama3")
    terminal.send("story\r")
    terminal.sees("Once upon")
    terminal.send("unsent")
    terminal.sees("unsent")


def test_two_turns_with_a_real_model_and_an_export(small_model_folder, tmp_path):
    with Terminal("-m", small_model_folder, "--temp", 0, "-n", 24, "-t", 1, cwd=tmp_path) as terminal:
        terminal.sees("Write a message")
        terminal.send("What is the capital of France?\r")
        terminal.sees(" tokens · ")
        terminal.send("And of Italy?\r")
        terminal.until(lambda: terminal.screen.count(" tokens · ") == 2)
        assert "Paris" in terminal.screen and "Rome" in terminal.screen
        terminal.send("/export chat.md\r")
        terminal.sees("Exported to")
        terminal.send(QUIT)
        assert terminal.wait() == 0
        terminal.assert_restored()
    messages = json.loads(subprocess.check_output([PROGRAM, "export", "--as", "json"]))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 2
    assert "Paris" in messages[1]["content"] and "Rome" in messages[3]["content"]
    assert all(message["content"] in (tmp_path / "chat.md").read_text(encoding="utf-8") for message in messages)


def test_kill_in_a_reply_that_never_pauses(server):
    def endless():
        for number in range(10**6):
            time.sleep(0.01)
            yield delta(f"w{number} ")

    server.stream = endless()
    with Terminal("--server", server.url) as terminal:
        terminal.sees("llama3")
        terminal.send("story\runsent")
        terminal.until(lambda: "w100 " in "".join(saved()) and saved_unsent() == "unsent")
        terminal.child.kill(signal.SIGKILL)
    story, reply = saved()
    assert story == "story" and reply.startswith("".join(f"w{number} " for number in range(101)))
    with Terminal("--resume") as terminal:
        terminal.sees("interrupted")
        terminal.sees("unsent")


@pytest.mark.parametrize(
    ("way", "status"),
    [(QUIT, 0), ("\x03" * 4, 130), (signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGHUP, 129)],
    ids=["Ctrl+Q", "Ctrl+C", "TERM", "INT", "HUP"],
)
def test_every_way_out_restores_the_terminal_and_keeps_the_reply(server, way, status):
    with Terminal("--server", server.url) as terminal:
        in_a_reply(terminal)
        (terminal.send if isinstance(way, str) else terminal.child.kill)(way)
        assert terminal.wait() == status
        terminal.assert_restored()
    assert saved() == ["story", "Once upon"] and b"Traceback" not in terminal.output
    assert saved_unsent() == ("" if way == "\x03" * 4 else "unsent")


def test_a_closed_terminal_ends_the_app_and_loses_nothing(server):
    with Terminal("--server", server.url) as terminal:
        in_a_reply(terminal)
        terminal.child.ptyproc.fileobj.close()
        psutil.Process(terminal.child.pid).wait(120)
        terminal.child.ptyproc.terminated = True
    assert saved() == ["story", "Once upon"] and saved_unsent() == "unsent"


def test_a_bug_restores_the_terminal_and_loses_nothing(server):
    bug = "import sys, llmchat.cli.main as m, llmchat.tui.commands.menus as c; c.Help = None; sys.exit(m.main())"
    with Terminal("-c", bug, "--server", server.url, program=sys.executable) as terminal:
        in_a_reply(terminal)
        terminal.send("\x1bOP")  # F1
        assert terminal.wait() == 1
        terminal.assert_restored()
    assert saved() == ["story", "Once upon"] and saved_unsent() == "unsent"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["-m", "gone.gguf"], "no model"), (["-m", "bad.gbnf"], "bad.gbnf"), (["--grammar", "bad.gbnf"], "line 1")],
)
def test_a_mistake_on_the_command_line_ends_with_one_line(arguments, cause, tmp_path):
    (tmp_path / "bad.gbnf").write_text("root ::= gone")
    with Terminal(*arguments, cwd=tmp_path) as terminal:
        assert terminal.wait() == 1
    (line,) = terminal.output[terminal.output.rindex(b"llmchat: ") :].decode().splitlines()
    assert cause in line


def test_a_wrong_tokenizer_is_refused_with_both_sizes(small_model_folder, tmp_path):
    write_gguf(tmp_path / "mine.gguf")
    with Terminal("-m", tmp_path / "mine.gguf", "-z", small_model_folder / "tokenizer.json") as terminal:
        assert terminal.wait() == 1
        terminal.assert_restored()
    assert b"llmchat: The tokenizer has 49,152 tokens, but the model has" in terminal.output


def test_a_damaged_store_is_named_and_left_alone(tmp_path):
    (tmp_path / "data").mkdir()
    (store := tmp_path / "data" / "history.db").write_bytes(b"not a database" * 99)
    with Terminal() as terminal:
        assert terminal.wait() == 1
    assert terminal.output.count(b"\n") == 1 and b"history.db is damaged" in terminal.output
    assert store.read_bytes() == b"not a database" * 99


def test_keys_pastes_the_editor_and_hostile_text(server, tmp_path):
    server.stream = [delta("a\x1b]0;pwned\x07b\x1b]52;c;eA==\x07c"), delta(finish="stop")]
    editor = tmp_path / "my editor"
    editor.write_text('#!/bin/sh\nprintf " edited\\r\\n" >> "$1"\n')
    editor.chmod(0o700)
    with Terminal("--server", server.url, VISUAL=str(editor), NO_COLOR="1") as terminal:
        terminal.sees("llama3")
        terminal.paste("one\rtwo\r")
        terminal.send("three\nfour\x1b[13;2ucaf")  # Ctrl+J, and Shift+Enter in the kitty protocol
        terminal.send(b"\xe9!\x07")  # a Latin-1 byte, and Ctrl+G
        terminal.sees("edited")
        terminal.send("\r")
        terminal.sees("a]0;pwnedb]52;c;eA==c")
    assert saved()[0] == "one\ntwo\nthree\nfour\ncaf\ufffd! edited"
    assert not any(code in terminal.output for code in (b"\x1b]0;", b"\x1b]52;", b"38;2;", b"38;5;", b"48;5;"))


def editor_that(script, tmp_path):
    editor = tmp_path / "editor"
    editor.write_text(f"#!/bin/sh\n{script}\n")
    editor.chmod(0o700)
    (tmp_path / "tmp").mkdir()
    return {"VISUAL": str(editor), "TMPDIR": str(tmp_path / "tmp")}


def test_a_kill_in_the_editor_leaves_nothing_of_a_temporary_conversation(server, tmp_path):
    with Terminal("--server", server.url, **editor_that('cat "$1"; echo " is open"; read _', tmp_path)) as terminal:
        terminal.sees("llama3")
        terminal.send("/temporary\rsecret\x07")
        terminal.sees("secret is open")
        terminal.child.kill(signal.SIGKILL)
    deadline = time.monotonic() + PATIENCE
    while os.listdir(tmp_path / "tmp"):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_reply_is_saved_while_the_editor_is_open(server, tmp_path):
    def reply():
        yield delta("Once ")
        editing.wait(PATIENCE)
        yield from [delta("upon a time."), delta(finish="stop")]

    editing, server.stream = threading.Event(), reply()
    with Terminal("--server", server.url, **editor_that('echo "is open"; read _', tmp_path)) as terminal:
        terminal.sees("llama3")
        terminal.send("story\r")
        terminal.sees("Once")
        terminal.send("\x07")
        terminal.sees("is open")
        editing.set()
        terminal.until(lambda: saved() == ["story", "Once upon a time."])


def test_an_edit_that_is_not_utf8_is_kept_and_opens_again(server, tmp_path):
    script = r"""if grep -q caf "$1"; then echo 'café mended' > "$1"; else printf 'caf\351' > "$1"; fi"""
    with Terminal("--server", server.url, **editor_that(script, tmp_path)) as terminal:
        terminal.sees("llama3")
        terminal.send("\x07")
        terminal.sees("UTF-8")
        assert [path.read_bytes() for path in (tmp_path / "tmp").glob("*/*")] == [b"caf\xe9"]
        terminal.send("\x07")
        terminal.sees("café mended")
        assert os.listdir(tmp_path / "tmp") == []


def test_an_input_method_commits_a_sentence(server):
    with Terminal("--server", server.url) as terminal:
        terminal.sees("llama3")
        terminal.send("\x1b[32;;" + ":".join(str(ord(each)) for each in "今天天气好" * 8) + "u\r")
        terminal.sees("Once upon")
    assert saved()[0] == "今天天气好" * 8


def test_a_latin_1_terminal(server):
    with Terminal("--server", server.url, PYTHONIOENCODING="latin-1") as terminal:  # as its locale would set
        terminal.until(lambda: b"llama3" in terminal.output)
        terminal.send(b"caf\xe9\r")
        terminal.until(lambda: b"Once upon" in terminal.output)
    assert saved()[0] == "café" and b"caf\xe9" in terminal.output
    assert b"-" * 70 in terminal.output and b"\\u" not in terminal.output


def test_four_instances_on_an_empty_folder(server):
    server.stream = [delta("Reply."), delta(finish="stop")]
    with ExitStack() as stack:
        terminals = [stack.enter_context(Terminal("--server", server.url)) for _ in range(4)]
        for terminal in terminals:
            terminal.sees("llama3")
        for turn in range(3):
            for number, terminal in enumerate(terminals):
                terminal.send(f"{number}.{turn}\r")
            for terminal in terminals:
                terminal.until(lambda t=terminal, n=turn: t.screen.count("Reply.") > n and "Esc stop" not in t.screen)
    with Store.open() as store:
        chats = sorted([node.message.text for node in store.branch(each.id)] for each in store.conversations())
    assert chats == [[text for turn in range(3) for text in (f"{n}.{turn}", "Reply.")] for n in range(4)]


@pytest.mark.parametrize("redirection", ["2>log", "2>&-"])
def test_the_screen_stays_on_the_terminal_when_errors_go_elsewhere(server, tmp_path, redirection):
    (tmp_path / "log").touch()
    command = f'exec "$0" --server {server.url} {redirection}'
    with Terminal("-c", command, PROGRAM, program="sh", cwd=tmp_path) as terminal:
        terminal.until(lambda: terminal.output or (tmp_path / "log").read_bytes())
        assert terminal.output
        in_a_reply(terminal)
        terminal.send(QUIT)
        assert terminal.wait() == 0
    assert (tmp_path / "log").read_bytes() == b""
