"""A reply or a call that breaks its schema never ends as a valid one, whichever way it was asked for."""

import json

import pytest

import llmchat
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from tests.backends.remote.mock import delta
from tests.cli.shell import refusal, run
from tests.scripted import call
from tests.serve.conftest import serving
from tests.tui.user import calling, running

SET = {"type": "array", "uniqueItems": True}
TAG = {"name": "tag", "parameters": {"type": "object", "properties": {"tags": SET}, "required": ["tags"]}}
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def thinks():
    return False


@pytest.fixture
def http(scripted, monkeypatch):
    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)
    monkeypatch.setattr("llmchat.serve.models.find_models", list)
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    with serving() as service:
        yield service.http


def saying(text):
    return [delta(text), delta(finish="stop")]


def test_an_answer_on_the_command_line_in_a_batch_and_in_python(scripted):
    how = ("--json-schema", json.dumps(SET), "--temp", 0)
    scripted.replies = ["[1, 2]", "[1, 1]"]
    assert run("--generate", "Good", *how)[:2] == (0, "[1, 2]\n")
    status, out, err = run("--generate", "Bad", *how)
    assert (status, out.strip()) == (1, "[1, 1]") and "non-unique" in err
    status, out, _ = run("batch", "-", *how, piped=b'"Bad"')
    assert status == 1 and "non-unique" in json.loads(out)["error"]
    with pytest.raises(LlmchatError, match="non-unique"):
        "".join(llmchat.load().chat(HI, json_schema=SET, temp=0))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (SET, "[1, 2]", "[1, 1]"),
        ({"type": "string", "format": "date"}, '"2020-02-29"', '"2021-02-29"'),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', "{}"),
        ({"type": "number"}, "1", "NaN"),
    ],
)
def test_an_answer_from_a_server(server, schema, good, bad):
    server.streams = [saying(good), saying(bad)]
    words = ("--generate", "Hi", "--server", server.url, "--json-schema", json.dumps(schema))
    assert (run(*words).status, run(*words).status) == (0, 1)


def test_a_schema_that_cannot_be_checked_is_not_sent_to_a_server(server):
    schema = json.dumps({"$ref": f"{server.url}/other.json"})
    assert "nothing is ever fetched" in refusal("--generate", "Hi", "--server", server.url, "--json-schema", schema)
    assert not [path for path, *_ in server.requests if path.endswith(("other.json", "completions"))]


def test_text_that_a_server_writes_beside_a_call_is_part_of_the_answer(server):
    server.streams = [[delta("Let me see."), *calling("calculator", expression="1+1")], saying("[2]")]
    words = ("--generate", "Hi", "--server", server.url, "--tool", "calculator", "--json-schema", json.dumps(SET))
    assert run(*words).status == 1


async def test_the_app_says_so_also_when_the_chat_is_opened_again(server):
    server.stream = saying("[1, 1]")
    async with running(model=ModelOptions(server=server.url), options={"json_schema": json.dumps(SET)}) as user:
        await user.say("Hi")
        await user.sees("non-unique")
    async with running(resume=0) as user:
        await user.sees("[1, 1]", "does not satisfy its schema")


@pytest.mark.parametrize("stream", [False, True])
def test_over_http_an_answer_that_is_invalid_or_stopped_is_an_error(scripted, http, stream):
    scripted.replies = ["[1, 1]"]
    body = {"messages": HI, "stream": stream, "response_format": {"type": "json_object", "schema": SET}}
    for more, problem in (({}, "non-unique"), ({"stop": ","}, "incomplete")):
        response = http.post("/v1/chat/completions", json=body | more)
        assert problem in response.text and '"finish_reason":"stop"' not in response.text.replace(" ", "")
        assert stream or response.status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_over_http_a_call_that_is_not_valid_is_not_handed_out(scripted, http, stream):
    scripted.replies = [call("tag", tags=[1, 2]), call("tag", tags=[1, 1])]
    body = {"messages": HI, "stream": stream, "tools": [{"type": "function", "function": TAG}]}
    assert "tool_calls" in http.post("/v1/chat/completions", json=body).text
    refused = http.post("/v1/chat/completions", json=body).text
    assert "tool_calls" not in refused and "The call of tag does not satisfy its schema" in refused


def test_a_function_does_not_get_a_call_that_is_not_valid_and_the_model_may_try_again(scripted):
    got = []

    def tag(tags: set[int]) -> str:
        got.append(tags)
        return "Tagged"

    scripted.replies = [call("tag", tags=[1, 1]), call("tag", tags=[1, 2]), "Done."]
    assert "".join(reply := llmchat.load().chat(HI, tools=[tag], temp=0)) == "Done."
    assert [one.arguments for one in reply.finished.tool_calls] == [{"tags": [1, 2]}]
    assert got == [{1, 2}] and "at $.tags, [1,1] has non-unique" in scripted.asked[1][0]


@pytest.mark.parametrize(
    ("stream", "problem"),
    [(calling("tag", tags="a"), "not of type"), (calling("tag"), "required"), (calling("other"), "no tool other")],
)
def test_a_program_does_not_get_a_servers_call_that_is_not_valid(server, stream, problem):
    server.stream = stream
    with pytest.raises(LlmchatError, match=problem):
        "".join(llmchat.load(server=server.url).chat(HI, tools=[TAG]))


def test_mistakes_in_a_tools_schema_do_not_hide_the_rest_of_it(server):
    sloppy = {"a": {"type": "any", "required": True}, "b": {"$ref": "#/none"}, "c": {"enum": []}, "tags": SET}
    tools = [{"name": "tag", "parameters": {"properties": sloppy}}]
    server.streams = [calling("tag", a=1, b=2, c=3, tags=[1]), calling("tag", tags=[1, 1])]
    model = llmchat.load(server=server.url)
    assert not "".join(reply := model.chat(HI, tools=tools)) and len(reply.finished.tool_calls) == 1
    with pytest.raises(LlmchatError, match="non-unique"):
        "".join(model.chat(HI, tools=tools))
