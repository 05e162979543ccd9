"""Each feature of the app, at a usual size and at ten times that: python -m benchmarks.app_features [NAME ...]

The figures are CPU time of all its threads, without a terminal. A mock server stands in for the model, so none of it is
the engine's. benchmarks/app.py has the times with a real model and terminal.
"""

import asyncio
import gc
import json
import os
import sys
import tempfile
import time
from contextlib import asynccontextmanager, chdir
from pathlib import Path

import numpy as np
import PIL.Image

from llmchat.core.config.options import ModelOptions
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Image, Message
from tests.backends.remote.mock import OLLAMA, WAIT, MockServer, delta
from tests.documents.samples import pdf, report_pages, saved
from tests.tui.user import running, stored

SIZE = (150, 40)
SENTENCE = "On day {0} the **keeper** wrote down the wind, and counted `{0}` ships. "
TEXTS = {  # an opening, and what follows it again and again
    "prose": ("", SENTENCE * 4 + "\n\n"),
    "one paragraph": ("", SENTENCE),
    "nested list": ("1. Days\n", "   - " + SENTENCE + "\n"),
    "code": ("```python\n", 'def day_{0}(wind):\n    return f"{{wind}} on day {0}"  # knots\n\n'),
    "table": ("| Day | Wind | Ships |\n|---|---|---|\n", "| {0} | north by north-west | **{0}** in all |\n"),
    "maths": ("", "Since $x_{{{0}}}^2 < 1$,\n\n$$\\sum_{{i=1}}^{{{0}}} \\frac{{a_i+b}}{{\\sqrt{{i}}}}$$\n\n"),
    "thought": ("", SENTENCE * 4 + "\n\n"),
}
REPLY = 3000  # characters
FRAMES = 10
LETTERS = "abcdefghij"
FEATURES = (
    *("conversation", "chats", "pasting", "attaching", "pictures", "streaming", "comparing", "background"),
    *("saving", "importing", "projects", "dialogs"),
)


def text_of(kind, length, first=0):
    text, repeated = TEXTS[kind]
    while len(text) < length:
        text += repeated.format(first := first + 1)
    return text


def history(count):
    return [text_of("prose", 600, 10 * number) if number % 2 else f"Question {number}?" for number in range(count)]


def write_notes(count):
    Path("notes").mkdir()
    for number in range(count):
        Path("notes", f"{number}.txt").write_text(text_of("prose", REPLY, number))


async def one_by_one(user, keys):
    for key in keys:
        await user.press(key)
        await user.painted()


class Bench:
    """Each feature is a method that gets the scale, 1 or 10."""

    def __init__(self, server):
        self.server, self.model = server, ModelOptions("llama3:latest", server=server.url)
        self.results = {}
        server.models = [*OLLAMA, OLLAMA[0] | {"id": "other"}]

    def app(self, *messages):
        resume = stored(*messages, model=self.model) if messages else None
        return running(model=self.model, size=SIZE, resume=resume)

    @asynccontextmanager
    async def timing(self, user, name, times=1, replying=False):
        """While it is `replying`, the app never rests, so the time ends with the next frame."""
        settled = user.painted if replying else user.rests
        await settled()
        started = time.process_time()
        yield
        await settled()
        self.results.setdefault(name, []).append((time.process_time() - started) / times)

    async def conversation(self, scale):
        stored(*history(200 * scale), model=self.model)
        async with self.app() as user:
            await user.press("ctrl+o")
            async with self.timing(user, "open 200 messages"):
                await user.press("enter")
            for name, keys in [("type a letter", LETTERS), ("scroll a page", ["pageup"] * 10)]:
                async with self.timing(user, f"{name} there", len(keys)):
                    await one_by_one(user, keys)
            async with self.timing(user, "send there"):
                await user.press("enter")
            await user.say("/retry")
            async with self.timing(user, "switch a branch there"):
                await user.say("/previous")
            for kind in ("md", "html", "json"):
                async with self.timing(user, f"export that as {kind}"):
                    await user.say(f"/export {kind}")

    async def chats(self, scale):
        with Store.open() as store, store.transaction():
            for number in range(300 * scale):
                stored(f"Question {number}?", SENTENCE.format(number), store=store)
        async with self.app() as user:
            async with self.timing(user, "list 300 conversations"):
                await user.press("ctrl+o")
            async with self.timing(user, "search them, for each letter", len("keepers")):
                await one_by_one(user, "keepers")

    async def pasting(self, scale):
        async with self.app() as user:
            async with self.timing(user, "paste 300 characters as keys"):
                await user.press(*LETTERS * 30 * scale)
            await user.press("ctrl+c")
            for kind in ("code", "one paragraph"):
                async with self.timing(user, f"paste 2,500 characters of {kind}"):
                    await user.paste(text_of(kind, 2500 * scale))
                async with self.timing(user, f"type a letter after {kind}", len(LETTERS)):
                    await one_by_one(user, LETTERS)
                await user.press("ctrl+c")

    async def attaching(self, scale):
        Path("report.pdf").write_bytes(pdf(report_pages(30 * scale, 1)))
        write_notes(30 * scale)
        async with self.app() as user:
            for name, path in [("30 pages", "report.pdf"), ("30 files", "notes")]:
                async with self.timing(user, f"attach {name}"):
                    await user.say(f"/attach {path}")
                async with self.timing(user, f"type a letter with {name}", len(LETTERS)):
                    await one_by_one(user, LETTERS)
                await user.press("ctrl+c")
                await user.say("/detach all")

    async def pictures(self, scale):
        noise = np.random.default_rng(scale).integers(0, 256, (90, 120, 3), np.uint8)
        picture = PIL.Image.fromarray(noise).resize((round(1200 * scale**0.5), round(900 * scale**0.5)))
        for kind in ("jpeg", "png"):
            part = Image("photo", f"image/{kind}", saved(picture, kind, compress_level=1))
            stored(Message.of("user", "What is it?", part), "Noise.", model=self.model)
            async with self.app() as user:
                await user.press("ctrl+o")
                async with self.timing(user, f"open a {kind} of a million pixels"):
                    await user.press("enter")
                async with self.timing(user, f"resize with that {kind}"):
                    await user.resize(90, 30)

    async def streaming(self, scale):
        """The last frames of a reply, which are the dearest."""
        for kind in TEXTS:
            text, field = text_of(kind, REPLY * scale), "reasoning_content" if kind == "thought" else "content"
            async with self.app() as user:
                await self._stream(user, kind, field, text)
                async with self.timing(user, f"resize with that {kind}"):
                    await user.resize(90, 30)

    async def comparing(self, scale):
        text = text_of("prose", REPLY * scale)
        async with self.app("Why?", text) as user:
            await self._stream(user, "prose beside another", "content", text, "/compare other")

    async def background(self, scale):
        text = text_of("prose", REPLY * scale)
        async with self.app() as user:
            await self._begin_reply(user, text)
            for name, keys in [
                ("queue a follow-up behind 3,000 characters", [*"And?", "enter"]),
                ("leave that reply", ["ctrl+n"]),
                ("rejoin it from the list", ["ctrl+o", "enter"]),
            ]:
                async with self.timing(user, name, replying=True):
                    await user.press(*keys)
            for _ in range(2 * scale):
                await user.press("ctrl+n")
                await self._begin_reply(user, SENTENCE)
            await user.press("ctrl+n")
            async with self.timing(user, "list 3 running replies", replying=True):
                await user.press("ctrl+o")
            await user.sees("writing")

    async def saving(self, scale):
        code = text_of("code", REPLY * scale)
        Path("days.py").write_text(code.removeprefix("```python\n").replace('0"  # knots', '0"'))
        async with self.app("Why?", code + "```") as user:
            async with self.timing(user, "see how 3,000 characters of code differ from a file"):
                await user.say("/save days.py")
            async with self.timing(user, "replace that file"):
                await user.press("down", "enter")
            assert '0"  # knots' in Path("days.py").read_text()

    async def importing(self, scale):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(history(10))]
        lines = (json.dumps({"title": f"Chat {number}", "messages": messages}) for number in range(100 * scale))
        Path("chats.jsonl").write_text("\n".join(lines))
        async with self.app() as user:
            async with self.timing(user, "import 100 conversations"):
                await user.say("/import chats.jsonl")
            assert not user.session.failed, user.session.notice

    async def projects(self, scale):
        """It searches by words, since the embedder's time is a model's."""
        write_notes(30 * scale)
        async with self.app() as user:
            await user.say("/set embedder none", "/attach notes")
            for name, typed in [
                ("save a project of 30 files", "/project save log"),
                ("start a conversation in it", "/project log"),
                ("ask there", "What about day 7?"),
                ("ask there again", "And day 17?"),
                ("see the sources", "/sources"),
            ]:
                async with self.timing(user, name):
                    await user.say(typed)
            await user.sees("What the reply was made from")

    async def dialogs(self, scale):
        self.server.models = [*OLLAMA, *(OLLAMA[0] | {"id": f"other{number}"} for number in range(10 * scale))]
        async with self.app(*history(20 * scale)) as user:
            for name, key in [("the picker with 10 models", "ctrl+l"), ("the settings", "ctrl+s"), ("the help", "f1")]:
                async with self.timing(user, f"open {name} over 20 messages"):
                    await user.press(key)
                await user.press("escape")

    async def _begin_reply(self, user, text):
        """Get a reply that pauses after this text, until the app ends."""
        self.server.stream = [delta(text + "Wait."), WAIT]
        await user.enter("Go on")
        await user.sees("Wait.")

    async def _stream(self, user, kind, field, text, typed="Go on"):
        beginning, ends = text[: -20 * FRAMES], [text[-20 * left :][:20] for left in range(FRAMES, 0, -1)]
        times = []

        def deltas():
            yield delta(**{field: beginning})
            time.sleep(2)
            for end in ends:
                times.append(time.process_time())
                yield delta(**{field: end})
                time.sleep(0.4)  # longer than any frame
            times.append(time.process_time())
            yield delta(finish="stop")
            self.server.waiting.set()

        self.server.stream = deltas()
        self.server.waiting.clear()
        await user.enter(typed)
        await asyncio.to_thread(self.server.waiting.wait)
        await user.rests()
        self.results.setdefault(f"a frame of 3,000 characters of {kind}", []).append(np.median(np.diff(times)))


async def main(names):
    for name in names or FEATURES:
        with MockServer() as server:
            bench = Bench(server)
            for scale in (1, 10):
                gc.collect()
                gc.freeze()  # as the app does when it starts
                with tempfile.TemporaryDirectory() as folder, chdir(folder):
                    os.environ.update(LLMCHAT_DATA=f"{folder}/data", LLMCHAT_CONFIG=f"{folder}/config")
                    await getattr(bench, name)(scale)
        for what, (usual, tenfold) in bench.results.items():
            print(f"{what:56} {usual * 1e3:7.1f} ms, tenfold {tenfold * 1e3:7.1f} ms", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
