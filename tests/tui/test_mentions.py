"""Only a mention that was typed attaches its file, and it shows before Enter."""

import random

import pytest

from tests.tui.user import running, stored

PASTED = "Setup is in @.env as usual."


@pytest.fixture(autouse=True)
def files(folder):
    (folder / ".env").write_text("SECRET")
    (folder / "notes.md").write_text("NOTES")


async def sent(user):
    """The files whose text the model gets on Enter."""
    asked = len(user.model.asked)
    await user.press("enter")
    await user.until(lambda: len(user.model.asked) > asked and user.idle)
    return [word for word in ("SECRET", "NOTES") if word in user.prompt]


async def test_a_pasted_mention_stays_text_beside_a_typed_one():
    async with running() as user:
        await user.press(*"@notes.md ", "home")
        await user.paste("@.env\n" + PASTED + " ")
        await user.sees("+ notes.md on Enter", "@.env is only text")
        assert await sent(user) == ["NOTES"] and PASTED in user.prompt


async def test_typing_around_a_pasted_mention_does_not_attach_it_but_typing_its_sign_does():
    async with running() as user:
        await user.paste("`@.envy`")
        await user.press("backspace", "backspace", *", ok", "home", "delete", "ctrl+z", "ctrl+y")
        assert user.unsent == "@.env, ok" and await sent(user) == []
        await user.paste("@.env ok")
        await user.press("home", "shift+right", "@")
        await user.sees("+ .env on Enter")
        assert await sent(user) == ["SECRET"]


async def test_a_mention_that_was_typed_and_deleted_is_not_revived_by_a_paste():
    async with running() as user:
        await user.press(*"@.env", *["backspace"] * 5)
        await user.paste("@.env")
        assert await sent(user) == []


async def test_the_apps_own_clipboard_is_a_paste_too():
    async with running() as user:
        user.app.copy_to_clipboard(PASTED)
        await user.press("ctrl+v")
        assert user.unsent == PASTED and await sent(user) == []


async def test_a_typed_sign_takes_a_completed_or_pasted_name():
    async with running() as user:
        await user.press(*"See @no", "tab", " ", "@")
        await user.paste(".env")
        await user.sees("+ notes.md, .env on Enter")
        assert await sent(user) == ["SECRET", "NOTES"]


async def test_recalled_edited_and_restored_text_attaches_nothing():
    conversation = stored(PASTED, "Yes.")
    async with running(resume=conversation) as user:
        await user.press("up")
        assert user.unsent == PASTED and await sent(user) == []
        await user.say("/edit")
        await user.press(*" And @notes.md")
        assert await sent(user) == ["NOTES"]
        await user.say("/new")
        await user.press("up")
        await user.sees("is only text")
        assert user.unsent.endswith("@notes.md") and await sent(user) == []
        await user.paste(PASTED)
        draft = user.session.chat.id
    async with running(resume=draft) as user:
        await user.sees("@.env is only text")
        assert await sent(user) == []


async def test_a_typed_mention_outlasts_recall_clearing_and_the_editor_which_adds_none(monkeypatch):
    async with running(resume=stored("Earlier", "Yes.")) as user:
        monkeypatch.setattr(user.main.editor, "edit", lambda app, text, secret: f"{PASTED}\n{text}")
        await user.press(*"See @notes.md ", "up")
        assert user.unsent == "Earlier" and "on Enter" not in user.screen
        await user.press("down", "ctrl+c", "ctrl+z", "ctrl+g")
        assert user.unsent == f"{PASTED}\nSee @notes.md " and await sent(user) == ["NOTES"]


async def test_no_run_of_edits_makes_a_pasted_sign_a_typed_one():
    """Each sign is followed by a letter that tells where it came from, and they are moved over and deleted as one."""
    rng = random.Random(0)
    steps = [["left"] * 2, ["right"] * 2, ["backspace"] * 2, ["delete"] * 2, "@t", "@t", "  "]
    steps += [["shift+left"] * 4 + [*"@t"]]
    async with running() as user:
        for _ in range(120):
            if rng.random() < 0.25:
                await user.paste(rng.choice(["@p", "@p\n\n@p", "é "]))
            else:
                await user.press(*rng.choice(steps))
            typed = {at for at in range(len(user.unsent)) if user.unsent.startswith("@t", at)}
            assert user.main.composer.typed_signs.offsets == typed
