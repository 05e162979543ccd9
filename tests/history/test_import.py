"""Importing our exports and OpenAI-style lists."""

import base64
import json
import random

import pytest

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history import export, importer
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Image, Message, Reasoning, ToolCall, ToolResult
from llmchat.core.values.openai_shape import data_url
from tests.history.helpers import EVERY_PART, PICTURE, branching, contents, imported, messages, with_every_part
from tests.long.fuzz_import import ODD, check, places
from tests.support import SMALL_MODEL

USER = {"role": "user", "content": "Hi"}


def add(store, document):
    return imported(store, document).added[0]


@pytest.fixture
def ours():
    with Store.temporary() as store:
        return json.loads(export.render(store.archive(branching(store)), "json"))


def test_our_export_comes_back_whole(store, ours):
    branching(store)  # so that the ids differ
    conversation = add(store, ours)
    assert json.loads(export.render(store.archive(conversation), "json")) == ours
    assert store.setup(conversation).options == ReplyOptions(temp=0.3, stop=["END"])
    store.select(store.branch(conversation)[2].siblings[0])
    assert contents(store, conversation)[2:] == ["Born where?", "In Ulm."]


@pytest.mark.parametrize("wrap", [lambda messages: messages, lambda messages: {"model": "gpt", "messages": messages}])
def test_an_openai_list(store, wrap):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    messages = [{"role": "developer", "content": "S"}, USER, {"role": "assistant", "content": parts}]
    conversation = add(store, wrap(messages))
    assert contents(store, conversation) == ["Hi", "One\nTwo"]
    assert (store.setup(conversation), store.conversation(conversation).title) == (Setup(system="S"), "Hi")


@pytest.mark.parametrize(
    "model",
    [
        {"model": "stranger/huge-download"},
        {"model": __file__, "tokenizer": __file__, "format": __file__},
        {"model": "x", "server": "http://127.0.0.1:9"},
    ],
)
def test_a_file_cannot_name_a_server_a_file_or_a_download(store, ours, model):
    ours |= {"model": model, "options": {"grammar": __file__, "tool": ["files"], "temp": 0.1}}
    conversation = add(store, ours)
    assert store.setup(conversation) == Setup(ModelOptions(), "Be brief.", ReplyOptions(temp=0.1))
    assert json.loads(export.render(store.archive(conversation), "json")) == ours


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(store, ours, tmp_path, encoding):
    path = tmp_path / "mes échanges" / "chat 1.json"
    path.parent.mkdir()
    path.write_text(json.dumps(ours, indent=1, ensure_ascii=False), encoding=encoding, newline="\r\n")
    assert json.loads(export.render(store.archive(importer.import_file(store, path).added[0]), "json")) == ours


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ('[{"role": "user"', "ends too early"),
        ("```json\n[]\n```", "at '```json"),
        ('[\n{"role": "user",}]', "line 2, .* comma"),
        ("{}\n{}", "neither"),
        ("[]", "no messages"),
        ('{"a": 1}', "neither"),
        (
            json.dumps([{"inserted_at": "2026-01-02", "mapping": {"1": {"message": {"fragments": []}}}}] * 2),
            "DeepSeek's export.* ChatGPT, Claude and Open WebUI",
        ),
        ("[1]", "message 1: it is not an object"),
        ("[" * 100_000, "nested too deeply"),
        ("9" * 5000, "thousands of digits"),
        (json.dumps([USER] * 100_001), "100,001 messages, and the limit is 100,000"),
        (json.dumps([USER, {"role": "judge", "content": "x"}]), "message 2: its role is 'judge'"),
        (json.dumps([USER, {"role": "system", "content": "x"}]), "message 2: a system message"),
        (json.dumps([{"role": "assistant", "content": None}]), 'no "content"'),
        (json.dumps([{"role": "user", "content": [{"type": "image_url"}]}]), "no messages"),
        (json.dumps([{"role": "user", "content": 5}]), '"content" must be text'),
        ("[NaN]", "NaN.* null"),
        ("[1e99999999999999999999]", "thousands of digits"),
        (json.dumps({"format": "llmchat", "version": 3, "messages": []}), "newer llmchat"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_get_one_line(store, text, message):
    with pytest.raises(LlmchatError, match=f"^Cannot import standard input: .*{message}.*$"):
        imported(store, text.encode())
    assert store.conversations() == []


@pytest.mark.parametrize(
    ("change", "message"), [({"parent": 4}, "not an earlier id"), ({"id": 1}, "two messages have the id 1")]
)
def test_a_broken_tree_is_refused(store, ours, change, message):
    ours["other_branches"][0] |= change
    with pytest.raises(LlmchatError, match=message):
        add(store, ours)


def test_any_value_in_any_place_is_refused_or_works(ours):
    rng, accepted = random.Random(0), 0
    for holder, key in places(ours):
        usual = holder[key]
        for holder[key] in rng.sample(ODD, 3):
            accepted += check(json.dumps(ours).encode())
        holder[key] = usual
    assert accepted > 50


@pytest.mark.parametrize(
    "document",
    [
        {"title": "\t ", "messages": [USER]},
    ],
)
def test_what_the_fuzzer_found(document):
    assert check(json.dumps(document).encode())


def test_a_model_file_with_a_built_in_format_and_an_inline_schema_is_kept(store, ours, tmp_path):
    (tmp_path / "mine.gguf").touch()
    model, options = {"model": str(tmp_path / "mine.gguf"), "format": "llama3"}, {"json_schema": '{"type": "string"}'}
    conversation = add(store, ours | {"model": model, "options": options})
    assert store.setup(conversation) == Setup(ModelOptions(**model), "Be brief.", ReplyOptions(**options))


def test_every_part_comes_back_but_no_allowed_tool(store):
    original = with_every_part(store)
    document = json.loads(export.render(store.archive(original), "json"))
    copy = add(store, document | {"allowed_tools": ["add"]})
    assert messages(store, copy) == EVERY_PART
    assert store.branch(copy)[-1].reply.sources == ["report.pdf, page 2"]
    assert (store.setup(original).allowed_tools, store.setup(copy).allowed_tools) == (("add",), ())


def test_an_edited_export_is_a_new_conversation_and_the_same_one_is_not(store, ours):
    first = add(store, ours)
    assert imported(store, ours).unchanged == [first]
    del ours["messages"][-1]
    assert contents(store, add(store, ours))[-1] == "Born when?"


def test_an_unknown_option_is_left_out_and_counted(store, ours):
    ours["options"]["warmth"] = 3
    summary = imported(store, ours)
    assert store.setup(summary.added[0]).options == ReplyOptions(temp=0.3, stop=["END"])
    assert summary.left_out == {"options that this version does not take": 1}


def test_an_openai_list_keeps_its_system_prompt_pictures_and_calls(store):
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in (data_url(PICTURE), "https://a.test/b")]
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 99999999999999999999}'}}
    entries = [
        {"role": "user", "content": [*pictures, {"type": "input_audio"}, {"type": "text", "text": "Add"}]},
        {"role": "assistant", "content": None, "reasoning_content": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "5"},
        {"role": "assistant", "content": "<think>so</think>Five."},
    ]
    summary = imported(store, {"system": "S", "messages": entries})
    assert store.setup(1).system == "S"
    assert messages(store, 1) == [
        Message.of("user", "Add", Image("", "image/png", PICTURE.data)),
        Message("assistant", (Reasoning("hm"), ToolCall("add", {"a": 10**20 - 1}, "c1"))),
        Message("tool", (ToolResult("c1", "add", "5"),)),
        Message.of("assistant", "Five.", Reasoning("so")),
    ]
    assert sorted(summary.left_out.values()) == [1, 1]
    assert check(export.render(store.archive(1), "json").encode())


def test_an_ollama_list(store):
    call = {"function": {"name": "add", "arguments": {"a": 2}}}
    entries = [
        USER | {"images": [base64.b64encode(PICTURE.data).decode()]},
        {"role": "assistant", "content": "", "thinking": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_name": "add", "content": "5"},
    ]
    question, reply, answer = messages(store, add(store, entries))
    assert question == Message.of("user", "Hi", Image("", "image/png", PICTURE.data))
    assert (reply.reasoning, reply.parts[1].arguments) == ("hm", {"a": 2})
    assert answer.parts == (ToolResult(reply.parts[1].id, "add", "5"),)


def test_a_model_that_is_already_here_is_kept(store, ours, small_model_folder):
    assert store.setup(add(store, ours | {"model": {"model": SMALL_MODEL}})).model == ModelOptions(model=SMALL_MODEL)
