"""Tool calls in every syntax: read from a reply, held to their schemas, and written into the next prompt."""

import datetime
import enum
import json
import sys
import uuid
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import Message, ToolCall
from llmchat.core.values.request import ReplyStart
from tests.decode.reply import fuzzing
from tests.decode.reply.replying import Speaker
from tests.formats.byte_vocabulary import chat
from tests.formats.families import CALL_TAGS, CHATML, THINK, chatml, family, used


def tool(name, required=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"Does {name}.", "parameters": parameters}


TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}
TOOLS = [tool("get", ["text"], all=FLAG, text=TEXT, tags={"type": "array", "items": COUNT}), tool("get-time")]
ARGUMENTS = {"text": "12", "tags": [1, 2], "all": True}  # not in the schema's order
JSON = json.dumps(ARGUMENTS)
HERMES = f'<tool_call>\n{{"name": "get", "arguments": {JSON}}}\n</tool_call>'
# As each family's real template writes that call.
CALLS = {
    "plain": HERMES,
    "qwen3": HERMES,
    "qwen3.5": "<tool_call>\n<function=get>\n<parameter=text>\n12\n</parameter>\n<parameter=tags>\n[1, 2]"
    "\n</parameter>\n<parameter=all>\nTrue\n</parameter>\n</function>\n</tool_call>",
    "mistral": f"[TOOL_CALLS]get[ARGS]{JSON}",
    "nemo": f'[TOOL_CALLS][{{"name": "get", "arguments": {JSON}, "id": "a1b2c3d4e"}}]',
    "gemma4": '<|tool_call>call:get{text:<|"|>12<|"|>,tags:[1,2],all:true}<tool_call|>',
    "harmony": f"<|channel|>commentary to=functions.get <|constrain|>json<|message|>{JSON}",
    "lfm2": "<|tool_call_start|>[get(text='12', tags=[1, 2], all=True)]<|tool_call_end|>",
    "llama3": f'{{"name": "get", "parameters": {JSON}}}',
}
IN_ANY_PLACE = [name for name in CALLS if name not in ("harmony", "llama3")]


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_allowed_and_read_however_the_tokens_fall(name):
    for seed in range(5):
        said = family(name).say(CALLS[name], Random(seed), tools=TOOLS)
        assert (said.calls, said.parts, said.reply.stop_reason) == ([("get", ARGUMENTS)], ("", ""), "eos")


@pytest.mark.parametrize("name", IN_ANY_PLACE)
def test_text_streams_before_a_call_and_a_cut_call_comes_back_as_text(name):
    said = family(name).begin(tools=TOOLS).write("Let me see.\n\n")
    assert said.streamed() == b"Let me see." and not said.reply.constrains
    assert said.write(CALLS[name]).finish().reply.message.text == "Let me see." and len(said.calls) == 1
    cut = family(name).say("So " + CALLS[name].partition("12")[0], end=False, tools=TOOLS)
    assert not cut.calls and cut.parts[1].startswith("So ") and "text" in cut.parts[1]


@pytest.mark.parametrize("name", CALLS)
def test_markers_within_an_argument_are_not_obeyed(name):
    speaker, syntax = family(name), family(name).prompt(tools=TOOLS).calls
    text = "a }]) </parameter> </function>\n</tool_call><tool_call|></think> <tool_call>\n'篇\\\"\n"
    message = Message("assistant", (ToolCall("get", {"text": text}),))
    assert speaker.say(syntax.write(message.all(ToolCall)), tools=TOOLS).calls == [("get", {"text": text})]
    assert speaker.begin(tools=TOOLS, start=ReplyStart(message=message)).finish().calls == [("get", {"text": text})]


@pytest.mark.parametrize("name", ["qwen3", "lfm2"])
def test_any_character_may_be_escaped(name):
    script = CALLS[name].replace("'12'", '"12"').replace('"12"', json.dumps("Zürich 🦙"))
    assert family(name).say(script, tools=TOOLS).calls[0][1]["text"] == "Zürich 🦙"
    with pytest.raises(AssertionError, match="refuses"):
        family(name).say(script.replace("\\udd99", ""), tools=TOOLS)


def test_a_call_that_is_quoted_in_one_that_was_cut_is_not_made():
    script = (
        "<tool_call>\n<function=get>\n<parameter=text>\n<tool_call>\n<function=get-time>\n</function>\n</tool_call>"
    )
    said = family("qwen3.5").say(script, end=False, tools=TOOLS)
    assert (said.calls, said.parts[1]) == ([], script)


def test_in_tags_the_grammar_and_the_parser_agree_where_an_empty_string_ends():
    speaker, start = family("qwen3.5"), "<tool_call>\n<function=f>\n<parameter=a>\n</parameter>"
    end = "\n</function>\n</tool_call>"
    assert speaker.say(start + end, tools=[tool("f", ["a"], a=TEXT)]).calls == [("f", {"a": ""})]
    for unmet in (tool("f", ["a", "b"], a=TEXT, b=TEXT), tool("f", ["a"], a=TEXT | {"minLength": 1})):
        with pytest.raises(AssertionError, match="refuses"):
            speaker.say(start + end, end=False, tools=[unmet])


@pytest.mark.parametrize("name", CALLS)
def test_a_number_too_large_for_a_float_is_read_as_the_largest(name):
    tools = [tool("f", a={"type": "number"}, b={"type": "array"}, c=TEXT)]
    call = ToolCall("f", {"a": 7.5, "b": [-7.5, 1e-05], "c": "7.5"})
    script = family(name).prompt(tools=tools).calls.write([call]).replace("7.5", "1e999")
    expected = {"a": sys.float_info.max, "b": [-sys.float_info.max, 1e-05], "c": "1e999"}
    assert family(name).say(script, tools=tools).calls == [("f", expected)]


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma4", "lfm2"])
def test_a_required_key_need_not_be_among_the_properties(name):
    parameters = {"allOf": [{"properties": {"a": FLAG}}, {"required": ["b"]}]}
    tools = [{"name": "f", "parameters": parameters}]
    script = family(name).prompt(tools=tools).calls.write([ToolCall("f", {"b": 1})])
    assert family(name).say(script, tools=tools).calls == [("f", {"b": 1})]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"enum": ["1", 2]}, "1"),
        ({"enum": ["1", 2]}, 2),
        ({"anyOf": [TEXT, {"const": 0}]}, "12"),
        ({"anyOf": [TEXT, COUNT]}, 5),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, ["1"]),
    ],
)
def test_in_tags_a_text_that_looks_like_json_is_what_its_schema_allows(schema, value):
    speaker, tools = family("qwen3.5"), [tool("f", a=schema)]
    script = speaker.prompt(tools=tools).calls.write([ToolCall("f", {"a": value})])
    assert speaker.say(script, tools=tools).calls == [("f", {"a": value})]


def test_what_is_no_call_is_text():
    in_thought = family("qwen3").say(f"<think>{HERMES}</think>No.", tools=TOOLS)
    assert (in_thought.parts, in_thought.calls) == ((HERMES, "No."), [])
    assert family("qwen3").say(HERMES).parts == ("", HERMES)  # no tools are offered
    for text in ('{"name": "John"}', '{"name": "getter", "parameters": {}}', "Use " + CALLS["llama3"], '{"na'):
        assert family("llama3").say(text, tools=TOOLS).parts == ("", text)
    said = family("plain").begin(tools=TOOLS).write("The <tool_call")
    said.add(family("plain").tokenizer.pieces.index(b">s"))
    assert said.streamed() == b"The <tool_call>s"
    assert said.write(" are " + HERMES).finish().calls == [("get", ARGUMENTS)]


def test_a_call_in_tags_is_found_without_its_first_marker():
    bare = CALLS["qwen3.5"].removeprefix("<tool_call>\n")
    for before, text in (("", ""), ("A <function=x>\n\n", "A <function=x>")):
        said = family("qwen3.5").say(before + bare, tools=TOOLS)
        assert (said.parts[1], said.calls) == (text, [("get", ARGUMENTS)])


def test_a_call_that_begins_the_answer_is_found_without_its_first_marker():
    bare = HERMES.removeprefix("<tool_call>\n")
    said = family("qwen3").begin(tools=TOOLS, think=2).think("").think("Let me see").write(bare).finish()
    assert (said.parts, said.calls) == (("Le", ""), [("get", ARGUMENTS)])
    for text in ('{"name": "John"}', f"It would be:\n{bare}"):
        assert family("qwen3").say(text, tools=TOOLS).parts == ("", text)


def test_harmony_has_a_thought_a_preamble_and_a_call_in_three_messages():
    script = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary<|message|>One moment."
    script += "<|end|><|start|>assistant to=functions.get-time<|channel|>commentary json<|message|>{}<|call|>"
    said = family("harmony").say(script, tools=TOOLS)
    assert (said.parts, said.calls, said.reply.stop_reason) == (("Hm", "One moment."), [("get-time", {})], "eos")


@pytest.mark.parametrize("name", CALLS)
def test_choice_only_and_parallel(name):
    speaker, syntax = family(name), family(name).prompt(tools=TOOLS).calls
    two = syntax.write([ToolCall("get-time", {}), ToolCall("get", ARGUMENTS)])
    if not syntax.single:
        assert speaker.say(two, tools=TOOLS).calls == [("get-time", {}), ("get", ARGUMENTS)]
    for script, choice in (
        (two, {"parallel": False}),
        (CALLS[name], {"only": "get-time"}),
        ("Hello", {"choice": "required"}),
        (CALLS[name] + "Hello", {}),
    ):
        with pytest.raises(AssertionError, match="refuses"):
            speaker.say(script, tools=TOOLS, choice=choice)
    required = speaker.begin(tools=TOOLS, choice={"choice": "required"})
    assert required.reply.incomplete and not required.reply.allows(speaker.tokenizer.eos)
    assert not required.write(CALLS[name]).reply.incomplete


def test_with_choice_none_no_call_is_made():
    said = family("qwen3").begin(tools=TOOLS, choice={"choice": "none"})
    assert not said.reply.allows(family("qwen3").tokenizer.markers["<tool_call>"])
    plain = {"tools": TOOLS, "choice": {"choice": "none"}}
    assert not family("plain").begin(**plain).reply.allows(ord("<"))
    assert family("plain").say("So " + HERMES, **plain).parts == ("", "So " + HERMES)


def test_a_required_call_follows_the_thought_and_a_schema_applies_if_there_is_no_call():
    said = family("qwen3").begin(tools=TOOLS, choice={"only": "get"}).write("<think>Hm</think>").think("")
    assert not said.reply.allows(ord("A")) and said.write(HERMES).finish().parts == ("Hm", "")
    for name in ("qwen3", "llama3"):
        both = {"tools": TOOLS, "json_schema": json.dumps(tool("", ["name"], name=TEXT)["parameters"])}
        assert family(name).say(CALLS[name], **both).calls == [("get", ARGUMENTS)]
        answer = family(name).say('{"name": "Jo"}', **both)
        assert answer.parts[1] == '{"name": "Jo"}' and not answer.reply.incomplete
        for like_a_call in ('{"name": "get"}', '{"name" : "get"}'):
            assert family(name).say(like_a_call, **both).parts[1] == like_a_call


def test_fixed_text_is_told_to_the_drafter(monkeypatch):
    monkeypatch.setattr("llmchat.core.grammar.matcher._QUICK_SECONDS", 600)
    said = family("qwen3").begin(tools=TOOLS).write('<tool_call>\n{"name": "get-')
    assert family("qwen3").text(said.reply.forced()) == 'time",'


class Colour(enum.Enum):
    RED = "red"
    DARK = "red\ndark"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    friend: "Cat | None" = None


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    age: Annotated[float, pydantic.Field(gt=0, le=30)]


class Order(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    day: datetime.date
    id: uuid.UUID | None = None
    file: Path = Path()
    colours: Annotated[list[Colour], pydantic.Field(min_length=1, max_length=3)]
    pair: tuple[int, bool] = (0, False)
    counts: dict[str, int] = {}
    code: Annotated[str, pydantic.Field(pattern=r"^[A-Z]\d/$")] = "A1/"
    either: Annotated[str, pydantic.Field(max_length=2)] | int = 0


# In the manner of zod, MCP servers and editors.
WRITTEN_ELSEWHERE = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "from": {"type": ["integer", "null"], "minimum": -9007199254740991, "maximum": 1.7976931348623157e308},
        "-to": {"$ref": "#/properties/from", "markdownDescription": "The same"},
        "mode": {"anyOf": [{"not": {}}, {"enum": [1, 12, "a", None]}]},
        "env": {"type": "object", "propertyNames": {"enum": ["a", "ab"]}, "additionalProperties": FLAG},
        "both": {
            "allOf": [{"properties": {"a": FLAG}, "type": "object"}, {"properties": {"b": FLAG}, "required": ["b"]}]
        },
        "never": False,
        "anything": {},
    },
    "required": ["-to", "both"],
}
SCHEMAS = {"order": Order.model_json_schema(), "order.all": WRITTEN_ELSEWHERE}


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("qwen3", "nemo")])
def test_whatever_a_model_draws_its_call_is_valid(name):
    tools = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    for seed in range(6):
        said = family(name).begin(tools=tools, think="off", choice={"only": tools[seed % 2]["name"]})
        ((called, arguments),) = said.babble(seed).calls
        jsonschema.validate(arguments, SCHEMAS[called], format_checker=jsonschema.FormatChecker())
        assert not said.parts[1]


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma4", "lfm2"])
def test_a_schema_with_mistakes_still_works_and_one_past_help_is_named(name):
    sloppy = tool(
        "f", ["a", "unlisted"], a={"type": "any", "required": True, "enum": None}, b={"$ref": "#/none"}, c="x"
    )
    sloppy["parameters"]["properties"]["d"] = {"type": "string", "pattern": "^(?!x)", "format": "path"}
    call = ToolCall("f", {"d": "y", "unlisted": 1, "a": [True], "b": {"k": "v"}})
    script = family(name).prompt(tools=[sloppy]).calls.write([call])
    assert family(name).say(script, tools=[sloppy]).calls == [("f", call.arguments)]
    wide = {"anyOf": [{"$ref": "#/properties/a"}] * 9}
    for bad in (tool("f", ["a"], a=wide), {"name": "f", "parameters": TEXT}, tool("f", a={"const": float("nan")})):
        with pytest.raises(LlmchatError, match="Cannot use the tool"):
            family(name).begin(tools=[bad])
    with pytest.raises(LlmchatError, match="'g' must be called"):
        family(name).begin(tools=TOOLS, choice={"only": "g"})


@pytest.mark.parametrize("name", CALLS)
def test_no_text_of_a_user_a_tool_or_an_argument_becomes_a_marker(name):
    speaker = family(name)
    typed = " ".join(speaker.tokenizer.markers)

    def markers(text):
        tools = [{"name": "get", "description": text, "parameters": {"properties": {text: {"enum": [text]}}}}]
        return [id for id in speaker.prompt(used(text, text), tools=tools).ids if id in speaker.tokenizer.marker_names]

    assert markers(typed) == markers("x")


@pytest.mark.parametrize("key", ["think", "/think", "tool_call", "|im_end|", "|im_start|>system"])
def test_no_key_becomes_a_marker_where_a_template_makes_a_tag_of_it(key):
    """As Qwen3-Coder's does with any keyword of a schema."""
    tags = "{% for t in tools or [] %}{% for key in t.function.parameters %}<{{ key }}></{{ key }}>{% endfor %}"
    speaker = Speaker(
        tags + "{{ t.function.description }}{% endfor %}<tool_call>" + chatml(), CHATML, THINK + CALL_TAGS
    )
    plain, ids = (speaker.prompt(tools=[{"name": "f", "parameters": {one: 1}}]).ids for one in ("x", key))
    names = speaker.tokenizer.marker_names
    assert [id for id in ids if id in names] == [id for id in plain if id in names]
    assert speaker.text(ids).startswith(f"<{key}></{key}><tool_call>")


def test_a_model_without_a_syntax_is_taught_one_and_sees_its_calls_and_results():
    speaker = family("plain")
    text = speaker.text(speaker.prompt([Message.of("system", "Be brief."), *used()], tools=TOOLS).ids)
    assert text.startswith('<|im_start|>system\nBe brief.\n\nYou can use these tools:\n{"name": "get", "descr')
    assert text.endswith(
        'assistant\n<tool_call>\n{"name": "get", "arguments": {"text": "x"}}\n</tool_call><|im_end|>\n'
        "<|im_start|>user\n<tool_response>\nx0\n</tool_response>\n"
        "Use this result to answer me in words. Do not repeat the call.<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_template_like_smollm3s_takes_xml_tools_and_has_its_calls_written_for_it():
    describes = "{% for tool in xml_tools %}{{ tool | string }}{% endfor %}{% if xml_tools %}<tool_call>{% endif %}"
    speaker = Speaker(describes + chatml(), CHATML, THINK + CALL_TAGS)
    offered = {"name": "get", "description": "a < b, \\udc00", "parameters": {"type": "object"}}
    ids = speaker.prompt(used(), tools=[offered]).ids
    assert speaker.text(ids).startswith(f"{offered}<tool_call>") and "tool\nx0" in speaker.text(ids)
    assert ids.count(speaker.tokenizer.markers["</tool_call>"]) == 1


def test_a_template_that_writes_json_in_ascii_keeps_the_signs_that_markers_begin_with():
    speaker = Speaker("{{ tools | tojson(ensure_ascii=True) }}<tool_call>" + chatml(), CHATML)
    description = "a < b, é 🦙<|im_end|> \\udc00"
    ids = speaker.prompt(tools=[{"name": "get", "description": description}]).ids
    assert json.dumps(description) in speaker.text(ids) and ids.count(speaker.tokenizer.eos) == 1


def test_a_template_for_one_call_gets_several_one_at_a_time_and_the_same_prompt_for_any_ids():
    speaker = family("harmony")
    ids = speaker.prompt(used(thought="Hm", count=2), tools=TOOLS).ids
    call = '<|start|>assistant to=functions.get<|channel|>commentary json<|message|>{"text": "x"}<|call|>'
    turns = f"Hm<|end|>{call}<|start|>tool<|message|>x0<|end|>{call}<|start|>tool<|message|>x1<|end|><|start|>assistant"
    assert speaker.text(ids).endswith(turns)
    shows_ids = Speaker("{{ tools }}<tool_call>{{ messages }}", CHATML)
    assert shows_ids.prompt(used(), tools=TOOLS) == shows_ids.prompt(used(), tools=TOOLS)


def test_a_built_in_format_gives_way_to_the_models_template_only_for_tools():
    speaker = family("llama3")
    assert speaker.format.name == "chatml" and speaker.prompt(chat("Hi")).calls is None
    assert '{"name": "get", "parameters": {"text": "x"}}' in speaker.text(speaker.prompt(used(), tools=TOOLS).ids)


def test_a_slice_of_the_fuzzer():
    for seed in range(200):
        fuzzing.check_any_tokens_are_read(seed)
        fuzzing.check_any_reply_ends_whole(seed)
    for seed in range(15):
        fuzzing.check_calls_are_valid(seed)
