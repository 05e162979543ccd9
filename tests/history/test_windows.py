"""Several windows on one store."""

import random
import subprocess
from dataclasses import replace

import pytest

from llmchat.core.chat.chat import Chat
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import Settings
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message
from tests.history.helpers import PICTURE, REPORT, chat, contents, python, sql

NOTHING = Message("user")


def typed(text, *attachments):
    return Message.of("user", text, *attachments)


def left_behind(conversation=None):
    """Every draft, as windows that open later and clear each would find them."""
    found = []
    with Store.open() as later:
        while (draft := later.unsent(conversation)).parts:
            found.append(draft)
            later.save_unsent(conversation, NOTHING)
    return found


def test_another_window_neither_shows_nor_clears_a_draft():
    with Store.open() as first, Store.open() as second:
        first.save_unsent(None, typed("mine"))
        assert second.unsent(None) == NOTHING
        second.save_unsent(None, typed("x"))
        second.save_unsent(None, NOTHING)
        assert first.unsent(None) == typed("mine")
    assert left_behind() == [typed("mine")]


def test_two_windows_that_take_up_one_draft_each_keep_their_version():
    with Store.open() as earlier:
        earlier.save_unsent(None, typed("start", PICTURE))
    with Store.open() as first, Store.open() as second:
        assert first.unsent(None) == second.unsent(None) == typed("start", PICTURE)
        first.save_unsent(None, typed("start one", PICTURE))
        second.save_unsent(None, typed("start two", PICTURE))
    assert left_behind() == [typed("start two", PICTURE), typed("start one", PICTURE)]


def test_a_draft_comes_back_once_its_window_is_killed(store):
    code = "Store.open().save_unsent(None, Message.of('user', 'unsent', REPORT)); print(flush=True); input()"
    with python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as window:
        window.stdout.readline()
        assert store.unsent(None) == NOTHING
        window.kill()
    assert left_behind() == [typed("unsent", REPORT)]


def test_a_later_process_with_the_same_id_does_not_hold_a_draft(store):
    store.save_unsent(None, typed("from before the restart"))
    sql("UPDATE drafts SET owner = substr(owner, 1, instr(owner, ' ')) || '1000.0 x'")
    assert left_behind() == [typed("from before the restart")]


def test_typing_does_not_write_the_attachments_again(store):
    store.save_unsent(None, typed("a", REPORT, PICTURE))
    before = sql("SELECT draft FROM draft_attachments")
    store.save_unsent(None, typed("ab", REPORT, PICTURE))
    assert sql("SELECT draft FROM draft_attachments") == before
    store.save_unsent(None, typed("ab", REPORT))
    assert store.unsent(None) == typed("ab", REPORT) and store.is_intact()


@pytest.mark.parametrize("other_follows", [False, True])
def test_retracting_takes_back_only_what_that_window_sent(store, other_follows):
    conversation = chat(store, "Hi", "Hello")
    end = store.branch(conversation)[-1].id
    question = store.append(conversation, end, typed("A asks"))
    reply = store.append(conversation, question, Message("assistant"))
    with Store.open() as other:
        theirs = other.append(conversation, question if other_follows else end, typed("B asks"))
        other.append(conversation, theirs, Message.of("assistant", "B's reply"))
    store.retract(reply)
    store.retract(question)
    assert contents(store, conversation)[2:] == [*(["A asks"] if other_follows else []), "B asks", "B's reply"]
    assert not store.archive(conversation).damaged


def test_only_a_conversation_that_is_empty_for_all_is_discarded(store):
    empty, written, drafted = (store.create(Setup(), "title") for _ in range(3))
    with Store.open() as other:
        other.append(written, None, typed("Hi"))
        other.save_unsent(drafted, typed("Hi"))
        assert [store.discard_if_empty(one) for one in (empty, written, drafted)] == [True, False, False]
    assert store.ids() == [written, drafted]


@pytest.mark.parametrize("allowed_first", [True, False])
def test_an_always_that_one_window_ends_is_over_in_all(store, allowed_first):
    setup = Setup(options=ReplyOptions(tool="calculator"), allowed_tools=("calculate",) if allowed_first else ())
    conversation = chat(store, "Hi", "Hello", setup=setup)
    with Store.open() as other:
        first, second = Chat(store, Settings(), setup, conversation), Chat(other, Settings(), setup, conversation)
        if not allowed_first:
            second.allow("calculate")
        assert first.allowed_tools == second.allowed_tools == ("calculate",)
        first.configure(replace(first.setup, options=ReplyOptions(tool=())))
        second.configure(second.setup)  # as sending does
        assert second.allowed_tools == () and not store.setup(conversation).options.tool


@pytest.mark.parametrize("seed", range(5))
def test_only_the_user_brings_back_an_always_that_has_ended(store, seed):
    rng, allowed = random.Random(seed), set()
    conversation = chat(store, "Hi", "Hello", setup=Setup(options=ReplyOptions(tool="calculator")))
    with Store.open() as other:
        windows = [Chat(each, Settings(), each.setup(conversation), conversation) for each in (store, other)]
        for step in range(60):
            window, name = windows[at := rng.randrange(2)], rng.choice(["calculator", "files"])
            match rng.choice(["always", "switch", "send", "set", "reopen"]):
                case "always":
                    window.allow(name)
                    allowed.add(name)
                case "switch":
                    tools = set(window.options.tool or ()) ^ {name}
                    window.configure(replace(window.setup, options=ReplyOptions(tool=tuple(sorted(tools)))))
                    allowed = allowed if name in tools else set()
                case "send":
                    window.configure(window.setup)
                    window.add(window.branch[-1].id, typed("More"))
                case "set":
                    window.configure(replace(window.setup, system=f"Prompt {step}"))
                case "reopen":
                    windows[at] = Chat(window.store, Settings(), window.store.setup(conversation), conversation)
            assert [set(each.allowed_tools) for each in windows] == [allowed, allowed]


def test_a_window_saves_only_the_settings_that_it_changed(store):
    setup = Setup(ModelOptions(model="a"), "old", ReplyOptions(temp=1, top_k=1, seed=1))
    conversation = chat(store, "Hi", "Hello", setup=setup)
    with Store.open() as other:
        first, second = Chat(store, Settings(), setup, conversation), Chat(other, Settings(), setup, conversation)
        first.configure(Setup(ModelOptions(model="b"), "new", ReplyOptions(temp=0, top_k=1, seed=1)))
        second.configure(replace(setup, options=ReplyOptions(temp=1, top_k=2)))
    assert store.setup(conversation) == Setup(ModelOptions(model="b"), "new", ReplyOptions(temp=0, top_k=2))
