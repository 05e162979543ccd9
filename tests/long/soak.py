"""Use the app at random for a long time with the real 135M model: python -m tests.long.soak [TURNS] [SEED]

It must not crash, its memory must stay flat, and every reply must be what a model with an empty cache and no
drafting writes for the same messages and seed.
"""

import asyncio
import gc
import os
import random
import sys
import tempfile
from collections import Counter
from dataclasses import replace

import psutil

from llmchat.core.backends.fitting import kept
from llmchat.core.backends.open import open_model
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.request import Request, Signals
from tests.support import SMALL_MODEL
from tests.tui.user import running

MODEL = ModelOptions(model=SMALL_MODEL, context=256, threads=1)
PROMPTS = [
    "Tell a story.",
    "List some fruit",
    "Write Python code.",
    "你好，你是谁？",
    "Why? 🦙",
    "A table, please",
    "More",
]
STEPS = {"send": 8, "stop": 3, "edit": 3, "regenerate": 3, "continue": 1}
BETWEEN = ["nothing", "nothing", "branch", "switch", "resize", "scroll", "new", "tokens", "delete"]
CHECKED = 0.15  # of the replies
GROWTH = 20 * 2**20  # allowed from the second quarter of the run to the last


async def between(user, rng, what):
    if what == "branch":
        await user.press("tab", *["up"] * rng.randrange(4), rng.choice(["left", "right"]), "escape")
    elif what == "switch":
        await user.press("ctrl+o", *["down"] * rng.randrange(4), "enter")
        await user.press(*["escape"] * (user.main.place == "chats"))
    elif what == "resize":
        await user.resize(rng.randrange(30, 160), rng.randrange(10, 50))
    elif what == "scroll":
        await user.press(*rng.choices(["pageup", "pagedown", "ctrl+home", "ctrl+end"], k=3))
    elif what != "nothing" and rng.random() < 0.3:
        await user.say(f"/{what}")
        await user.press("escape")


async def turn(user, rng, what):
    if what == "edit":
        await user.press("tab", *["up"] * rng.choice([1, 1, 3]), "e", "!", "enter")
    elif what == "regenerate":
        await user.press("ctrl+r")
    elif what == "continue":
        await user.enter("/continue")
    else:
        await user.paste(rng.choice(PROMPTS))
        await asyncio.sleep(rng.choice([0, 0, 0.2]))  # sometimes long enough for the engine to read ahead
        await user.press("enter")
    if what == "stop":
        await asyncio.sleep(rng.random() * 0.3)
        await user.press("escape")
    await user.until(lambda: not user.session.replies.live)


def check(fresh, chat):
    *before, node = chat.branch
    options = replace(ReplyOptions.parse(node.reply.options), seed=node.reply.seed, no_speculate=True)
    request = Request(tuple(kept([each.message for each in before], node.reply.dropped)), options)
    fresh.engine._sequences.clear()
    *_, finished = fresh.reply(request, Signals())
    assert finished.cached_tokens == 0
    assert finished.text.startswith(node.message.text), (finished.text, node.message.text)
    assert node.reply.stop_reason == "cancelled" or finished.ids == node.reply.ids


async def soak(turns, rng):
    fresh, counts, memory = open_model(MODEL), Counter(), []
    async with running(model=MODEL, options={"max_tokens": 8}) as user:
        for number in range(1, turns + 1):
            await between(user, rng, rng.choice(BETWEEN))
            (what,) = rng.choices(list(STEPS), list(STEPS.values())) if user.session.chat.branch else ["send"]
            newest = max((node.id for node in user.session.chat.branch), default=0)
            await turn(user, rng, what)
            chat = user.session.chat
            counts[what] += 1
            assert "Internal" not in user.session.notice, user.session.notice
            assert not chat.branch or user.saved == [node.message.text for node in chat.branch]
            if chat.branch and (last := chat.branch[-1]).id > newest and last.reply and rng.random() < CHECKED:
                rewritten = what == "edit" and not last.reply.ids  # a cut reply keeps a record, but the words are ours
                if not rewritten:
                    check(fresh, chat)
                    counts["checked"] += 1
            if number % (turns // 20) == 0:
                gc.collect()
                memory.append(psutil.Process().memory_info().rss)
                print(f"{number} turns, {memory[-1] / 2**20:.0f} MiB, {dict(counts)}", flush=True)
    assert max(memory[15:]) - max(memory[5:10]) < GROWTH, "the memory grows"


if __name__ == "__main__":
    turns, seed = map(int, [*sys.argv[1:], *["1000", "0"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LLMCHAT_DATA=folder, LLMCHAT_CONFIG=folder)
        asyncio.run(soak(turns, random.Random(seed)))
