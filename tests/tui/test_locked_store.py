"""Commands that change a conversation wait while another program has the store locked."""

from contextlib import contextmanager

from llmchat.core.config.options import ModelOptions
from llmchat.core.history.store import Store
from tests.backends.remote.mock import delta
from tests.tui.user import calling, running, stored

WAITING, NOT_DONE = "Waiting for another program", "Gave up the command"


@contextmanager
def locked():
    with Store.open() as other, other.transaction():
        yield


async def waits(user, *keys):
    """Press the keys while the store is locked, and then free it."""
    with locked():
        await user.press(*keys)
        await user.sees(WAITING)
    await user.misses(WAITING)
    await user.rests()
    assert not user.session.failed and NOT_DONE not in user.screen


async def test_each_command_is_carried_out_once_when_the_store_is_free():
    async with running("Bee.", resume=(conversation := stored("q", "Ant.")), options={"max_tokens": 2}) as user:
        await waits(user, "ctrl+r", "x")
        assert user.saved == ["q", "Be"] and user.unsent == "x"
        await waits(user, "backspace", "enter")
        assert user.saved == ["q", "Bee."]
        await waits(user, *"/previous", "enter")
        assert user.saved == ["q", "Ant."]
        await waits(user, "tab", "e", "!", "enter")
        assert user.saved == ["q", "Ant.!"] and len(user.session.chat.branch[-1].siblings) == 3
        await waits(user, *"/tools clock", "enter")
        assert user.store.setup(conversation).options.tool == ("clock",)
        await waits(user, *"/delete", "enter")
        assert user.store.conversations() == []
        await waits(user, *"/undo", "enter")
        assert user.saved == ["q", "Ant.!"]


async def test_a_waiting_command_is_given_up_rather_than_act_on_something_else():
    stored("older", "A.")
    async with running(resume=stored("newer", "B.")) as user:
        for keys in [
            [*"/delete", "enter", "escape"],
            [*"/delete", "enter", *"/raw", "enter"],
            ["ctrl+o", "ctrl+d", "down"],
        ]:
            with locked():
                await user.press(*keys)
                await user.sees(NOT_DONE)
            assert not user.main.waiting.active and len(user.store.conversations()) == 2
            await user.press("escape")
        with locked():
            await user.press("tab", "e", "!", "enter", "?")
            await user.sees(NOT_DONE, "Editing")
        assert user.unsent == "B.!?" and user.saved == ["newer", "B."]


async def test_always_waits_and_answers_only_its_own_question(server):
    server.streams = [calling("calculate", expression="6*7"), calling("current_time")]
    server.stream = [delta("Done."), delta(finish="stop")]
    async with running(model=ModelOptions(server=server.url), options={"tool": ("calculator", "clock")}) as user:
        await user.enter("sum")
        await user.sees("Run calculate?")
        with locked():
            await user.press("down", "enter")
            await user.sees(WAITING, "Run calculate?")
        await user.sees("gave: 42", "Run current_time?")
        assert user.session.chat.allowed_tools == ("calculate",) and not user.main.waiting.active


async def test_a_stop_is_no_error_and_is_saved_later():
    async with running("Once upon") as user:
        user.model.hold_after = 4
        await user.enter("story")
        await user.sees("Once")
        with locked():
            await user.press("escape")
            await user.sees("history locked")
            assert not user.session.failed
        await user.sees("stopped")
        assert user.saved == ["story", "Once"]


async def test_a_dialog_refuses_in_one_line_and_stays_open():
    async with running(resume=stored("q", "A.")) as user:
        await user.say("/tools")
        with locked():
            await user.press("enter")
            await user.sees("Another program keeps", "☐ calculator")
        await user.press("enter")
        await user.sees("☑ calculator")
