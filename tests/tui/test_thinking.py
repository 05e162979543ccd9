"""Thoughts: shown while they stream, folded afterwards, and kept out of the clipboard and later prompts."""

import asyncio
import threading
from datetime import datetime

from llmchat.core.config.options import ModelOptions
from llmchat.core.formats.load import choose_format
from llmchat.core.history import rows
from llmchat.core.history.store import Store
from tests.backends.remote.mock import VLLM, WAIT, delta
from tests.formats.families import family
from tests.scripted import ScriptedModel, call, thought
from tests.tui.user import running, stored

STEPS = "\n".join(f"step {number}" for number in range(1, 7))
REPLY = thought(STEPS) + "Four."


async def held_in_the_thought(user):
    user.model.hold_after = 5 * len("step1")  # whitespace waits for what follows it
    await user.enter("2+2?")
    await user.sees("Thinking…", "┊ step 5")


async def test_the_last_lines_stream_and_then_the_thought_folds():
    async with running(REPLY, thinks=True) as user:
        await held_in_the_thought(user)
        assert "step 4" in user.screen and "step 2" not in user.screen and "^Y answer now" in user.screen
        user.model.release.set()
        await user.rests()
        tokens = user.session.chat.branch[-1].reply.reasoning_tokens
        await user.sees(f"▸ Thought, {tokens} tokens · Tab, Space to open", "Four.")
        assert tokens >= len(STEPS) and "step" not in user.screen and "answer now" not in user.screen
        await user.press("tab", "v", "c")
        assert user.app.clipboard == "Four." and user.saved[1] == "Four."
        await user.press("v", "space")
        await user.sees("┊ step 1", "┊ step 6")


async def test_answer_now_closes_the_thought():
    async with running(thought(STEPS * 20) + "Four.", thinks=True) as user:
        await held_in_the_thought(user)
        await user.press("ctrl+y")
        user.model.release.set()
        await user.rests()
        message = user.session.chat.branch[-1].message
        assert len(message.reasoning) < 2 * len(STEPS) and message.text


async def test_think_sets_a_budget_or_switches():
    async with running(REPLY, thinks=True) as user:
        await user.say("/think 10", "2+2?")
        message = user.session.chat.branch[-1].message
        assert "step 1" in message.reasoning and "step 3" not in message.reasoning and message.text
        for command, value in [("/think", "off"), ("/think", "on"), ("/think maybe", "on")]:
            await user.say(command)
            assert user.store.setup(user.session.chat.id).options.think == value
        await user.sees("think takes on, off")


async def test_the_prompt_without_the_thought_is_read_while_the_user_reads():
    answer = "A long answer. " * 20
    async with running(thought(STEPS) + answer, "!", thinks=True) as user:
        await user.say("one")
        await user.rests()
        fed = user.model.engine.fed
        await user.say("/set no-speculate true", "two")
        assert "step" not in user.prompt and answer.strip() in user.prompt
        assert user.model.engine.fed - fed < 30


async def test_a_stop_in_a_thought_can_go_on_or_leave_a_well_formed_prompt():
    async with running(REPLY, thinks=True) as user:
        await held_in_the_thought(user)
        await user.press("escape")
        await user.sees("▸ Thought", "stopped")
        await user.say("/copy")
        await user.sees("no text to copy")
        await user.say("/continue")
        message = user.session.chat.branch[-1].message
        assert (message.reasoning, message.text) == (STEPS, "Four.")
        await held_in_the_thought(user)
        await user.press("escape")
        await user.say("/think off", "Just say it")
        assert user.prompt.count("<think>") == user.prompt.count("</think>") <= 1 and "step" not in user.prompt


async def test_a_servers_thought_stays_apart_and_is_not_sent_back(server):
    server.stream = [delta(reasoning_content="hmm"), delta('{"a": 1}'), delta(finish="stop")]
    async with running(model=ModelOptions(server=server.url), options={"json_schema": '{"type": "object"}'}) as user:
        await user.say("one", "two", "/copy")
        await user.sees("▸ Thought")
        assert user.app.clipboard == '{"a": 1}' and "hmm" not in repr(server.requests)


async def test_a_template_that_opens_the_thought_and_prints_the_date():
    source = (
        "{{ strftime_now('%Y') }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    )
    conversation = stored("one", "A.")
    with Store.open() as store, store._database.writing() as db:
        rows.update(db, "conversations", conversation, created=datetime(2020, 6, 1).timestamp())
    model = ScriptedModel(["```py\nx\n```\n</think>\n\nFour."])
    model.tokenizer.chat_template = source
    model.format = choose_format(model.tokenizer)
    async with running(opener=lambda *_: model, resume=conversation) as user:
        await user.say("2+2?")
        await user.sees("▸ Thought", "Four.")
        assert user.saved[-1] == "Four." and model.asked[-1][0].startswith("2020")


async def test_a_stopped_reply_asks_for_no_more_frames():
    async with running(REPLY, thinks=True) as user:
        await held_in_the_thought(user)
        streaming = user.session.current.reply
        await user.press("escape")
        await user.rests()
        await user.until(lambda: not streaming._frame_is_due)


async def test_a_thought_between_control_tokens_stays_apart_from_the_answer():
    mistral = family("mistral")
    model = ScriptedModel([mistral.tokens("[THINK]hmm[/THINK]Answer<|im_end|>")], speaker=mistral)
    async with running(opener=lambda *_: model) as user:
        await user.say("2+2?")
        await user.sees("▸ Thought, 3 tokens", "  Answer")
        assert user.saved[-1] == "Answer" and "hmm" not in user.screen
        await user.press("tab", "space")
        await user.sees("┊ hmm")


async def test_the_thought_folds_once_a_call_is_being_written(server):
    async def sees_the_call_begin(user):
        await user.enter("6*7?")
        await user.sees("▸ Thought", "Writing a tool call…")
        assert "Thinking…" not in user.screen and "answer now" not in user.screen

    tools, reply = {"tool": "calculator"}, thought("hmm") + call("calculate", expression="6*7")
    async with running(reply, thinks=True, options=tools) as user:
        user.model.hold_after, user.model.counts = 5, lambda event: getattr(event, "stage", "") == "call"
        await sees_the_call_begin(user)
        user.model.release.set()
        await user.sees("Run calculate?")
        await user.misses("Writing")
    begun = {"index": 0, "id": "call_1", "function": {"name": "calculate", "arguments": '{"expr'}}
    server.stream = [delta(reasoning_content="hmm"), delta(tool_calls=[begun]), WAIT]
    async with running(model=ModelOptions(server=server.url), options=tools) as user:
        await sees_the_call_begin(user)


async def test_the_meter_catches_up_with_a_thought_that_stalls_just_after_it_was_drawn(server):
    allowed = threading.Semaphore(0)

    def stream():
        for number in range(3):
            yield delta(reasoning_content=f"Step {number}.\n")
            allowed.acquire()
        yield WAIT

    server.models, server.stream = VLLM, stream()
    async with running(model=ModelOptions("org/big", server=server.url)) as user:
        await user.enter("What is 6 times 7?")
        await user.sees("Step 0.", " 6 / 400")
        await asyncio.sleep(1.5)  # until nothing else redraws the status line
        for tokens in (7, 8):
            allowed.release()
            await user.sees(f" {tokens} / 400")
        allowed.release()
