"""The conversation tree, and what else the store keeps."""

import random

import pytest

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import ReplyRecord, Setup, dropped_before, prompt_messages
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import File, Message
from tests.history.helpers import EVERY_PART, HOSTILE, branching, chat, contents, messages, with_every_part


def test_a_branch_is_as_it_was_last_seen(store):
    conversation = branching(store)
    branch = store.branch(conversation)
    assert [node.message.text for node in branch[2:]] == ["Born when?", "In 1879"]
    assert [len(node.siblings) for node in branch] == [1, 1, 2, 1]
    assert dropped_before(branch) == 0
    store.select(branch[2].siblings[0])
    with Store.open() as again:
        assert contents(again, conversation)[2:] == ["Born where?", "In Ulm."]
        assert dropped_before(again.branch(conversation)) == 2


@pytest.mark.parametrize("seed", range(5))
def test_random_edits_match_a_plain_tree(seed):
    rng, store = random.Random(seed), Store.temporary()
    conversation, parents, shown = store.create(Setup()), {}, {}
    for _ in range(150):
        target = rng.choice([None, *parents])
        if target and rng.random() < 0.2:
            store.retract(target)
            if target not in parents.values():
                parent = parents.pop(target)
                if shown[parent] == target:
                    shown[parent] = max((m for m, p in parents.items() if p == parent), default=None)
        else:
            if target and rng.random() < 0.5:
                store.select(target)
            else:
                added = store.append(conversation, target, Message.of("user", "x"))
                parents[added], target = target, added
            while target:
                shown[parents[target]] = target
                target = parents[target]
        expected, at = [], None
        while at := shown.get(at):
            expected.append((at, [m for m, p in parents.items() if p == parents[at]]))
        assert [(node.id, node.siblings) for node in store.branch(conversation)] == expected


def test_a_reply_is_saved_as_it_grows(store):
    conversation = chat(store, "Hi")
    question = store.branch(conversation)[0].id
    reply = store.append(conversation, question, Message.of("assistant", ""), ReplyRecord("m"))
    store.update(reply, Message.of("assistant", "Hel"))
    with Store.open() as other:
        node = other.branch(conversation)[1]
        assert (node.message.text, node.reply) == ("Hel", ReplyRecord("m"))
        store.update(reply, Message.of("assistant", "Hello"), ReplyRecord("m", seed=3, stop_reason="eos", ids=[5, 2]))
        assert other.branch(conversation)[1].reply.ids == [5, 2]
        assert prompt_messages("S", other.branch(conversation)) == [
            Message.of("system", "S"),
            Message.of("user", "Hi"),
            Message.of("assistant", "Hello"),
        ]


def test_a_setup_finds_its_files_from_another_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.gguf").touch()
    conversation = store.create(Setup())
    store.configure(conversation, Setup(ModelOptions(model="m.gguf", format="chatml"), "S", ReplyOptions(stop="x")))
    model = ModelOptions(model=str(tmp_path / "m.gguf"), format="chatml")
    assert store.setup(conversation) == Setup(model, "S", ReplyOptions(stop=["x"]))


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("  Two\nlines ", "Two lines"),
        ("word " * 50, "word " * 39 + "word…"),
        (Message.of("user", "Explain this", File.of("a.py", "print()")), "Explain this"),
        (Message.of("user", "", File.of("a.py", ""), File.of("b.py", "")), "a.py, b.py"),
        (HOSTILE, "[/old] List<String> ]0;x <script>alert(1)</script> 2J"),
    ],
)
def test_the_first_message_gives_the_title(store, message, title):
    assert store.conversation(chat(store, message, "reply", "later")).title == title


def test_text_is_kept_exactly(store):
    texts = [HOSTILE, "nul \0 inside", "'; DROP TABLE messages; --", "\r\n 🦙"]
    assert contents(store, chat(store, *texts)) == texts


def test_a_lone_surrogate_is_refused_and_the_store_goes_on(store):
    conversation = chat(store, "Hi")
    with pytest.raises(LlmchatError, match="not valid Unicode"):
        store.append(conversation, None, Message.of("user", "caf\udce9"))
    assert contents(store, conversation) == ["Hi"]


def test_the_newest_is_the_one_last_written_to(store):
    old, new = chat(store, "a"), chat(store, "b")
    assert store.conversation().id == new
    store.append(old, None, Message.of("user", "c"))
    assert [c.id for c in store.conversations()] == [old, new]


def test_pinned_conversations_are_listed_first(store):
    old, new = chat(store, "a"), chat(store, "b")
    store.pin(old, True)
    assert [(one.id, one.pinned) for one in store.conversations()] == [(old, True), (new, False)]
    assert store.conversation().id == new
    store.pin(store.undelete(store.delete(old)), False)
    assert [one.id for one in store.conversations()] == [new, old]


def test_every_part_is_kept_and_found(store):
    conversation = with_every_part(store)
    assert messages(store, conversation) == EVERY_PART
    assert all(store.search(word)[0].excerpt for word in ("turnover", "report.pdf", "dot.png", "should", "overflow"))


def test_undo_brings_everything_back(store):
    conversation = branching(store)
    store.save_unsent(conversation, Message.of("user", "unsent"))
    before = store.archive(conversation)
    archive = store.delete(conversation)
    assert chat(store, "meanwhile") != conversation
    assert store.search("Ulm") == []
    assert store.undelete(archive) == conversation
    assert store.archive(conversation) == before
    assert len(store.search("Ulm")) == 1


def test_writing_to_what_another_window_deleted(store):
    conversation = chat(store, "Hi")
    message = store.branch(conversation)[0].id
    with Store.open() as other:
        other.delete(conversation)
    with pytest.raises(LlmchatError, match="deleted"):
        store.update(message, Message.of("assistant", "more"))
    store.save_unsent(conversation, Message.of("user", "orphan"))
    assert store.unsent(conversation).text == ""


def test_drafts_prompts_and_preferences_survive_a_restart():
    with Store.open() as store:
        conversation = chat(store, "one", "r", Message.of("user", "two", File.of("f", "body")), "r", "one")
        store.save_unsent(None, Message.of("user", "new"))
        store.save_unsent(conversation, Message.of("user", "old"))
        for name, text in [("poet", "Rhyme."), ("Coder", "Be exact."), ("gone", "x"), ("gone", "")]:
            store.save_system_prompt(name, text)
        store.save_preference("theme", "light")
    with Store.open() as store:
        assert (store.unsent(None).text, store.unsent(conversation).text) == ("new", "old")
        assert store.recent_prompts() == ["one", "two"]
        assert list(store.system_prompts().items()) == [("Coder", "Be exact."), ("poet", "Rhyme.")]
        assert store.preferences() == {"theme": "light"}


def test_two_windows_keep_a_draft_each():
    store = Store.open()
    with Store.open() as other:
        for text in ("mi", "mine"):
            store.save_unsent(None, Message.of("user", text))
            other.save_unsent(None, Message.of("user", f"not {text}"))
        other.save_unsent(None, Message.of("user", ""))  # it was sent
    store.close()
    with Store.open() as later:
        assert later.unsent(None).text == "mine"
        later.save_unsent(None, Message.of("user", ""))
        assert later.unsent(None).text == ""


def test_a_temporary_chat_writes_no_file():
    with Store.temporary() as store:
        conversation = branching(store)
        store.save_unsent(conversation, Message.of("user", "secret"))
        store.delete(conversation)
    assert not data_folder().exists()
