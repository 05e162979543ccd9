"""One turn: from a request to the answer, with what has to be left out of the prompt and the tools on the way.

The app, the command line, Python and the server all run this. It touches no store, so any thread may.
"""

import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count

from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.backends.truncation import count_tokens, kept
from llmchat.core.catalog.names import parse_repository, shown_name
from llmchat.core.documents.choice import explain, is_shortened, watch_prefill
from llmchat.core.errors import LlmchatError, OptionName, PromptTooLongError
from llmchat.core.grammar.reply_validator import ReplyValidator
from llmchat.core.tools.toolbox import Toolbox, cut
from llmchat.core.values.events import Event, Finished, Notice, Progress, Sources, TokenLogprobs
from llmchat.core.values.messages import Image, Message, Passage, Text, ToolResult
from llmchat.core.values.request import Request, Signals

MAX_ROUNDS = 10  # of tool calls; then the model has to answer
LEAST_FOR_ANSWER = 192  # tokens; when another round would leave fewer, it has to answer too

# Each reply is a `Fit`, its events and `Finished`. If it called tools, their results and another reply follow.
TurnEvent = Fit | Sources | Event | ToolResult


@dataclass(frozen=True)
class Turn:
    request: Request  # with all the messages of the conversation
    # How many messages the last turn left out. The free memory and the room for a reply vary between turns, and each
    # move of the cut would have the whole prompt read again.
    dropped: int = 0
    toolbox: Toolbox | None = None
    whole: bool = False  # what does not fit is refused, rather than old turns left out
    signals: Signals = field(default_factory=Signals)
    skips_old_pictures: bool = False  # a model without vision gets the names of earlier pictures, and is not refused
    asks_before_long_wait: bool = False  # files that take long to read whole raise `LongWaitError`, not only a notice
    paths: tuple[str, ...] = ()  # of a project, whose files are read when the turn runs
    lost_project: bool = False  # the conversation's project is no longer in the settings file
    passages: tuple[Passage, ...] = ()  # what the reply in `request.start` was given in place of the files

    def run(self, backend: Backend, fit: Fit | None = None) -> Generator[TurnEvent]:
        """Yield the turn's events. A bad request raises before the first. `fit` may come from `measure`."""
        if self.paths:
            yield from (yield from self._with_project_files()).run(backend)
            return
        request, dropped = self._request_for(backend), self.dropped
        skipped_pictures = request.messages != self.request.messages
        validator = ReplyValidator(request)
        if is_shortened(request):
            from llmchat.core.documents.long import shorten  # most turns need no search

            self.check(backend)  # before minutes of reading
            request, fit = (yield from shorten(backend, request, self.signals)), None
        for rounds in count(1):
            if not (fit and fit.prompt):  # without a prompt, the fit was only an estimate
                fit = self._fit(backend, request, dropped)
            with closing(backend.reply(prompt_request(request, fit.dropped), self.signals, fit.prompt)) as events:
                yield fit
                if self.lost_project and rounds == 1:
                    yield Notice(
                        f"The settings file has no project {request.options.project}, so its files are not read."
                    )
                if skipped_pictures and rounds == 1:
                    yield Notice(f"{shown_name(backend.name)} cannot see pictures, so it gets only their names.")
                watched = watch_prefill(events, request, asks=self.asks_before_long_wait and rounds == 1)
                for event in validator.validated(watched, partial(self._runs_calls, request)):
                    yield event
            assert isinstance(event, Finished)
            if event.invalid or not (self._tools and self._runs_calls(request, event)):
                return
            room, another_fits = _room_for_results(backend, request, event)
            calls, results = event.tool_calls, []
            for call in calls:
                result = self._tools.run(call, self.signals.cancel)
                results.append(_truncated(backend, result, room // len(calls)))
                yield results[-1]
            messages = (*request.messages, event.message, Message("tool", tuple(results)))
            tools = replace(request.tools, choice="auto" if rounds < MAX_ROUNDS and another_fits else "none")
            request = replace(request, messages=messages, tools=tools, start=None)
            dropped, fit = fit.dropped, None

    def check(self, backend: Backend) -> None:
        """Raise what is wrong with the options and the tools, whatever the messages are."""
        backend.check(replace(self._with_tools(), messages=(), start=None))

    def stopped_by(self, cancel: threading.Event) -> "Turn":
        return replace(self, signals=Signals(cancel))

    def measure(self, backend: Backend) -> Fit:
        """Count the prompt without using the network, since it may never be sent. Raises what sending it would."""
        request = self._request_for(backend)
        if self.paths or is_shortened(request):
            return Fit(self.dropped, None)  # what is read of the files is chosen when it is sent
        return self._fit(backend, request, self.dropped, asking=False)

    def prefill(self, backend: Backend, fit: Fit) -> None:
        """Put the prompt into the KV cache before it is sent. `fit` is from `measure`."""
        if fit.tokens is not None:
            backend.prefill(prompt_request(self._request_for(backend), fit.dropped), self.signals.cancel)

    def logprobs(self, backend: Backend) -> Iterator[Progress | Notice | TokenLogprobs]:
        """Yield the logprobs of each token of the reply in `request.start`."""
        if self.paths and self.request.options.long == "whole":
            yield from (yield from self._with_project_files()).logprobs(backend)
            return
        request = self._request_for(backend)
        if self.passages:
            from llmchat.core.documents.question import FileQuestion

            request = FileQuestion.of(backend, request).with_only(self.passages)
        fit = self._fit(backend, request, self.dropped, asking=False)
        yield from backend.logprobs(prompt_request(request, fit.dropped), self.signals.cancel)

    def _with_project_files(self) -> Generator[Progress | Notice, None, "Turn"]:
        from llmchat.core.documents.project_files import with_project_files  # its readers are slow to import

        request = yield from with_project_files(self.request, self.paths, self.signals.cancel)
        return replace(self, request=request, paths=())

    @cached_property
    def _tools(self) -> Toolbox | None:
        return self.toolbox and self.toolbox.for_request(self.request)

    def _runs_calls(self, request: Request, reply: Finished) -> bool:
        """Return whether the toolbox answers this reply's calls."""
        may_call = reply.stop_reason == "eos" and request.tools.choice != "none"
        return may_call and self._tools is not None and self._tools.runs(reply.tool_calls)

    def _request_for(self, backend: Backend) -> Request:
        """Return the request with its tools, and without pictures that the model cannot see. Raises for a new one."""
        request = self._with_tools()
        messages = request.messages
        pictured = [index for index, message in enumerate(messages) if message.all(Image)]
        if not pictured or "vision" in backend.abilities:
            return request
        if not self.skips_old_pictures or all(message.role != "user" for message in messages[pictured[-1] + 1 :]):
            problem = f"{shown_name(backend.name)} cannot see pictures. Attach NAME:text for the text in one"
            raise LlmchatError(problem, ", or choose another ", OptionName("model"), ".", _mmproj_hint(backend.name))
        return replace(request, messages=tuple(map(_with_pictures_named, messages)))

    def _with_tools(self) -> Request:
        if not self._tools:
            return self.request
        # Where a round costs nothing, calls come one at a time, or a small model would guess at the first one's result.
        tools = replace(self.request.tools, offered=self._tools.offered, parallel=not self._tools.runs_any)
        return replace(self.request, tools=tools)

    def _fit(self, backend: Backend, request: Request, dropped: int, *, asking: bool = True) -> Fit:
        if self.whole or request.raw:
            return Fit(0, None)
        try:
            fit = backend.fit(request, dropped=dropped, asking=asking)
        except PromptTooLongError as error:
            raise explain(error, request) from None
        if dropped and 2 * (fit.tokens or 0) < (backend.context or 1):
            # The context may have grown since those turns were left out.
            everything = backend.fit(request, asking=asking)
            return everything if everything.dropped < fit.dropped else fit
        return fit


def prompt_request(request: Request, dropped: int = 0) -> Request:
    """Return the request with only the messages that go into the prompt."""
    return replace(request, messages=tuple(kept(request.messages, dropped)))


def _room_for_results(backend: Backend, request: Request, calling: Finished) -> tuple[int, bool]:
    """Return half of the tokens that this turn has left, and whether the other half would hold a further round."""
    if not backend.context:
        return sys.maxsize, True

    def count_turn(*more: Message) -> int | None:
        """Count without the older turns, which can still make way."""
        messages = (*request.messages, *more)
        return backend.fit(replace(request, messages=messages, start=None), dropped=len(messages), asking=False).tokens

    shortest = tuple(ToolResult(call.id, call.name, cut(call.name, 0)) for call in calling.tool_calls)
    before = count_turn() or calling.prompt_tokens  # a server counts only what it was sent
    after = count_turn(calling.message, Message("tool", shortest)) or before + calling.reply_tokens
    room = max(0, backend.context - after) // 2
    return room, room >= after - before + LEAST_FOR_ANSWER


def _truncated(backend: Backend, result: ToolResult, room: int) -> ToolResult:
    tokens = count_tokens(backend, result.text)
    return result if tokens <= room else replace(result, text=cut(result.text, len(result.text) * room // tokens))


def _with_pictures_named(message: Message) -> Message:
    parts = (Text(f"[Picture: {part.name}]\n") if isinstance(part, Image) else part for part in message.parts)
    return Message(message.role, tuple(parts))


def _mmproj_hint(name: str) -> str:
    """Return how a GGUF model of that name gets its vision encoder."""
    if (repository := parse_repository(name)) and repository.quant:
        return f" A model that can needs its mmproj file, which `llmchat models pull {name}` fetches."
    return " A model that can needs its mmproj file beside it." if name.lower().endswith(".gguf") else ""
