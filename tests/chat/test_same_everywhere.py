"""One script of sends, stops, overflows and resumes, through the app, the command line and Python."""

import json
import os
import signal
import threading
from itertools import islice

import pytest

import llmchat
from llmchat.core.errors import PromptTooLongError
from tests.cli.shell import run
from tests.scripted import ScriptedModel
from tests.tui.user import running

CONTEXT, SYSTEM, OPTIONS = 400, "Rules", {"temp": 0, "seed": 7}
# A message, its reply, and the pieces after which the user stops it.
SITTINGS = [
    [
        ("First", "<think>Hm.</think>One.", None),
        ("Stopped in the answer", "Two and more.", 3),
        ("Stopped at once", "Never seen.", 0),
        ("Too long " * 50, None, None),
        ("Stopped in the thought", "<think>Long and deep.</think>No.", 4),
    ],
    [(f"Question {number}, " + "and so on " * (number % 4), f"Answer {number}.", None) for number in range(8)],
    [(f"Later {number}", "Yes, " * (1 + number % 3), None) for number in range(8)],
]


def prompts(models):
    return [prompt for model in models for prompt, _ in model.asked]


def tree():
    exported = json.loads(run("export", "--as", "json").out)
    facts = ("model", "dropped", "seed", "stop_reason")
    return exported["other_branches"], [
        (entry["role"], entry["content"], [entry.get("reply", {}).get(fact) for fact in facts])
        for entry in exported["messages"]
    ]


async def in_the_app():
    models = []
    for number, sitting in enumerate(SITTINGS):
        how = {"resume": 0} if number else {"system": SYSTEM, "options": OPTIONS}
        async with running(context=CONTEXT, **how) as user:
            models.append(model := user.model)
            for text, reply, stop in sitting:
                model.replies, model.hold_after = [reply], stop
                await user.enter(text)
                if stop is not None:
                    await user.until(model.holding.is_set)
                    await user.press("escape")
                await user.until(lambda: user.idle)
                if user.unsent:  # it was given back
                    await user.press("ctrl+c")
    return prompts(models)


def on_the_command_line(monkeypatch):
    models = []
    monkeypatch.setattr("llmchat.core.backends.open.open_model", lambda *_, **__: models[-1])
    for text, reply, stop in (step for sitting in SITTINGS for step in sitting):
        how = ["--resume"] if models else ["--save", "-m", "scripted", "-s", SYSTEM, "--temp", 0, "--seed", 7]
        models.append(model := ScriptedModel([reply], context=CONTEXT))
        model.hold_after = stop
        if stop is not None:
            threading.Thread(target=lambda m=model: m.holding.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        assert run("--generate", text, *how).status == (1 if reply is None else 0 if stop is None else 130)
    return prompts(models)


def in_python(monkeypatch):
    models, messages = [], []
    monkeypatch.setattr("llmchat.core.backends.open.open_model", lambda *_, **__: models[-1])
    for sitting in SITTINGS:
        models.append(scripted := ScriptedModel(context=CONTEXT))
        model = llmchat.load(report=lambda event: None)
        for text, reply, stop in sitting:
            scripted.replies, asking = [reply], [*messages, {"role": "user", "content": text}]
            if reply is None:
                with pytest.raises(PromptTooLongError):
                    model.chat(asking, system=SYSTEM, **OPTIONS)
                continue
            # A program stops by reading no further. It sees no thought, so it stops one by a limit.
            in_thought = bool(stop) and reply.startswith("<think>")
            limit = {"max_tokens": len("<think>") + stop} if in_thought else {}
            stream = model.chat(asking, system=SYSTEM, **OPTIONS, **limit)
            said = "".join(islice(stream, 1 if stop == 0 else stop))
            stream.close()
            if stop != 0:
                messages = asking + (stream.messages or [{"role": "assistant", "content": said}])
    return prompts(models)


@pytest.mark.skipif(os.name != "posix", reason="it sends itself Ctrl-C")
async def test_the_same_prompts_and_the_same_tree(monkeypatch, tmp_path):
    asked, stored = await in_the_app(), tree()
    assert len(asked) == 20 and "First" in asked[4] and "First" not in asked[-1] and "Hm." not in "".join(asked)
    assert len({entry[2][1] for entry in stored[1]} - {None}) > 2  # it overflowed more than once
    monkeypatch.setenv("LLMCHAT_DATA", str(tmp_path / "other"))
    assert on_the_command_line(monkeypatch) == asked
    assert tree() == stored
    assert in_python(monkeypatch) == asked
