"""Small requests in the shapes that real clients send. tests/long/real_clients.py runs the programs themselves."""

import json
import math

import pytest
from openai import BadRequestError

from llmchat.serve import stored_responses
from tests.scripted import END, call
from tests.serve.test_anthropic import send
from tests.serve.test_openai import HI, SURE, WEATHER, both_ways, chat, respond

CHAT = "/v1/chat/completions"
CODEX_TOOLS = [
    {"type": "namespace", "name": "mcp__m", "description": "A server", "tools": [{"type": "function", **WEATHER}]},
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}},
    {"type": "web_search", "external_web_access": False},
]


@both_ways
def test_codex_gets_calls_in_the_kinds_of_its_tools(service, scripted, streamed):
    def ask(items):
        body = {"input": items, "tools": CODEX_TOOLS, "text": {"verbosity": "low"}, "store": False, "stream": streamed}
        text = service.http.post("/v1/responses", json=body).text
        return (
            json.loads(text.rpartition("data: ")[2])["response"]["output"] if streamed else json.loads(text)["output"]
        )

    scripted.replies = [call("mcp__m__weather", city="Ulm") + "\n" + call("patch", input="+a\n"), "Done."]
    function, custom = ask(HI)
    assert (function["type"], function["namespace"], function["name"]) == ("function_call", "mcp__m", "weather")
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "patch", "+a\n")
    results = [
        {"type": f"{one['type']}_output", "call_id": one["call_id"], "output": "ok"} for one in (function, custom)
    ]
    ask([*HI, function, custom, *results])
    first, second = (prompt for prompt, _ in scripted.asked)
    assert "web_search" not in first and "start: /.+/" in first
    assert second.startswith(first + call("mcp__m__weather", city="Ulm") + "\n" + call("patch", input="+a\n"))


def test_a_hosted_tool_is_passed_over_unless_it_is_demanded(openai, anthropic):
    with pytest.raises(BadRequestError, match="hosts no tools"):
        respond(openai, False, input="Hi", tools=CODEX_TOOLS, tool_choice={"type": "web_search"})
    hosted = [{"type": "web_search_20250305", "name": "web_search"}]
    assert send(anthropic, False, tools=hosted).content[0].text == "Hello."
    with pytest.raises(Exception, match="no tool is offered"):
        send(anthropic, False, tools=hosted, tool_choice={"type": "tool", "name": "web_search"})


@pytest.mark.parametrize("kind", ["local_shell", "apply_patch", "fuction"])
def test_a_tool_that_the_client_would_run_is_never_passed_over(openai, kind):
    for tool in ({"type": kind}, {"type": "namespace", "name": "n", "tools": [{"type": kind}]}):
        with pytest.raises(BadRequestError, match=f"type {kind} cannot be offered"):
            respond(openai, False, input="Hi", tools=[tool])


@both_ways
@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "gpt-5.1-codex", "default"])
def test_a_vendors_name_means_the_default_model(anthropic, name, streamed):
    assert send(anthropic, streamed, model=name).model == "scripted"


def test_claude_codes_later_system_messages_and_found_tools(anthropic, scripted):
    use = {"type": "tool_use", "id": "c", "name": "ToolSearch", "input": {}}
    found = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "Grep"}]}
    messages = [*HI, {"role": "system", "content": "Environment"}, {"role": "assistant", "content": [use]}]
    messages += [{"role": "user", "content": [found]}, {"role": "system", "content": "Reminder"}]
    send(anthropic, False, messages)
    prompt = scripted.asked[0][0]
    assert "user\nEnvironment\n\nHi<" in prompt and "Grep can be called now.\n\nReminder" in prompt


@pytest.mark.parametrize("name", ["gpt-oss:20b", "gpt-neox-20b", "gpt-2"])
def test_an_open_models_name_is_never_the_default_model(service, name):
    assert service.http.post(CHAT, json={"model": name, "messages": HI}).status_code == 404


@both_ways
def test_copilot_goes_on_from_a_stored_response(openai, scripted, streamed):
    scripted.replies = ["First.", "Second."]
    first = respond(openai, streamed, input="One", instructions="Rules", store=True)
    second = respond(openai, streamed, input="Two", previous_response_id=first.id)
    respond(openai, streamed, input=[{"type": "item_reference", "id": first.output[0].id}, *HI])
    assert second.previous_response_id == first.id and "Rules" not in scripted.asked[1][0]
    assert "One<|im_end|>\n<|im_start|>assistant\nFirst.<|im_end|>\n<|im_start|>user\nTwo" in scripted.asked[1][0]
    assert "assistant\nFirst." in scripted.asked[2][0]


def test_a_stored_item_cannot_be_multiplied(openai):
    id = respond(openai, False, input="Hi").output[0].id
    with pytest.raises(BadRequestError, match="same item"):
        respond(openai, False, input=[*({"type": "item_reference", "id": one} for one in (id, f"x{id}")), *HI])


@pytest.mark.parametrize(("limit", "value"), [("MAX_RESPONSES", 1), ("MAX_BYTES", 1500)])
def test_stored_responses_are_bounded(openai, monkeypatch, limit, value):
    monkeypatch.setattr(stored_responses, limit, value)
    old, new, unstored = (respond(openai, False, input="a" * 1000, store=store).id for store in (True, True, False))
    for id in (old, unstored):
        with pytest.raises(BadRequestError, match="not found"):
            respond(openai, False, input="Hi", previous_response_id=id)
    respond(openai, False, input="Hi", previous_response_id=new)


def test_truncation_leaves_out_old_turns_only_when_asked(openai, scripted):
    items = [{"role": "user", "content": "a" * 4090}, {"role": "assistant", "content": "b"}, *HI]
    with pytest.raises(BadRequestError, match="This model's maximum context length is 4096 tokens"):  # for litellm
        respond(openai, False, input=items)
    assert respond(openai, False, input=items, truncation="auto").usage.input_tokens < 100


def test_a_conversation_goes_on_after_a_call_that_was_cut(openai, scripted):
    cut = {"name": "note", "arguments": '{"text": "buy mi'}
    calling = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": cut}]}
    chat(openai, False, [*HI, calling, {"role": "tool", "tool_call_id": "c", "content": "bad JSON"}])
    result = {"type": "function_call_output", "call_id": "c", "output": "bad JSON"}
    respond(openai, False, input=[*HI, {"type": "function_call", "call_id": "c", **cut}, result])
    assert scripted.asked[0][0] == scripted.asked[1][0] and "buy mi" in scripted.asked[0][0]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"keep_alive": "5m", "id_slot": 0, "timings_per_token": True, "num_ctx": 8192, "store": True}, {}),
        ({"max_tokens": -1, "xtc_probability": 0, "lora": []}, {"max_tokens": None}),
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"think": False}, {"think": "off"}),
        ({"chat_template_kwargs": {"reasoning_effort": "none"}}, {"think": "off"}),
        ({"repetition_penalty": 1.25, "top_k": -1}, {"repeat_penalty": 1.25, "top_k": 0}),
        ({"json_schema": {"const": 1}}, {"json_schema": '{"const": 1}'}),
        ({"samplers": ["min_p", "temperature"], "min_p": 0.2, "top_k": 5}, {"min_p": 0.2, "top_k": 0, "top_p": 1}),
        ({"logit_bias": [[5, False]]}, {"logit_bias": ("5-inf",)}),
    ],
)
def test_the_fields_of_other_servers(service, scripted, fields, options):
    assert service.http.post("/chat/completions", json={"messages": HI, **fields}).status_code == 200
    assert {name: getattr(scripted.asked[0][1], name) for name in options} == options


def test_one_option_under_two_names_must_have_one_value(service):
    def status(**fields):
        return service.http.post(CHAT, json={"messages": HI, **fields}).status_code

    assert status(repeat_penalty=1.5, repetition_penalty=1.5) == 200
    assert status(repeat_penalty=1.5, repetition_penalty=1.2) == 400
    assert status(json_schema={"required": ["a"]}, response_format={"type": "json_object"}) == 400


def test_ignore_eos_and_a_completion_without_a_limit(service, scripted):
    assert service.http.post(CHAT, json={"messages": HI, "ignore_eos": True, "max_tokens": 20}).json()["usage"][
        "completion_tokens"
    ] == 20  # fmt: skip
    scripted.replies = ["a" * 30]
    assert (
        service.http.post("/v1/completions", json={"prompt": "x", "max_tokens": -1}).json()["choices"][0]["text"]
        == "a" * 30
    )


def test_half_an_emoji(service, scripted):
    service.http.post(CHAT, content=json.dumps({"messages": [{"role": "user", "content": "a\ud83d 🦙"}]}))
    assert "a\ufffd 🦙" in scripted.asked[0][0]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_lm_eval_gets_a_score_for_each_token_of_its_prompts(service, scripted, max_tokens):
    scripted.replies = [""]  # so the end token is always the likeliest, and byte 2 comes second
    body = {"prompt": [[97, END, 2], [0xC3, 0xA9]], "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    first, second = service.http.post("/v1/completions", json=body).json()["choices"]
    assert (first["text"], second["text"]) == ("a<|im_end|>\x02", "é")
    scores = first["logprobs"]
    assert scores["tokens"] == ["a", "<|im_end|>", "\x02", "<|im_end|>"][: 3 + max_tokens]
    assert scores["token_logprobs"] == pytest.approx([None, SURE, SURE - 4, SURE][: 3 + max_tokens], abs=1e-5)
    assert scores["top_logprobs"][2] == pytest.approx({"<|im_end|>": SURE, "\x02": SURE - 4}, abs=1e-5)
    assert scores["text_offset"][:3] == [0, 1, 11]
    assert math.isclose(second["logprobs"]["token_logprobs"][1], SURE - 24, abs_tol=1e-4)


def test_zed_learns_the_context_and_the_abilities(service):
    [card], props = service.http.get("/v1/models").json()["data"], service.http.get("/props").json()
    assert card["meta"]["n_ctx"] == card["max_model_len"] == props["default_generation_settings"]["n_ctx"] == 4096
    assert props["chat_template_caps"]["supports_tool_calls"] and not props["modalities"]["vision"]
