"""The worker's jobs for one turn of a conversation: measure it, read it ahead, answer it, inspect the answer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.fitting import kept as without_oldest
from llmchat.core.base.errors import LlmchatError, PromptTooLongError
from llmchat.core.base.events import Event, Progress
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ReplyOptions
from llmchat.core.history.conversation import Node, prompt_messages
from llmchat.tui.host import Host
from llmchat.tui.worker import Abandoned

if TYPE_CHECKING:
    from llmchat.core.backends.local import Model, TokenView
    from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

ROOM_TO_CONTINUE = 64


@dataclass(frozen=True)
class Turn:
    """All that a job needs, copied, so that the conversation may change meanwhile."""

    host: Host
    conversation: int | None  # if it is saved
    system: str | None
    before: Sequence[Node]
    options: ReplyOptions
    dropped: int
    draft: str | None = None

    def prepare(self, measured: Callable[[int, bool], object], cancel: threading.Event) -> None:
        """Tell the prompt's length and whether it is too long; then read it, if something was typed."""
        model = self.host.loaded()[1]
        if model is None or cancel.is_set():
            return
        try:
            fit, messages = self._fitted(model)
        except PromptTooLongError as error:
            measured(error.needed, True)
            return
        measured(fit.tokens or 0, False)
        self.host.enter(model, self.conversation, model.prompt(messages).ids)
        if self.draft:
            model.read_ahead(messages, cancel=cancel)

    def reply(self, start: Node | Sequence[int], cancel: threading.Event) -> Iterator[Fit | Event]:
        """`start` is the reply to continue, or the tokens to begin with."""
        if cancel.is_set():
            raise Abandoned
        backend, model = self.host.loaded()
        if model is None:
            messages = prompt_messages(self.system, self.before)
            yield (fit := backend.fit(messages, self.options, dropped=self.dropped))
            yield from backend.reply(without_oldest(messages, fit.dropped), self.options, cancel=cancel)
            return
        prefix = token_ids(start, model.tokenizer) if isinstance(start, Node) else list(start)
        fit, messages = self._fitted(model, len(prefix) + ROOM_TO_CONTINUE if prefix else 0)
        yield replace(fit, tokens=(fit.tokens or 0) + len(prefix))
        self.host.enter(model, self.conversation, model.prompt(messages).ids + prefix)
        yield from model.reply(messages, self.options, cancel=cancel, prefix=prefix)

    def inspect(self, node: Node, seen: "Callable[[Progress | TokenView], object]", cancel: threading.Event) -> None:
        model = self.host.loaded()[1]
        if model is None:
            return
        ids = token_ids(node, model.tokenizer, with_end=True)
        fit, messages = self._fitted(model, len(ids))
        if (fit.tokens or 0) + len(ids) > model.context:
            raise LlmchatError("This reply is too long for the context. Raise it in /settings.")
        self.host.enter(model, self.conversation, model.prompt(messages).ids)
        for event in model.inspect(messages, ids, cancel=cancel):
            seen(event)

    def _fitted(self, model: "Model", room: int = 0) -> tuple[Fit, list[Message]]:
        messages = prompt_messages(self.system, self.before)
        messages += [] if self.draft is None else [Message("user", self.draft)]
        fit = model.fit(messages, self.options, dropped=self.dropped)
        if self.dropped and 2 * (fit.tokens or 0) < model.context:
            # The context may have grown since those turns were left out.
            whole = model.fit(messages, self.options)
            fit = fit if whole.dropped else whole
        while (fit.tokens or 0) + room > model.context and fit.dropped + 1 < len(self.before):
            fit = model.fit(messages, self.options, dropped=fit.dropped + 1)
        return fit, without_oldest(messages, fit.dropped)


def token_ids(node: Node, tokenizer: "Tokenizer", *, with_end: bool = False) -> list[int]:
    """A reply's tokens: those recorded, as far as they spell its text, and then the rest of the text encoded.

    The record may be another model's, come from an imported file, or be missing after a crash.
    """
    recorded, data = node.reply.ids if node.reply else [], node.content.encode()
    spell, kept, kept_bytes, at = tokenizer.decoder(), 0, 0, 0
    for index, token in enumerate(recorded):
        if (
            not 0 <= token < tokenizer.size
            or not tokenizer.piece(token)
            or not data.startswith(piece := spell(token), at)
        ):
            break
        at += len(piece)
        if at == len(data) or data[at] & 0xC0 != 0x80:  # between two characters
            kept, kept_bytes = index + 1, at
    rest = data[kept_bytes:].decode()
    ends = with_end and not rest and len(recorded) == kept + 1 and recorded[-1] in tokenizer.end_ids
    return recorded[: kept + ends] + tokenizer.encode(rest, space_prefix=not kept)
