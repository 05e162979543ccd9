"""A `Backend` on an OpenAI-compatible server."""

import secrets
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from llmchat.core.backends import fitting
from llmchat.core.backends.backend import Fit
from llmchat.core.backends.remote import ollama
from llmchat.core.backends.remote.client import Cancelled, Client, ServerError
from llmchat.core.backends.remote.dialects import BY_OWNER, LLAMA_SERVER, OLLAMA, PLAIN, Chat
from llmchat.core.backends.remote.stream import ReplyStream
from llmchat.core.base.address import is_loopback
from llmchat.core.base.errors import UsageError
from llmchat.core.base.events import Event, Notice, Piece, Report, ignore
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.text import one_line, read_text
from llmchat.core.decode.grammar.lark import Vocabulary
from llmchat.core.decode.grammar.source import MAX_BYTES, from_gbnf, read_schema

if TYPE_CHECKING:
    from llmchat.core.decode.grammar.matcher import Matcher

TEMPLATE_TOKENS, TURN_TOKENS = 200, 16  # more than a chat template adds to a prompt, and to each message


class RemoteModel:
    def __init__(self, options: ModelOptions, report: Report = ignore) -> None:
        for name in sorted(options.given().keys() - {"server", "model", "context"}):
            raise UsageError(
                f"--{name.replace('_', '-')} is for the built-in engine; a server has its own. Leave it out."
            )
        self._client = Client(options.server or "")
        address = self._client.address
        if self._client.key and address.scheme == "http" and not is_loopback(address.hostname or ""):
            report(Notice(f"The key goes to {address.hostname} unencrypted. Use https, or an SSH tunnel."))
        with self._understood():
            cards = self._cards()
            owners = (card.get("owned_by", "") for card in cards)
            self._dialect = next((BY_OWNER[owner] for owner in owners if owner in BY_OWNER), PLAIN)
            card = self._choose(cards, options.model)
            self._id = card.get("id")
            held = int(card.get("max_model_len") or (card.get("meta") or {}).get("n_ctx") or 0) or None
            if self._dialect is OLLAMA:
                held = ollama.context_size(self._client, str(self._id))
        if held and options.context and options.context > held:
            raise UsageError(f"--context is {options.context:,}, but the server's holds {held:,} tokens.")
        self.name = one_line(str(self._id or address.netloc), 200)
        self.context = options.context or held

    def fit(self, messages: Sequence[Message], options: ReplyOptions, *, dropped: int = 0) -> Fit:
        """Near a full context this asks the server to count, so it waits on the network and sends the messages."""
        self._dialect.check(options)
        if not (size := self.context):
            return Fit(dropped, None)
        fit = partial(fitting.fit, messages, context=size, max_tokens=options.max_tokens, dropped=dropped)
        if _at_most(fitting.kept(messages, dropped)) <= size // 2:
            return replace(fit(_at_most), tokens=None)
        if count := self._dialect.count:
            with suppress(ServerError), self._understood():  # a gateway may pass on only /v1
                return fit(lambda kept: count(self._client, self._chat(kept)))
        # A guess is no ground for refusing a message, so the server has the last word.
        return replace(fit(lambda kept: min(_roughly(kept), size - min(fitting.LEAST_ROOM, size // 4))), tokens=None)

    def check(self, options: ReplyOptions) -> None:
        self._fields(options)

    def reply(
        self, messages: Sequence[Message], options: ReplyOptions, *, cancel: threading.Event | None = None
    ) -> Generator[Event, None, None]:
        if messages and messages[-1].role == "assistant":  # some servers would go on with it, and others start anew
            raise UsageError("Continuing a reply needs the built-in engine. End the messages with the user's.")
        if options.seed is None:  # chosen here, so that the reply can be had again
            options = replace(options, seed=secrets.randbelow(2**31))
        fields, matcher = self._fields(options)
        request = self._chat(messages) | fields | {"stream": True, "stream_options": {"include_usage": True}}
        return self._events(messages, request, ReplyStream(options, matcher), cancel or threading.Event())

    def close(self) -> None:
        """Each request has its own connection, so nothing is held."""

    def _fields(self, options: ReplyOptions) -> tuple[dict[str, Any], "Matcher | None"]:
        """The options as the server takes them, and what checks the reply against their grammar."""
        self._dialect.check(options)
        grammar, matcher = None, None
        if options.grammar:
            from llmchat.core.decode.grammar.matcher import Masks

            grammar = read_text(options.grammar, MAX_BYTES)
            masks = Masks(Vocabulary([bytes([byte]) for byte in range(256)], {}))
            matcher = masks.matcher(from_gbnf(grammar, one_line(options.grammar)), ends=())
        schema = read_schema(options.json_schema) if options.json_schema else None
        return self._dialect.request(options, grammar, schema), matcher

    def _events(
        self, messages: Sequence[Message], request: Chat, stream: ReplyStream, cancel: threading.Event
    ) -> Generator[Event, None, None]:
        chunks = self._client.stream("chat/completions", request, cancel)
        least = [*(message for message in messages if message.role == "system"), *messages[-1:]]
        with suppress(Cancelled), closing(chunks):
            if self._dialect is OLLAMA and self.context and _at_most(least) >= self.context:
                ollama.check_fit(self._client, self._chat(least), self.context, cancel)
            for chunk in () if cancel.is_set() else chunks:
                with self._understood():
                    data = stream.feed(chunk)
                if data:
                    yield Piece(data)
        if not stream.ended and not cancel.is_set():
            raise self._client.hung_up()
        with self._understood():
            finished = stream.finished()
        yield finished

    def _chat(self, messages: Sequence[Message]) -> Chat:
        turns = [{"role": message.role, "content": message.content} for message in messages]
        return {"model": self._id, "messages": turns} if self._id else {"messages": turns}

    def _cards(self) -> list[dict[str, Any]]:
        try:
            return list(self._client.ask("models").get("data") or [])
        except ServerError as error:
            if error.status in (404, 405, 501):  # not every server lists its models
                return []
            raise

    def _choose(self, cards: list[dict[str, Any]], name: str | None) -> dict[str, Any]:
        for card in cards:
            if name in (card["id"], *(card.get("aliases") or ())) or (name is None and len(cards) == 1):
                return card
        # Other servers may know names that they do not list. llama-server would answer to any name at all.
        if cards and (name is None or self._dialect is LLAMA_SERVER):
            problem = f"has no model {name!r}" if name else "has several models"
            served = one_line(", ".join(card["id"] for card in cards), 400)
            raise UsageError(f"{self._client.url} {problem}. Choose with --model from: {served}.")
        return {"id": name}

    @contextmanager
    def _understood(self) -> Iterator[None]:
        """Around code that takes a server's JSON to have the documented shape."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise self._client.foreign() from None


def _at_most(messages: Sequence[Message]) -> int:
    return TEMPLATE_TOKENS + sum(TURN_TOKENS + len(message.content.encode(errors="replace")) for message in messages)


def _roughly(messages: Sequence[Message]) -> int:
    """Three bytes a token is about right for code and for Chinese, and on the safe side for English."""
    return _at_most(messages) // 3
