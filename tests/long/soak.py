"""Use the app at random for a long time: python -m tests.long.soak [TURNS] [SEED]

Text, documents and imported conversations go to the real 135M model, pictures to a tiny random one on the same engine,
and tools to a scripted one, since neither of those calls any. The app must not crash, its memory must stay flat, and
a reply must be what a model with an empty cache and no drafting writes for the same messages and seed. Some replies
run out of view, beside another and with a follow-up queued, and the model writes titles in between. A project's files
are searched with a tiny random embedder.
"""

import asyncio
import ctypes
import gc
import json
import os
import platform
import random
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from statistics import median

import psutil

from llmchat.core.backends.open import open_model
from llmchat.core.backends.truncation import kept
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history.conversation import prompt_messages
from llmchat.core.history.importer import import_file
from llmchat.core.history.store import Store
from llmchat.core.values.messages import File, Image, ToolResult
from llmchat.core.values.request import Request, Signals
from tests.documents.samples import QUESTION, docx, paragraph, pdf, report_pages, saved, square
from tests.embedding.encoders import write_encoder
from tests.history import samples
from tests.history.helpers import messages, stored_bytes
from tests.pictures.tiny_vision import write_seeing_folder
from tests.scripted import ScriptedModel, call, thought
from tests.support import SMALL_MODEL
from tests.tui.user import running

MODEL = ModelOptions(model=SMALL_MODEL, context=320, threads=1)
OPTIONS = {"max_tokens": 8, "embedder": "encoder"}
SEEING, CALLING = "seeing", "calling"  # the names of the other two
DOCUMENTS, PICTURES = ["note.docx", "note.html", "report.pdf", "report.pdf:2"], ["red.png", "green.jpg", "blue.webp"]
CALLS = [thought("A sum.") + call("calculate", expression="6 * 7"), "42.", call("read_file", path="note.html"), "Tea."]
PROMPTS = [
    "Tell a story.",
    "List some fruit",
    "Write Python code.",
    "你好，你是谁？",
    "Why? 🦙",
    "A table, please",
    "More",
]
SECRET = "A secret about a wombat"
STEPS = {"send": 8, "stop": 3, "edit": 3, "regenerate": 3, "continue": 1, "attach": 3, "queue": 2}
BETWEEN = ["nothing", "nothing", "branch", "switch", "resize", "scroll", "new", "tokens", "delete", "import"]
BETWEEN += ["background", "temporary", "project"]
RARE = 0.3  # the chance that "tokens", "delete" or "import" is really done
MOST_QUESTIONS = 30  # in one turn
CHECKED = 0.15  # of the replies
NEEDED = ["File", "Image", "ToolResult", "imported", "checked", "background", "queued", "from a project"]
# While one model stays loaded, resident memory rises by 100 MiB or more, and it falls with a change of model. That is
# the prefix cache, which keeps up to 16 conversations of up to 9 MiB here, and 9 MiB for tiktoken's whole index.
# Without those, what is in use grows only as Textual's and Rich's bounded caches fill, by 6 MiB in 600 turns. But the
# unused room in Python's and glibc's arenas moves between 70 and 170 MiB, so what is resident has a wider allowance.
GROWTH = 20 * 2**20  # of the bytes in use, from the second quarter of the run to the last
ONE_MODEL = 150 * 2**20  # likewise, of the resident bytes without the prefix cache
BLOCK = 75  # the mean bytes of a block of Python's allocator, in this run


def write_files():
    """Into the working directory."""
    Path("note.docx").write_bytes(docx(paragraph("The meeting is on Tuesday.")))
    Path("note.html").write_text("<h1>Shopping</h1><p>Tea and <b>milk</b>.</p>")
    Path("report.pdf").write_bytes(pdf(report_pages(20, 7)))
    for name, kind in zip(PICTURES, ["PNG", "JPEG", "WEBP"], strict=True):
        Path(name).write_bytes(saved(square(Path(name).stem, size=(40, 20)), kind))
    write_seeing_folder(Path(SEEING))
    write_encoder(Path(OPTIONS["embedder"]))
    Path("config").mkdir()
    Path("config/settings.toml").write_text('[project.notes]\nfile = ["../note.html", "../report.pdf"]')


def opener(options, report, download):
    if options.model == CALLING:
        return ScriptedModel(CALLS * 100, name=CALLING, thinks=True)
    return open_model(options, report, resume_cache_gb=1)


def model_of(user):
    return Path(user.session.chat.setup.model.model).name


async def begin(user, model):
    await user.say("/new", f"/model {model}")
    if model == CALLING:
        await user.say("/tools calculator", "/tools files", "/set max-tokens 200")


async def open_an_import(user, rng):
    """As another process imports it, while the app runs."""
    kind = rng.choice(sorted(samples.SAMPLES))
    document = samples.SAMPLES[kind]()[0] | {"id": str(rng.random()), "uuid": str(rng.random())}
    Path("import.json").write_text(json.dumps([document]))
    with Store.open() as store:
        (conversation,) = import_file(store, "import.json").added
    await begin(user, SEEING if kind == "open_webui" else SMALL_MODEL)  # that one holds a picture
    user.main.attempt(lambda: user.main.go_to(conversation))
    assert user.session.chat.id == conversation and user.session.chat.branch


async def reply_in_background(user, rng, fresh, counts):
    """Leave a reply and its follow-up, and ask in a new conversation. All three must be answered as if alone."""
    await begin(user, SMALL_MODEL)
    await user.say(*["/project notes"] * (rng.random() < 0.3))
    left, asked = user.session.chat, rng.choices(PROMPTS, k=2)
    for prompt in asked:
        await user.enter(prompt)
    counts["queued"] += bool(user.session.unsent.queued)
    await user.press("ctrl+n")
    counts["background"] += left in user.session.replying
    await user.enter(rng.choice(PROMPTS))
    await user.until(lambda: user.idle and not user.session.replying)
    assert [message.text for message in messages(user.store, left.id)[::2]] == asked
    check(fresh, left)
    check(fresh, user.session.chat)


async def between(user, rng, what, counts):
    if what == "branch":
        await user.press("tab", *["up"] * rng.randrange(4), rng.choice(["left", "right"]), "escape")
    elif what == "switch":
        await user.press("ctrl+o", *["down"] * rng.randrange(4), "enter")
        await user.press(*["escape"] * (user.main.place == "chats"))
    elif what == "resize":
        await user.resize(rng.randrange(30, 160), rng.randrange(10, 50))
    elif what == "scroll":
        await user.press(*rng.choices(["pageup", "pagedown", "ctrl+home", "ctrl+end"], k=3))
    elif what == "new":
        await begin(user, rng.choice([SMALL_MODEL, SEEING, CALLING]))
    elif what == "project":
        await user.say("/project notes")
        assert user.session.chat.options.project == "notes"
    elif what == "temporary":  # which is left while its reply comes
        await user.say("/temporary")
        await user.enter(SECRET)
        await asyncio.sleep(rng.random() * 0.5)
        await user.press("ctrl+n")
    elif what == "nothing" or rng.random() > RARE:
        return
    elif what == "import":
        await open_an_import(user, rng)
        counts["imported"] += 1
    else:
        await user.say(f"/{what}")
        await user.press("escape")


async def turn(user, rng, what):
    if what == "edit":
        await user.press("tab", *["up"] * rng.choice([1, 1, 3]), "e", "!", "enter")
    elif what == "regenerate":
        await user.press("ctrl+r")
    elif what == "continue":
        await user.enter("/continue")
    elif what == "attach":
        await user.paste(f"{QUESTION} ")
        await user.press(*f"@{rng.choice(PICTURES if model_of(user) == SEEING else DOCUMENTS)}", "enter")  # typed
    else:
        await user.paste(rng.choice(PROMPTS))
        await asyncio.sleep(rng.choice([0, 0, 0.2]))  # sometimes long enough for the engine to read ahead
        await user.press("enter")
    if what == "queue":
        await user.enter(rng.choice(PROMPTS))
    elif what == "stop":
        await asyncio.sleep(rng.random() * 0.3)
        await user.press("escape")
    session = user.session
    for _ in range(MOST_QUESTIONS):
        await user.until(lambda: session.current.question or not session.busy)
        if not session.current.question:
            break
        await user.press(*["down"] * rng.randrange(3) * session.busy, "enter")  # once, always or no; or else search
    assert not session.current.question, user.screen
    if not session.unsent.empty:  # it was stopped or refused
        await user.press("escape", "escape")
        await user.press(*["ctrl+c"] * bool(user.unsent))
        await user.say(*["/detach all"] * bool(session.unsent.attachments))
    assert session.unsent.empty, user.screen  # or it would spoil the next turn


def check(fresh, chat):
    *before, node = chat.branch
    options = replace(ReplyOptions.parse(node.reply.options), seed=node.reply.seed, no_speculate=True)
    fresh.engine._sequences.clear()
    asked = prompt_messages(chat.setup.system, before)
    paths = chat.settings.paths_of(options)
    if paths or node.reply.sources:  # the passages have to be found again
        *_, finished = Turn(Request(tuple(asked), options), node.reply.dropped, paths=paths).run(fresh)
    else:
        *_, finished = fresh.reply(Request(tuple(kept(asked, node.reply.dropped)), options), Signals())
    assert finished.cached_tokens == 0
    assert finished.text.startswith(node.message.text), (finished.text, node.message.text)
    assert node.reply.stop_reason == "cancelled" or finished.ids == node.reply.ids


class MallocInfo(ctypes.Structure):
    """glibc's mallinfo2, of which the fifth number counts the bytes in use in mappings, and the eighth in arenas."""

    _fields_ = [("numbers", ctypes.c_size_t * 10)]


def memory_in_use():
    """The bytes of Python's small objects and, with glibc, of all that was given by malloc."""
    gc.collect()
    in_use = BLOCK * sys.getallocatedblocks()
    if mallinfo2 := platform.libc_ver()[0] == "glibc" and getattr(ctypes.CDLL(None), "mallinfo2", None):
        mallinfo2.restype = MallocInfo
        numbers = mallinfo2().numbers
        in_use += numbers[4] + numbers[7]
    return in_use


def level_caches(models):
    """Empty the prefix caches and have tiktoken build its whole index, so that each measurement finds the same."""
    for model in models:
        model.engine._sequences.clear()
        model.tokenizer.encode("A long text. " * 100)


async def soak(turns, rng):
    write_files()
    fresh = {Path(name).name: open_model(replace(MODEL, model=name)) for name in (SMALL_MODEL, SEEING)}
    counts, memory, resident = Counter(), [], []
    async with running(model=MODEL, options=OPTIONS, opener=opener, titles=True) as user:
        for number in range(1, turns + 1):
            if (pause := rng.choice(BETWEEN)) == "background":
                await reply_in_background(user, rng, fresh[Path(SMALL_MODEL).name], counts)
            else:
                await between(user, rng, pause, counts)
            (what,) = rng.choices(list(STEPS), list(STEPS.values())) if user.session.chat.branch else ["send"]
            newest = max((node.id for node in user.session.chat.branch), default=0)
            await turn(user, rng, what)
            chat = user.session.chat
            counts[what] += 1
            assert "Internal" not in user.session.notice, user.session.notice
            if chat.branch:
                with Store.open() as store:
                    assert messages(store, chat.id) == [node.message for node in chat.branch]
            new = [node.message for node in chat.branch if node.id > newest]
            counts["replied"] += any(message.role == "assistant" for message in new)
            counts.update(kind.__name__ for kind in (File, Image, ToolResult) for each in new if each.all(kind))
            if chat.options.project:
                counts["from a project"] += any(n.id > newest and n.reply and n.reply.passages for n in chat.branch)
            if chat.branch and (last := chat.branch[-1]).id > newest and last.reply and rng.random() < CHECKED:
                rewritten = what == "edit" and not last.reply.ids  # a cut reply keeps a record, but the words are ours
                if not rewritten and model_of(user) in fresh:
                    check(fresh[model_of(user)], chat)
                    counts["checked"] += 1
            if number % (turns // 20) == 0:
                await begin(user, SMALL_MODEL)  # so that the same weights are in memory each time
                await user.rests()
                as_found = psutil.Process().memory_info().rss
                level_caches([user.session.backend, *fresh.values()])
                memory.append(memory_in_use())
                resident.append(psutil.Process().memory_info().rss)
                sizes = f"{as_found >> 20} MiB resident, {resident[-1] >> 20} without the prefix cache"
                print(f"{number} turns, {sizes}, {memory[-1] >> 20} in use on the heap, {dict(counts)}", flush=True)
                await begin(user, rng.choice([SEEING, CALLING]))
    assert SECRET.encode() not in stored_bytes(), "a temporary chat was stored"
    assert counts["replied"] > turns / 2, "most turns came to nothing"
    assert all(counts[kind] for kind in NEEDED), "too few turns"
    assert median(memory[15:]) - median(memory[5:10]) < GROWTH, "the memory grows"
    assert max(resident[15:]) - max(resident[5:10]) < ONE_MODEL, "freed models stay resident"


if __name__ == "__main__":
    turns, seed = map(int, [*sys.argv[1:], *["1000", "0"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(LLMCHAT_DATA=f"{folder}/data", LLMCHAT_CONFIG=f"{folder}/config")
        asyncio.run(soak(turns, random.Random(seed)))
