"""Questions about files that are too long to give to the model whole.

`search` puts the passages that best match the question in the files' place. `read` has the model take notes on every
part, and puts the notes there, with the best passages. The conversation keeps its files, so the next question starts
from all of them again.
"""

import re
from collections.abc import Generator
from dataclasses import replace
from itertools import chain, zip_longest

from llmchat.core.backends.backend import Backend
from llmchat.core.documents.choice import ChoiceError
from llmchat.core.documents.notes import NOTES, take_notes
from llmchat.core.documents.question import ASSUMED_CONTEXT, LEAST_SPACE, FileQuestion
from llmchat.core.documents.search import PASSAGE, Search
from llmchat.core.documents.words import content_words, words_of
from llmchat.core.errors import OptionName, PromptTooLongError
from llmchat.core.values.events import Notice, Progress, Sources
from llmchat.core.values.messages import File, Passage
from llmchat.core.values.request import Request, Signals

MOST_PASSAGES = 8  # more take longer to read, and distract a small model
PASSAGES_BESIDE_NOTES = 2

# A question asks about all of a file if it has a word for a summary, and beside that only words for the file itself.
_SUMMARY = re.compile(
    r"\b(summar\w+|sum (it |this )?up|overview|gist|tl;?dr|(main|key) (points|ideas|findings)|takeaways"
    r"|what(.s| is) (it|this( \w+)?|the \w+) about\W*$|zusammen\w*|r[eé]sum[eé][nrz]?|riassum\w+|riassunto)"
    r"|总结|摘要|要約"
)
_FILLERS = re.compile(
    r"(document|file|doc|pdf|text|paper|report|book|manual|article|contract|attachment|sentence|paragraph|bullet|point"
    r"|word|line)s?|all|these|them|whole|entire|everything|attached|give|write|make|provide|short|brief(ly)?|quick|few"
    r"|one|two|three|five|\d+|fasse?|bitte|d(as|en|ie|es)|diese[ns]?|dokuments?|datei|kurz|mir|eine|ce|cet|le|du|un"
    r"|el|este|del|il|questo|documento|fichier|archivo|[这這个份篇请一下文件档章このをして書]+"
)


class SummaryError(ChoiceError):
    problem, ways = "Search finds a few passages, so it cannot summarise the files.", ("read",)

    def __init__(self) -> None:
        super().__init__(f"{self.problem} To go through all of them, set ", OptionName("long"), " to read.")


def shorten(
    backend: Backend, request: Request, signals: Signals
) -> Generator[Progress | Sources | Notice, None, Request]:
    """Return the request without its files, and with passages or notes from them attached to the last question."""
    task = FileQuestion.of(backend, request)
    if task.space < LEAST_SPACE:
        raise PromptTooLongError(task.context - task.space + LEAST_SPACE, task.context)
    if not backend.context:
        unknown = f"The server does not tell its context, so {ASSUMED_CONTEXT:,} tokens are assumed. Set "
        yield Notice(unknown, OptionName("context"), " if it differs.")
    search = Search(task.files, request, min(PASSAGE, task.space // 2))
    choosing = _read(task, search, signals) if request.options.long == "read" else _search(task, search, signals)
    chosen = yield from choosing
    return task.with_only(chosen)


def _search(
    task: FileQuestion, search: Search, signals: Signals
) -> Generator[Progress | Sources | Notice, None, list[Passage]]:
    every = list(range(len(search.passages)))
    if len(every) <= MOST_PASSAGES and _fitting(task, search, every, task.space) == every:
        numbers = every
    elif _asks_for_summary(task.questions[-1]):
        raise SummaryError
    else:
        yield from search.prepare(signals.cancel)
        numbers, notice = _matching(task, search)
        if notice:
            yield notice
    taken = _fitting(task, search, (numbers or every)[:MOST_PASSAGES], task.space)
    chosen = [search.passages[number] for number in sorted(taken)]
    yield Sources(tuple(dict.fromkeys(passage.place for passage in chosen)), tuple(chosen))
    return chosen


def _asks_for_summary(question: str) -> bool:
    rest, summary_words = _SUMMARY.subn(" ", question.lower())
    return not question.strip() or (summary_words > 0 and all(map(_FILLERS.fullmatch, content_words(words_of(rest)))))


def _matching(task: FileQuestion, search: Search) -> tuple[list[int], Notice | None]:
    """Return the indexes of the passages that match the question, best first, and what to say if none has its words."""
    *before, latest = (search.best(question, MOST_PASSAGES) for question in task.questions[-2:])
    earlier = before[0].numbers if before else []
    # A question such as "And when was that?" depends on the one before, whose matches get every third rank. If no
    # passage has a word of it, they get every second.
    own = (latest.numbers[::2], latest.numbers[1::2]) if latest.has_words else (latest.numbers,)
    ranked = chain.from_iterable(zip_longest(*own, earlier))
    numbers = list(dict.fromkeys(number for number in ranked if number is not None))
    if latest.has_words or (search.by_meaning and not earlier):
        return numbers, None
    problem = "No passage has the words of the question, so"
    if not earlier:
        return [], Notice(f"{problem} only the beginning is read. For all of it, set ", OptionName("long"), " to read.")
    closest = "the closest in meaning and " if search.by_meaning else ""
    return numbers, Notice(f"{problem} {closest}those for the question before are read.")


def _fitting(task: FileQuestion, search: Search, numbers: list[int], space: int) -> list[int]:
    """Return those of the indexes, in order, whose passages together fit in `space` tokens."""
    taken = []
    for number in numbers:
        if (cost := task.cost(search.passages[number])) <= space:
            taken.append(number)
            space -= cost
    return taken


def _read(
    task: FileQuestion, search: Search, signals: Signals
) -> Generator[Progress | Sources | Notice, None, list[Passage]]:
    """Return notes on all of the files, and the passages that match best.

    Among many notes that say "not mentioned", a small model overlooks the one that counts. It does see the passage.
    """
    numbers: list[int] = []
    if not _asks_for_summary(task.questions[-1]):
        yield from (event for event in search.prepare(signals.cancel) if isinstance(event, Progress))
        numbers = _fitting(task, search, _matching(task, search)[0][:PASSAGES_BESIDE_NOTES], task.space // 3)
    best = [search.passages[number] for number in sorted(numbers)]
    notes = yield from take_notes(replace(task, space=task.space - sum(map(task.cost, best))), signals)
    if signals.cancel.is_set():
        return []
    chosen = notes + best if notes and notes[0].file == NOTES else notes  # short files are given as they are
    yield Sources(tuple(f"{file.name}, {_extent(file)}" for file in task.files), tuple(chosen))
    return chosen


def _extent(file: File) -> str:
    """Return which pages of the file were attached, such as "page 10 to page 40"."""
    labels = [page.label for page in file.pages if page.label]
    if not labels:
        return "all of it"
    return labels[0] if len(labels) == 1 else f"{labels[0]} to {labels[-1]}"
