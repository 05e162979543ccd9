"""Time the first word after reopening a long chat, with its resume file and without: python benchmarks/resume.py."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from dataclasses import replace

from llmchat.core.backends.open import open_model
from llmchat.core.catalog.names import DEFAULT_MODEL
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history.conversation import Setup, prompt_messages
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.events import Finished, Piece
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals

QUESTION = "Which of these towns would you visit first?"
OPTIONS = ReplyOptions(seed=1, max_tokens=32)
CAP_GB = 100
TOWNS = ["Bergen", "Cusco", "Fez", "Graz", "Hobart", "Kyoto", "Lyon", "Oaxaca", "Porto", "Tartu"]
SIGHTS = ["old harbour", "covered market", "botanical garden", "clock tower", "tram museum", "river path"]


def request(store: Store, conversation: int, *more: Message) -> Request:
    messages = (*prompt_messages(None, store.branch(conversation)), *more)
    return Request(messages, OPTIONS, conversation=conversation)


def long_chat(store: Store, setup: Setup, tokens: int) -> int:
    """A saved conversation, with the resume file that leaving it writes."""
    rng, conversation, last = random.Random(0), store.create(setup), None
    with closing(open_model(setup.model, chat=True, resume_cache_gb=CAP_GB)) as model:
        while not last or (length := len(model.prompt(request(store, conversation)).ids)) < tokens:
            town = rng.choice(TOWNS)
            plan = " ".join(f"At {rng.randint(8, 19)} o'clock, walk to the {rng.choice(SIGHTS)}." for _ in range(4))
            last = store.append(conversation, last, Message.of("user", f"Plan a day in {town}."))
            last = store.append(conversation, last, Message.of("assistant", plan))
        model.prefill(request(store, conversation), threading.Event())
        started = time.perf_counter()
    if not (size := sum(path.stat().st_size for path in data_folder().glob("resume/*.kv"))):
        sys.exit("There is no room for the resume file.")
    print(f"{length:,} tokens; {size / 1e6:,.0f} MB saved in {time.perf_counter() - started:.2f} s")
    return conversation


def reopen(store: Store, setup: Setup, conversation: int, *, with_file: bool) -> tuple[float, str]:
    """As in the app, where the model is loaded and holds nothing of this conversation."""
    with closing(open_model(setup.model, chat=True, resume_cache_gb=CAP_GB)) as model:
        started, first = time.perf_counter(), 0.0
        asked = request(store, conversation, Message.of("user", QUESTION))
        model.fit(asked)
        for event in model.reply(asked if with_file else replace(asked, conversation=None), Signals()):
            if isinstance(event, Piece):
                first = first or time.perf_counter()
        model.forget(conversation)  # the next run needs the file as it was
    assert isinstance(event, Finished)
    return first - started, event.text


def command(store: Store, conversation: int) -> tuple[float, str]:
    """With Python's start and the model's loading."""
    started, before = time.perf_counter(), len(store.branch(conversation))
    words = [sys.executable, "-m", "llmchat", "--generate", QUESTION, "--resume", str(conversation)]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.read(1)
        seconds = time.perf_counter() - started
        process.stdout.read()
    added = store.branch(conversation)[before:]
    for node in reversed(added):
        store.retract(node.id)
    return seconds, added[-1].message.text


def evict() -> None:
    """Take the resume file out of the system's memory, as a restart would."""
    for path in data_folder().glob("resume/*.kv"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default=DEFAULT_MODEL)
    parser.add_argument("-t", "--threads", type=int)
    parser.add_argument("--tokens", type=int, default=4000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    setup = Setup(ModelOptions(model=args.model, threads=args.threads), None, OPTIONS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMCHAT_DATA"] = os.environ["LLMCHAT_CONFIG"] = folder
        with Store.open() as store:
            runs: dict[str, list[tuple[float, str]]] = {}
            conversation = long_chat(store, setup, args.tokens)
            for _ in range(args.runs):
                runs.setdefault("Read again", []).append(reopen(store, setup, conversation, with_file=False))
                runs.setdefault("Resumed", []).append(reopen(store, setup, conversation, with_file=True))
                if hasattr(os, "posix_fadvise"):
                    evict()
                    runs.setdefault("Resumed, cold", []).append(reopen(store, setup, conversation, with_file=True))
            runs["The whole `--resume` command"] = [command(store, conversation) for _ in range(args.runs)]
    seconds = {name: statistics.median(taken for taken, _ in results) for name, results in runs.items()}
    print("\n| First word | Seconds | Sooner |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {seconds['Read again'] / taken:.1f}x |")
    replies = {text for results in runs.values() for _, text in results}
    if len(replies) != 1:
        sys.exit(f"The replies differ: {replies}")
    print(f"\nEvery reply is {replies.pop()!r}")


if __name__ == "__main__":
    main()
