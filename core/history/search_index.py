"""What goes into the full-text index."""

import re
import sqlite3
import unicodedata

from llmchat.core.values.messages import File, Image, Message, Part, ToolCall

MESSAGE_BITS = 32  # the low bits of a rowid hold the message's id
TITLE = 0  # the message id under which a conversation's title is indexed

# Scripts that are written without spaces, Korean with its attached particles, and emoji. Each character is indexed as
# a word, and a typed word is looked up as a phrase, so a word of any length is found inside a sentence.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2190-\u2bff\u2e80-\u9fff\uac00-\ud7a3\uf900-\ufaff\U0001f000-\U0003ffff]+"
)
_SYMBOLS = re.compile("[©®°\ufe0e\ufe0f]")  # the index would take them for part of the word before


def searchable(message: Message) -> str:
    return "\n".join(map(_searchable, message.parts))


def _searchable(part: Part) -> str:
    match part:
        case File():
            return "\n".join([part.name, *(page.text for page in part.pages)])
        case Image():
            return part.name
        case ToolCall():
            return " ".join([part.name, *map(str, part.arguments.values())])
    return part.text


def words(text: str) -> str:
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", _SYMBOLS.sub(" ", text.replace("™", " "))).casefold()
    return UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def _row(conversation: int, message: int) -> int:
    """Return a rowid that holds both ids, so that a hit is known without reading its message."""
    return conversation << MESSAGE_BITS | message


def index(db: sqlite3.Connection, conversation: int, message: int, text: str) -> None:
    db.execute("REPLACE INTO search (rowid, words) VALUES (?, ?)", (_row(conversation, message), words(text)))


def forget(db: sqlite3.Connection, conversation: int, message: int | None = None) -> None:
    first, last = (0, 2**MESSAGE_BITS - 1) if message is None else (message, message)
    db.execute("DELETE FROM search WHERE rowid BETWEEN ? AND ?", (_row(conversation, first), _row(conversation, last)))
