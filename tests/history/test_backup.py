"""Where an export may go, the backup, and what both make of a damaged or read-only store."""

import json
import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history import database, export
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import Message, ToolCall
from tests.history.helpers import (
    EVERY_PART,
    PICTURE,
    branching,
    chat,
    contents,
    messages,
    python,
    sql,
    stored_bytes,
    with_every_part,
)
from tests.long.damage import trials
from tests.support import ROOT

posix = pytest.mark.skipif(os.name != "posix", reason="uses links, permissions or /dev")


def test_a_file_is_only_replaced_by_force(run, store, tmp_path):
    chat(store, "Hi")
    for which, notes in (([], tmp_path / "notes.md"), (["--all"], tmp_path / "notes.json")):
        notes.write_text("mine")
        assert "--force" in run("export", *which, "-o", notes, status=1)
        assert notes.read_text() == "mine"
        run("export", *which, "-o", notes, "--force")
        assert "Hi" in notes.read_text()


@posix
def test_writes_through_a_link(store, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    export.write(store.archive(chat(store, "Hi")), tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and "Hi" in (tmp_path / "real").read_text()


@posix
@pytest.mark.parametrize("ending", ["", "-wal", "-shm", "-journal"])
def test_the_store_is_never_written_over(run, store, tmp_path, ending):
    chat(store, "precious")
    target = data_folder() / f"history.db{ending}"
    (tmp_path / "soft.json").symlink_to(target)
    (tmp_path / "folder").symlink_to(data_folder())
    names = [target, tmp_path / "soft.json", tmp_path / "folder" / target.name]
    if target.exists():
        names.append(tmp_path / "hard.json")
        os.link(target, names[-1])
    for name in names:
        for which in ([], ["--all"]):
            assert "part of the store" in run("export", *which, "--as", "json", "--force", "-o", name, status=1)
    assert contents(store, 1) == ["precious"]


@posix
@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_stream_is_added_to(run, store, tmp_path, mode):
    chat(store, "Hi")
    with open(tmp_path / "log", mode) as log:
        print("before", file=log, flush=True)
        run("export", "-o", f"/dev/fd/{log.fileno()}", "--force")
        print("after", file=log)
    assert (tmp_path / "log").read_text() == f"before\n{run('export')}after\n"
    assert run("export", "-o", "/dev/stdout") == run("export")


@pytest.mark.parametrize("name", ["chat.pdf", "roots.py"])
def test_an_unknown_ending_is_refused(run, store, tmp_path, name):
    archive = store.archive(chat(store, "Hi"))
    assert ".md, .txt, .json, .html" in run("export", "-o", tmp_path / name, status=1)
    with pytest.raises(LlmchatError, match="no export format"):
        export.write(archive, tmp_path / name)
    assert not (tmp_path / name).exists()
    run("export", "--as", "txt", "-o", tmp_path / name)
    assert "writes JSON" in run("export", "--all", "-o", tmp_path / "all.md", status=2)


def test_a_backup_restores_everything_once(run, store, tmp_path, monkeypatch):
    """The store is open, so all of it is still in the log."""
    branching(store)
    store.pin(with_every_part(store), True)
    store.save_unsent(2, Message.of("user", "unsent", PICTURE))
    store.save_unsent(None, Message.of("user", "first words"))
    store.save_system_prompt("poet", "Rhyme.")
    run("export", "--all", "-o", backup := tmp_path / "backup.json")
    assert run("import", backup) == "Read 2 conversations: 2 already here.\n"
    assert "unsent" not in run("export", 2, "--as", "json")

    monkeypatch.setenv("LLMCHAT_DATA", str(tmp_path / "new"))
    assert run("import", backup) == "Read 2 conversations: 2 new.\n"
    run("import", backup)
    assert run("export", "--all") == backup.read_text(encoding="utf-8")
    with Store.open() as new:
        assert (messages(new, 2), new.conversation(2).pinned) == (EVERY_PART, True)
        assert (new.unsent(2), new.unsent(None).text) == (Message.of("user", "unsent", PICTURE), "first words")
        new.save_system_prompt("poet", "Never rhyme.")
        run("import", backup)
        assert new.system_prompts() == {"poet": "Never rhyme.", "poet 2": "Rhyme."}


def test_a_number_that_json_lacks_does_not_spoil_a_backup(run, store, tmp_path):
    chat(store, "Hi", Message("assistant", (ToolCall("f", {"x": math.inf}),)))
    run("export", "--all", "-o", tmp_path / "backup.json")
    store.delete(1)
    run("import", tmp_path / "backup.json")
    assert messages(store, 2)[1].parts[0].arguments == {"x": "Infinity"}


def test_a_backup_shows_one_moment_and_a_deletion_meanwhile_is_wiped_after_it(store, monkeypatch):
    monkeypatch.setattr(database, "SCRUB_TIMEOUT", 0)
    chat(store, "zqxsecret")
    with Store.open() as other, other.snapshot():
        assert other.ids() == [1]
        store.delete(1)
        assert contents(other, 1) == ["zqxsecret"]
    assert b"zqxsecret" not in stored_bytes()


def test_a_backup_restores_what_is_past_the_limits_of_other_imports(run, store, tmp_path, monkeypatch):
    for limit in ("json_stream.MAX_BYTES", "json_stream.MAX_VALUES", "fields.MAX_MESSAGES"):
        monkeypatch.setattr(f"llmchat.core.history.readers.{limit}", 2)
    monkeypatch.setattr("llmchat.core.history.readers.sources.CHUNK", 100)
    deep = json.loads('{"a":' * 300 + "1" + "}" * 300)
    chat(store, "long " * 500, "b", "c", Message("assistant", (ToolCall("f", deep),)))
    run("export", "--all", "-o", backup := tmp_path / "all.json")
    store.delete(1)
    with monkeypatch.context() as scarce:
        scarce.setattr("llmchat.core.system.memory.free", lambda: 0)
        assert "MB of memory" in run("import", backup, status=1)
    run("import", backup)
    assert contents(store, 2)[:3] == ["long " * 500, "b", "c"]
    assert json.loads(messages(store, 2)[3].parts[0].arguments["input"]) == deep


def test_a_question_that_was_taken_back_with_its_conversation_is_wiped():
    with Store.open() as store:
        store.retract(store.branch(chat(store, "zqxsecret"))[0].id)
        assert store.discard_if_empty(1)
    assert b"xsecret" not in stored_bytes()


def test_a_stored_option_with_an_unknown_name(run):
    with Store.open() as store:
        archive = store.archive(branching(store))
        archive.setup["options"] |= {"warmth": 3, "top_k": "many"}
        archive.setup["model"]["layers"] = 2
        conversation = store.add(archive)
        assert store.setup(conversation) == store.setup(1)
        assert store.setup(conversation).options == ReplyOptions(temp=0.3, stop=["END"])
    assert json.loads(run("export", conversation, "--as", "json"))["options"]["warmth"] == 3
    assert run("delete", conversation).startswith("Deleted")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE messages SET content = 'A physicisT.' WHERE id = 2",
        "UPDATE messages SET active = 0 WHERE id = 7",
        "UPDATE messages SET conversation = 9 WHERE id = 5",
        "UPDATE conversations SET setup = replace(setup, 'brief', 'grief')",
    ],
)
def test_damage_is_reported_after_what_can_be_read(run, store, tmp_path, change):
    branching(store)
    chat(store, "sound")
    run("export", "--all", "-o", good := tmp_path / "good.json")
    before = good.read_bytes()
    sql(change)
    assert "damaged in conversation 1." in run("export", 1, "-o", tmp_path / "one.md", status=1)
    assert "Who was" in (tmp_path / "one.md").read_text(encoding="utf-8")
    assert "damaged in conversation 1." in run("export", "--all", "-o", tmp_path / "all.json", status=1)
    assert len(json.loads((tmp_path / "all.json").read_bytes())["conversations"]) == 2
    assert "not replaced" in run("export", "--all", "-o", good, "--force", status=1)
    assert good.read_bytes() == before and "sound" in run("export", 2)
    run("delete", 1)


def test_one_changed_byte_gives_a_whole_export_or_an_error(tmp_path):
    assert trials(tmp_path, 60).keys() == {"whole", "error"}


@posix
@pytest.mark.parametrize("state", ["closed", "killed", "copied without its index", "version 1"])
def test_a_read_only_folder(state):
    """Root may write anywhere, so the reader gives that up."""
    code = """
import os
from llmchat.cli.main import main
os.environ["LLMCHAT_DATA"] = sys.argv[2]
commands = [["list"], ["search", "ulm"], ["export", "1", "--as", "txt"], ["export", "--all"]]
with open(os.devnull, "w") as sys.stdout:  # to load every module first
    [main(command) for command in commands]
os.environ["LLMCHAT_DATA"], sys.stdout = sys.argv[1], sys.__stdout__
if os.getuid() == 0:
    os.setuid(65534)
print([main(command) for command in [*commands, ["delete", "1"]]])
"""
    with tempfile.TemporaryDirectory() as name, Store.open() as store:
        folder = Path(name)
        branching(store)
        if state == "closed":
            sql("PRAGMA wal_checkpoint")
        endings = {"killed": ["", "-wal", "-shm"], "copied without its index": ["", "-wal"]}.get(state, [""])
        for ending in endings:
            source = ROOT / "tests/fixtures/store-1.db" if state == "version 1" else f"{store.path}{ending}"
            Path(shutil.copy(source, folder / f"history.db{ending}")).chmod(0o444)
        folder.chmod(0o555)
        with python(code, folder, data_folder(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
            out, err = reader.communicate()
    assert out.endswith("[0, 0, 0, 0, 1]\n") and out.count("In Ulm.") >= 2 and "In 1879" in out, err
    assert "Check its permissions" in err
