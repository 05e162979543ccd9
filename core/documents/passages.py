"""Files cut into passages, and finding those that match a question."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from llmchat.core.documents.ranges import lines_label
from llmchat.core.values.messages import File, Page

MAX_TERMS = 200  # of a question

_BREAKS = ("\n\n", ".\n", ". ", "。", "\n", " ")  # where to cut, best first
_TABLES = (".csv", ".tsv")
_FIRST_LINE = re.compile(r"lines? (\d+)")
_WORD = r"[\p{L}\p{M}\p{N}]+"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]{2,}"
# A word counts for more the rarer it is in the files, and the words of asking are rare in most of them.
_ASKING = re.compile(
    "a|about|according|an|and|are|be|can|could|did|do|document|does|file|for|how|i|in|is|it|me|mention(ed)?|my|of|on"
    "|please|s|says?|summari[sz]e|tell|that|the|there|this|to|was|were|what|when|where|which|who|why|with|you"
)


@dataclass(frozen=True)
class Passage:
    file: str
    label: str  # where it is in the file, such as "page 12" or "lines 40-71"
    text: str


def passages(files: Sequence[File], size: int, overlap: int = 0) -> list[Passage]:
    """Each has at most `size` bytes and lies on one page. It may repeat up to `overlap` characters of the last."""
    return [passage for file in files for page in file.pages for passage in _of_page(file.name, page, size, overlap)]


def _of_page(name: str, page: Page, size: int, overlap: int) -> Iterator[Passage]:
    text, numbered = page.text, _FIRST_LINE.match(page.label)
    is_table = page.label.startswith("sheet ") or name.lower().endswith(_TABLES)
    head = text[: text.find("\n") + 1] if is_table else ""
    if numbered or len(head.encode()) > size // 3:
        head = ""
    line, counted_to = int(numbered[1]) if numbered else 1, 0
    for start, end in _cuts(text, size - len(head.encode()), overlap):
        line, counted_to = line + text.count("\n", counted_to, start), start
        if body := text[start:end].rstrip():
            label = page.label if page.label and not numbered else lines_label(line, line + body.count("\n"))
            yield Passage(name, label, head + body if start else body)  # rows mean nothing without their heading


def _cuts(text: str, size: int, overlap: int) -> Iterator[tuple[int, int]]:
    """The start and end of each passage. It ends at the best break in its second half."""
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
    """For each question, the indexes of the passages that share words with it, best first by BM25."""
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE passages USING fts5(place, text, content='', tokenize='porter unicode61')")
        rows = ((number, _place(passage), _spaced(passage.text)) for number, passage in enumerate(among))
        index.executemany("INSERT INTO passages (rowid, place, text) VALUES (?, ?, ?)", rows)
        search = "SELECT rowid FROM passages WHERE passages MATCH ? ORDER BY rank, rowid LIMIT ?"
        return [[number for (number,) in index.execute(search, (_query(question), most))] for question in questions]


def _place(passage: Passage) -> str:
    """So that a question can name a file, a page or a sheet."""
    return _spaced(passage.file if _FIRST_LINE.match(passage.label) else f"{passage.file} {passage.label}")


def _query(question: str) -> str:
    """Any of its words. Two that stand together as they do in the question count again, as a phrase."""
    import regex  # late, since the app's first paint does not wait for it

    words = regex.findall(_WORD, _spaced(question).lower())
    candidates = [*((word,) for word in words), *pairwise(words)]
    phrases = [phrase for phrase in candidates if not any(map(_ASKING.fullmatch, phrase))]
    terms = [f'"{" ".join(phrase)}"' for phrase in dict.fromkeys(phrases)][:MAX_TERMS]
    terms += [f'place: "page {number}"' for number in re.findall(r"\bpage (\d+)", question.lower())[:MAX_TERMS]]
    return " OR ".join(terms) or '""'


def _spaced(text: str) -> str:
    """In scripts that put no space between words, every pair of characters counts as one."""
    if text.isascii():
        return text
    import regex

    return regex.sub(_UNSPACED, lambda run: "".join(f" {run[0][at : at + 2]} " for at in range(len(run[0]) - 1)), text)
