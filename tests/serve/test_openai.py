"""OpenAI's three APIs, through its own client and stream accumulators, which also check each answer's shape."""

import json
import math

import pydantic
import pytest
from openai import BadRequestError, NotFoundError, OpenAI

from tests.scripted import call

HI = [{"role": "user", "content": "Hi"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "Today's", "parameters": CITY, "strict": True}
TOOLS = [{"type": "function", "function": WEATHER}]
CALLING = "<think>hm</think>Let me see." + call("weather", city="Zürich") + "\n" + call("weather", city="篇")
CALLING = CALLING.replace("\\u00fc", "ü").replace("\\u7bc7", "篇")
SURE = -math.log(1 + math.exp(-4) + 257 * math.exp(-24))  # of a scripted token

both_ways = pytest.mark.parametrize("streamed", [False, True])


def chat(openai, streamed, messages=HI, **fields):
    if not streamed:
        return openai.chat.completions.create(model="scripted", messages=messages, **fields)
    usage = {"include_usage": True}
    with openai.chat.completions.stream(model="scripted", messages=messages, stream_options=usage, **fields) as stream:
        return stream.until_done().current_completion_snapshot


def respond(openai, streamed, **fields):
    if not streamed:
        return openai.responses.create(model="scripted", **fields)
    with openai.responses.stream(model="scripted", **fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == response.output_text
    return response


def test_models(openai):
    assert [model.id for model in openai.models.list()] == [openai.models.retrieve("scripted").id] == ["scripted"]
    with pytest.raises(NotFoundError, match="no model 'llama9'"):
        openai.chat.completions.create(model="llama9", messages=HI)


@both_ways
def test_a_chat_with_its_thought_and_usage(openai, scripted, streamed):
    scripted.replies = ["<think>hm</think>Grüß 篇"]
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    messages = [{"role": "developer", "content": "Rules"}, {"role": "user", "content": parts}]
    first, second = (chat(openai, streamed, messages, user="me") for _ in range(2))
    (choice,), prompt = first.choices, scripted.asked[0][0]
    assert (choice.message.content, choice.message.reasoning_content, choice.finish_reason) == ("Grüß 篇", "hm", "stop")
    assert (
        prompt == "<|im_start|>system\nRules<|im_end|>\n<|im_start|>user\nOne\nTwo<|im_end|>\n<|im_start|>assistant\n"
    )
    assert (first.usage.prompt_tokens, first.usage.completion_tokens, first.usage.total_tokens) == (41, 28, 69)
    assert [one.usage.prompt_tokens_details.cached_tokens for one in (first, second)] == [0, 40]
    assert 2 <= first.usage.completion_tokens_details.reasoning_tokens <= 17


@both_ways
def test_stop_strings_limits_choices_and_logprobs(openai, scripted, streamed):
    assert chat(openai, streamed, stop=["lo"]).choices[0].message.content == "Hel"
    cut = chat(openai, streamed, max_completion_tokens=2, n=3, seed=-5, logprobs=True, top_logprobs=2)
    assert [(one.index, one.message.content, one.finish_reason) for one in cut.choices] == [
        (n, "He", "length") for n in range(3)
    ]
    assert cut.usage.completion_tokens == 6 and len({options.seed for _, options in scripted.asked[1:]}) == 3
    first, second = cut.choices[2].logprobs.content
    assert (first.token, first.bytes, second.token, first.logprob) == ("H", [72], "e", pytest.approx(SURE, abs=1e-5))
    assert [(one.token, round(one.logprob - SURE)) for one in first.top_logprobs] == [("H", 0), ("I", -4)]


@both_ways
def test_a_round_of_tools(openai, scripted, streamed):
    scripted.replies = [CALLING, "Mild."]
    (choice,) = chat(openai, streamed, tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Let me see.", "tool_calls")
    assert [json.loads(one.function.arguments) for one in calls] == [{"city": "Zürich"}, {"city": "篇"}]
    results = [{"role": "tool", "tool_call_id": one.id, "content": f"{n}<|im_end|>"} for n, one in enumerate(calls)]
    messages = [*HI, choice.message.model_dump(exclude_none=True), *results]
    assert chat(openai, streamed, messages, tools=TOOLS).choices[0].message.content == "Mild."
    assert "Zürich" in scripted.asked[1][0] and len({one.id for one in calls}) == 2


def test_tool_choice(openai, scripted):
    def calls(**fields):
        return chat(openai, False, tools=TOOLS, max_tokens=200, **fields).choices[0].message.tool_calls or []

    scripted.replies = [CALLING]
    assert (len(calls(tool_choice="none")), len(calls(parallel_tool_calls=False))) == (0, 1)
    scripted.replies, closed = ["No."], {"name": "ping", "parameters": {"type": "object", "properties": {}}}
    for choice in ("required", {"type": "function", "function": {"name": "ping"}}):
        found = chat(
            openai,
            False,
            tools=[{"type": "function", "function": closed}],
            tool_choice=choice,
            parallel_tool_calls=False,
            logit_bias={"125": 50},
        )
        assert found.choices[0].message.tool_calls[0].function.name == "ping"
    with pytest.raises(BadRequestError):
        calls(tool_choice={"type": "function", "function": {"name": "other"}})


def test_a_schema(openai, scripted):
    class Place(pydantic.BaseModel):
        city: str

    scripted.replies = ['<think>hm</think>\n\n{"city": "Ulm"}']
    parsed = openai.chat.completions.parse(model="scripted", messages=HI, response_format=Place, max_tokens=99)
    assert parsed.choices[0].message.parsed == Place(city="Ulm")
    assert openai.responses.parse(model="scripted", input="Hi", text_format=Place).output_parsed == Place(city="Ulm")
    assert "city" in scripted.asked[0][1].json_schema


@pytest.mark.parametrize(
    ("fields", "think"),
    [
        ({"reasoning_effort": "none"}, "off"),
        ({"reasoning_effort": "high"}, "on"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "off"),
        ({"thinking_budget_tokens": 5}, 5),
    ],
)
def test_thinking(openai, scripted, fields, think):
    chat(openai, False, extra_body=fields, max_tokens=1)
    assert scripted.asked[0][1].think == think


@pytest.mark.parametrize(("highest", "think"), [((), "high"), (("xhigh",), "xhigh")])
def test_the_highest_effort_is_the_models_highest_level(openai, scripted, monkeypatch, highest, think):
    monkeypatch.setattr(type(scripted.format), "levels", lambda _: ("low", "medium", "high", *highest))
    for effort in ("xhigh", "max"):
        chat(openai, False, extra_body={"reasoning_effort": effort}, max_tokens=1)
        assert scripted.asked[-1][1].think == think


@both_ways
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"audio": {"voice": "x"}}, "audio is not supported"),
        ({"xtc_probability": 0.5}, "xtc_probability cannot be 0.5"),
        ({"samplers": ["temperature", "top_k"]}, "in this order"),
        ({"temperature": -1}, "temperature takes a number"),
        ({"n": 0}, "n must be from 1 to 16"),
        ({"logit_bias": {"999": 1}}, "ids run from"),
        ({"tools": [{"type": "custom", "custom": {"name": "x"}}]}, "function"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "json_schema.schema is missing"),
        ({"messages": [{"role": "user", "content": "a" * 3000}] * 2}, "needs 6,027 tokens"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(openai, fields, message, streamed):
    with pytest.raises(BadRequestError, match=message) as caught:
        openai.chat.completions.create(model="scripted", messages=HI, stream=streamed, extra_body=fields)
    assert caught.value.type == "invalid_request_error"


def test_completions(openai, scripted):
    scripted.replies = ["é" + "a" * 30]
    found = openai.completions.create(model="scripted", prompt=["One", "Two"], suffix="", echo=True)
    assert [one.text for one in found.choices] == [f"{start}é{'a' * 14}" for start in ("One", "Two")]
    assert (found.choices[0].finish_reason, found.usage.prompt_tokens) == ("length", 6)
    logprobs = openai.completions.create(model="scripted", prompt="One", logprobs=1, max_tokens=4).choices[0].logprobs
    assert (logprobs.tokens[2:], logprobs.text_offset[2:]) == (["a", "a"], [4, 5]) and list(
        logprobs.top_logprobs[3]
    ) == ["a"]
    lenient = OpenAI(base_url=openai.base_url, api_key="none")  # its type lacks a null reason
    chunks = list(lenient.completions.create(model="scripted", prompt="One", stream=True, max_tokens=99))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "é" + "a" * 30
    assert chunks[-1].choices[0].finish_reason == "stop" and scripted.asked[-1][0] == "One"
    with pytest.raises(BadRequestError, match="no fill-in-the-middle"):
        openai.completions.create(model="scripted", prompt="a", suffix="b")


@both_ways
def test_responses_with_a_thought_and_a_round_of_tools(openai, scripted, streamed):
    scripted.replies, tools = [CALLING, "Mild."], [{"type": "function", **WEATHER}]
    first = respond(openai, streamed, input="Hi", instructions="Rules", tools=tools, store=False)
    thought, _, *calls = first.output
    assert (thought.content[0].text, first.output_text, first.status) == ("hm", "Let me see.", "completed")
    assert [json.loads(one.arguments)["city"] for one in calls] == ["Zürich", "篇"]
    results = [{"type": "function_call_output", "call_id": one.call_id, "output": "9 degrees"} for one in calls]
    items = [*HI, *(item.model_dump(exclude_none=True) for item in first.output), *results]
    second = respond(openai, streamed, input=items, tools=tools, max_output_tokens=3, top_logprobs=1)
    assert (second.output_text, second.incomplete_details.reason) == ("Mil", "max_output_tokens")
    assert [one.token for one in second.output[0].content[0].logprobs] == ["M", "i", "l"]
    assert "Rules" in scripted.asked[0][0] and scripted.asked[1][0].count("9 degrees") == 2
    assert second.usage.output_tokens == 3


def test_a_raw_prompt_may_hold_the_models_own_markers(service, scripted):
    text = "<|im_start|>a<|im_end|>"
    answer = service.http.post("/v1/completions", json={"prompt": text}).json()
    assert answer["usage"]["prompt_tokens"] == 3
    in_a_file = service.http.post("/v1/completions", json={"prompt": text, "suffix": ""}).json()
    assert in_a_file["usage"]["prompt_tokens"] == len(text)
    assert service.http.post("/tokenize", json={"prompt": text}).json()["tokens"] == [256, 97, 257]


def test_a_response_tells_the_sampling_that_the_model_recommends(openai, scripted):
    scripted.defaults = type(scripted.defaults)(top_p=0.5)
    assert openai.responses.create(model="scripted", input="Hi").top_p == 0.5
