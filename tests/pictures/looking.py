"""Showing pictures to a model, and to an encoder by itself."""

import threading
from contextlib import closing

import numpy as np

from llmchat.core.backends.local import tiling
from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode.jobs import Scoring
from llmchat.core.engine.cpu.encoder import Encoder
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.values.messages import Image, Message
from llmchat.core.values.request import Request, Signals
from llmchat.core.weights.vision.find import find_vision
from llmchat.core.weights.vision.load import StoredVision
from tests.pictures.families import CHAT, picture, sample
from tests.support import vectors

PICTURES = [Image(f"{index}.png", "image/png", picture(index)) for index in range(2)]
MESSAGES = tuple(Message.of(role, text, *([] if shown is None else [PICTURES[shown]])) for role, shown, text in CHAT)
# The embeddings spread about 1 and the logits about 2. The differences are from our F16 keys and values.
TOLERANCES = {"embeddings": 0.003, "logits": 0.008}


def opened(path, resume_cache_gb=0, **options):
    options = ModelOptions(model=str(path), **{"quant": "none", "threads": 1, "draft_model": "none"} | options)
    return closing(open_model(options, resume_cache_gb=resume_cache_gb))


def events(model, *messages, conversation=None, **options):
    options = ReplyOptions(**{"temp": 0, "max_tokens": 4} | options)
    return list(model.reply(Request(messages, options, top_logprobs=0, conversation=conversation), Signals()))


def logprobs(happened):
    return [event.probability for event in happened if hasattr(event, "probability")]


def encode(net, tile, threads=1):
    with closing(ThreadPool(threads)) as pool:
        work = Encoder(net, pool).encode(tile)
        while True:
            try:
                next(work)
            except StopIteration as end:
                return end.value


def last_logits(model, messages, rows=3):
    request = Request(tuple(messages))
    ids = model.prompt(request).ids
    found = model._run(Scoring(ids, len(ids) - rows, threading.Event()), request)
    return ids, np.concatenate([event for event in found if isinstance(event, np.ndarray)])


def differences(name, path):
    """From what transformers made of the same chat: in the first picture's embeddings, and in the last logits."""
    expected = next(line for line in vectors("pictures") if line["name"] == name)
    with opened(path) as model:
        ids, logits = last_logits(model, MESSAGES)
    assert ids == [token for token, times in expected["ids"] for _ in range(times)]
    net = StoredVision(find_vision(path, 128), 128).runnable(quantised=False)
    ours = {"embeddings": encode(net, *tiling.tiles(net, PICTURES[0]))[:, :128], "logits": logits}
    return {key: np.abs(sample(values) - expected[key]).max() for key, values in ours.items()}
