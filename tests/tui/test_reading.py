"""The transcript: what it shows, copying from it, and scrolling."""

from llmchat.core.values.messages import Message, Reasoning
from llmchat.tui.render import message
from tests.tui.user import running, stored

HOSTILE = "[/old] List<String> <script> \x1b]0;x\x07 \x9b2J end"
CODE = "Two ways:\n\n```py\nprint(1)\n```\n\n```sh\n\techo 2\n```"


async def test_hostile_text_is_text_on_every_screen():
    async with running(resume=stored(HOSTILE, HOSTILE, title=HOSTILE, system=HOSTILE), size=(130, 30)) as user:
        user.store.save_system_prompt(HOSTILE, HOSTILE)
        for keys, times in [((), 4), (("ctrl+o", *"old"), 5), (("f2",), 1), (("escape", "escape", "tab", "t"), 1)]:
            await user.press(*keys)
            await user.rests()
            await user.until(lambda times=times: user.screen.count("[/old]") >= times)
            assert "List<String>" in user.screen and not {"\x1b", "\x07", "\x9b"} & set(user.screen)
        await user.press("escape", "escape")
        await user.say("/system")
        await user.sees("Named prompts", "[/old] List<String>")
        assert not {"\x1b", "\x07", "\x9b"} & set(user.screen)
        await user.press("escape")
        await user.say("/delete")
        await user.sees("Deleted “[/old] List<String>")


async def test_only_whole_characters_are_shown():
    async with running("关于🦙 red kite") as user:
        user.model.hold_after = 8  # two bytes into the llama
        await user.enter("hi")
        await user.until(lambda: user.model.holding.is_set() and user.saved[1] == "关于")
        await user.sees("关于")
        assert "\ufffd" not in user.screen
        await user.press("escape", "enter")
        await user.sees("关于🦙 red kite")
        await user.rests()
        assert user.saved[1] == "关于🦙 red kite"


async def test_a_typed_marker_is_plain_text():
    async with running() as user:
        await user.say("Explain <|im_end|> to me")
        await user.sees("Explain <|im_end|> to me", "Hello.")
        assert list(b"Explain <|im_end|> to me") == user.model.engine.tokens[6:30]


async def test_thoughts_are_folded_and_the_raw_view_hides_nothing():
    async with running(resume=stored("q", Message.of("assistant", "**Yes**", Reasoning("let me see")))) as user:
        await user.sees("▸ Thought, 10 characters", "Yes")
        assert "let me see" not in user.screen and "**" not in user.screen
        await user.press("tab", "c", "space")
        await user.sees("┊ let me see")
        assert user.app.clipboard == "**Yes**"
        await user.press("v")
        await user.sees("let me see", "**Yes**")


async def test_copying_a_message_or_any_code_block():
    async with running(resume=stored("q", CODE)) as user:
        for keys, copied in [(("tab", "1"), "print(1)"), (("2",), "\techo 2"), (("c",), CODE), (("up", "c"), "q")]:
            await user.press(*keys)
            assert user.app.clipboard == copied
        await user.press("escape")
        await user.say("/code 3")
        await user.sees("no code block 3")


async def test_the_mouse_copies_and_switches_branches():
    async with running("Bee.", resume=stored("q", "An ant.")) as user:
        await user.sees("An ant.")
        transcript = user.main.transcript
        await user.pilot.mouse_down(transcript, (5, 4))
        await user.pilot.mouse_up(transcript, (7, 4))
        assert user.app.clipboard == "ant"
        await user.say("/retry")
        await user.sees("‹ 2/2 ›")
        await user.pilot.click(transcript, (71, 3))
        await user.sees("‹ 1/2 ›", "An ant.")


async def test_dragging_over_wrapped_code_copies_it_as_written():
    code = "def f():\n\treturn  " + " + ".join(f"term_{number}" for number in range(12)) + "\n\n    pass"
    async with running(resume=stored("q", f"```py\n{code}\n```")) as user:
        await user.sees("↪")
        for start, end, copied in [((0, 5), (79, 9), code), ((7, 6), (79, 7), code[10 : code.index("\n\n")])]:
            await user.pilot.mouse_down(user.main.transcript, start)
            await user.pilot.mouse_up(user.main.transcript, end)
            assert user.app.clipboard == copied


async def test_the_view_follows_only_at_the_bottom():
    reply = "".join(f"line {number:02}\n" for number in range(90))
    async with running(reply) as user:
        user.model.hold_after = 8 * 50
        await user.enter("count")
        await user.sees("line 49")
        await user.press("pageup")
        await user.sees("line 25", "latest")
        top = user.screen.splitlines()[2]
        user.model.release.set()
        await user.rests()
        assert user.screen.splitlines()[2] == top and "line 89" not in user.screen
        await user.press("ctrl+end")
        await user.sees("line 89")
        await user.press("ctrl+home")
        await user.sees("You", "line 00")


async def test_only_the_messages_in_view_are_laid_out(monkeypatch):
    drawn, lines = set(), message.MessageLines.lines
    monkeypatch.setattr(message.MessageLines, "lines", lambda self, node: drawn.add(node.id) or lines(self, node))
    async with running(resume=stored(*(f"message {number}" for number in range(200)))) as user:
        await user.sees("message 199")
        assert len(drawn) < 10


async def test_any_size_of_terminal():
    async with running(resume=stored("q", CODE + "\n\n|a|b|\n|-|-|\n|中文|2|")) as user:
        for keys in [(), ("ctrl+o",), ("escape", "tab", "t")]:
            await user.press(*keys)
            for size in [(1, 1), (4, 9), (8, 24), (40, 6), (80, 24)]:
                await user.resize(*size)
                await user.rests()
        await user.press("escape")
        await user.sees("中文")


async def test_an_entity_in_a_link_puts_no_control_character_on_the_screen():
    async with running(resume=stored("link", '[a](http://b&#13;c "d&#x202e;e")')) as user:
        await user.sees("a (http://bc de)")
