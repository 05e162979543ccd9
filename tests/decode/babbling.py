"""Logits that depend on every token so far, and ways to ask for a reply to them."""

import numpy as np

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Finished, Piece
from llmchat.core.values.messages import Message
from llmchat.core.values.request import ReplyStart, Request, Signals
from llmchat.core.values.utf8 import Utf8Stream
from tests.scripted import END, ScriptedEngine

HI = (Message.of("user", "abc, abd, abc, abe, abc"),)
SAMPLING = [
    {"temp": 0},
    {},
    {"temp": 2, "top_k": 0, "min_p": 0},
    {"temp": 0, "repeat_penalty": 1.3, "presence_penalty": 0.2, "frequency_penalty": 0.1, "repeat_last_n": 3},
    {"dry_multiplier": 0.8, "typical": 0.9, "tfs": 0.99, "dynatemp_range": 0.5},
    {"json_schema": '{"type": "array", "items": {"type": "string", "maxLength": 30}, "minItems": 3}'},
    {"stop": ["ee", ", ad"]},
    {"mirostat": 1},
    {"mirostat": 2},
]


def babble(tokens):
    """It tends to repeat `abc, `, and every token so far has a say."""
    row = np.random.default_rng(hash(tuple(tokens)) % 2**32).standard_normal(ScriptedEngine.vocabulary) - 9
    row[list(b'abcde, "[')] += 9
    row[b"abc, a"[b"abc, ".find(tokens[-1] % 256) + 1]] += 3
    row[END] = -50
    return row


def asking(text, **options):
    return Request((Message.of("user", text),), ReplyOptions(**options))


def finish(events):
    *events, finished = events
    assert isinstance(finished, Finished) and not any(isinstance(event, Finished) for event in events)
    stream = Utf8Stream()
    assert "".join(stream.feed(event.data) for event in events if isinstance(event, Piece)) == finished.text
    return finished


def reply(model, start=(), **options):
    request = Request(HI, ReplyOptions(**options), start=ReplyStart(tuple(start)) if start else None)
    return finish(model.reply(request, Signals()))
