"""The tool that searches earlier conversations."""

import datetime
from collections.abc import Callable

from llmchat.core.history.search import Hit
from llmchat.core.history.store import Store
from llmchat.core.text import one_line

MAX_HITS = 5
MAX_QUOTED = 600  # characters of each message


def search_conversations(words: str, *, leaving_out: Callable[[], int | None]) -> str:
    """Return quotes from the best matches. The open conversation is left out, since it holds the question itself."""
    with Store.open() as store:  # opened anew, since a store belongs to one thread
        hits = [hit for hit in store.search(words, MAX_HITS + 1) if hit.conversation.id != leaving_out()]
        found = [_quoted(store, hit) for hit in hits[:MAX_HITS]]
    return "\n\n".join(found) or "No conversation holds all of these words. Try fewer."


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
