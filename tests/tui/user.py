"""A user at the app, through Textual's pilot. It waits for conditions, never for a fixed time."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager, nullcontext

from textual import events
from textual._context import visible_screen_stack

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history.conversation import ReplyRecord, Setup
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message
from llmchat.tui.app import ChatApp
from tests.backends.remote.mock import delta
from tests.scripted import ScriptedModel

PATIENCE = float(os.environ.get("LLMCHAT_PATIENCE", 120))  # seconds
SCRIPTED = ModelOptions(model="scripted")


class User:
    def __init__(self, pilot, model):
        self.pilot, self.app, self.model = pilot, pilot.app, model
        self.main, self.session, self.store = self.app.main, self.app.session, self.app.session.store

    @property
    def strips(self):
        # As Textual does before it paints. Or what is behind a dialog would be drawn blank, and be cached so.
        visible_screen_stack.set(self.app._background_screens)
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips)

    @property
    def unsent(self):
        return self.main.composer.text

    @property
    def saved(self):
        """The open conversation, as another program reads it from the disk."""
        with Store.open() as store:
            return [node.message.text for node in store.branch(self.session.chat.id)]

    @property
    def prompt(self):
        return self.model.asked[-1][0]

    @property
    def idle(self):
        return not (self.session.worker.pending or self.session.file_worker.pending)

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.app.is_running and time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.02)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def misses(self, text):
        await self.until(lambda: text not in self.screen)

    async def rests(self):
        """Until the app has nothing left to do."""
        await self.until(lambda: self.idle and not self.session.current.next_prompt.after_pause.handle)
        await self.painted()

    async def painted(self):
        done = asyncio.Event()
        self.app.screen.call_after_refresh(done.set)
        await self.until(done.is_set)

    async def strike(self, *strokes):
        """All at once, as a terminal may deliver them."""
        for stroke in strokes:
            await self.app.on_event(stroke)
        taken = asyncio.ensure_future(self.app.keyboard.waiting.join())
        await asyncio.wait([taken], timeout=1)
        await self.until(taken.done)

    async def press(self, *keys):
        await self.strike(*(events.Key(key, key if len(key) == 1 else {"space": " "}.get(key)) for key in keys))

    async def paste(self, text):
        await self.strike(events.Paste(text))

    async def enter(self, text):
        await self.paste(text)
        await self.press("enter")

    async def say(self, *texts):
        """Messages or slash commands."""
        for text in texts:
            await self.enter(text)
            await self.until(lambda: self.idle)

    async def type(self, text):
        """A message key by key, as a mention must come, and Enter."""
        await self.press(*text, "enter")
        await self.until(lambda: self.idle)

    async def resize(self, width, height):
        await self.pilot.resize_terminal(width, height)


@asynccontextmanager
async def running(*replies, size=(80, 24), context=4096, system=None, options=None, titles=False, **more):
    """With a scripted model, unless `model` names another or there is an `opener`."""
    named = more.pop("model", SCRIPTED)
    scripted = ScriptedModel(
        replies or ["Hello."], context=context, resume_cache_gb=1, thinks=more.pop("thinks", False)
    )
    more.setdefault("opener", (lambda *_: scripted) if named is SCRIPTED else None)
    wait = more.pop("wait", True)
    with Store.open() as store:
        app = ChatApp(store, Setup(named, system, ReplyOptions(**options or {})), **more)
        if not titles:  # each would use up one of the scripted replies
            app.session.worker.when_idle = lambda: None
        try:
            async with app.run_test(size=size) as pilot:
                user = User(pilot, scripted)
                if wait:
                    await user.until(lambda: user.idle or user.session.loader.problem)  # which may end the app
                yield user
        finally:
            app.close()


def calling(name, **arguments):
    """What a server streams for a tool call."""
    call = {"index": 0, "id": "call_1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [delta(tool_calls=[call]), delta(finish="tool_calls")]


def stored(*texts, title="", system=None, model=SCRIPTED, store=None):
    """A conversation from an earlier day, of texts or whole messages."""
    with nullcontext(store) if store else Store.open() as store:
        conversation, parent = store.create(Setup(model, system), title), None
        for index, text in enumerate(texts):
            message = Message.of("assistant" if index % 2 else "user", text) if isinstance(text, str) else text
            reply = ReplyRecord(model.model or "", stop_reason="eos", reply_tokens=len(message.text), generate_tps=42.0)
            parent = store.append(conversation, parent, message, reply if message.role == "assistant" else None)
    return conversation
