"""The composer: keys, paste, recall, unsent text, attachments and slash commands."""

import os

import pytest
from textual.widgets import TextArea

from llmchat.tui.commands.command import key_label
from llmchat.tui.commands.table import COMMANDS, NAMED
from tests.support import ROOT
from tests.tui.user import running, stored


async def test_lines_and_a_burst_of_keys_stay_in_order():
    async with running() as user:
        await user.press(*"ax", "backspace", "ctrl+j", *"c", "left", "b", "end", "shift+enter", "d", "enter", "e")
        await user.rests()
        assert user.saved == ["a\nbc\nd", "Hello."] and user.unsent == "e"
        await user.press("ctrl+p", *"renam", "enter", *"Abx", "backspace", "enter", "f")
        assert user.session.chat.title == "Ab" and user.unsent == "ef"


async def test_a_paste_never_sends_and_holds_no_control_characters():
    async with running(resume=stored("one", "A.")) as user:
        await user.press("tab")
        await user.paste("red\r\ntwo\x1b]0;x\x07\r")
        await user.rests()
        assert user.unsent == "red\ntwo]0;x\n" and user.model.asked == []


async def test_a_long_paste_leaves_no_dead_rows():
    async with running(resume=stored("one", "A.\n" * 30)) as user:
        await user.paste("line\n" * 30)
        await user.rests()
        rows = user.screen.splitlines()
        top = next(y for y, row in enumerate(rows) if row.startswith("╭"))
        assert rows[-3].startswith("╰") and top == 13 and "tok/s" in rows[top - 2]


async def test_ctrl_c_clears_the_unsent_text_and_quits_only_when_pressed_twice():
    async with running() as user:
        await user.press("a", "tab", "b", "ctrl+c")
        assert user.unsent == ""
        await user.press("ctrl+z")
        assert user.unsent == "ab"
        await user.press("ctrl+c", "ctrl+c")
        await user.sees("again to quit")


async def test_recall_keeps_what_was_being_typed():
    stored("older", "A.", "newer", "B.")
    async with running() as user:
        await user.paste("mine")
        for key, text in [("up", "newer"), ("up", "older"), ("up", "older"), ("down", "newer"), ("down", "mine")]:
            await user.press(key)
            assert user.unsent == text
        await user.press("up")
    async with running() as user:
        assert user.unsent == "mine"


async def test_each_conversation_has_unsent_text_that_survives_a_restart():
    conversation = stored("one", "A.")
    async with running(resume=conversation) as user:
        await user.paste("for the old")
        await user.press("ctrl+n")
        await user.paste("for a new")
    async with running() as user:
        assert user.unsent == "for a new"
        await user.press("ctrl+o", "enter")
        assert user.unsent == "for the old"


async def test_attaching_with_completion_and_cost(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my café").mkdir()
    (tmp_path / "my café" / "notes.txt").write_bytes("één\r\ntwee\r\n".encode("utf-16"))
    (tmp_path / "old.txt").write_bytes("café".encode("latin-1"))
    (tmp_path / "program").write_bytes(b"\x7fELF\0\0")
    block = "File: notes.txt\n```\néén\ntwee\n```"
    async with running() as user:
        await user.paste("/attach my")
        await user.press("tab", "tab")
        assert user.unsent == f"/attach my café{os.sep}notes.txt"
        await user.press("enter")
        await user.sees(f"+ notes.txt {len(block.encode())} tokens")
        for name, cause in [("old.txt", "--encoding"), ("program", "binary"), ("gone", "No such file")]:
            await user.say(f"/attach {name}")
            await user.sees(cause)
            assert user.unsent == f"/attach {name}"
            await user.press("ctrl+c")
        await user.press("ctrl+t", *"my", "enter", "enter")
        await user.say("/attach old.txt --encoding latin-1")
        assert [file.text for file in user.session.unsent.attachments] == ["één\ntwee", "café"]  # each once
        await user.say("/detach ")
    async with running() as user:
        await user.say("Translate")
        await user.sees("+ notes.txt  2 lines")
        assert f"user\n{block}\n\nTranslate<" in user.prompt


async def test_slash_commands_complete_and_other_slashes_are_text():
    async with running() as user:
        await user.paste("/te")
        await user.sees("/temporary", "never stored")
        await user.press("tab")
        assert user.unsent == "/temporary"
        await user.press("ctrl+c")
        await user.say("/exprot")
        await user.sees("the nearest is /export")
        await user.press("ctrl+c")
        await user.say("/usr/bin is where?", "//new")
        assert user.saved[::2] == ["/usr/bin is where?", "/new"]
        await user.say("/clear")
        assert user.session.chat.branch == []


@pytest.mark.parametrize("texts", [(), ("one", "A.")], ids=["empty", "saved"])
async def test_every_command_runs_wherever_it_is_typed(texts):
    async with running(resume=stored(*texts) if texts else None) as user:
        for name in sorted(
            NAMED.keys() - {"quit", "model", "compare"}, key=lambda n: (n in ("delete", "new", "temporary"), n)
        ):
            await user.say(f"/{name}")
            await user.press("escape", "escape")
            assert user.app.screen is user.main and user.unsent == "" and "Internal" not in user.session.notice, name


async def test_help_and_the_guide_list_the_whole_table():
    guide = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8")
    async with running(size=(80, 100)) as user:
        await user.press("f1")
        await user.sees(COMMANDS[-1].help, COMMANDS[0].help)
        lines = user.screen.splitlines()
    for command in COMMANDS:
        key = key_label(f"{command.keys} {command.writing} {command.reading} {command.chats} /".split()[0])
        name = f"/{command.name}" * bool(command.name)
        assert any(command.help in line and key in line and name in line for line in lines), command.help
        assert key in guide and name in guide, command.help


async def test_words_after_a_command_that_takes_none_are_kept_and_nothing_runs():
    async with running(resume=stored("one", "A.")) as user:
        await user.say("/delete the other one")
        await user.sees("/delete takes nothing after it")
        assert user.unsent == "/delete the other one" and user.saved == ["one", "A."]


async def test_a_message_that_looks_like_a_command_is_kept_at_quit():
    async with running() as user:
        await user.paste("/tmp is full, why?")
    async with running() as user:
        await user.until(lambda: user.unsent == "/tmp is full, why?")


async def test_a_burst_of_letters_is_one_edit_but_stays_commands_while_reading():
    async with running(resume=stored("q", "A.")) as user:
        edits, edit = [], user.main.composer.edit
        user.main.composer.edit = lambda change: edits.append(change.text) or edit(change)
        await user.press("tab", *"cipasted text", "backspace", *"ts")
        assert (user.app.clipboard, user.unsent) == ("A.", "pasted texts") and edits == ["pasted text", "", "ts"]


async def test_the_cursor_and_the_selection_follow_the_theme_and_the_focus():
    async with running() as user:
        composer, parts = user.main.composer, ("text-area--cursor", "text-area--selection")
        for theme, key in [("dark", "a"), ("light", "b"), ("light", "ctrl+o"), ("dark", "escape")]:
            user.app.theme = theme
            await user.press(key)
            await user.rests()
            composer.refresh()  # which empties Textual's own cache
            expected = [TextArea.get_component_rich_style(composer, part) for part in parts]
            assert [composer.get_component_rich_style(part) for part in parts] == expected
