"""Reading files in parts: the model takes notes on each, and the notes stand in for the files."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from llmchat.core.config.options import ReplyOptions
from llmchat.core.documents.passages import passages
from llmchat.core.documents.question import LEAST_SPACE, NO_QUESTION, NOTE_TAKING, FileQuestion, as_files
from llmchat.core.documents.search import PASSAGE
from llmchat.core.errors import PromptTooLongError, UsageError
from llmchat.core.values.events import Finished, Progress
from llmchat.core.values.messages import Message, Passage
from llmchat.core.values.request import Request, Signals

NOTES = "Notes"  # in place of a file's name


def take_notes(task: FileQuestion, signals: Signals) -> Generator[Progress, None, list[Passage]]:
    """Have the model take notes on every part, and then notes on the notes, until they fit.

    Files that make only one part are returned as they are.
    """
    if task.part_size < LEAST_SPACE:
        raise PromptTooLongError(task.context - task.part_size + LEAST_SPACE, task.context)
    texts = passages(task.files, min(PASSAGE, task.part_size // 2))
    done, options = 0, _note_options(task)
    question = NOTE_TAKING.format(question=task.questions[-1] or NO_QUESTION)
    places = {text: (text, text) for text in texts}  # the first and the last passage that each text covers
    while sum(costs := [task.cost(text) for text in texts]) > min(task.space, task.part_size):
        parts, notes = _packed(texts, costs, task.part_size), []
        if done and len(parts) == len(texts):  # notes that cannot be combined would go round for ever
            raise PromptTooLongError(task.context - task.space + sum(costs), task.context)
        total = done + len(parts)
        for part in parts:
            yield Progress("document", done, total)
            asking = Request((Message.of("user", question, *as_files(part)),), options, date=task.request.date)
            with closing(task.backend.reply(asking, Signals(signals.cancel))) as events:
                *_, finished = events
            assert isinstance(finished, Finished)
            if signals.cancel.is_set():
                return []
            done += 1
            if finished.text.strip(" \n.*").lower() not in ("", "nothing"):
                first, last = places[part[0]][0], places[part[-1]][1]
                notes.append(Passage(NOTES, _range_label(first, last), finished.text.strip()))
                places[notes[-1]] = first, last
        yield Progress("document", done, total)
        if not notes:
            return [Passage(NOTES, "all of it", "Nothing was noted for this request.")]
        texts = notes
    return texts


def _note_options(task: FileQuestion) -> ReplyOptions:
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
    start = first.place
    if first.file != last.file:
        return f"{start} to {last.place}"
    return start if first.label == last.label else f"{start} to {last.label}"
