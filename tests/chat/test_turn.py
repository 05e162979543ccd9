"""What a turn puts into the prompt, and what it leaves in the store."""

import datetime
import json
import os
import random
import signal
from dataclasses import replace
from itertools import pairwise

import pytest

import llmchat
from llmchat.core.backends.truncation import NOT_RUN, kept
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.recorder import Recorder
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import Project, Settings
from llmchat.core.history.conversation import Archive, Conversation, Setup, setup_to_json
from llmchat.core.history.store import Store
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.events import Piece
from llmchat.core.values.messages import File, Message, Reasoning, Text, ToolCall, ToolResult
from llmchat.core.values.request import Request
from tests.cli.shell import answer, run, saved
from tests.scripted import ScriptedModel, call

HI = [{"role": "user", "content": "Hi"}]
GREEDY = Setup(options=ReplyOptions(temp=0))


def user(text):
    return Message.of("user", text)


def test_whatever_stops_and_crashes_left_the_prompt_is_well_formed():
    rng = random.Random(0)
    for _ in range(300):
        messages = []
        for number in range(rng.randint(1, 5)):
            messages.append(user(f"q{number}"))
            calls = [ToolCall("f", {}) for _ in range(rng.randint(0, 2))]
            messages.append(
                Message("assistant", (*rng.sample([Reasoning("hm"), Text("a")], rng.randint(0, 2)), *calls))
            )
            if results := [ToolResult(call.id, "f", "r") for call in calls[: rng.randint(0, 2)]]:
                messages += [Message("tool", tuple(results)), Message("assistant")][: rng.randint(1, 2)]
        prompt = kept([*messages, user("last")], 0)
        assert all(message.parts and not message.reasoning for message in prompt)
        for before, after in pairwise(prompt):
            assert before.role != after.role
            assert [call.id for call in before.all(ToolCall)] == [result.call_id for result in after.all(ToolResult)]
        asked = [one.text for one in messages if one.role == "user"]
        assert " ".join(one.text for one in prompt if one.role == "user").split() == [*asked, "last"]


def test_a_thought_between_calls_stays_until_the_next_question():
    calling = Message("assistant", (Reasoning("hm"), first := ToolCall("f", {}), second := ToolCall("g", {})))
    prompt = kept([user("1"), calling, Message("tool", (ToolResult(first.id, "f", "r"),))], 0)
    assert prompt[1] == calling and prompt[2].parts[1] == ToolResult(second.id, "g", NOT_RUN, failed=True)


def test_results_are_paired_by_id_and_system_prompts_are_joined():
    calling = Message("assistant", (ToolCall("f", {}, "a"), ToolCall("g", {}, "b")))
    rules, result = [Message.of("system", "One"), Message.of("system", "Two")], ToolResult("b", "g", "r")
    system, *_, results = kept([*rules, user("1"), calling, Message("tool", (result,))], 0)
    assert system.text == "One\n\nTwo" and results.parts == (ToolResult("a", "f", NOT_RUN, failed=True), result)


def test_some_turns_come_back_also_when_not_all_of_them_fit():
    messages = tuple(Message.of(("user", "assistant")[number % 2], "word " * 20) for number in range(201))
    fit = Turn(Request(messages), dropped=198).measure(ScriptedModel(context=8192))
    assert 0 < fit.dropped < 180


@pytest.mark.parametrize("follows", [False, True])
def test_a_stop_before_the_first_word_takes_back_only_its_own_messages(follows):
    model = ScriptedModel(["One", "B's reply"])
    with Store.open() as a_store, Store.open() as b_store:
        a = Chat(a_store, Settings(), GREEDY)
        list(Recorder.ask(a, user("First"), "m").run(model))
        b = Chat(b_store, Settings(), GREEDY, a.id)
        waiting = Recorder.ask(a, user("A's question"), "m")
        if follows:
            b.reload()
        list(Recorder.ask(b, user("B's question"), "m").run(model))
        waiting.end(stopped=True)
        texts = [node.message.text for node in b_store.archive(b.id).nodes]
    assert texts == ["First", "One", *(["A's question", ""] if follows else []), "B's question", "B's reply"]


def test_a_reply_that_goes_on_never_shows_or_saves_less_than_it_had():
    model, store = ScriptedModel(["<think>hm</think>One two"], thinks=True), Store.temporary()
    chat = Chat(store, Settings(), Setup(options=ReplyOptions(temp=0, max_tokens=20)))
    list(Recorder.ask(chat, user("Hi"), "m").run(model))
    cut, recorder = chat.branch[-1], Recorder.extend(chat, "m")
    assert (cut.message.reasoning, cut.message.text) == ("hm", "One")
    for event in recorder.turn.run(model):
        recorder.take(event)
        recorder.save(now=True)
        assert store.branch(chat.id)[-1].message.text.startswith("One")
    assert chat.branch[-1].message.text == "One two" and chat.branch[-1].reply.seed == cut.reply.seed


@pytest.mark.parametrize(("in_project", "long"), [(True, "search"), (False, "search"), (True, "whole")])
def test_logprobs_are_of_the_prompt_with_the_files_as_the_reply_had_them(in_project, long, tmp_path, monkeypatch):
    text = "".join(f"Paragraph {number}. {'Nothing happens. ' * 50}\n\n" for number in range(20)) + "The code is 7341."
    (path := tmp_path / "notes.txt").write_text(text)
    settings = Settings(projects={"notes": Project(ModelOptions(), ReplyOptions(), None, (str(path),))})
    options = ReplyOptions(temp=0, embedder="none", long=long, project="notes" if in_project else None)
    chat = Chat(Store.temporary(), settings, Setup(options=options))
    model = ScriptedModel([call("calculate", expression="7341"), "7341"], context=2**15 if long == "whole" else 8192)
    question = Message.of("user", "Which code?", *([] if in_project else [File.of("notes.txt", text)]))
    toolbox = ToolSources(settings).toolbox(["calculator"])
    list(Recorder.ask(chat, question, "m", toolbox=toolbox).run(model))
    if long == "search":
        path.write_text("The file has changed since.")
    scored = []
    monkeypatch.setattr(model, "logprobs", lambda request, _: scored.append(model.prompt(request).ids) or ())
    for index in (1, 3):
        list(chat.turn_of(index, toolbox=toolbox).logprobs(model))
    assert list(map(model.tokenizer.spell, scored)) == [prompt for prompt, _ in model.asked]
    assert all("The code is 7341." in prompt for prompt, _ in model.asked)


def test_a_conversation_keeps_its_date():
    store, began = Store.temporary(), datetime.datetime(2026, 3, 4, 23, 59)
    id = store.add(Archive(Conversation(0, "", began.timestamp(), began.timestamp()), setup_to_json(Setup()), []))
    assert Chat(store, Settings(), Setup(), id).turn(unsent=user("Hi")).request.date == began.date()


@pytest.mark.skipif(os.name != "posix", reason="it sends itself Ctrl-C")
@pytest.mark.parametrize("earlier", [[], [("user", "1"), ("assistant", "Hello.")]])
def test_ctrl_c_before_the_first_token_adds_nothing(scripted, monkeypatch, earlier):
    if earlier:
        run("--generate", "1", "--save", "--temp", 0)
    reply = scripted.reply

    def interrupted(request, signals, prompt):
        os.kill(os.getpid(), signal.SIGINT)
        signals.cancel.wait()
        return reply(request, signals, prompt)

    monkeypatch.setattr(scripted, "reply", interrupted)
    assert run("--generate", "2", "--resume" if earlier else "--save").status == 130
    assert saved() == earlier if earlier else json.loads(run("list", "--json").out) == []


def test_turns_come_back_when_the_context_grows(monkeypatch):
    models = []

    def open_model(options, *_, **__):
        models.append(ScriptedModel(["Yes."], context=options.context))
        return models[-1]

    monkeypatch.setattr("llmchat.core.backends.open.open_model", open_model)
    run("--generate", "The first question", "--save", "-c", 64, "--temp", 0)
    assert "left out" in run("--generate", "The second question", "--resume").err
    assert run("--generate", "The third", "--resume", "-c", 8192).err == ""
    assert ["first" in model.asked[0][0] for model in models] == [True, False, True]


def test_one_runs_format_is_that_runs(scripted):
    run("--generate", "Hi", "-m", "mine", "--quant", "q4_0", "--format", "chatml", "--draft-model", "none")
    run("--generate", "Hi")
    assert scripted.opened[1] == replace(scripted.opened[0], format=None, draft_model=None)


def test_only_the_answer_reaches_stdout_text_and_later_prompts(scripted):
    scripted.replies = ["<think>\nTwo and two.\n</think>\n\n4"]
    assert run("--generate", "2+2", "--temp", 0, "--save") == (0, "4\n", "")
    assert run("--generate", "2+2", "--resume", "--show-thinking") == (0, "4\n", "Two and two.\n")
    assert "assistant\n4<|im_end|>" in scripted.asked[1][0] and "Two and two" not in scripted.asked[1][0]
    found = answer("2+2", "--temp", 0, "--json-schema", '{"type": "integer"}')
    assert (found["text"], found["reasoning"]) == ("4", "Two and two.")
    reply = llmchat.load().chat(HI, temp=0)
    assert ("".join(reply), reply.finished.text, reply.finished.reasoning) == ("4", "4", "Two and two.")
    scripted.replies = ["<think>\n\n</think>\n4"]
    assert run("--generate", "2+2", "--temp", 0).out == "4\n"


def test_a_thought_that_takes_all_the_tokens_says_so_and_leaves_a_well_formed_prompt(scripted):
    scripted.replies = ["<think>" + "hm " * 50, "4"]
    status, out, err = run("--generate", "One", "--temp", 0, "-n", 30, "--save")
    assert (status, out) == (0, "") and "--think off" in err
    assert run("--generate", "Two", "--resume", "--think", "off").out == "4\n"
    prompt = scripted.asked[1][0]
    assert "user\nOne\n\nTwo<|im_end|>" in prompt and prompt.count("<think>") == prompt.count("</think>")


def test_a_stopped_reply_keeps_its_text_as_it_was_seen():
    model, store = ScriptedModel(["One two"]), Store.temporary()
    recorder = Recorder.ask(chat := Chat(store, Settings(), GREEDY), user("Hi"), "m")
    for event in recorder.turn.run(model):
        recorder.take(event)
        if event == Piece(b"e"):
            assert not recorder.end(stopped=True)
    recorder.complete_record(event)
    node = store.branch(chat.id)[-1]
    assert (node.message.text, node.reply.stop_reason, node.reply.ids[:3]) == ("One", "cancelled", list(b"One"))


def test_a_prompt_is_rendered_once(scripted, monkeypatch):
    rendered, prompt = [], scripted.prompt
    monkeypatch.setattr(scripted, "prompt", lambda request: rendered.append(request) or prompt(request))
    history = [{"role": ("user", "assistant")[number % 2], "content": "Hi"} for number in range(41)]
    for ask in (
        lambda: list(llmchat.load().chat(history)),
        lambda: list(llmchat.load().complete("Hi")),
        lambda: answer("Hi"),
        lambda: answer("Hi", "--save"),
        lambda: answer("Hi", "--resume"),
    ):
        rendered.clear()
        ask()
        assert sum(bool(request.messages or request.raw) for request in rendered) == 1
