"""Full-text search: how typed words become a query, and the excerpt of a hit."""

import re
import unicodedata
from dataclasses import dataclass

from llmchat.core.base.text import one_line
from llmchat.core.history.conversation import CONVERSATION_COLUMNS, Conversation
from llmchat.core.history.database import Database
from llmchat.core.history.parts import from_columns
from llmchat.core.history.search_index import UNSPACED, searchable, words

MAX_QUERY = 1000  # characters
EXCERPT = 100
EXCERPT_REACH = 500_000  # characters of a message in which to look for one; the index holds them all


@dataclass(frozen=True)
class Hit:
    conversation: Conversation
    message: int | None  # None if only the title matches
    excerpt: str


def find(database: Database, query: str, limit: int) -> list[Hit]:
    """The newest conversations that hold every word, or the start of it, anywhere in their title or messages."""
    typed = one_line(query[:MAX_QUERY]).split('"')
    terms = [term for i, part in enumerate(typed) for term in ([part] if i % 2 else part.split())]
    terms = [term for term in dict.fromkeys(terms) if any(c.isalnum() or UNSPACED.match(c) for c in term)][:32]
    if not terms:
        return []
    # In quotes, nothing that was typed is FTS syntax.
    phrases = ['"{}" *'.format(words(term).replace('"', " ")) for term in terms]
    holders = " INTERSECT ".join(["SELECT rowid >> 32 FROM search(?)"] * len(phrases))
    found = database.rows(
        f"SELECT {CONVERSATION_COLUMNS} FROM conversations WHERE id IN ({holders}) "
        "ORDER BY updated DESC, id DESC LIMIT ?",
        [*phrases, limit],
    )
    with database.decoding("a message"):
        return [_hit(database, Conversation.from_row(row), terms) for row in found]


def _hit(database: Database, conversation: Conversation, terms: list[str]) -> Hit:
    """The first message with the most terms. Asking the index would read a prefix's whole list again for each hit."""
    patterns = [re.compile(_pattern(term)) for term in terms]
    best, best_count = Hit(conversation, None, ""), 0
    for message, role, content, parts in database.rows(
        "SELECT id, role, content, parts FROM messages WHERE conversation = ? ORDER BY id", [conversation.id]
    ):
        if parts:
            content = searchable(from_columns(role, content, parts, None))
        content = content[:EXCERPT_REACH]
        folded = _fold(content)
        places = [found.start() for pattern in patterns if (found := pattern.search(folded))]
        if len(places) > best_count:
            start = max(0, min(places) * len(content) // len(folded) - EXCERPT // 4)
            excerpt = "…" * (start > 0) + one_line(content[start : start + 4 * EXCERPT], EXCERPT)
            best, best_count = Hit(conversation, message, excerpt), len(places)
            if best_count == len(terms):
                break
    return best


def _fold(text: str) -> str:
    """Without case and accents, about as the index sees it."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))).casefold()


def _pattern(term: str) -> str:
    pieces: list[str] = re.findall(r"[^\W_]+", _fold(term))
    first, *rest = pieces or [term]
    # The look-behind comes after the word, because a pattern that starts with plain text is searched far faster.
    starts_word = f"(?<![a-z0-9].{{{len(first)}}})" if first.isascii() else ""
    return re.escape(first) + starts_word + "".join(rf"[\W_]*{re.escape(word)}" for word in rest)
