"""Which model and options a conversation gets, when a model loads, and what two windows do to each other."""

import json
import os

import pytest

from llmchat.core.config.model_choice import remember_model
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history.store import Store
from tests.scripted import ScriptedModel
from tests.tui.user import running, stored


class Opener:
    def __init__(self):
        self.opened = []

    def __call__(self, options, report, download):
        self.opened.append(options)
        if options.model == "broken":
            raise LlmchatError("broken is no model.")
        return ScriptedModel([f"I am {options.model}."], name=options.model, context=options.context or 4096)

    @property
    def names(self):
        return [options.model for options in self.opened]


async def test_new_conversations_start_from_the_defaults():
    async with running(opener=(opener := Opener())) as user:
        await user.say("/set context 512", "one", "/new", "two")
        assert [options.context for options in opener.opened] == [None, 512, None]
        await user.say("/model other", "/model broken")
        await user.press("ctrl+c")
        await user.say("/new", "three")
        assert user.saved[1] == "I am other."


async def test_reading_an_old_conversation_loads_no_model():
    stored("old", "A.", model=ModelOptions(model="old"))
    remember_model(ModelOptions(model="usual"), app=True)
    async with running(model=ModelOptions(), opener=(opener := Opener())) as user:
        await user.press("ctrl+o", "enter", "tab", "up", "escape")
        await user.sees("○ old  loads when you write")
        await user.say("/new", "hi")
        assert opener.names == ["usual"] and user.saved[1] == "I am usual."
        await user.press("ctrl+o", "down", "enter", "x")
        await user.sees("● old")
        await user.say("!", "/new", "hi")
        assert user.saved[1] == "I am usual."


async def test_the_command_line_holds_for_a_conversation_from_the_list(folder):
    (folder / "m.gguf").touch()
    old = stored("old", "A.", model=ModelOptions(model=str(folder / "m.gguf"), context=9000))
    async with running(model=ModelOptions("m.gguf", threads=1, context=512), opener=(opener := Opener())) as user:
        await user.press("ctrl+o", "enter")
        assert user.store.setup(old).model.context == 9000  # it was only read
        await user.say("more")
        assert opener.opened == [ModelOptions(str(folder / "m.gguf"), threads=1, context=512)]
        await user.say("/set context 600", "/new")
        await user.press("ctrl+o", "enter")
        assert user.session.chat.setup.model.context == 600


async def test_the_next_start_has_the_model_and_its_quant_but_no_other_option():
    opener = Opener()
    async with running(model=ModelOptions("one", quant="q4_0", format="llama2", threads=1), opener=opener):
        pass
    remember_model(ModelOptions("a script's"))
    async with running(model=ModelOptions(), opener=opener):
        assert opener.opened[-1] == ModelOptions("one", quant="q4_0")


async def test_turns_come_back_when_the_context_grows():
    async with running(model=ModelOptions("m", context=128), opener=Opener()) as user:
        await user.say("first " * 6, "second " * 6, "third")
        assert "first" not in user.session.backend.asked[-1][0]
        await user.say("/set context 8192", "fourth")
        assert "first" in user.session.backend.asked[-1][0]


async def test_a_stored_option_with_an_unknown_name_does_no_harm():
    conversation = stored("one", "A.")
    with Store.open() as store:
        setup = {"model": {"model": "scripted"}, "system": None, "options": {"renamed": 1, "top_k": 7}}
        store._database.rows("UPDATE conversations SET setup = ?", [json.dumps(setup)])
    async with running(resume=conversation) as user:
        await user.say("two")
        assert user.model.asked[0][1].top_k == 7
        await user.say("/delete")
        assert user.store.conversations() == []


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
async def test_a_piped_grammar_serves_every_reply():
    out, into = os.pipe()
    os.write(into, b'root ::= "yes"')
    os.close(into)
    async with running(options={"grammar": f"/dev/fd/{out}"}) as user:
        await user.say("one", "two")
        assert user.saved[1::2] == ["yes", "yes"]
    os.close(out)


async def test_an_error_in_reading_ahead_is_reported():
    def fail(*_):
        raise LlmchatError("Too little memory.")

    async with running() as user:
        user.model.prefill = fail
        await user.paste("hi")
        await user.sees("✗ Too little memory.")


async def test_a_stop_takes_back_only_this_windows_messages():
    conversation = stored("one", "A.")
    async with running(resume=conversation) as first:
        first.model.hold_after = 0
        await first.enter("slow")
        await first.until(first.model.holding.is_set)
        async with running("Quick.", resume=conversation) as second:
            await second.say("other")
        await first.press("escape")
        await first.rests()
        assert first.saved[-2:] == ["other", "Quick."] and first.unsent == "slow"


async def test_each_window_keeps_its_own_unsent_text():
    async with running() as first:
        await first.paste("mine")
        await first.until(lambda: first.store._database.rows("SELECT 1 FROM drafts"))
        async with running() as second:
            await second.press("x", "ctrl+c")
    async with running() as third:
        assert third.unsent == "mine"


async def test_compare_keeps_both_replies_and_the_conversations_model():
    async with running(opener=(opener := Opener()), size=(140, 24)) as user:
        await user.say("who?", "/compare other")
        await user.until(
            lambda: any("I am scripted." in row and "│ I am other." in row for row in user.screen.split("\n"))
        )
        await user.pilot.mouse_down(user.main.transcript, (75, 3))
        await user.pilot.mouse_up(user.main.transcript, (100, 4))
        assert user.app.clipboard.endswith("\nI am other.") and "scripted" not in user.app.clipboard
        await user.say("/code")
        await user.sees("That message of other has no code block. /next switches to the other.")
        await user.resize(80, 24)
        await user.misses("I am scripted.")
        await user.say("/previous")
        assert user.saved == ["who?", "I am scripted."]
        await user.say("/compare broken")
        await user.sees("broken is no model.", "‹ 1/2 ›")
        await user.say("/next", "again")
        assert user.saved[1::2] == ["I am other.", "I am scripted."]
        assert opener.names == ["scripted", "other", "broken", "scripted"]
