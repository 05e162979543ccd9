"""Questions about files that the context cannot hold.

`search` puts the passages that best match the question in the files' place. `read` has the model take notes on every
part, and puts the notes there, with the best passages. The conversation keeps its files, so the next question starts
from all of them again.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, zip_longest

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.truncation import USUAL_ROOM
from llmchat.core.config.options import ReplyOptions
from llmchat.core.documents.passages import Passage, best_matches, passages
from llmchat.core.errors import LlmchatError, OptionName, PromptTooLongError, UsageError
from llmchat.core.values.events import Finished, Notice, Progress, Sources
from llmchat.core.values.messages import File, Message, Page, Text
from llmchat.core.values.request import Request, Signals

# Passages are measured in bytes, and all else in tokens.
PASSAGE = 1000
OVERLAP = 150  # so that a sentence at a cut is whole in one of the two
MOST_PASSAGES = 8  # more take longer to read, and distract a small model
PASSAGES_BESIDE_NOTES = 2
LONGEST_PART = 6000  # the cost of a token grows with the prompt, and recall falls
LONGEST_NOTE = 300
USUAL_NOTE = 100  # for estimates, as is the next
USUAL_ANSWER = 200
LEAST_SPACE = 128
MARKERS = 64  # what a chat format puts around the messages
ASSUMED_CONTEXT = 8192  # of a server that does not tell
BYTES_IN_A_TOKEN = 3  # where no tokenizer is at hand; on the safe side for English
SAMPLE = 20_000  # characters from which an estimate counts tokens

# Asked for "notes with exact numbers and pages", a small model makes them up for a part that has none.
NOTE_TAKING = (
    "The text above is one part of a longer one. What does this part say that helps with this request?\n\n{question}"
    "\n\nBe brief, and use only what it says. If it says nothing about that, write only: Nothing."
)
NO_QUESTION = "Summarise it."


class DocumentTooLongError(PromptTooLongError):
    """The files are what does not fit, and no way to deal with that was chosen."""

    def __init__(self, needed: int, context: int) -> None:
        super().__init__(needed, context)
        self.args = (
            f"With its files the prompt needs {needed:,} tokens, but the context holds {context:,}. Set ",
            OptionName("long"),
            " to search, to answer from the passages that match, or to read, to go through all of it in parts;"
            " or raise ",
            OptionName("context"),
            ".",
        )


def explain(error: PromptTooLongError, request: Request) -> LlmchatError:
    if request.options.long or not any(message.role == "user" for message in request.messages):
        return error
    asking = request.messages[_last_question(request.messages)]
    return DocumentTooLongError(error.needed, error.context) if asking.all(File) else error


def shorten(
    backend: Backend, request: Request, signals: Signals
) -> Generator[Progress | Sources | Notice, None, Request]:
    """The request, with as many messages, in which the last question carries what is needed of all the files.

    It stays as it is if no file has to be left out. After a cancel it holds nothing of the files.
    """
    task = _Task.of(backend, request)
    if not task.files or task.fits_whole():
        return request
    if task.space < LEAST_SPACE:
        raise PromptTooLongError(task.context - task.space + LEAST_SPACE, task.context)
    if not backend.context:
        unknown = f"The server does not tell its context, so {ASSUMED_CONTEXT:,} tokens are assumed. Set "
        yield Notice(unknown, OptionName("context"), " if it differs.")
    choosing = _read(task, signals) if request.options.long == "read" else _search(task)
    chosen = yield from choosing
    return task.with_only(chosen)


def estimate(backend: Backend, request: Request, prompt_tps: float, generate_tps: float) -> dict[str, float]:
    """Roughly the seconds that "search" and "read" take at these speeds, with the answer."""
    task = _Task.of(backend, request)
    text = "".join(file.text for file in task.files)
    step = max(len(text) * PASSAGE // SAMPLE, PASSAGE)  # so that the sample is spread over all of it
    sample = "".join(text[at : at + PASSAGE] for at in range(0, len(text), step))
    tokens = len(text) * task.count(sample) / max(len(sample), 1)
    parts = math.ceil(tokens / max(task.part_size, LEAST_SPACE))
    searched = min(task.space, MOST_PASSAGES * PASSAGE * tokens / max(len(text.encode()), 1))
    notes = parts * min(USUAL_NOTE, task.note_size)
    return {
        "search": (max(searched, 0) + MARKERS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "read": (tokens + notes + parts * 2 * MARKERS) / prompt_tps + (notes + USUAL_ANSWER) / generate_tps,
    }


@dataclass(frozen=True)
class _Task:
    backend: Backend
    request: Request
    files: list[File]  # of the whole conversation
    context: int
    space: int  # for passages or notes, beside the system prompt, the question and the reply

    @classmethod
    def of(cls, backend: Backend, request: Request) -> "_Task":
        messages, context = request.messages, backend.context or ASSUMED_CONTEXT
        files = list(dict.fromkeys(file for message in messages for file in message.all(File)))
        staying = [message for message in messages if message.role == "system"]
        staying += messages[_last_question(messages) :]
        fixed = "".join(message.text for message in staying) + "".join(map(repr, request.tools.offered))
        reply = min(request.options.max_tokens or USUAL_ROOM, context // 4)
        return cls(backend, request, files, context, context - reply - MARKERS - count_tokens(backend, fixed))

    @property
    def questions(self) -> list[str]:
        return [message.text for message in self.request.messages if message.role == "user"]

    @property
    def note_size(self) -> int:
        """Small beside a part, so that notes on notes come to an end."""
        return max(min(LONGEST_NOTE, self.space // 8), 1)

    @property
    def part_size(self) -> int:
        asking = MARKERS + self.count(NOTE_TAKING + (self.questions[-1] or NO_QUESTION))
        return min(LONGEST_PART, self.context - self.note_size - asking)

    def count(self, text: str) -> int:
        return count_tokens(self.backend, text)

    def cost(self, passage: Passage) -> int:
        return self.count(Message.of("user", "", *_as_files([passage])).text_with_files)

    def fits_whole(self) -> bool:
        left = self.space
        for page in chain.from_iterable(file.pages for file in self.files):
            for start in range(0, len(page.text), SAMPLE):  # in steps, so that a huge file is not counted to its end
                if (left := left - self.count(page.text[start : start + SAMPLE])) < 0:
                    return False
        try:
            dropped = self.backend.fit(self.request).dropped
        except PromptTooLongError:
            return False
        turns = [message for message in self.request.messages if message.role != "system"]
        return not any(message.all(File) for message in turns[:dropped])

    def with_only(self, chosen: Sequence[Passage]) -> Request:
        messages, last = list(self.request.messages), _last_question(self.request.messages)
        for index, message in enumerate(messages):
            others = tuple(part for part in message.parts if not isinstance(part, File))
            if message.all(File) and not message.text:
                others = (*others, Text(NO_QUESTION))
            messages[index] = Message(message.role, (*_as_files(chosen), *others) if index == last else others)
        return replace(self.request, messages=tuple(messages))


def count_tokens(backend: Backend, text: str) -> int:
    """An estimate, where the backend has no tokenizer."""
    tokens = backend.count(text)
    return len(text.encode()) // BYTES_IN_A_TOKEN if tokens is None else tokens


def _last_question(messages: Sequence[Message]) -> int:
    return max((index for index, message in enumerate(messages) if message.role == "user"), default=0)


def _as_files(chosen: Sequence[Passage]) -> list[File]:
    by_file = groupby(chosen, key=lambda passage: passage.file)
    return [File(name, tuple(Page(each.text, each.label) for each in group)) for name, group in by_file]


def _search(task: _Task) -> Generator[Sources | Notice, None, list[Passage]]:
    every, numbers = _matching(task)
    if not numbers:
        problem = "No passage has the words of the question, so only the beginning is read. For all of it, set "
        yield Notice(problem, OptionName("long"), " to read.")
        numbers = list(range(len(every)))
    taken = _fitting(task, every, numbers[:MOST_PASSAGES], task.space)
    yield Sources(tuple(dict.fromkeys(f"{every[number].file}, {every[number].label}" for number in taken)))
    return [every[number] for number in sorted(taken)]


def _matching(task: _Task) -> tuple[list[Passage], list[int]]:
    """All passages, and the indexes of those that match, best first."""
    every = passages(task.files, min(PASSAGE, task.space // 2), OVERLAP)
    # A question such as "And when was that?" leans on the one before, which gets every third place.
    *earlier, latest = best_matches(every, task.questions[-2:], MOST_PASSAGES)
    ranked = chain.from_iterable(zip_longest(latest[::2], latest[1::2], earlier[0] if earlier else []))
    return every, list(dict.fromkeys(number for number in ranked if number is not None))


def _fitting(task: _Task, every: list[Passage], numbers: list[int], space: int) -> list[int]:
    taken = []
    for number in numbers:
        if (cost := task.cost(every[number])) <= space:
            taken.append(number)
            space -= cost
    return taken


def _read(task: _Task, signals: Signals) -> Generator[Progress | Sources, None, list[Passage]]:
    """Among many notes that say "not mentioned", a small model overlooks the one that counts, but not its source."""
    every, numbers = _matching(task)
    best = [every[number] for number in sorted(_fitting(task, every, numbers[:PASSAGES_BESIDE_NOTES], task.space // 3))]
    notes = yield from _notes(replace(task, space=task.space - sum(map(task.cost, best))), signals)
    if signals.cancel.is_set():
        return []
    yield Sources(tuple(f"{file.name}, {_extent(file)}" for file in task.files))
    return notes + best


def _extent(file: File) -> str:
    """Only a range of it may have been attached."""
    labels = [page.label for page in file.pages if page.label]
    if not labels:
        return "all of it"
    return labels[0] if len(labels) == 1 else f"{labels[0]} to {labels[-1]}"


def _notes(task: _Task, signals: Signals) -> Generator[Progress, None, list[Passage]]:
    """On every part, and then on the notes, until they fit."""
    if task.part_size < LEAST_SPACE:
        raise PromptTooLongError(task.context - task.part_size + LEAST_SPACE, task.context)
    texts = passages(task.files, min(PASSAGE, task.part_size // 2))
    done, options = 0, _note_options(task)
    question = NOTE_TAKING.format(question=task.questions[-1] or NO_QUESTION)
    places = {text: (text, text) for text in texts}  # the first and the last passage that a text stands for
    while sum(costs := [task.cost(text) for text in texts]) > task.space:
        parts, notes = _packed(texts, costs, task.part_size), []
        if done and len(parts) == len(texts):  # notes that cannot be combined would go round for ever
            raise PromptTooLongError(task.context - task.space + sum(costs), task.context)
        total = done + len(parts)
        for part in parts:
            yield Progress("document", done, total)
            asking = Request((Message.of("user", question, *_as_files(part)),), options, date=task.request.date)
            with closing(task.backend.reply(asking, Signals(signals.cancel))) as events:
                *_, finished = events
            assert isinstance(finished, Finished)
            if signals.cancel.is_set():
                return []
            done += 1
            if finished.text.strip(" \n.*").lower() not in ("", "nothing"):
                first, last = places[part[0]][0], places[part[-1]][1]
                notes.append(Passage("Notes", _stretch(first, last), finished.text.strip()))
                places[notes[-1]] = first, last
        yield Progress("document", done, total)
        if not notes:
            return [Passage("Notes", "all of it", "Nothing was noted for this request.")]
        texts = notes
    return texts


def _note_options(task: _Task) -> ReplyOptions:
    """The user's samplers, but nothing that shapes the answer, and no thought to use up the note's few tokens."""
    given = task.request.options.given()
    samplers = {name: given[name] for name in ReplyOptions.having("sampler") if name in given}
    options = ReplyOptions(**samplers, seed=task.request.options.seed, max_tokens=task.note_size)
    with suppress(UsageError):  # not every model has the switch
        task.backend.check(Request(options=replace(options, think="off")))
        return replace(options, think="off")
    return options


def _packed(texts: Sequence[Passage], costs: Sequence[int], size: int) -> list[list[Passage]]:
    parts: list[list[Passage]] = []
    left = 0
    for text, cost in zip(texts, costs, strict=True):
        if cost > left:
            parts.append([])
            left = size
        parts[-1].append(text)
        left -= cost
    return parts


def _stretch(first: Passage, last: Passage) -> str:
    start = f"{first.file}, {first.label}"
    if first.file != last.file:
        return f"{start} to {last.file}, {last.label}"
    return start if first.label == last.label else f"{start} to {last.label}"
