"""Change one byte of a store, many times: python -m tests.long.damage [TRIALS] [SEED].

Each export, of one conversation or of all, must then be the same as before, or an error.
"""

import io
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.history import export
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message
from tests.history.helpers import PICTURE, branching, chat, with_every_part

EXPORTS = [(1, "json"), (1, "md"), (2, "json"), (2, "html"), (3, "txt"), (None, "backup")]


def exported(store, conversation, kind):
    stream = io.BytesIO()
    if conversation:
        export.send(store.archive(conversation), stream, kind)
    else:
        export.send_backup(store, stream)
    return stream.getvalue()


def outcome(path, expected):
    """The other commands may fail too, but only with a message."""
    failed = False
    for job in [*EXPORTS, "list", "search"]:
        try:
            with Store(path) as store:
                if job == "list":
                    store.conversations()
                elif job == "search":
                    store.search("ulm")
                else:
                    assert exported(store, *job) == expected[job], job
        except LlmchatError:
            failed |= job in EXPORTS
    return "error" if failed else "whole"


def trials(folder, count, seed=0):
    path, rng = folder / "history.db", random.Random(seed)
    with Store(path) as store:
        branching(store)
        store.save_unsent(with_every_part(store), Message.of("user", "unsent", PICTURE))
        chat(store, *(f"Message {number}. " * 5 for number in range(60)))
        store.save_unsent(None, Message.of("user", "first words"))
        store.save_system_prompt("poet", "Rhyme.")
        expected = {job: exported(store, *job) for job in EXPORTS}
    sound, outcomes = path.read_bytes(), Counter()
    # Most of a small store is unused space, so the changes are made in or beside bytes that hold something.
    used = [at for at in range(len(sound)) if any(sound[max(0, at - 2) : at + 3])]
    for _ in range(count):
        data, at = bytearray(sound), rng.choice(used)
        data[at] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
        for file in folder.glob("history.db*"):
            file.unlink()
        path.write_bytes(data)
        try:
            outcomes[outcome(path, expected)] += 1
        except Exception as error:
            error.add_note(f"byte {at} was {sound[at]} and is {data[at]}")
            raise
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(dict(trials(Path(name), *map(int, sys.argv[1:] or [1500]))))
