"""The offer for files that are too long to read at once: the ways to read them, and how long each takes."""

import threading
from collections.abc import Callable
from functools import partial

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ReplyOptions
from llmchat.core.documents.choice import ChoiceError
from llmchat.core.embedding.open import DEFAULT_EMBEDDER, DEFAULT_EMBEDDER_SIZE, find_embedder
from llmchat.core.history.conversation import ReplyRecord
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request
from llmchat.tui.session.state import Answer, Question, State
from llmchat.tui.session.worker import nothing

WAYS = {
    "search": "Search: answer from the passages that match",
    "read": "Read all of it, in parts",
    "whole": "Go on reading all of it",
}
WITH_EMBEDDER = f"First download {DEFAULT_EMBEDDER} ({DEFAULT_EMBEDDER_SIZE}), to search by meaning too"
TRIAL_CHARACTERS, TRIAL_TOKENS = 600, 8  # of the short reply that is timed
MOST_OF_A_UNIT = 100  # seconds or minutes, before the next unit is used
STEP = 5  # seconds; an estimate is no finer


def offer(state: State, chat: Chat, error: ChoiceError, request: Request, chosen: Callable[[str], object]) -> Question:
    """Return the question. Its answers get their times once a short trial reply has been timed."""
    last = next((node.reply for node in reversed(chat.branch) if node.reply), None)
    model, cancel = state.loader.options, threading.Event()

    def choose(way: str) -> None:
        cancel.set()
        chosen(way)

    def answers(seconds: dict[str, float]) -> list[Answer]:
        ways = [Answer(WAYS[way], partial(choose, way), _about(seconds.get(way))) for way in error.ways]
        return [*ways, Answer(WITH_EMBEDDER, state.fetch_embedder)] if lacks_embedder else ways

    def timed(seconds: dict[str, float]) -> None:
        question.answers = answers(seconds)
        state.changed()

    lacks_embedder = "search" in error.ways and not request.options.embedder and not find_embedder(None)
    question = Question(error.problem, answers({}))
    if request.files:  # those of a project are not known here
        state.worker.submit(lambda: _seconds(state.loader.loaded(model), request, last, cancel), timed, nothing)
    return question


def _seconds(backend: Backend, request: Request, last: ReplyRecord | None, cancel: threading.Event) -> dict[str, float]:
    """Estimate each way's time, on the worker. A server gets no trial, so its last reply gives the speeds."""
    from llmchat.core.documents.estimate import estimate  # it brings in the search

    speeds: Finished | ReplyRecord | None = last
    if backend.count("") is not None:
        length = min(TRIAL_CHARACTERS, (backend.context or 0) // 4)  # it fits even if a character takes several tokens
        asking = Request((Message.of("user", request.files[-1].text[:length]),), ReplyOptions(max_tokens=TRIAL_TOKENS))
        speeds = [event for event in Turn(asking).stopped_by(cancel).run(backend) if isinstance(event, Finished)][-1]
    if not (speeds and speeds.prompt_tps and speeds.generate_tps):
        return {}
    return estimate(backend, request, speeds.prompt_tps, speeds.generate_tps)


def _about(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes = seconds / 60
    if seconds < MOST_OF_A_UNIT:
        return f"about {max(round(seconds / STEP), 1) * STEP} s"
    return f"about {minutes:.0f} min" if minutes < MOST_OF_A_UNIT else f"about {minutes / 60:.1f} hours"
