"""Random keys, at any moment of a reply, break nothing. LLMCHAT_MONKEYS=50 tries more seeds."""

import os
import random

import pytest

from llmchat.tui.commands.table import COMMANDS, NAMED
from llmchat.tui.screens import models
from tests.tui.user import running, stored

ENDING = {"ctrl+q", "ctrl+c", "ctrl+g"}
KEYS = sorted({key for c in COMMANDS for key in c.all_keys} - ENDING)
KEYS += ["enter", "escape", "tab", "left", "backspace"] * 4
SLASHES = [f"/{name}" for name in sorted(NAMED.keys() - {"quit", "editor"})]
TEXTS = ["hello", "中文 🦙", "long " * 30, "/system Rules", "/set max-tokens 3", "/set context 200", "/chats one"]
REPLY = "<think>hm</think>A **reply**:\n\n```py\nx = 1\n```\n"


@pytest.mark.parametrize("seed", range(int(os.environ.get("LLMCHAT_MONKEYS", 1))))
async def test_random_keys(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "offers", lambda: ([], []))
    monkeypatch.setattr("tests.scripted.ScriptedEngine.close", lambda engine: None)  # it is loaded again
    rng = random.Random(seed)
    async with running(REPLY, resume=stored("one", REPLY, "two", "B."), context=256, titles=True) as user:
        for _ in range(120):
            user.model.hold_after = rng.choice([None, None, 0, 5])
            if rng.random() < 0.2:
                user.model.release.set()
            if (dice := rng.random()) < 0.7:
                await user.press(*rng.choices(KEYS, k=rng.randrange(1, 4)))
            elif dice < 0.97:
                await user.press("escape", "f7")
                await user.enter(rng.choice(rng.choice([SLASHES, TEXTS])))
            else:
                await user.resize(rng.randrange(10, 150), rng.randrange(4, 40))
            chat = user.session.chat
            assert "Internal" not in user.session.notice
            if chat.saved_id and not user.session.current.reply:
                assert user.saved == [node.message.text for node in chat.branch]
