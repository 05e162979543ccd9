"""Count how often search has the right passage among its eight: python benchmarks/retrieval.py DOCUMENTS XQUAD.

DOCUMENTS is a folder with those that retrieval.toml names. XQUAD is a clone of google-deepmind/xquad, whose questions
people wrote and translated; its English paragraphs are searched as one file. Only the halves that were kept out of
tuning are counted, unless --tuning is given. The first run embeds for about a minute.
"""

import argparse
import json
import random
import re
import threading
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.long import MOST_PASSAGES
from llmchat.core.documents.search import Search
from llmchat.core.values.messages import File, Page, Passage
from llmchat.core.values.request import Request

KINDS = ("The document's words", "Other words", "German")
IDENTIFIERS = 60  # of each document
ABOUT_IDENTIFIERS = {
    "An identifier or number": "What does it say about {}?",
    "The same, in German": "Was steht im Text über {}?",
    "The same, among many words": "My colleague ran into a problem with {} yesterday, can you explain how it is used?",
}
LANGUAGES = ("en", "de", "zh", "ar", "ru", "th")

Question = tuple[str, str, set[int]]  # its kind, its text, and the passages that answer it


def written_questions(entries: list[list[str]], passages: Sequence[Passage], half: int) -> Iterator[Question]:
    texts = [" ".join(passage.text.split()) for passage in passages]
    for answer, *questions in entries[half::2]:
        right = {number for number, text in enumerate(texts) if answer in text}
        yield from ((kind, question, right) for kind, question in zip(KINDS, questions, strict=True))
    holders = defaultdict(set)
    for number, text in enumerate(texts):
        for name in re.findall(r"\b(?:[a-z]+_\w+|\d{4,})\b", text):
            holders[name].add(number)
    rare = sorted(name for name, numbers in holders.items() if len(numbers) <= 2)
    for name in random.Random(0).sample(rare, min(IDENTIFIERS, len(rare)))[half::2]:
        yield from ((kind, form.format(name), holders[name]) for kind, form in ABOUT_IDENTIFIERS.items())


def xquad(folder: Path, language: str) -> dict[tuple[int, int], dict]:
    """Return the paragraphs, by the numbers of their article and their own."""
    articles = json.loads((folder / f"xquad.{language}.json").read_bytes())["data"]
    return {(i, j): paragraph for i, one in enumerate(articles) for j, paragraph in enumerate(one["paragraphs"])}


def xquad_questions(folder: Path, passages: Sequence[Passage], half: int) -> Iterator[Question]:
    english = xquad(folder, "en")
    for language in LANGUAGES:
        for place, paragraph in xquad(folder, language).items():
            own = [number for number, passage in enumerate(passages) if passage.label == str(place)]
            for asked, original in zip(paragraph["qas"], english[place]["qas"], strict=True):
                if place[0] % 2 == half:
                    right = {number for number in own if original["answers"][0]["text"] in passages[number].text}
                    yield f"XQuAD, asked in {language}", asked["question"], right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("xquad", type=Path)
    parser.add_argument("--tuning", action="store_true")
    args, asked, by_words, by_both = parser.parse_args(), Counter(), Counter(), Counter()
    half, request = 0 if args.tuning else 1, Request(keeps_vectors=True)
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    sets = {name: read_attachments([args.documents / name]) for name in written}
    pages = (Page(paragraph["context"], str(place)) for place, paragraph in xquad(args.xquad, "en").items())
    for name, files in (sets | {"XQuAD": [File("XQuAD", tuple(pages))]}).items():
        words, both = Search(files, request), Search(files, request)
        list(both.prepare(threading.Event()))
        assert both.by_meaning, "Run `llmchat models pull granite-embedding` first."
        if name in written:
            questions = written_questions(written[name], both.passages, half)
        else:
            questions = xquad_questions(args.xquad, both.passages, half)
        for kind, question, right in questions:
            asked[kind] += 1
            for search, found in ((words, by_words), (both, by_both)):
                found[kind] += not right.isdisjoint(search.best(question, MOST_PASSAGES).numbers)
    print("| Questions | Asked | Found by words | By meaning and words |\n|---|--:|--:|--:|")
    for kind, count in asked.items():
        print(f"| {kind} | {count} | {by_words[kind] / count:.1%} | {by_both[kind] / count:.1%} |")


if __name__ == "__main__":
    main()
