"""What `llmchat.load` returns: a model's events, reduced to text."""

import json
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.fitting import kept
from llmchat.core.backends.local import Model, open_backend, open_model, open_tokenizer
from llmchat.core.base.errors import IncompleteError, UsageError
from llmchat.core.base.events import CONTEXT_FULL, Event, Finished, Notice, Piece, Progress, Report, left_out
from llmchat.core.base.messages import Message, as_message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.text import attach
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.decode.generate import Logits
from llmchat.core.decode.grammar.source import load_grammar
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer


class TextStream(Iterator[str]):
    """A reply in whole characters, made as it is read. At its end, `finished` holds the ids, seed and stop reason."""

    def __init__(self, events: Iterator[Event], lock: threading.Lock) -> None:
        self.finished: Finished | None = None
        self._events, self._lock, self._stream = events, lock, Utf8Stream()

    def __next__(self) -> str:
        with self._lock:
            for event in self._events:
                if isinstance(event, Piece) and (text := self._stream.feed(event.data)):
                    return text
                if isinstance(event, Finished):
                    self.finished = event
                    if event.incomplete:
                        raise IncompleteError(event.stop_reason)
                    if event.stop_reason == "context":
                        warnings.warn(CONTEXT_FULL.text, stacklevel=2)
        raise StopIteration


class LoadedModel:
    """Threads may share it, and replies may be read in turns: each is the same as it would be alone."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self.name, self.context = backend.name, backend.context

    @property
    def tokenizer(self) -> Tokenizer:
        return self._local("tokenizer").tokenizer

    def chat(
        self,
        messages: Iterable[Message | Mapping[str, str]],
        *,
        system: str | None = None,
        file: str | Path | Sequence[str | Path] = (),
        **options: Any,
    ) -> TextStream:
        """The assistant's next turn. `file` is attached to the last message."""
        turns, reply = (
            list(map(as_message, messages if isinstance(messages, Iterable) else [messages])),
            _reply_options(options),
        )
        if not turns:
            raise UsageError("There is no message to answer.")
        turns[-1] = Message(turns[-1].role, attach(turns[-1].content, [file] if isinstance(file, str | Path) else file))
        if system is not None:
            turns = [as_message(Message("system", system)), *(turn for turn in turns if turn.role != "system")]
        if dropped := self._backend.fit(turns, reply).dropped:
            warnings.warn(left_out(dropped).text, stacklevel=2)
        return TextStream(self._backend.reply(kept(turns, dropped), reply), self._lock)

    def complete(self, text: str, *, suffix: str | None = None, **options: Any) -> TextStream:
        """What follows the text, or what lies between it and `suffix`."""
        model, reply = self._local("complete"), _reply_options(options)
        if not isinstance(text, str) or not isinstance(suffix, str | None):
            raise UsageError("complete takes text; for messages, use chat.")
        return TextStream(model.complete(text, suffix, reply, load_grammar(reply)), self._lock)

    def logits(self, ids: Iterable[int]) -> Logits:
        """float32, one row for each position."""
        with self._lock:
            return self._local("logits").logits(list(ids))

    def close(self) -> None:
        """Give the memory and the threads back."""
        with self._lock:
            self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _local(self, what: str) -> Model:
        if not isinstance(self._backend, Model):
            raise UsageError(f"{what} needs the built-in engine; a server offers only chat.")
        return self._backend


def load(model: str | Path | None = None, *, report: Report | None = None, **options: Any) -> LoadedModel:
    """`report` is told of progress and notices; without one, notices are warnings."""
    for name in sorted(options.keys() & ReplyOptions.table().keys()):
        raise UsageError(f"{name} is an option of chat and complete, not of load.")
    chosen = ModelOptions.parse({"model": model, **options})
    opener = open_backend if chosen.server else open_model  # a base model has no chat format, and is still of use
    return LoadedModel(opener(chosen, report or _warn))


def load_tokenizer(path: str | Path) -> Tokenizer:
    """Anything that -z or -m takes."""
    return open_tokenizer(str(path), _warn)


def _warn(event: Progress | Notice) -> None:
    if isinstance(event, Notice):
        warnings.warn(event.text, stacklevel=2)


def _reply_options(values: dict[str, Any]) -> ReplyOptions:
    """Where the command line has only text, Python may also give a dict."""
    for name in sorted(values.keys() & ModelOptions.table().keys()):
        raise UsageError(f"{name} is an option of llmchat.load.")
    try:
        if isinstance(schema := values.get("json_schema"), dict):
            values["json_schema"] = json.dumps(schema)
        if isinstance(biases := values.get("logit_bias"), dict):
            values["logit_bias"] = [f"{token}{float(bias):+}" for token, bias in biases.items()]
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"json_schema takes plain JSON values, and logit_bias numbers: {error}.") from None
    return ReplyOptions.parse(values)
