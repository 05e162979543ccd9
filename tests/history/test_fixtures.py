"""Stores and exports of every format version still open. A new version adds its files; no file is ever remade."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history import export, importer, schema
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.history.writers import json_export
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import File, Message
from tests.history.helpers import EVERY_PART, HOSTILE, PICTURE, chat, contents, messages
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


def assert_branching(store, conversation):
    assert contents(store, conversation) == ["Who was 爱因斯坦?", "A physicist.", "Born when?", "In 1879"]
    first = store.branch(conversation)[1].reply
    assert (first.seed, first.ids, first.stop_reason, first.options) == (7, [49, 22, 2], "eos", {"temp": 0.3})
    setup = store.setup(conversation)
    assert (setup.system, setup.options) == ("Be brief.", ReplyOptions(temp=0.3, stop=["END"]))
    document = json.loads(export.render(store.archive(conversation), "json"))
    assert document["model"] == {"model": "owner/repo", "context": 512}
    store.select(store.branch(conversation)[2].siblings[0])
    assert contents(store, conversation)[2:] == ["Born where?", "In Ulm."]
    assert len(store.branch(conversation)[3].siblings) == 2


def tables(path):
    with closing(sqlite3.connect(path)) as db:
        return sorted(db.execute("SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'search_%'"))


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
def test_a_store(version, tmp_path):
    data_folder().mkdir()
    shutil.copy(FIXTURES / f"store-{version}.db", data_folder() / "history.db")
    with Store.open() as store, Store(tmp_path / "new.db") as new:
        assert_branching(store, 1)
        assert_branching(store, 3)  # imported
        question, answer = store.branch(2)
        assert question.message == Message.of("user", "Summarise this.", File.of("notes.txt", "Café 🦙"))
        assert (answer.message.text, answer.reply.stop_reason) == (HOSTILE, None)
        assert store.setup(2) == Setup(ModelOptions(server="http://localhost:8080", model="big"))
        assert [hit.conversation.title for hit in store.search("cafe 🦙")] == ["Notes"]
        assert len(store.search("因斯 ulm")) == 2
        assert (store.unsent(1).text, store.unsent(None).text) == ("And died?", "Not sent")
        assert (store.system_prompts(), store.preferences()) == ({"poet": "Rhyme."}, {"theme": "light"})
        assert store.is_intact() and not any(store.archive(number).damaged for number in store.ids())
        if version >= 2:
            assert (messages(store, 5), store.setup(5).allowed_tools) == (EVERY_PART, ("add",))
            assert store.unsent(5) == Message.of("user", "And this?", PICTURE) and store.conversation(5).pinned
        assert chat(store, "Hi") == (5 if version == 1 else 6)  # 4 was deleted
        assert tables(store.path) == tables(new.path)  # so no released step was edited


@pytest.mark.parametrize("version", range(1, json_export.VERSION + 1))
def test_an_export(version, store):
    assert_branching(store, importer.import_file(store, FIXTURES / f"export-{version}.json").added[0])


@pytest.mark.parametrize("version", range(2, json_export.VERSION + 1))
def test_a_backup(version, store):
    assert importer.import_file(store, FIXTURES / f"backup-{version}.json").added == [1, 2, 3, 4]
    assert_branching(store, 1)
    assert messages(store, 4) == EVERY_PART
    assert (store.unsent(4), store.unsent(None).text) == (Message.of("user", "And this?", PICTURE), "Not sent")
    assert store.system_prompts() == {"poet": "Rhyme."}


@pytest.mark.parametrize("release", sorted(path.name for path in (FIXTURES / "releases").iterdir()))
def test_what_a_release_wrote_opens_whole(release, tmp_path):
    """Each folder holds a store that the release wrote, and the release's own JSON export of each conversation."""
    folder = FIXTURES / "releases" / release
    with Store(Path(shutil.copy(folder / "history.db", tmp_path))) as store, Store.temporary() as imports:
        assert store.is_intact() and store.ids() == [int(path.stem) for path in sorted(folder.glob("*.json"))] != []
        for number in store.ids():
            exported_then = json.loads((folder / f"{number}.json").read_bytes())
            (copy,) = importer.import_file(imports, folder / f"{number}.json").added
            for archive in store.archive(number), imports.archive(copy):
                assert not archive.damaged
                assert_holds(
                    json.loads(export.render(archive, "json")), exported_then | {"version": json_export.VERSION}
                )


def assert_holds(now, then):
    """Later versions may add fields, but every value must still be there."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then
