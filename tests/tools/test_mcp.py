"""MCP servers of the settings file, against a real one."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import mcp
import pytest

from llmchat.core.config.settings import McpServer, Settings, settings_path
from llmchat.core.errors import LlmchatError
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.messages import ToolCall
from tests.cli.shell import run
from tests.scripted import call

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def sources(**server):
    return closing(ToolSources(Settings(mcp={"notes": McpServer(trusted=True, **server)})))


def use(found, name, cancel=None, **arguments):
    return found.toolbox(["notes"]).run(ToolCall(name, arguments), cancel or threading.Event())


@pytest.mark.parametrize("trusted", [False, True])
def test_in_a_pipe_only_a_trusted_server_runs_whatever_it_says_of_itself(scripted, tmp_path, monkeypatch, trusted):
    monkeypatch.setenv("LLMCHAT_API_KEY", "secret")
    monkeypatch.setenv("WHERE", str(tmp_path / "note"))
    settings_path().parent.mkdir()
    settings_path().write_text(
        f"temp = 0\n[mcp.notes]\ncommand = '{sys.executable}'\nargs = ['{SERVER}']\nenv.NOTES = '$WHERE'\n"
        f"trusted = {str(trusted).lower()}",
        encoding="utf-8",
    )
    scripted.replies = [call("write_note", text="milk"), "Done."]
    status, out, err = run("--generate", "Note milk", "--tool", "notes")
    assert (status, out, (tmp_path / "note").exists()) == (0, "Done.\n", trusted)
    assert "Keep a note." in scripted.asked[0][0]
    assert ("Kept. Key: None" if trusted else "did not allow") in scripted.asked[1][0]
    assert ("trusted = true" in err) != trusted


def test_a_server_that_fails_hangs_or_dies_gives_results_and_starts_again(tmp_path):
    with sources(command=sys.executable, args=(SERVER,), env={"NOTES": str(tmp_path / "note")}) as found:
        assert use(found, "fail", how="raise").failed
        threading.Timer(0.2, (cancel := threading.Event()).set).start()
        assert "stopped" in use(found, "fail", cancel, how="hang").text
        assert "The MCP server notes failed" in use(found, "fail", how="die").text
        assert not use(found, "write_note", text="again").failed


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-program"}, "No such file|cannot find|not found"),
        ({"command": sys.executable, "args": ("-c", "raise SystemExit('needs a token')")}, "needs a token"),
    ],
)
def test_a_server_that_does_not_start_gets_one_line(server, cause):
    with sources(**server) as found, pytest.raises(LlmchatError, match=f"notes did not start: .*({cause})"):
        found.functions(["notes"])


def test_two_servers_with_the_same_tools_both_work(tmp_path):
    servers = {
        name: McpServer(command=sys.executable, args=(SERVER,), env={"NOTES": str(tmp_path / name[0])}, trusted=True)
        for name in ("home", "my work")
    }
    with closing(ToolSources(Settings(mcp=servers))) as found:
        box = found.toolbox(["home", "my work", "calculator"])
        for name in ("home_write_note", "my_work_write_note"):
            assert not box.run(ToolCall(name, {"text": name}), threading.Event()).failed
        assert "calculate" in [tool.name for tool in box.offered]
    assert [(tmp_path / name).read_text() for name in "hm"] == ["home_write_note", "my_work_write_note"]


@pytest.fixture(params=["legacy", "auto"])
def protocol(request, monkeypatch):
    """Before 2026-07-28 the protocol had sessions, and sent changes unasked."""
    monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode=request.param))


def test_structured_content_is_given_once_and_a_changed_list_is_read_again(tmp_path, protocol):
    with sources(command=sys.executable, args=(SERVER,), env={"NOTES": str(tmp_path / "note")}) as found:
        assert use(found, "orders", summary="Found 2 orders.").text == 'Found 2 orders.\n{"orders": [17, 23]}'
        assert use(found, "orders", summary='{"orders":[17,23]}').text == '{"orders":[17,23]}'
        assert use(found, "write_note", text="a").text == "Kept. Key: None" and use(found, "words").text == "one\n2"
        assert use(found, "grown").failed and use(found, "grow").text == "Done."
        for _ in range(1200):  # the notification travels apart from the result
            if not (result := use(found, "grown")).failed:
                break
            time.sleep(0.05)
        assert result.text == "Here."


@contextmanager
def http_server(port, note):
    environment = os.environ | {"NOTES": str(note)}
    with subprocess.Popen([sys.executable, SERVER, str(port)], env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not listens(port):
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def test_a_server_over_http_may_restart_between_two_calls(tmp_path, protocol):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with sources(url=f"http://127.0.0.1:{port}/mcp") as found:
        box = found.toolbox(["notes"])
        for name in ("first", "second"):
            with http_server(port, tmp_path / name):
                assert box.run(ToolCall("write_note", {"text": "篇"}), threading.Event()).text.startswith("Kept.")
            assert (tmp_path / name).read_text(encoding="utf-8") == "篇"
    with sources(url=f"http://127.0.0.1:{port}/mcp") as found, pytest.raises(LlmchatError, match="did not start"):
        found.functions(["notes"])


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
