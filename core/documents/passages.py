"""Files cut into passages, and finding those that match a question."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from llmchat.core.documents.delimited import is_table, layout_of
from llmchat.core.documents.ranges import lines_label
from llmchat.core.values.messages import File, Page

MAX_TERMS = 200  # words and phrases of one question that are searched for

_BREAKS = ("\n\n", ".\n", ". ", "。", "\n", " ")  # where to cut, best first
_FIRST_LINE = re.compile(r"lines? (\d+)")
_WORD = r"[\p{L}\p{M}\p{N}]+"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]{2,}"
# BM25 weighs rare words most, and the words that frame a question are rare in most files.
_STOP_WORDS = re.compile(
    "a|about|according|an|and|are|be|can|could|did|do|document|does|file|for|how|i|in|is|it|me|mention(ed)?|my|of|on"
    "|please|s|says?|summari[sz]e|tell|that|the|there|this|to|was|were|what|when|where|which|who|why|with|you"
)


@dataclass(frozen=True)
class Passage:
    file: str
    label: str  # where it is in the file, such as "page 12" or "lines 40-71"
    text: str


def passages(files: Sequence[File], size: int, overlap: int = 0) -> list[Passage]:
    """Cut each page into passages of at most `size` bytes, which share up to `overlap` characters."""
    return [passage for file in files for page in file.pages for passage in _of_page(file.name, page, size, overlap)]


def _of_page(name: str, page: Page, size: int, overlap: int) -> Iterator[Passage]:
    text, numbered = page.text, _FIRST_LINE.match(page.label)
    header, header_end = "", 0  # a table's rows mean nothing without their column names, so each passage repeats them
    if is_table(name, page) and not numbered:
        layout = layout_of(text)
        header, header_end = text[layout.header_start : layout.header_end], layout.header_end
    if len(header.encode()) > size // 3:
        header = ""
    line, counted_to = int(numbered[1]) if numbered else 1, 0
    for start, end in _cuts(text, size - len(header.encode()), overlap):
        line, counted_to = line + text.count("\n", counted_to, start), start
        if body := text[start:end].rstrip():
            label = page.label if page.label and not numbered else lines_label(line, line + body.count("\n"))
            yield Passage(name, label, header + body if start >= header_end else body)


def _cuts(text: str, size: int, overlap: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each passage, which ends at the best break in its second half."""
    start = 0
    while True:
        end = start + len(text[start : start + size].encode()[:size].decode(errors="ignore"))
        if end == len(text):
            yield start, end
            return
        middle = (start + end + 1) // 2
        end = next((at + len(mark) for mark in _BREAKS if (at := text.rfind(mark, middle, end)) >= 0), end)
        yield start, end
        earliest = max(end - overlap, middle)
        start = next((at + len(mark) for mark in _BREAKS if (at := text.find(mark, earliest, end - 1)) >= 0), end)


def best_matches(among: Sequence[Passage], questions: Sequence[str], most: int) -> list[list[int]]:
    """Return for each question the indexes of the passages that share words with it, best first by BM25."""
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(location, text, content='', tokenize='porter unicode61')"
        )
        rows = ((number, _location(passage), _with_bigrams(passage.text)) for number, passage in enumerate(among))
        index.executemany("INSERT INTO passages (rowid, location, text) VALUES (?, ?, ?)", rows)
        search = "SELECT rowid FROM passages WHERE passages MATCH ? ORDER BY rank, rowid LIMIT ?"
        return [[number for (number,) in index.execute(search, (_query(question), most))] for question in questions]


def _location(passage: Passage) -> str:
    """Return the passage's file and label for the index, so that a question can name a file, a page or a sheet."""
    return _with_bigrams(passage.file if _FIRST_LINE.match(passage.label) else f"{passage.file} {passage.label}")


def _query(question: str) -> str:
    """Return an FTS5 query for any word of the question. Each pair of neighbours counts again, as a phrase."""
    import regex  # late, since the app's first paint does not wait for it

    words = regex.findall(_WORD, _with_bigrams(question).lower())
    candidates = [*((word,) for word in words), *pairwise(words)]
    phrases = [phrase for phrase in candidates if not any(map(_STOP_WORDS.fullmatch, phrase))]
    terms = [f'"{" ".join(phrase)}"' for phrase in dict.fromkeys(phrases)][:MAX_TERMS]
    terms += [f'location: "page {number}"' for number in re.findall(r"\bpage (\d+)", question.lower())[:MAX_TERMS]]
    return " OR ".join(terms) or '""'


def _with_bigrams(text: str) -> str:
    """Return the text with each pair of characters as a word, in the scripts that put no space between words."""
    if text.isascii():
        return text
    import regex

    return regex.sub(_UNSPACED, lambda run: "".join(f" {a}{b} " for a, b in pairwise(run[0])), text)
