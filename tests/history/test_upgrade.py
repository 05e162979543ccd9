"""From version 1, whose messages were strings."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.history import database
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import File, Message, Reasoning
from tests.history.helpers import chat, contents, imported, messages, python, sql
from tests.support import ROOT

TWO_FILES = "File: a.md\n````\n```\nx\n```\n````\n\nFile: b c.txt\n```\n\n```"
FILES = File.of("a.md", "```\nx\n```"), File.of("b c.txt", "")
SHAPES = [
    ("<think>\nhm\n</think>\n\n4", Message.of("assistant", "4", Reasoning("hm"))),
    (" \n<think>a\n```\nb\n```</think>4 </think>", Message.of("assistant", "4 </think>", Reasoning("a\n```\nb\n```"))),
    ("<think>\n\n</think>\n4", Message.of("assistant", "4")),
    ("<think>stopped in", Message.of("assistant", "", Reasoning("stopped in"))),
    ("opened by\nthe prompt\n</think>\n\n4", Message.of("assistant", "4", Reasoning("opened by\nthe prompt"))),
    ("hm\r\n</think>\r\n4", Message.of("assistant", "4", Reasoning("hm"))),
    (f"{TWO_FILES}\n\nCompare", Message.of("user", "Compare", *FILES)),
    (TWO_FILES, Message.of("user", "", *FILES)),
    *(
        (text, Message.of(role, text))
        for role, text in [
            ("assistant", "Close it with </think>\n"),
            ("assistant", "Like so:\n```\n</think>\n```"),
            ("assistant", "The tag <think>x</think>"),
            ("assistant", TWO_FILES),
            ("user", "<think>mine</think>"),
            ("user", "File: open\n```\nnever closed"),
        ]
    ),
]


@pytest.fixture(autouse=True)
def old_store():
    data_folder().mkdir()
    shutil.copy(ROOT / "tests" / "fixtures" / "store-1.db", data_folder() / "history.db")


@pytest.mark.parametrize(("text", "message"), SHAPES)
def test_each_shape_in_a_store_and_in_an_export(text, message):
    with closing(sqlite3.connect(data_folder() / "history.db")) as db, db:
        db.execute("UPDATE messages SET role = ?, content = ? WHERE id = 1", (message.role, text))
    entry = {"id": 1, "role": message.role, "content": text}
    with Store.open() as store:
        (copy,) = imported(store, {"format": "llmchat", "version": 1, "messages": [entry]}).added
        assert messages(store, 1)[0] == messages(store, copy)[0] == message
        assert not store.archive(1).damaged


def test_a_draft_keeps_its_files():
    sql(f"UPDATE drafts SET content = '{TWO_FILES}\n\nLook' WHERE conversation = 1")
    with Store.open() as store:
        assert store.unsent(1) == Message.of("user", "Look", *FILES) and store.is_intact()


def test_one_unreadable_message_does_not_stop_the_upgrade():
    sql("UPDATE messages SET content = CAST(x'ff' AS TEXT) WHERE id = 1")
    with Store.open() as store:
        assert contents(store, 2)[0] == "Summarise this."


def test_it_waits_for_an_older_instance_and_can_be_read_meanwhile(monkeypatch):
    monkeypatch.setattr(database, "UPGRADE_TRIES", 2)
    code = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("PRAGMA journal_mode = WAL")
db.execute("UPDATE messages SET content = '<think>hm' WHERE id = 2")
print(flush=True); input()
db.execute("UPDATE messages SET content = '<think>hm</think>Done.' WHERE id = 2")
"""
    command = [sys.executable, "-c", code, data_folder() / "history.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as older:
        older.stdout.readline()
        with Store.open() as store:
            assert messages(store, 1)[1] == Message.of("assistant", "", Reasoning("hm"))
            with pytest.raises(LlmchatError, match=r"An older llmchat still has .* Quit it"):
                chat(store, "Hi")
            assert sql("PRAGMA user_version") == [(1,)]
            older.communicate(b"\n")
            assert chat(store, "Hi") == 5
            assert messages(store, 1)[1] == Message.of("assistant", "Done.", Reasoning("hm"))


def test_instances_that_start_together_all_get_the_new_store():
    code = "print(flush=True); input(); chat(Store.open(), 'Hi')"
    instances = [python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for instance in instances:
        instance.stdout.readline()
    for instance in instances:
        print(file=instance.stdin, flush=True)
    assert [instance.communicate() and instance.returncode for instance in instances] == [0] * 3
    assert sql("SELECT count(*) FROM conversations") == [(6,)]
