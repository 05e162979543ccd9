"""What `llmchat.load` returns: a turn's events, reduced to text."""

import inspect
import json
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.open import open_backend, open_tokenizer
from llmchat.core.chat.batch import run_batch
from llmchat.core.chat.outcome import Outcome
from llmchat.core.chat.turn import Turn, TurnEvent
from llmchat.core.config.options import PARALLEL, ModelOptions, ReplyOptions
from llmchat.core.embedding.open import open_embedder
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tools.toolbox import Function, Toolbox
from llmchat.core.values.events import Finished, Notice, Progress, Report
from llmchat.core.values.messages import Message
from llmchat.core.values.openai_shape import read_messages, read_tool, write_messages
from llmchat.core.values.request import RawText, Request
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:
    from llmchat.core.embedding.embedder import Embedder
    from llmchat.core.tools.sources import ToolSources

Messages = Iterable[Message | Mapping[str, Any]] | str  # a text is one message of the user's
Files = str | Path | Sequence[str | Path]
ToolList = Iterable[Callable[..., object] | Mapping[str, Any]]


class TextStream(Iterator[str]):
    """An answer in whole characters, made as it is read. At its end, `finished` holds the thought, ids and seed."""

    def __init__(self, events: Generator[TurnEvent], report: Report) -> None:
        self.finished: Finished | None = None
        self._events, self._report, self._outcome = events, report, Outcome()
        self._lock = threading.Lock()
        self._take(next(events))  # so that a mistake is raised by the call that made it

    @property
    def messages(self) -> list[dict[str, Any]]:
        """What the reply has added to the conversation, with calls and results, to pass back with the next message."""
        return write_messages(self._outcome.messages)

    def __next__(self) -> str:
        with self._lock:
            for event in self._events:
                if text := self._take(event):
                    return text
            if self.finished is None and self._outcome.finished:
                self.finished = self._outcome.finished
                self._outcome.result()  # which raises if the reply breaks its grammar or schema
        raise StopIteration

    def close(self) -> None:
        """Stop, and free what the reply holds. Dropping the last reference does the same."""
        with self._lock:
            self._events.close()

    def _take(self, event: TurnEvent) -> str:
        if news := self._outcome.to_report(event):
            self._report(news)
        return self._outcome.add(event)


class LoadedModel:
    """Threads may share it, and replies may be read in turns: each is the same as it would be alone."""

    def __init__(self, backend: Backend, report: Report) -> None:
        self._backend, self._report = backend, report
        self._sources: ToolSources | None = None
        self.name, self.context = backend.name, backend.context

    @property
    def tokenizer(self) -> Tokenizer:
        return self._backend.tokenizer

    def chat(
        self,
        messages: Messages,
        *,
        system: str | None = None,
        file: Files = (),
        encoding: str | None = None,
        tools: ToolList = (),
        **options: Any,
    ) -> TextStream:
        """The assistant's next turn. `file` is attached to the last message."""
        chosen, turns = _reply_options(options), _messages(messages, system)
        if file:
            from llmchat.core.documents.attach import read_attachments

            names = [file] if isinstance(file, str | Path) else file
            attachments = read_attachments(names, encoding=encoding, report=self._report)
            turns = (*turns[:-1], Message(turns[-1].role, (*attachments, *turns[-1].parts)))
        return self._stream(Turn(Request(turns, chosen), toolbox=self._toolbox(tools, chosen)))

    def complete(self, text: str, *, suffix: str | None = None, **options: Any) -> TextStream:
        """What follows the text, or what lies between it and `suffix`."""
        if not isinstance(text, str) or not isinstance(suffix, str | None):
            raise UsageError("complete takes text; for messages, use chat.")
        return self._stream(Turn(Request(options=_reply_options(options), raw=RawText(text, suffix))))

    def batch(
        self,
        conversations: Iterable[Messages],
        *,
        system: str | None = None,
        tools: ToolList = (),
        parallel: int = PARALLEL.default,
        **options: Any,
    ) -> Iterator[Finished]:
        """The reply to each list of messages, in order. They are made together, and are the same as each alone."""
        chosen = _reply_options(options)
        toolbox = self._toolbox(tools, chosen)
        Turn(Request(options=chosen), toolbox=toolbox).check(self._backend)
        parallel = PARALLEL.check("parallel", parallel)
        if isinstance(conversations, str) or not isinstance(conversations, Iterable):
            raise UsageError("batch takes a list of conversations; for one, use chat.")

        def turn(messages: Messages) -> Turn:
            return Turn(Request(_messages(messages, system), chosen), toolbox=toolbox, whole=True)

        def results() -> Iterator[Finished]:
            with closing(run_batch(self._backend, map(turn, conversations), parallel)) as outcomes:
                for result in outcomes:
                    if isinstance(result, LlmchatError):
                        raise result
                    yield result

        return results()

    def logits(self, ids: Iterable[int]) -> Floats:
        """float32, one row for each position."""
        return self._backend.logits(list(ids))

    def close(self) -> None:
        """Give the memory and the threads back."""
        if self._sources:
            self._sources.close()
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(self, turn: Turn) -> TextStream:
        return TextStream(turn.run(self._backend), self._report)

    def _toolbox(self, tools: ToolList, options: ReplyOptions) -> Toolbox | None:
        if callable(tools) or isinstance(tools, Mapping):
            tools = [tools]
        functions = list(map(_function, tools))
        if options.tool:
            from llmchat.core.config.settings import load_settings
            from llmchat.core.tools.sources import ToolSources

            self._sources = self._sources or ToolSources(load_settings())
            self._sources.check(options.tool)
            functions += self._sources.functions(options.tool)
        return Toolbox(lambda: functions) if functions else None


def load(model: str | Path | None = None, *, report: Report | None = None, **options: Any) -> LoadedModel:
    """`report` is told of progress and notices; without one, notices are warnings."""
    if misplaced := sorted(options.keys() & ReplyOptions.spellings().keys()):
        raise UsageError(OptionName(misplaced[0]), " is an option of chat and complete, not of load.")
    chosen, report = ModelOptions.parse({"model": model, **options}), report or _warn
    return LoadedModel(open_backend(chosen, report, chat=False), report)  # a base model is still of use


def load_embedder(
    model: str | Path | None = None, *, threads: int | None = None, report: Report | None = None
) -> "Embedder":
    """Load an embedding model or a reranker; without a name, granite-embedding."""
    options = ModelOptions.parse({"model": model, "threads": threads})
    return open_embedder(options.model, report or _warn, threads=options.threads)


def load_tokenizer(path: str | Path) -> Tokenizer:
    """Anything that -z or -m takes."""
    return open_tokenizer(str(path), _warn)


def _warn(event: Progress | Notice) -> None:
    """The warning points at the program's own line, however deep in here it arose."""
    if not isinstance(event, Notice):
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("llmchat."):
        level, frame = level + 1, frame.f_back
    warnings.warn(event.text, stacklevel=level)


def _messages(given: Messages, system: str | None) -> tuple[Message, ...]:
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    messages = read_messages(given if isinstance(given, Iterable) else [given])
    if not messages:
        raise UsageError("There is no message to answer.")
    if system is None:
        return messages
    return read_messages([{"role": "system", "content": system}, *(one for one in messages if one.role != "system")])


def _function(tool: Callable[..., object] | Mapping[str, Any]) -> Function:
    if not callable(tool):
        return Function(read_tool(tool))
    from llmchat.core.tools.functions import from_callable  # pydantic is slow to import

    return from_callable(tool)


def _reply_options(values: dict[str, Any]) -> ReplyOptions:
    """Where the command line has only text, Python may also give a dict."""
    if misplaced := sorted(values.keys() & ModelOptions.spellings().keys()):
        raise UsageError(OptionName(misplaced[0]), " is an option of llmchat.load.")
    if values.get("project"):
        raise UsageError('project is for the app and the command line. Give its paths as file, with long="search".')
    try:
        if isinstance(schema := values.get("json_schema"), dict):
            values["json_schema"] = json.dumps(schema)
        if isinstance(biases := values.get("logit_bias"), dict):
            values["logit_bias"] = [f"{token}{float(bias):+}" for token, bias in biases.items()]
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"json_schema takes plain JSON values, and logit_bias numbers: {error}.") from None
    return ReplyOptions.parse(values)
