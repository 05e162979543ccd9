"""Replies that go on out of view, queued follow-ups, titles, and a store that another program has locked."""

import threading

from llmchat.core.config.options import ModelOptions
from llmchat.core.engine.resume import Snapshots
from llmchat.core.errors import LlmchatError
from llmchat.core.history.database import Database
from llmchat.core.history.store import Store
from llmchat.tui.session import open_conversation, session
from tests.backends.remote.mock import delta
from tests.history.helpers import stored_bytes
from tests.scripted import ScriptedModel
from tests.tui.user import calling, running, stored

STORY = "Once upon a time there was a llama."


def texts(store, conversation):
    return [node.message.text for node in store.branch(conversation)]


async def begin_story(user, words="Once"):
    """Return its conversation's id. The reply is held after those words."""
    user.model.hold_after = len(words)
    await user.enter("story")
    await user.sees(words)
    await user.until(user.model.holding.is_set)
    return user.session.chat.id


async def test_a_reply_goes_on_out_of_view_and_is_marked_until_it_is_read():
    async with running(STORY, "Four.") as user:
        story = await begin_story(user)
        signals = user.session.current.reply.signals
        await user.press("ctrl+n")
        await user.enter("sum")
        await user.sees("Four.", "1 writing")
        assert signals.background.is_set()
        await user.until(lambda: texts(user.store, story) == ["story", "Once"])
        await user.press("ctrl+o")
        await user.sees("● writing")
        user.model.release.set()
        await user.sees("● unread")
        assert texts(user.store, story) == ["story", STORY] and STORY not in user.screen
        await user.press("down", "enter")
        await user.sees(STORY)
        assert "unread" not in user.screen and user.session.marks == {}


async def test_coming_back_shows_the_same_reply_and_escape_stops_only_the_one_in_view():
    async with running(STORY) as user:
        await begin_story(user)
        await user.press("ctrl+n", "escape", "ctrl+o", "enter")
        await user.sees("Once", "Esc stop")
        assert not user.session.current.reply.signals.background.is_set()
        user.model.release.set()
        await user.rests()
        assert user.saved == ["story", STORY] and len(user.model.asked) == 1


async def test_a_failure_out_of_view_keeps_the_question_and_is_told_in_its_conversation():
    async with running() as user:
        user.model.hold_after, user.model.fail_after = 0, (1, LlmchatError("Too little memory."))
        await user.enter("story")
        await user.until(user.model.holding.is_set)
        await user.press("ctrl+n")
        user.model.release.set()
        await user.sees("1 failed")
        assert "Too little" not in user.screen
        await user.press("ctrl+o", "enter")
        await user.sees("Too little memory.", "story")


async def test_a_call_out_of_view_waits_for_permission_in_its_own_conversation(server):
    server.streams, server.stream = [calling("calculate", expression="6*7")], [delta("Done."), delta(finish="stop")]
    async with running(model=ModelOptions(server=server.url), options={"tool": "calculator"}) as user:
        await user.press(*"sum", "enter", "ctrl+n")
        await user.sees("1 asks you")
        await user.press("enter", "ctrl+o", "enter", "enter")
        await user.sees("Run calculate?", "Choose an answer")
        await user.press("down", "enter")
        await user.sees("gave: 42", "Done.")


async def test_quitting_keeps_every_reply_and_queue_and_names_what_was_stopped():
    async with running(STORY) as user:
        story = await begin_story(user)
        await user.enter("and then?")
        await user.press("ctrl+n")
    assert [chat.id for chat in user.session.stopped_at_quit] == [story]
    async with running(resume=story) as user:
        await user.sees("stopped")
        assert user.saved == ["story", "Once"] and user.unsent == "and then?"


async def test_deleting_a_conversation_stops_its_reply_out_of_view():
    async with running(STORY) as user:
        story = await begin_story(user)
        await user.press("ctrl+n", "ctrl+o", "ctrl+d")
        await user.rests()
        assert user.store.conversations() == [] and user.session.background == [] and not user.session.failed
        await user.press("ctrl+z")
        assert texts(user.store, story) == ["story", "Once"]


def two_models():
    models = {name: ScriptedModel([reply], name=name) for name, reply in [("scripted", STORY), ("other", "Other.")]}
    return models["scripted"], lambda options, *_: models[options.model]


async def test_a_change_of_model_asks_before_it_ends_a_reply():
    first, opener = two_models()
    async with running(opener=opener) as user:
        user.model = first
        story = await begin_story(user)
        await user.press("ctrl+n")
        await user.enter("/model other")
        await user.sees("stops the reply that is being written in “story”")
        await user.press("enter")
        assert user.session.replying and user.session.chat.setup.model.model == "scripted"
        await user.misses("Change the model?")
        await user.enter("/model other")
        await user.sees("Change the model?")
        await user.press("down", "enter")
        await user.say("hi")
        assert texts(user.store, story) == ["story", "Once"] and user.saved == ["hi", "Other."]


async def test_a_message_for_another_model_waits_for_the_reply_that_has_the_loaded_one():
    older, (first, opener) = stored("q", "A.", model=ModelOptions("other")), two_models()
    async with running(opener=opener, model=ModelOptions(), resume=stored("p", "B.")) as user:
        user.model = first
        story = await begin_story(user)
        user.main.attempt(lambda: user.main.go_to(older))
        await user.enter("more")
        await user.sees("waiting for another model's reply")
        first.release.set()
        await user.sees("Other.")
        assert texts(user.store, story)[-1] == STORY


async def test_follow_ups_are_shown_saved_editable_and_sent_in_order():
    async with running(STORY, "Two.", "Three.") as user:
        story = await begin_story(user)
        await user.enter("second")
        await user.enter("//new")
        await user.sees("2 messages queued", "↳ second")
        with Store.open() as other:  # which is what a crash would leave
            assert [message.text for message in other.archive(story).unsent] == ["second\n\n//new"]
        await user.press("up")
        assert user.unsent == "//new"
        await user.press(*" one", "enter", "x", "ctrl+n")
        user.model.release.set()
        await user.rests()
        assert texts(user.store, story) == ["story", STORY, "second", "Two.", "/new one", "Three."]
        assert user.store.unsent(story).text == "x"


async def test_a_message_leaves_the_stored_draft_in_the_moment_that_it_is_stored(monkeypatch):
    left_by_a_kill, begin = [], open_conversation.StreamingReply

    def begin_and_look(*arguments):
        with Store.open() as other:
            drafts = other.new_unsent() + other.archive(1).unsent
            left_by_a_kill.append((texts(other, 1)[-2], [draft.text for draft in drafts]))
        return begin(*arguments)

    monkeypatch.setattr(open_conversation, "StreamingReply", begin_and_look)
    async with running(STORY) as user:
        await user.paste("a ")
        await user.until(user.store.new_unsent)
        await begin_story(user)
        await user.enter("second")
        await user.enter("third")
        user.model.release.set()
        await user.rests()
        await user.say("/edit")
        await user.until(lambda: user.store.archive(1).unsent)
        await user.say("!")
    assert left_by_a_kill == [("a story", []), ("second", ["third"]), ("third", []), ("third!", [])]


async def test_a_stop_or_a_failure_returns_the_queue_to_the_composer():
    async with running(STORY) as user:
        await begin_story(user)
        await user.enter("second")
        await user.press("x", "escape")
        await user.rests()
        assert user.unsent == "second\n\nx" and user.saved == ["story", "Once"]
        await user.press("ctrl+c", "ctrl+n")
        user.model.fail_after = 6, LlmchatError("Broken.")
        await begin_story(user)
        await user.enter("third")
        user.model.release.set()
        await user.sees("Broken.")
        assert user.unsent == "third" and len(user.saved) == 2


class Titling(ScriptedModel):
    """Answers a request that has a start with a title, and holds that after `hold_title` pieces."""

    hold_title = None

    def reply(self, request, signals, prompt=None):
        if request.start:
            self._last, self.hold_after, self.hold_title = b'Title: "Llama tales" and more', self.hold_title, None
        return super().reply(request, signals, prompt)


async def test_the_idle_model_titles_a_new_conversation_from_its_cache():
    model = Titling([STORY])
    async with running(opener=lambda *_: model, titles=True, system="Rules. " * 200) as user:
        await user.say("hi")
        assert len(model.asked) == 1
        await user.say("a story of a llama")
        await user.sees("llmchat  Llama tales")
        assert [hit.conversation.title for hit in user.store.search("tales")] == ["Llama tales"]
        assert model.engine.fed < 1.3 * len(model.asked[0][0])  # the system prompt was read only once
        await user.say("more")
        await user.rests()
        assert len(model.asked) == 4 and "Title" not in model.asked[3][0] and user.saved[4:] == ["more", STORY]


async def test_a_title_gives_way_to_a_reply_and_never_replaces_the_users():
    model = Titling([STORY])
    async with running(opener=lambda *_: model, titles=True) as user:
        model.hold_title = 1
        await user.enter("a story of a llama")
        await user.until(model.holding.is_set)
        model.hold_title = 1
        await user.enter("more")
        await user.until(lambda: len(model.asked) == 4 and model.holding.is_set())
        assert user.saved == ["a story of a llama", STORY, "more", STORY]
        with Store.open() as other:
            other.rename(user.session.chat.id, "Mine")
        model.release.set()
        await user.rests()
        assert user.store.conversation().title == "Mine"


async def test_a_title_writes_no_resume_file_and_is_no_part_of_one(monkeypatch):
    model, written = Titling([STORY], resume_cache_gb=1), []
    monkeypatch.setattr(
        Snapshots, "save", lambda _, name, engine, tokens: written.append((name, bytes(t % 256 for t in tokens)))
    )
    async with running(opener=lambda *_: model, titles=True) as user:
        user.model, model.hold_after = model, 1
        await user.enter("a story of a llama")
        await user.until(model.holding.is_set)
        story = user.session.chat.id
        await user.press("ctrl+n")
        await user.enter("hi")
        await user.sees(STORY)
        model.release.set()
        await user.until(lambda: user.store.conversation(story).title == "Llama tales")
        assert story + 1 not in dict(written)  # a reply in view would have had to wait for that
    assert written and not any(b"Write a title" in text for _, text in written)


async def test_a_server_is_not_asked_for_a_title(server):
    async with running(model=ModelOptions(server=server.url), titles=True) as user:
        await user.say("a story of a llama")
        await user.rests()
        assert "title" not in repr(server.requests) and user.session.chat.title == "a story of a llama"


async def test_with_the_store_locked_keys_work_and_everything_is_saved_afterwards():
    older = stored("q", "A.")
    async with running(STORY, "Two.") as user:
        story = await begin_story(user)
        with Store.open() as other, other.transaction():
            user.model.release.set()
            await user.sees(STORY, "history locked")
            await user.enter("/pin")
            await user.sees("saved as soon as it is free")
            await user.enter("/rename Llamas")
            await user.enter("/set temp 0.25")
            await user.press("x", "ctrl+n")
            await user.enter("sum")
            await user.sees("waiting for another program")
            user.main.attempt(lambda: user.main.go_to(older))
            await user.press("y")
        await user.sees("2 unread")
        await user.until(lambda: user.store.setup(story).options.temp == 0.25)
        assert user.store.conversation(story).pinned and user.store.conversation(story).title == "Llamas"
        assert texts(user.store, story) == ["story", STORY] and texts(user.store, story + 1) == ["sum", "Two."]
        await user.until(lambda: [user.store.unsent(each).text for each in (story, older, None)] == ["x", "y", ""])


async def test_leaving_a_temporary_chat_ends_its_reply_and_stores_nothing():
    async with running(STORY, "Four.") as user:
        await user.say("/temporary")
        await begin_story(user)
        await user.enter("a secret")
        await user.press("ctrl+n", "ctrl+z")
        await user.rests()
        assert not user.session.replying and user.unsent == "" and user.session.background == []
        await user.say("sum")
        assert user.saved == ["sum", "Four."] and user.store.recent_prompts() == ["sum"]
        assert user.store.new_unsent() == []


async def test_a_change_that_waits_for_the_store_is_made_at_quitting():
    older = stored("q", "A.")
    async with running(resume=older) as user:
        with Store.open() as other, other.transaction():
            await user.enter("/pin")
            await user.press("ctrl+q")
            await user.until(lambda: "again to quit without saving" in user.session.notice)
        user.session.save_all()
        assert user.store.conversation(older).pinned


async def test_a_conversation_that_another_window_deletes_stops_its_reply_and_loses_its_mark():
    async with running(STORY) as user:
        story = await begin_story(user)
        await user.enter("and then?")
        await user.press("ctrl+n")
        with Store.open() as other:
            other.delete(story)
        await user.press("x")
        await user.until(lambda: user.idle and not user.session.background)
        assert len(user.model.asked) == 1 and user.store.conversations() == [] and not user.session.failed


async def test_a_larger_store_is_wiped_off_the_apps_thread(monkeypatch):
    threads, scrub = [], Database.scrub
    doomed = stored("wombats", "A.")
    monkeypatch.setattr(session, "INSTANT_SCRUB", 1)
    monkeypatch.setattr(Database, "scrub", lambda self: (threads.append(threading.current_thread()), scrub(self)))
    async with running(resume=doomed) as user:
        await user.say("/delete")
        assert threads and threading.current_thread() not in threads and b"wombats" not in stored_bytes()
