"""The tool that searches earlier conversations."""

import datetime
from collections.abc import Callable

from llmchat.core.history.search import Hit
from llmchat.core.history.store import Store
from llmchat.core.text import one_line

HITS = 5
QUOTED = 600  # characters of each message


def search_conversations(words: str, *, leaving_out: Callable[[], int | None]) -> str:
    """The open conversation is left out: it always holds the words that were just asked about."""
    with Store.open() as store:  # its own, since a store belongs to one thread
        hits = [hit for hit in store.search(words, HITS + 1) if hit.conversation.id != leaving_out()]
        found = [_quoted(store, hit) for hit in hits[:HITS]]
    return "\n\n".join(found) or "No conversation holds all of these words. Try fewer."


def _quoted(store: Store, hit: Hit) -> str:
    """The message that matches, and what followed it."""
    head = hit.conversation
    lines = [f'Conversation "{head.title}", {datetime.date.fromtimestamp(head.updated)}']
    for node in store.archive(head.id).nodes:
        if node.id == hit.message or (node.parent == hit.message and node.active):
            text = one_line(node.message.text[: 2 * QUOTED], QUOTED)
            lines.append(f"{node.role}: {text}")
            if node.id == hit.message and hit.excerpt.strip("…") not in text:
                lines.append(f"(and further on: {hit.excerpt})")
    return "\n".join(lines)
