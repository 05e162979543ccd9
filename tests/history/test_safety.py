"""The store's file: permissions, several instances, kills, damage, a full disk, and what a deletion leaves."""

import os
import random
import subprocess
import sys

import pytest

from llmchat.core.engine.resume import Snapshots
from llmchat.core.errors import LlmchatError
from llmchat.core.history import export, schema
from llmchat.core.history import store as store_module
from llmchat.core.history.conversation import Setup
from llmchat.core.history.database import Database
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import Image, Message
from tests.history.helpers import branching, chat, contents, python, save, sql, stored_bytes
from tests.support import ROOT

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions or limits")


@posix
def test_only_the_owner_can_read():
    usual = os.umask(0)
    try:
        with Store.open() as store:
            save(Snapshots(1), chat(store, "Hi"), range(100))
            paths = [data_folder(), *data_folder().rglob("*")]
            assert len(paths) == 6  # two folders, the database with its two log files, and the resume file
            assert [path for path in paths if path.stat().st_mode & 0o077] == []
    finally:
        os.umask(usual)


@posix
def test_a_restored_backup_is_made_private():
    Store.open().close()
    (data_folder() / "history.db").chmod(0o644)
    with Store.open() as store:
        assert store.path.stat().st_mode & 0o777 == 0o600


def test_four_instances_start_on_an_empty_folder():
    code = """
print(flush=True); input()
for n in range(15):
    with Store.open() as store:
        chat(store, *(f"{sys.argv[1]} {n} {i}" for i in range(4)))
        store.delete(chat(store, "fleeting"))
"""
    instances = [python(code, name, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for name in "abcd"]
    for instance in instances:
        instance.stdout.readline()
    for instance in instances:
        print(file=instance.stdin, flush=True)
    assert [instance.communicate() and instance.returncode for instance in instances] == [0] * 4
    with Store.open() as store:
        found = sorted(contents(store, c.id) for c in store.conversations())
    assert found == sorted([f"{name} {n} {i}" for i in range(4)] for name in "abcd" for n in range(15))


@posix
def test_one_kill_of_each_kind():
    """Of generating, importing, deleting, writing a resume file and downloading."""
    report = subprocess.check_output([sys.executable, "-m", "tests.long.kills", "5"], cwd=ROOT, text=True)
    assert "5 kills, and nothing" in report


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"not a database, " * 100), "damaged.*backup"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged.*backup"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")), "damaged"),
        (lambda path: sql("PRAGMA user_version = 99"), "newer llmchat.*Update"),
        (lambda path: (path.unlink(), sql("CREATE TABLE theirs (x)")), "another program's"),
        (lambda path: sql("UPDATE conversations SET setup = '{\"mod'"), "damaged"),
        (lambda path: sql("UPDATE conversations SET setup = replace(setup, 'options', 'optiens')"), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"CREATE TABLE dr", b"CREATE TAB\xffE dr")),
            "damaged",
        ),
        (lambda path: sql("UPDATE messages SET content = CAST(x'ff' AS TEXT)"), "damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_never_overwritten(spoil, message):
    with Store.open() as store:
        chat(store, "precious")
    path = data_folder() / "history.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(LlmchatError, match=message), Store.open() as store:
        store.archive(store.conversation().id)
    assert path.read_bytes() == before


def test_a_damaged_record_does_not_hide_its_message(store):
    conversation = branching(store)
    sql("UPDATE messages SET record = replace(record, 'seed', 'sead')")
    assert all("In 1879" in export.render(store.archive(conversation), kind) for kind in export.FORMATS)


def test_a_data_folder_that_is_a_file():
    data_folder().write_text("")
    with pytest.raises(LlmchatError, match="LLMCHAT_DATA"):
        Store.open()


def test_a_migration_is_all_or_nothing():
    with Store.open() as store:
        conversation = chat(store, "kept")
    version = len(schema.MIGRATIONS)
    schema.MIGRATIONS.append(["ALTER TABLE conversations ADD COLUMN colour", "not SQL"])
    try:
        with pytest.raises(LlmchatError):
            Store.open()
        assert sql("PRAGMA user_version") == [(version,)]
        schema.MIGRATIONS[-1].pop()
        with Store.open() as store:
            assert contents(store, conversation) == ["kept"]
        assert sql("SELECT colour, user_version FROM conversations, pragma_user_version") == [(None, version + 1)]
    finally:
        schema.MIGRATIONS.pop()


@posix
def test_a_full_disk_is_reported_and_loses_nothing():
    code = """
import resource
from llmchat.core.errors import LlmchatError
store = Store.open()
conversation, parent, saved = store.create(Setup()), None, 0
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
try:
    while True:
        parent = store.append(conversation, parent, Message.of("user", f"{saved} " * 2000))
        saved += 1
except LlmchatError as error:
    print(saved, error)
assert len(store.branch(conversation)) == saved
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
store.append(conversation, parent, Message.of("user", "room again"))
"""
    saved, message = python(code, stdout=subprocess.PIPE).communicate()[0].split(" ", 1)
    assert int(saved) > 0 and "disk is full" in message
    with Store.open() as store:
        assert contents(store, 1) == [f"{n} " * 2000 for n in range(int(saved))] + ["room again"]


@posix
def test_a_full_disk_can_still_be_read_from():
    with Store.open() as store:
        chat(store, "precious")
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with Store.open() as store:
    print(contents(store, 1), len(store.search("precious")))
"""
    assert python(code, stdout=subprocess.PIPE).communicate()[0] == "['precious'] 1\n"


def test_a_deletion_can_be_undone_even_if_there_is_no_room_to_wipe(store, monkeypatch):
    def no_room(_):
        raise LlmchatError("The disk is full.")

    monkeypatch.setattr(Database, "scrub", no_room)
    assert contents(store, store.undelete(store.delete(chat(store, "Hi")))) == ["Hi"]


def mingled(store):
    """A secret conversation among others, so that its rows share pages with theirs and move about."""
    rng = random.Random(1)
    conversations = [store.create(Setup(system=f"{word} system")) for word in ("zqxsecret", "plain", "plain")]
    for _ in range(200):
        conversation = rng.choice(conversations)
        word = "zqxsecret 鑫" if conversation == conversations[0] else "plain"
        message = store.append(conversation, None, Message.of("user", word))
        picture = Image("p", "image/png", word.encode() * rng.choice([1, 500]))
        store.update(message, Message.of("user", f"{word} " * rng.choice([3, 30, 900]), picture))
        store.save_unsent(conversation, Message.of("user", f"{word} draft", picture))
    save(Snapshots(1), conversations[0], range(100))
    assert b"zqxsecret" in stored_bytes()
    return conversations[0]


def assert_no_trace():
    data = stored_bytes()
    assert b"xsecret" not in data and "鑫".encode() not in data and b"plain" in data
    assert list(data_folder().glob("resume/*")) == []


def test_a_deleted_conversation_leaves_nothing_even_while_others_run(store):
    with Store.open() as other:
        secret = mingled(other)
        store.delete(secret)
        assert_no_trace()


def test_a_large_store_is_wiped_by_the_next_instance_that_closes(store, monkeypatch):
    monkeypatch.setattr(store_module, "QUICK_SCRUB", 0)
    secret = mingled(store)
    store.delete(secret)
    save(Snapshots(1), secret, range(100))  # a save that was already under way
    Store.open().close()
    assert_no_trace()
