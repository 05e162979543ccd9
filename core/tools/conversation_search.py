"""The tool that searches earlier conversations."""

import datetime
import threading
from collections.abc import Callable

from llmchat.core.documents.search import Search
from llmchat.core.history.conversation import Conversation
from llmchat.core.history.search import Hit
from llmchat.core.history.store import Store
from llmchat.core.text import one_line
from llmchat.core.values.messages import File, Message, Page
from llmchat.core.values.request import Request

MAX_HITS, MAX_CLOSEST = 5, 3
MOST_RANKED = 1000  # conversations, the newest, among which the closest are looked for
FILE_REACH = 20_000  # characters
MAX_QUOTED = 600  # characters of each message


def search_conversations(
    words: str, unwanted: threading.Event, request: Request, leaving_out: Callable[[], int | None]
) -> str:
    """Return quotes from the conversations that have all the words, or else from those that are closest to them.

    The open conversation is left out, since it holds the question itself.
    """
    with Store.open() as store:  # opened anew, since a store belongs to one thread
        if hits := [hit for hit in store.search(words, MAX_HITS + 1) if hit.conversation.id != leaving_out()]:
            return "\n\n".join(_quoted(store, hit) for hit in hits[:MAX_HITS])
        heads = [head for head in store.conversations(MOST_RANKED) if head.id != leaving_out()]
        if found := [_quoted(store, hit) for hit in _closest(store, heads, words, unwanted, request)]:
            return "\n\n".join(["None holds all of these words. These are the closest, and may be unrelated:", *found])
    return "No conversation holds these words."


def _closest(
    store: Store, heads: list[Conversation], words: str, unwanted: threading.Event, request: Request
) -> list[Hit]:
    """Search these conversations, and the files attached in them, as if each conversation were one file."""
    by_name, files = {f"c{head.id}": head for head in heads}, []
    for name, head in by_name.items():
        nodes = [node for node in store.branch(head.id) if node.role != "tool"]
        files.append(File(name, tuple(Page(_searched(node.message), f"m{node.id}") for node in nodes)))
    search, hits = Search(files, request), dict[str, Hit]()
    users = [by_name[passage.file].id for passage in search.passages]  # so that a vector goes with its conversation
    for passage in search.for_tool(words, 4 * MAX_CLOSEST, unwanted, users):
        excerpt = one_line(passage.text, MAX_QUOTED)
        hits.setdefault(passage.file, Hit(by_name[passage.file], int(passage.label.removeprefix("m")), excerpt))
    return list(hits.values())[:MAX_CLOSEST]


def _searched(message: Message) -> str:
    """Return a message's text, and the beginnings of its files."""
    return "\n\n".join([message.text, *(file.text[:FILE_REACH] for file in message.all(File))])


def _quoted(store: Store, hit: Hit) -> str:
    """Return the conversation's title and date, the message that matches, and the one that followed it."""
    head = hit.conversation
    lines = [f'Conversation "{head.title}", {datetime.date.fromtimestamp(head.updated)}']
    for node in store.archive(head.id).nodes:
        if node.id == hit.message or (node.parent == hit.message and node.active):
            text = one_line(node.message.text[: 2 * MAX_QUOTED], MAX_QUOTED)
            lines.append(f"{node.role}: {text}")
            if node.id == hit.message and hit.excerpt.strip("…") not in text:
                lines.append(f"(and further on: {hit.excerpt})")
    return "\n".join(lines)
