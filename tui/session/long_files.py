"""The offer for files that the context cannot hold: search them or read them in parts, and how long each takes."""

from collections.abc import Callable
from functools import partial

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ReplyOptions
from llmchat.core.documents.choice import DocumentTooLongError, estimate
from llmchat.core.history.conversation import ReplyRecord
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import File, Message
from llmchat.core.values.request import Request
from llmchat.tui.session.state import Answer, Question, State
from llmchat.tui.session.worker import nothing

WAYS = {"search": "Search: answer from the passages that match", "read": "Read all of it, in parts"}
TRIAL_CHARACTERS, TRIAL_TOKENS = 600, 8  # of the short reply that is timed
MOST_OF_A_UNIT = 100  # seconds or minutes, before the next unit is used
STEP = 5  # seconds; an estimate is no finer


def offer(
    state: State, chat: Chat, error: DocumentTooLongError, request: Request, chosen: Callable[[str], object]
) -> Question:
    """Return the question. Its answers get their times once a short trial reply has been timed."""
    file = next(file for message in reversed(request.messages) for file in message.all(File))
    length = min(TRIAL_CHARACTERS, error.context // 4)  # it fits even if each character takes several tokens
    trial = Turn(Request((Message.of("user", file.text[:length]),), ReplyOptions(max_tokens=TRIAL_TOKENS)))
    last = next((node.reply for node in reversed(chat.branch) if node.reply), None)
    model = state.loader.options

    def choose(way: str) -> None:
        trial.signals.cancel.set()
        chosen(way)

    def answers(seconds: dict[str, float]) -> list[Answer]:
        return [Answer(label, partial(choose, way), _about(seconds.get(way))) for way, label in WAYS.items()]

    def timed(seconds: dict[str, float]) -> None:
        question.answers = answers(seconds)
        state.changed()

    problem = f"With its files the message has {error.needed:,} tokens, but the context holds {error.context:,}."
    question = Question(problem, answers({}))
    state.worker.submit(lambda: _seconds(state.loader.loaded(model), request, trial, last), timed, nothing)
    return question


def _seconds(backend: Backend, request: Request, trial: Turn, last: ReplyRecord | None) -> dict[str, float]:
    """Estimate each way's time, on the worker. A server gets no trial, so its last reply gives the speeds."""
    speeds: Finished | ReplyRecord | None = last
    if backend.count("") is not None:
        speeds = [event for event in trial.run(backend) if isinstance(event, Finished)][-1]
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
