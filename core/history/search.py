"""Full-text search: how typed words become a query, and the excerpt of a hit."""

import re
import unicodedata
from dataclasses import dataclass

from llmchat.core.history.conversation import CONVERSATION_COLUMNS, Conversation
from llmchat.core.history.database import Database
from llmchat.core.history.parts import from_columns
from llmchat.core.history.plurals import other_numbers
from llmchat.core.history.search_index import MESSAGE_BITS, UNSPACED, searchable, words
from llmchat.core.text import one_line

MAX_QUERY = 1000  # characters
MAX_TERMS = 32
EXCERPT = 100  # characters
BEFORE_MATCH = 25  # of those
EXCERPT_SOURCE = 400  # characters that it is made from, since runs of spaces shrink
EXCERPT_REACH = 500_000  # characters of a message in which to look for one; the index holds them all


@dataclass(frozen=True)
class Hit:
    conversation: Conversation
    message: int | None  # None if only the title matches
    excerpt: str


def find(database: Database, query: str, limit: int) -> list[Hit]:
    """Return the newest conversations in which every word of the query begins a word of the title or a message."""
    if not (terms := _terms(query)):
        return []
    holders = " INTERSECT ".join([f"SELECT rowid >> {MESSAGE_BITS} FROM search(?)"] * len(terms))
    found = database.rows(
        f"SELECT {CONVERSATION_COLUMNS} FROM conversations WHERE id IN ({holders}) "
        "ORDER BY updated DESC, id DESC LIMIT ?",
        [*map(_query, terms), limit],
    )
    patterns = [[_pattern(typed), *(_pattern(form, end=r"\b") for form in others)] for typed, *others in terms]
    with database.decoding("a message"):
        return [_hit(database, Conversation.from_row(row), patterns) for row in found]


def _terms(query: str) -> list[list[str]]:
    """Return the forms of each word or phrase: as it was typed, and then a word's singular or plural."""
    terms: dict[str, list[str]] = {}
    for number, part in enumerate(one_line(query[:MAX_QUERY]).split('"')):
        is_quoted = number % 2 == 1
        for term in [part] if is_quoted else part.split():
            if any(character.isalnum() or UNSPACED.match(character) for character in term):
                terms[term] = [term] if is_quoted else [term, *other_numbers(term)]
    return list(terms.values())[:MAX_TERMS]


def _query(forms: list[str]) -> str:
    """Return one term's FTS query. Quoting keeps typed text from being syntax; only the typed form is a prefix."""
    typed, *others = ('"{}"'.format(words(form).replace('"', " ")) for form in forms)
    return " OR ".join([f"{typed} *", *others])


def _hit(database: Database, conversation: Conversation, patterns: list[list[re.Pattern[str]]]) -> Hit:
    """Find the first message with the most terms. Asking the index would read a prefix's whole list for each hit."""
    best, best_count = Hit(conversation, None, ""), 0
    query = "SELECT id, role, content, parts FROM messages WHERE conversation = ?"
    for message, role, content, parts in sorted(database.rows(query, [conversation.id])):
        if parts:
            content = searchable(from_columns(role, content, parts, None))
        content = content[:EXCERPT_REACH]
        folded = _fold(content)
        places = [found.start() for forms in patterns if (found := _first_match(forms, folded))]
        if len(places) > best_count:
            first = min(places) * len(content) // len(folded)  # roughly, as folding may change the length
            start = max(0, first - BEFORE_MATCH)
            excerpt = ("…" if start else "") + one_line(content[start : start + EXCERPT_SOURCE], EXCERPT)
            best, best_count = Hit(conversation, message, excerpt), len(places)
            if best_count == len(patterns):
                break
    return best


def _first_match(patterns: list[re.Pattern[str]], text: str) -> re.Match[str] | None:
    for pattern in patterns:
        if found := pattern.search(text):
            return found
    return None


def _fold(text: str) -> str:
    """Remove case and accents, much as the index does."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))).casefold()


def _pattern(term: str, end: str = "") -> re.Pattern[str]:
    pieces: list[str] = re.findall(r"[^\W_]+", _fold(term))
    first, *rest = pieces or [term]
    # The look-behind comes after the word, because a pattern that starts with plain text is searched far faster.
    starts_word = f"(?<![a-z0-9].{{{len(first)}}})" if first.isascii() else ""
    following = "".join(rf"[\W_]*{re.escape(word)}" for word in rest)
    return re.compile(re.escape(first) + starts_word + following + end)
