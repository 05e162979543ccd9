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
LONGEST_PART = 6000  # read for one note; in a longer prompt each token costs more, and the model overlooks more
LONGEST_NOTE = 300
USUAL_NOTE, USUAL_ANSWER = 100, 200  # the lengths that an estimate assumes
LEAST_SPACE = 128  # for passages or notes; with less, the question is refused
TEMPLATE_TOKENS = 64  # what a chat template puts around the messages
ASSUMED_CONTEXT = 8192  # for a server that does not report its context
BYTES_IN_A_TOKEN = 3  # where no tokenizer is at hand; on the safe side for English
SAMPLE = 20_000  # characters from which an estimate counts tokens

# Asked for "notes with exact numbers and pages", a small model makes them up for a part that has none.
NOTE_TAKING = (
    "The text above is one part of a longer one. What does this part say that helps with this request?\n\n{question}"
    "\n\nBe brief, and use only what it says. If it says nothing about that, write only: Nothing."
)
NO_QUESTION = "Summarise it."


class DocumentTooLongError(PromptTooLongError):
    """The prompt is too long because of its files, and the option `long` is not set."""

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
    """Return an error that names the option `long`, if the last question has files; otherwise the error itself."""
    if request.options.long or not any(message.role == "user" for message in request.messages):
        return error
    asking = request.messages[_last_question(request.messages)]
    return DocumentTooLongError(error.needed, error.context) if asking.all(File) else error


def shorten(
    backend: Backend, request: Request, signals: Signals
) -> Generator[Progress | Sources | Notice, None, Request]:
    """Return the request without its files, and with passages or notes from them attached to the last question.

    If all files fit, the request is returned unchanged. After a cancel, it holds nothing of the files.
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
    """Return roughly how many seconds "search" and "read" take at these speeds, including the answer."""
    task = _Task.of(backend, request)
    text = "".join(file.text for file in task.files)
    step = max(len(text) * PASSAGE // SAMPLE, PASSAGE)  # so that the sample is spread over all of it
    sample = "".join(text[at : at + PASSAGE] for at in range(0, len(text), step))
    tokens = len(text) * task.count(sample) / max(len(sample), 1)
    parts = math.ceil(tokens / max(task.part_size, LEAST_SPACE))
    searched = min(task.space, MOST_PASSAGES * PASSAGE * tokens / max(len(text.encode()), 1))
    notes = parts * min(USUAL_NOTE, task.note_size)
    return {
        "search": (max(searched, 0) + TEMPLATE_TOKENS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "read": (tokens + notes + parts * 2 * TEMPLATE_TOKENS) / prompt_tps + (notes + USUAL_ANSWER) / generate_tps,
    }


@dataclass(frozen=True)
class _Task:
    """A question about the conversation's files, and the tokens that are free for answering it."""

    backend: Backend
    request: Request
    files: list[File]  # of the whole conversation
    context: int
    space: int  # for passages or notes, beside the system prompt, the question and the reply

    @classmethod
    def of(cls, backend: Backend, request: Request) -> "_Task":
        messages, context = request.messages, backend.context or ASSUMED_CONTEXT
        files = list(dict.fromkeys(file for message in messages for file in message.all(File)))
        always_kept = [message for message in messages if message.role == "system"]
        always_kept += messages[_last_question(messages) :]
        fixed = "".join(message.text for message in always_kept) + "".join(map(repr, request.tools.offered))
        reply = min(request.options.max_tokens or USUAL_ROOM, context // 4)
        return cls(backend, request, files, context, context - reply - TEMPLATE_TOKENS - count_tokens(backend, fixed))

    @property
    def questions(self) -> list[str]:
        return [message.text for message in self.request.messages if message.role == "user"]

    @property
    def note_size(self) -> int:
        """The most tokens of a note. It is much shorter than a part, so each round of notes on notes shrinks them."""
        return max(min(LONGEST_NOTE, self.space // 8), 1)

    @property
    def part_size(self) -> int:
        """The most tokens that the model reads for one note."""
        asking = TEMPLATE_TOKENS + self.count(NOTE_TAKING + (self.questions[-1] or NO_QUESTION))
        return min(LONGEST_PART, self.context - self.note_size - asking)

    def count(self, text: str) -> int:
        return count_tokens(self.backend, text)

    def cost(self, passage: Passage) -> int:
        """Return the tokens that the passage takes in a prompt, with its file's name and its label."""
        return self.count(Message.of("user", "", *_as_files([passage])).text_with_files)

    def fits_whole(self) -> bool:
        """Return whether the prompt holds all files, once any old turns without files are dropped."""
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
        """Return the request with these passages in place of all its files."""
        messages, last = list(self.request.messages), _last_question(self.request.messages)
        for index, message in enumerate(messages):
            others = tuple(part for part in message.parts if not isinstance(part, File))
            if message.all(File) and not message.text:
                others = (*others, Text(NO_QUESTION))
            messages[index] = Message(message.role, (*_as_files(chosen), *others) if index == last else others)
        return replace(self.request, messages=tuple(messages))


def count_tokens(backend: Backend, text: str) -> int:
    """Return the text's length in tokens, or an estimate if the backend has no tokenizer."""
    tokens = backend.count(text)
    return len(text.encode()) // BYTES_IN_A_TOKEN if tokens is None else tokens


def _last_question(messages: Sequence[Message]) -> int:
    return max((index for index, message in enumerate(messages) if message.role == "user"), default=0)


def _as_files(chosen: Sequence[Passage]) -> list[File]:
    by_file = groupby(chosen, key=lambda passage: passage.file)
    return [File(name, tuple(Page(each.text, each.label) for each in group)) for name, group in by_file]


def _search(task: _Task) -> Generator[Sources | Notice, None, list[Passage]]:
    candidates, numbers = _matching(task)
    if not numbers:
        problem = "No passage has the words of the question, so only the beginning is read. For all of it, set "
        yield Notice(problem, OptionName("long"), " to read.")
        numbers = list(range(len(candidates)))
    taken = _fitting(task, candidates, numbers[:MOST_PASSAGES], task.space)
    yield Sources(tuple(dict.fromkeys(f"{candidates[number].file}, {candidates[number].label}" for number in taken)))
    return [candidates[number] for number in sorted(taken)]


def _matching(task: _Task) -> tuple[list[Passage], list[int]]:
    """Return all passages, and the indexes of those that match the question, best first."""
    candidates = passages(task.files, min(PASSAGE, task.space // 2), OVERLAP)
    # A question such as "And when was that?" depends on the one before, whose matches get every third rank.
    *earlier, latest = best_matches(candidates, task.questions[-2:], MOST_PASSAGES)
    ranked = chain.from_iterable(zip_longest(latest[::2], latest[1::2], earlier[0] if earlier else []))
    return candidates, list(dict.fromkeys(number for number in ranked if number is not None))


def _fitting(task: _Task, candidates: list[Passage], numbers: list[int], space: int) -> list[int]:
    """Return those of the indexes, in order, whose passages together fit in `space` tokens."""
    taken = []
    for number in numbers:
        if (cost := task.cost(candidates[number])) <= space:
            taken.append(number)
            space -= cost
    return taken


def _read(task: _Task, signals: Signals) -> Generator[Progress | Sources, None, list[Passage]]:
    """Return notes on all of the files, and the passages that match best.

    Among many notes that say "not mentioned", a small model overlooks the one that counts. It does see the passage.
    """
    candidates, numbers = _matching(task)
    best = [
        candidates[number]
        for number in sorted(_fitting(task, candidates, numbers[:PASSAGES_BESIDE_NOTES], task.space // 3))
    ]
    notes = yield from _notes(replace(task, space=task.space - sum(map(task.cost, best))), signals)
    if signals.cancel.is_set():
        return []
    yield Sources(tuple(f"{file.name}, {_extent(file)}" for file in task.files))
    return notes + best


def _extent(file: File) -> str:
    """Return which pages of the file were attached, such as "page 10 to page 40"."""
    labels = [page.label for page in file.pages if page.label]
    if not labels:
        return "all of it"
    return labels[0] if len(labels) == 1 else f"{labels[0]} to {labels[-1]}"


def _notes(task: _Task, signals: Signals) -> Generator[Progress, None, list[Passage]]:
    """Have the model take notes on every part, and then notes on the notes, until they fit."""
    if task.part_size < LEAST_SPACE:
        raise PromptTooLongError(task.context - task.part_size + LEAST_SPACE, task.context)
    texts = passages(task.files, min(PASSAGE, task.part_size // 2))
    done, options = 0, _note_options(task)
    question = NOTE_TAKING.format(question=task.questions[-1] or NO_QUESTION)
    places = {text: (text, text) for text in texts}  # the first and the last passage that each text covers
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
                notes.append(Passage("Notes", _range_label(first, last), finished.text.strip()))
                places[notes[-1]] = first, last
        yield Progress("document", done, total)
        if not notes:
            return [Passage("Notes", "all of it", "Nothing was noted for this request.")]
        texts = notes
    return texts


def _note_options(task: _Task) -> ReplyOptions:
    """Return the user's samplers, without a grammar or stop texts, and with thinking off to save the note's tokens."""
    given = task.request.options.given()
    samplers = {name: given[name] for name in ReplyOptions.having("sampler") if name in given}
    options = ReplyOptions(**samplers, seed=task.request.options.seed, max_tokens=task.note_size)
    with suppress(UsageError):  # not every model has the switch
        task.backend.check(Request(options=replace(options, think="off")))
        return replace(options, think="off")
    return options


def _packed(texts: Sequence[Passage], costs: Sequence[int], size: int) -> list[list[Passage]]:
    """Group the passages, in order, into parts of at most `size` tokens."""
    parts: list[list[Passage]] = []
    left = 0
    for text, cost in zip(texts, costs, strict=True):
        if cost > left:
            parts.append([])
            left = size
        parts[-1].append(text)
        left -= cost
    return parts


def _range_label(first: Passage, last: Passage) -> str:
    start = f"{first.file}, {first.label}"
    if first.file != last.file:
        return f"{start} to {last.file}, {last.label}"
    return start if first.label == last.label else f"{start} to {last.label}"
