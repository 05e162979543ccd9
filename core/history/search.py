"""Full-text search: what goes into the index, how typed words become a query, and the excerpt of a hit."""

import re
import sqlite3
import unicodedata
from dataclasses import dataclass

from llmchat.core.base.text import one_line
from llmchat.core.history.conversation import Conversation
from llmchat.core.history.database import Database

MAX_QUERY = 1000  # characters
EXCERPT = 100
EXCERPT_REACH = 500_000  # characters of a message in which to look for one; the index holds them all

# Scripts that are written without spaces, Korean with its attached particles, and emoji. Each character is indexed as
# a word, and a typed word is looked up as a phrase, so a word of any length is found inside a sentence.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2190-\u2bff\u2e80-\u9fff\uac00-\ud7a3\uf900-\ufaff\U0001f000-\U0003ffff]+"
)
_SYMBOLS = re.compile("[©®°\ufe0e\ufe0f]")  # the index would take them for part of the word before


@dataclass(frozen=True)
class Hit:
    conversation: Conversation
    message: int | None  # None if only the title matches
    excerpt: str


def _words(text: str) -> str:
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", _SYMBOLS.sub(" ", text.replace("™", " "))).casefold()
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def _row(conversation: int, message: int) -> int:
    """The rowid holds both ids, so that a hit is known without reading its message. Message 0 is the title."""
    return conversation << 32 | message


def index(db: sqlite3.Connection, conversation: int, message: int, text: str) -> None:
    db.execute("REPLACE INTO search (rowid, words) VALUES (?, ?)", (_row(conversation, message), _words(text)))


def forget(db: sqlite3.Connection, conversation: int, message: int | None = None) -> None:
    first, last = (0, 2**32 - 1) if message is None else (message, message)
    db.execute("DELETE FROM search WHERE rowid BETWEEN ? AND ?", (_row(conversation, first), _row(conversation, last)))


def find(database: Database, query: str, limit: int) -> list[Hit]:
    """The newest conversations that hold every word, or the start of it, anywhere in their title or messages."""
    typed = one_line(query[:MAX_QUERY]).split('"')
    terms = [term for i, part in enumerate(typed) for term in ([part] if i % 2 else part.split())]
    terms = [term for term in dict.fromkeys(terms) if any(c.isalnum() or _UNSPACED.match(c) for c in term)][:32]
    if not terms:
        return []
    # In quotes, nothing that was typed is FTS syntax.
    phrases = ['"{}" *'.format(_words(term).replace('"', " ")) for term in terms]
    holders = " INTERSECT ".join(["SELECT rowid >> 32 FROM search(?)"] * len(phrases))
    found = database.rows(
        f"SELECT id, title, created, updated FROM conversations WHERE id IN ({holders}) "
        "ORDER BY updated DESC, id DESC LIMIT ?",
        [*phrases, limit],
    )
    return [_hit(database, Conversation(*row), terms) for row in found]


def _hit(database: Database, conversation: Conversation, terms: list[str]) -> Hit:
    """The first message with the most terms. Asking the index would read a prefix's whole list again for each hit."""
    patterns = [re.compile(_pattern(term)) for term in terms]
    best, best_count = Hit(conversation, None, ""), 0
    for message, content in database.rows(
        "SELECT id, content FROM messages WHERE conversation = ? ORDER BY id", [conversation.id]
    ):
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
    words: list[str] = re.findall(r"[^\W_]+", _fold(term))
    first, *rest = words or [term]
    # The look-behind comes after the word, because a pattern that starts with plain text is searched far faster.
    starts_word = f"(?<![a-z0-9].{{{len(first)}}})" if first.isascii() else ""
    return re.escape(first) + starts_word + "".join(rf"[\W_]*{re.escape(word)}" for word in rest)
