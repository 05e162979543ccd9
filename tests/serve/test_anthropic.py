"""Anthropic's API, through its own client and stream accumulator."""

import pytest
from anthropic import BadRequestError

from tests.serve.test_openai import CALLING, CITY, HI, both_ways

TOOLS = [{"name": "weather", "input_schema": CITY}]


def send(anthropic, streamed, messages=HI, **fields):
    fields = {"model": "scripted", "messages": messages, "max_tokens": 300} | fields
    if not streamed:
        return anthropic.messages.create(**fields)
    with anthropic.messages.stream(**fields) as stream:
        return stream.get_final_message()


@both_ways
def test_a_message_its_usage_and_its_ends(anthropic, scripted, streamed):
    system = [{"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral"}}]
    first, second = (send(anthropic, streamed, system=system) for _ in range(2))
    assert ([block.text for block in first.content], first.stop_reason) == (["Hello."], "end_turn")
    assert scripted.asked[0][1].think == "off" and "system\nRules<" in scripted.asked[0][0]
    count = anthropic.messages.count_tokens(model="scripted", messages=HI, system=system).input_tokens
    assert (first.usage.input_tokens, first.usage.output_tokens) == (count, 7)
    assert (second.usage.input_tokens, second.usage.cache_read_input_tokens) == (1, count - 1)
    stopped = send(anthropic, streamed, stop_sequences=["x", "lo"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("Hel", "stop_sequence", "lo")
    assert send(anthropic, streamed, max_tokens=1).stop_reason == "max_tokens"


@both_ways
def test_a_thought_and_a_round_of_tools(anthropic, scripted, streamed):
    scripted.replies, how = [CALLING, "Mild."], {"tools": TOOLS, "thinking": {"type": "enabled", "budget_tokens": 99}}
    first = send(anthropic, streamed, **how)
    thought, text, *calls = first.content
    assert (thought.thinking, text.text, first.stop_reason) == ("hm", "Let me see.", "tool_use")
    assert [one.input for one in calls] == [{"city": "Zürich"}, {"city": "篇"}] and scripted.asked[0][1].think == 99
    results = [{"type": "tool_result", "tool_use_id": one.id, "content": "9 degrees"} for one in calls]
    rest = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    assert send(anthropic, streamed, [*HI, *rest], **how).content[0].text == "Mild."
    assert scripted.asked[1][0].count("9 degrees") == 2


def test_a_line_that_changes_with_each_request_does_not_spoil_the_cache(anthropic, scripted):
    for number in (1, 2):
        texts = [f"x-anthropic-billing-header: cch={number};", "Rules"]
        send(anthropic, False, system=[{"type": "text", "text": text} for text in texts])
    assert scripted.asked[0][0] == scripted.asked[1][0] and "system\nRules<" in scripted.asked[0][0]


def test_a_prefill_a_document_and_a_schema(anthropic, scripted):
    document = {
        "type": "document",
        "title": "a.txt",
        "source": {"type": "text", "media_type": "text/plain", "data": "Body"},
    }
    send(anthropic, False, [{"role": "user", "content": [document]}, {"role": "assistant", "content": "Well"}])
    assert "File: a.txt\n```\nBody" in scripted.asked[0][0] and scripted.asked[0][0].endswith("Well")
    send(anthropic, False, output_config={"format": {"type": "json_schema", "schema": CITY}}, max_tokens=5)
    assert "city" in scripted.asked[1][1].json_schema
    assert [model.id for model in anthropic.models.list()] == ["scripted"]


@both_ways
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"container": "x"}, "container is not supported"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, r"tools\[0\].type cannot be"),
        ({"messages": [{"role": "user", "content": "a" * 5000}]}, "prompt is too long: 5019 tokens > 4095 maximum"),
    ],
)
def test_errors_have_its_shape(anthropic, fields, message, streamed):
    with pytest.raises(BadRequestError, match=message) as caught:
        send(anthropic, streamed, **fields)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")


def test_a_count_is_never_a_stream(service):
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    assert service.http.post("/v1/messages/count_tokens", json=body).json() == {"input_tokens": 21}
