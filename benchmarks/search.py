"""Time search, listing, saving and deleting in a store of 10,000 conversations: python benchmarks/search.py."""

import argparse
import os
import random
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from llmchat.core.history.conversation import Archive, Conversation, Node, Setup, setup_to_json
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message, Role

TURNS = 4
WORDS = {"user": 20, "assistant": 150}


class Language:
    """Made-up words that are as unevenly common as real ones: the nth has a frequency of 1/n."""

    def __init__(self, letters: str, lengths: tuple[int, int], space: str) -> None:
        self._random, self._space = random.Random(0), space
        self.words = ["".join(self._random.choices(letters, k=self._random.randint(*lengths))) for _ in range(50_000)]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, words: int) -> str:
        return self._space.join(self._random.choices(self.words, cum_weights=self._weights, k=words))


def conversation_of(messages: int, language: Language, moment: float) -> Archive:
    nodes = []
    for id in range(1, messages + 1):
        role: Role = "user" if id % 2 else "assistant"
        nodes.append(Node(id, id - 1 or None, Message.of(role, language.text(WORDS[role])), moment, True, None))
    return Archive(Conversation(0, language.text(5), moment, moment), setup_to_json(Setup()), nodes)


def fill(store: Store, count: int, latin: Language, chinese: Language) -> None:
    for number in range(count):
        store.add(conversation_of(2 * TURNS, chinese if number % 10 == 0 else latin, number))


def measure(name: str, work: Callable[[], object], runs: int = 5) -> None:
    times = []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), time.process_time()
        found = work()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    print(f"| {name} | {len(found) if isinstance(found, list) else ''} | {wall:,.1f} | {cpu:,.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=10_000)
    count = parser.parse_args().conversations
    latin = Language(string.ascii_lowercase, (3, 9), " ")
    chinese = Language("".join(map(chr, range(0x4E00, 0x4E00 + 3000))), (1, 3), "")
    common, rare = latin.words[0], latin.words[-1]
    queries = {
        "a rare word": rare,
        "the commonest word": common,
        "its first letter": common[:1],
        "its first two letters": common[:2],
        "three common words": " ".join(latin.words[:3]),
        "a phrase of common words": f'"{common} {latin.words[1]}"',
        "a Chinese word": next(word for word in chinese.words if len(word) == 2),
        "a word that is nowhere": "0123456789",
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMCHAT_DATA"] = folder
        with Store.open() as store:
            fill(store, count, latin, chinese)
        size = os.path.getsize(f"{folder}/history.db")
        print(f"{count:,} conversations of {2 * TURNS} messages, {size / 1e6:.0f} MB\n")
        print("| Work | Hits | ms | CPU ms |\n|---|--:|--:|--:|")
        with Store.open() as store:
            for name, query in queries.items():
                measure(f"Search for {name}", partial(store.search, query))
            measure("All hits of the commonest word", partial(store.search, common, limit=-1))
            measure("List all", store.conversations)
            measure("Save a message", partial(store.append, 1, None, Message.of("user", latin.text(150))))
            long = store.add(conversation_of(2000, latin, 0))
            measure("Open 2,000 messages", partial(store.branch, long))
            growing = Message.of("assistant", latin.text(1500))
            measure("Save a growing reply", partial(store.update, store.branch(long)[-1].id, growing))
            measure("Delete a conversation", lambda: store.delete(store.conversation().id))
            measure("Wipe the deleted text, on closing", store.close, runs=1)


if __name__ == "__main__":
    main()
