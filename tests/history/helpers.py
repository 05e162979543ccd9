"""What the history tests share: a sample conversation, a stand-in engine, and a look at files and pages."""

import base64
import io
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from html.parser import HTMLParser

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.engine.sequences import Sequences, Span
from llmchat.core.history.conversation import ReplyRecord, Setup
from llmchat.core.history.importer import import_file
from llmchat.core.system.folders import data_folder
from llmchat.core.values.messages import File, Image, Message, Reasoning, ToolCall, ToolResult
from llmchat.core.values.messages import Page as FilePage
from tests.scripted import CountedMemory
from tests.support import ROOT

HOSTILE = "[/old] List<String> \x1b]0;x\x07 <script>alert(1)</script> \x9b2J"
_ONE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
PICTURE = Image("dot.png", "image/png", base64.b64decode(_ONE_PIXEL))
REPORT = File("report.pdf", (FilePage("Turnover rose.", "page 1"), FilePage("Costs fell.", "page 2")))
EVERY_PART = [
    Message.of("user", "What is the sum?", REPORT, PICTURE),
    Message(
        "assistant",
        (Reasoning("I should add."), ToolCall("add", {"a": 2, "b": 3}, "c1"), ToolCall("add", {"a": 1e308}, "c2")),
    ),
    Message("tool", (ToolResult("c1", "add", "five"), ToolResult("c2", "add", "overflow", failed=True))),
    Message.of("assistant", "It is 5."),
]


def as_message(role, text):
    return text if isinstance(text, Message) else Message.of(role, text)


def chat(store, *texts, setup=None):
    """A new conversation in which user and assistant take turns."""
    conversation, parent = store.create(setup or Setup()), None
    for number, text in enumerate(texts):
        parent = store.append(conversation, parent, as_message("assistant" if number % 2 else "user", text))
    return conversation


def contents(store, conversation):
    return [node.message.text for node in store.branch(conversation)]


def messages(store, conversation):
    return [node.message for node in store.branch(conversation)]


def with_every_part(store):
    conversation = chat(store, *EVERY_PART, setup=Setup(allowed_tools=("add",)))
    reply = ReplyRecord("m", stop_reason="eos", sources=["report.pdf, page 2"])
    store.update(store.branch(conversation)[-1].id, EVERY_PART[-1], reply)
    return conversation


def branching(store):
    """An edited question whose first version has two answers, of which the older was last seen."""
    setup = Setup(ModelOptions(model="owner/repo", context=512), "Be brief.", ReplyOptions(temp=0.3, stop=["END"]))
    conversation = store.create(setup)

    def add(parent, role, text, **record):
        reply = ReplyRecord("repo", {"temp": 0.3}, generate_tps=41.5, **record) if record else None
        return store.append(conversation, parent, Message.of(role, text), reply)

    question = add(None, "user", "Who was 爱因斯坦?")
    answer = add(question, "assistant", "A physicist.", seed=7, stop_reason="eos", ids=[49, 22, 2])
    first = add(answer, "user", "Born where?")
    ulm = add(first, "assistant", "In Ulm.", seed=8, stop_reason="eos", dropped=2)
    add(first, "assistant", "In Ger", seed=9, stop_reason="cancelled")
    store.select(ulm)
    add(add(answer, "user", "Born when?"), "assistant", "In 1879", seed=4294967295, stop_reason="length")
    return conversation


def imported(store, document):
    """The summary of importing JSON, or the bytes of a file."""
    return import_file(store, io.BytesIO(document if isinstance(document, bytes) else json.dumps(document).encode()))


def python(code, *arguments, **more):
    head = "import sys; from tests.history.helpers import *; from llmchat.core.history.store import Store\n"
    return subprocess.Popen([sys.executable, "-c", head + code, *arguments], cwd=ROOT, text=True, **more)


def sql(*statements):
    with closing(sqlite3.connect(data_folder() / "history.db", isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


def stored_bytes():
    return b"".join(path.read_bytes() for path in data_folder().rglob("*") if path.is_file())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


class FakeEngine:
    """Its state is a function of its tokens, so a wrong state can be told from a right one."""

    context = 8192

    def __init__(self, tokens=(), fingerprint="fake"):
        self.fingerprint, self.loaded, self._sequences = fingerprint, None, Sequences(self.context, CountedMemory())
        self.sequence = self._sequences.open
        with closing(self.sequence()) as sequence:
            self._extend(sequence, list(tokens))

    def _extend(self, sequence, tokens):
        with self._sequences.extending([Span(sequence, tokens, rows=0)]):
            pass

    def cached(self, tokens):
        with closing(self.sequence()) as sequence:
            return sequence.rewind([*tokens, 0])

    @staticmethod
    def state(tokens):
        return random.Random(str(list(tokens))).randbytes(100 * len(tokens))

    def state_size(self, sequence):
        return 100 * len(sequence.tokens)

    def save_state(self, sequence, file):
        state = self.state(sequence.tokens)
        for start in range(0, len(state), 4096):
            file.write(state[start : start + 4096])

    def load_state(self, sequence, file, tokens):
        self._extend(sequence, tokens)
        self.loaded = bytearray(self.state_size(sequence))
        file.readinto(self.loaded)


def save(snapshots, conversation, tokens, **engine):
    return snapshots.save(conversation, FakeEngine(tokens, **engine), tokens)
