"""Sending, stopping, continuing and branching."""

from llmchat.core.errors import LlmchatError
from llmchat.core.history.store import Store
from tests.tui.user import running, stored

STORY = "Once upon a time there was a llama."


async def test_two_turns_are_shown_saved_and_measured():
    async with running("First.", "Second.", system="Be brief.") as user:
        await user.say("one", "two")
        await user.sees("Be brief.", "First.", "Second.", "8 tokens ·", "tok/s")
        assert user.saved == ["one", "First.", "two", "Second."] and user.unsent == ""
        assert user.prompt == (
            "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\none<|im_end|>\n<|im_start|>assistant\n"
            "First.<|im_end|>\n<|im_start|>user\ntwo<|im_end|>\n<|im_start|>assistant\n"
        )


async def test_stop_keeps_the_part_and_continue_extends_it():
    async with running(STORY) as user:
        user.model.hold_after = 9
        await user.enter("story")
        await user.sees("Once upon", "Esc stop")
        await user.press("escape")
        await user.sees("stopped", "Enter continue")
        assert user.saved == ["story", "Once upon"]
        await user.press("enter")
        await user.rests()
        assert user.saved == ["story", STORY] and "stopped" not in user.screen


async def test_a_new_message_right_after_a_stop():
    async with running(STORY, "Next.") as user:
        for key in ("escape", "ctrl+c"):
            user.model.replies, user.model.hold_after = [STORY, "Next."], 4
            await user.enter("story")
            await user.until(lambda: user.session.chat.branch[-1].message.text == "Once")
            await user.press(key, "x", "enter")
            await user.rests()
            assert user.saved[-4:] == ["story", "Once", "x", "Next."]
            assert user.model.tokenizer.spell(user.model.engine.tokens).startswith(user.prompt + "Next.")


async def test_a_stop_before_the_first_word_gives_the_message_back():
    async with running() as user:
        user.model.hold_after = 0
        await user.enter("never mind")
        await user.until(user.model.holding.is_set)
        await user.press("escape")
        await user.rests()
        assert user.unsent == "never mind" and user.store.conversations() == []
        await user.press("enter")
        await user.sees("Hello.")


async def test_a_failure_keeps_what_came_or_gives_the_message_back():
    async with running(STORY) as user:
        user.model.fail_after = 0, LlmchatError("Too little memory: 2 GB needed, 1 GB free.")
        await user.say("story")
        await user.sees("2 GB needed, 1 GB free")
        assert user.unsent == "story"
        user.model.fail_after = 4, ZeroDivisionError()
        await user.press("enter")
        await user.sees("Internal error", "interrupted")
        assert user.saved == ["story", "Once"]


async def test_a_cut_reply_says_why():
    async with running(STORY, options={"max_tokens": 4}) as user:
        await user.say("story")
        await user.sees("reached max-tokens")
        await user.press("enter")
        await user.rests()
        assert user.saved == ["story", "Once upo"]
    async with running(STORY * 9, context=64) as user:
        await user.say("story")
        await user.sees("the context is full")
        await user.press("enter")
        await user.rests()
        assert len(user.saved) == 2 and STORY.startswith(user.saved[1][:20])


async def test_stop_strings():
    async with running("ok THE END x", "C#", options={"stop": ["THE END", "###"]}) as user:
        await user.say("a", "b")
        await user.sees("ended at a stop string")
        assert user.saved == ["a", "ok ", "b", "C#"]


async def test_regenerate_makes_branches():
    async with running("Ant.", "Bee.", "Cat.") as user:
        await user.say("animal", "/retry")
        await user.press("ctrl+r")
        await user.sees("Cat.", "‹ 3/3 ›")
        await user.rests()
        await user.press("tab", "left")
        await user.sees("Bee.", "‹ 2/3 ›")
        await user.press("escape")
        await user.say("more")
        assert "Bee." in user.prompt and "Cat." not in user.prompt
        nodes = user.store.archive(user.session.chat.id).nodes
        assert len({node.reply.seed for node in nodes if node.reply}) == 4


async def test_editing_an_earlier_message_keeps_both_branches_and_the_unsent_text():
    async with running("New.", resume=stored("one", "A.", "two", "B.")) as user:
        await user.paste("unsent")
        await user.press("tab", "up", "up", "up", "e")
        await user.sees("Editing")
        assert user.unsent == "one"
        await user.press("escape")
        assert user.unsent == "unsent"
        await user.press("tab", "home", "up", "up", "up", "e", "!", "enter")
        await user.sees("New.", "‹ 2/2 ›")
        await user.rests()
        assert user.saved == ["one!", "New."] and user.unsent == "unsent"
        await user.press("tab", "up", "left")
        assert user.saved == ["one", "A.", "two", "B."]


async def test_editing_a_reply_asks_nothing_of_the_model():
    async with running(resume=stored("one", "A")) as user:
        await user.press("tab", "e", "h", "enter")
        await user.sees("‹ 2/2 ›")
        assert user.saved == ["one", "Ah"] and user.model.asked == []


async def test_enter_goes_on_with_a_cut_reply_that_was_edited():
    async with running(STORY, options={"max_tokens": 4}) as user:
        await user.say("story")
        await user.press("tab", "e", "backspace", "E", "enter")
        await user.say("")
        assert user.saved == ["story", "OncE upo"]


async def test_a_temporary_chat_stores_nothing(tmp_path):
    async with running("Zanzibar " * 20) as user:
        await user.say("/temporary", "Xylophone " * 10)
        await user.paste("Quokka")
        await user.sees("nothing is stored", "Zanzibar")
        await user.rests()
        await user.press("ctrl+n")
        await user.say("hi")
    files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    kept = b"".join(path.read_bytes() for path in files).replace(b"\0", b"").lower()
    assert b"xylophone" not in kept and b"quokka" not in kept
    with Store.open() as store:
        assert [each.title for each in store.conversations()] == ["hi"]


async def test_a_full_disk_is_reported_and_loses_nothing():
    async with running(resume=stored("one", "A."), context=2**16) as user:
        user.store._database.rows("PRAGMA max_page_count = 1")  # no larger than it is
        await user.say("long " * 4000)
        await user.until(lambda: "disk is full" in user.session.notice)
        assert user.unsent == "long " * 4000 and user.saved == ["one", "A."]
        await user.press("ctrl+q")
        await user.until(lambda: "again to quit" in user.session.notice)
        user.store._database.rows("PRAGMA max_page_count = 100000")
        await user.press("enter")
        await user.rests()
        assert user.saved[2:] == ["long " * 4000, "Hello."]


async def test_a_conversation_deleted_in_another_window():
    async with running(STORY, resume=stored("one", "A.")) as user:
        user.model.hold_after = 4
        await user.enter("two")
        await user.sees("Once")
        with Store.open() as other:
            other.delete(user.session.chat.id)
        user.model.release.set()
        await user.sees("deleted in another window")
        await user.say("three")
        assert user.unsent == "three"
        await user.press("ctrl+n")
        assert user.unsent == "three"
        await user.say("!")
        assert user.saved == ["three!", STORY]
