"""Tools: none at first, a question before each call, and calls and results that fold."""

import json
import sys

from llmchat.core.config.options import ModelOptions
from llmchat.core.values.messages import ToolResult
from tests.backends.remote.mock import delta
from tests.tui.user import calling, running

DONE = [delta("Done."), delta(finish="stop")]
MCP_SERVER = """
from mcp.server import MCPServer

server = MCPServer("shouting")

@server.tool()
def shout(text: str) -> str:
    return text.upper()

server.run()
"""


def chatting(server, *streams, tool="calculator", **more):
    server.streams, server.stream = list(streams), DONE
    return running(model=ModelOptions(server=server.url), options={"tool": tool}, **more)


def results(user):
    branch = user.store.branch(user.session.chat.id)
    return [result.text for node in branch for result in node.message.all(ToolResult)]


def offered(server):
    return [tool["function"]["name"] for tool in server.requests[-1][2].get("tools", [])]


async def test_no_tool_is_on_until_it_is_switched_on_for_one_conversation(server):
    async with chatting(server, tool=None) as user:
        await user.say("one")
        assert offered(server) == []
        await user.say("/tools")
        await user.sees("☐ calculator", "☐ files", "☐ history")
        await user.press("enter")
        await user.sees("☑ calculator")
        await user.press("escape")
        await user.say("two")
        assert offered(server) == ["calculate"] and "tools: calculator" in user.screen
        await user.say("/new", "three")
        assert offered(server) == []
        await user.say("/tools shell")
        await user.sees("takes calculator, clock, files, history")


async def test_once_always_and_no(server):
    calls = [calling("calculate", expression=f"{number}*7") for number in (1, 2, 3, 4)]
    async with chatting(server, *calls, size=(80, 40)) as user:
        await user.enter("sums")
        for number, keys in [(1, []), (2, ["up"]), (3, ["down"])]:
            await user.sees(f'Run calculate?  expression: "{number}*7"')
            assert len(results(user)) < number
            await user.press(*keys, "enter")
        await user.sees('▸ calculate(expression: "1*7")', "▸ calculate gave: 28", "Done.")
        await user.rests()
        assert results(user) == ["7", "Error: The user did not allow this call.", "21", "28"]
        assert user.screen.count("llama3:latest") == 2  # one heading, and the status line
    async with chatting(server, calls[0], DONE, calls[1], resume=0) as user:
        await user.say("again")
        assert results(user)[-1] == "7"
        await user.say("/tools calculator", "/tools calculator")
        await user.enter("and again")
        await user.sees("Run calculate?")


async def test_escape_stops_and_the_conversation_goes_on(server):
    async with chatting(server, calling("calculate", expression="6*7")) as user:
        await user.enter("sum")
        await user.sees("Run calculate?")
        await user.press("escape")
        await user.rests()
        assert "Run calculate?" not in user.screen and "42" not in repr(results(user))
        await user.say("never mind")
        roles = [message["role"] for message in server.requests[-1][2]["messages"]]
        assert roles == ["user", "assistant", "tool", "user"]


async def test_typing_on_allows_nothing(server):
    async with chatting(server, calling("calculate", expression="6*7")) as user:
        await user.press(*"sum", "enter", *"y")
        await user.sees("Run calculate?")
        await user.press(*"es", "enter", "enter")
        await user.sees("Choose an answer")
        assert results(user) == [] and user.unsent == "yes"
        await user.press("down", "enter")
        await user.sees("gave: 42")


async def test_a_long_result_folds_and_hidden_characters_show_in_a_call(server, folder):
    (folder / "a.txt").write_text("".join(f"row {number}\n" for number in range(30)))
    streams = calling("read_file", path="\u202e\x1b[2Jb"), calling("read_file", path="a.txt")
    async with chatting(server, *streams, tool="files", size=(80, 50)) as user:
        await user.enter("read")
        await user.sees(r'┊ path: "\u202e\u001b[2Jb"')
        await user.press("down", "enter")
        await user.rests()
        assert "row 29" not in user.screen and "Error" in user.screen
        await user.press("tab", "up", "space")
        await user.sees("row 29")
        await user.press("e")
        await user.sees("cannot be edited")


async def test_an_mcp_server_of_the_settings_file(server, tmp_path):
    (tmp_path / "config").mkdir()
    table = f"[mcp.loud]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(['-c', MCP_SERVER])}"
    (tmp_path / "config" / "settings.toml").write_text(table)
    async with chatting(server, calling("shout", text="hey"), tool=None) as user:
        await user.say("/tools loud")
        await user.enter("shout")
        await user.sees("Run shout?")
        await user.press("enter")
        await user.sees("shout gave: HEY", "Done.")


async def test_switching_a_tool_off_in_the_settings_ends_always(server):
    async with chatting(server, calling("calculate", expression="6*7")) as user:
        await user.enter("sum")
        await user.sees("Run calculate?")
        await user.press("down", "enter")
        await user.rests()
        await user.say("/set temp 0.2")
        assert user.store.setup(user.session.chat.id).allowed_tools == ("calculate",)
        await user.say("/set tool")
        assert user.store.setup(user.session.chat.id).allowed_tools == ()


async def test_the_question_shows_invisible_characters_and_says_when_it_is_cut(server):
    async with chatting(server, calling("calculate", expression="6\u200b" + " " * 600 + "*7")) as user:
        await user.enter("sum")
        await user.sees(r'Run calculate?  expression: "6\u200b', "all of it is above")


async def test_a_question_can_be_answered_over_a_typed_command_and_from_the_messages(server):
    async with chatting(server, calling("calculate", expression="6*7"), calling("calculate", expression="7*7")) as user:
        await user.enter("sum")
        await user.sees("Run calculate?")
        await user.enter("/detach nothing")
        await user.sees("No file nothing")
        await user.press("down", "enter")
        await user.sees("gave: 42", 'Run calculate?  expression: "7*7"')
        await user.press("tab", "enter", "down", "enter")
        await user.sees("gave: 49")
        assert user.unsent == "/detach nothing"
