"""list, search, export, import and delete."""

import io
import json
import sys

import pytest

from llmchat.cli.main import main
from tests.history.helpers import HOSTILE, branching, chat, stored_bytes
from tests.history.samples import chatgpt, chatgpt_zip, claude


def test_list_and_search(run, store):
    assert (run("list"), run("list", "--json")) == ("", "[]\n")
    branching(store)
    chat(store, HOSTILE)
    assert [row["id"] for row in json.loads(run("list", "--json"))] == [2, 1]
    assert "List<String> ]0;x <script>" in run("list")
    assert run("search", "爱因", "ulm").splitlines()[0].endswith("Who was 爱因斯坦?")
    assert [(row["id"], row["excerpt"]) for row in json.loads(run("search", "ulm", "--json"))] == [(1, "In Ulm.")]
    assert "\x1b" not in run("search", "script")


def test_export_defaults_to_the_newest_as_markdown(run, store, tmp_path):
    chat(store, "Old")
    chat(store, "New")
    assert run("export").startswith("# New\n")
    assert run("export", 1, "--as", "txt").startswith("Old\n")
    assert run("export", "-o", tmp_path / "é a.HTML") == ""
    assert (tmp_path / "é a.HTML").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_export_delete_import(run, store, monkeypatch):
    branching(store)
    exported = run("export", "--as", "json")
    assert run("delete", 1) == "Deleted conversation 1: Who was 爱因斯坦?\n"
    assert b"physicist" not in stored_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(exported.encode())))
    assert run("import", "-").startswith("Imported as conversation 2")
    assert run("export", 2, "--as", "json") == exported


def test_import_says_what_it_did_and_what_it_could_not_keep(capfd, tmp_path):
    path = tmp_path / "export.zip"
    path.write_bytes(chatgpt_zip())
    assert main(["import", str(path)]) == 0
    assert capfd.readouterr() == (
        "Imported as conversation 1: Crème brûlée\n",
        "Not kept: attached files (1).\nNot kept: empty conversations (1).\n",
    )
    path.write_text(json.dumps([*chatgpt(), *claude(), {"messages": [7]}]))
    assert main(["import", str(path)]) == 1
    out, err = capfd.readouterr()
    assert out == "Read 2 conversations: 1 new, 1 already here.\n"
    assert "A part of the file was not imported: conversation 4: message 1" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", 7], "no conversation 7"),
        (["delete", 10**30], "no conversation 1000"),
        (["export", "-o", "no/such/folder"], "Cannot write no/such/folder"),
        (["import", "missing.json"], "Cannot read missing.json"),
        (["import", __file__], "not valid JSON"),
        pytest.param(
            ["export", "-o", "/dev/full"],
            "No space left",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full"),
        ),
    ],
)
def test_failures_get_one_line(run, store, arguments, message):
    chat(store, "Hi")
    error = run(*arguments, status=1)
    assert message in error and error.count("\n") == 1
    assert len(store.conversations()) == 1
