"""A `Backend` on an OpenAI-compatible server."""

import json
import threading
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from llmchat.core.backends import truncation
from llmchat.core.backends.backend import Ability, Fit
from llmchat.core.backends.remote import ollama
from llmchat.core.backends.remote.client import Client, ServerError
from llmchat.core.backends.remote.connection import Cancelled
from llmchat.core.backends.remote.dialects import OLLAMA, Body
from llmchat.core.backends.remote.discovery import discover
from llmchat.core.backends.remote.stream import ReplyStream
from llmchat.core.config.address import is_loopback
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.text import one_line, read_once
from llmchat.core.values.events import Event, Notice, Report, ignore
from llmchat.core.values.messages import Image, Message, Text, ToolCall, ToolResult
from llmchat.core.values.openai_shape import write_messages, write_tool
from llmchat.core.values.request import Request, Signals

if TYPE_CHECKING:
    from llmchat.core.grammar.matcher import Matcher

TEMPLATE_TOKENS, TURN_TOKENS = 200, 16  # more than a chat template adds to a prompt, and to each message
PICTURE_TOKENS = 1000 * truncation.BYTES_IN_A_TOKEN  # on the scale of `_token_bound`
LONGEST_NAME = 200  # characters
BUDGET_SLACK = 8  # pieces that a server which takes a budget may go past it, as it closes the thought
ANSWER_NOW = "\n\nYou have thought this far:\n\n{thought}\n\nThink no further, and answer now."


class RemoteModel:
    def __init__(self, options: ModelOptions, report: Report = ignore) -> None:
        if local := [name for name in ModelOptions.having("local") if name in options.given()]:
            raise UsageError(OptionName(local[0]), " is for the built-in engine; a server has its own. Leave it out.")
        self._client = Client(options.server or "")
        address = self._client.address
        if self._client.key and address.scheme == "http" and not is_loopback(address.hostname or ""):
            report(Notice(f"The key goes to {address.hostname} unencrypted. Use https, or an SSH tunnel."))
        served = discover(self._client, options.model)
        if served.context and options.context and options.context > served.context:
            problem = f" is {options.context:,}, but the server's holds {served.context:,} tokens."
            raise UsageError(OptionName("context"), problem)
        self.name = one_line(served.id or address.netloc, LONGEST_NAME)
        self.context = options.context or served.context
        self.abilities = frozenset[Ability](["vision"] if served.vision else [])
        self.defaults, self.on_card = served.defaults, False
        self._id, self._dialect = served.id, served.dialect
        self._renamed: dict[str, str | None] = {}  # fields that this server refused, and what it takes instead

    @property
    def tokenizer(self) -> NoReturn:
        _refuse("The tokenizer")

    def count(self, text: str) -> None:
        return None

    def fit(self, request: Request, *, dropped: int = 0, asking: bool = True) -> Fit:
        """Truncate the conversation. Near a full context, this sends the messages to the server to be counted."""
        self._dialect.check(request.options)
        if not (size := self.context):
            return Fit(dropped, None)
        fit = partial(
            truncation.truncate, request.messages, context=size, max_tokens=request.options.max_tokens, dropped=dropped
        )
        at_most = partial(_token_bound, request)
        if at_most(truncation.kept(request.messages, dropped)) <= size // 2:  # it fits, with room for any reply
            return replace(fit(at_most), tokens=None)
        if asking and (count := self._dialect.count):
            with suppress(ServerError), self._client.expecting_shape():  # a gateway may pass on only /v1
                return fit(lambda messages: count(self._client, self._chat(request, messages)))
        # An estimate is no ground for refusing a message, so the server has the last word.
        most = size - min(truncation.LEAST_ROOM, size // 4)
        return replace(fit(lambda messages: min(at_most(messages) // truncation.BYTES_IN_A_TOKEN, most)), tokens=None)

    def check(self, request: Request) -> None:
        self._fields(request)

    def reply(self, request: Request, signals: Signals, prompt: object = None) -> Generator[Event]:
        fields, matcher = self._fields(request)
        return self._events(request, fields, ReplyStream(request, matcher), signals)

    def prefill(self, request: Request, cancel: threading.Event) -> None:
        """Do nothing, since a message that is not sent yet must stay on this machine."""

    def logprobs(self, request: Request, cancel: threading.Event) -> NoReturn:
        _refuse("The token view")

    def logits(self, ids: Sequence[int]) -> NoReturn:
        _refuse("logits")

    def forget(self, conversation: int) -> None:
        """Do nothing, since a server has no resume files."""

    def close(self) -> None:
        """Do nothing, since each request has its own connection."""

    def _fields(self, request: Request) -> tuple[Body, "Matcher | None"]:
        """Return the options as the server takes them, and a matcher that checks the reply against their grammar."""
        if request.raw:
            _refuse("Raw text")
        # Some servers would go on with a last message of the assistant's, and others start anew.
        if request.start or (request.messages and request.messages[-1].role == "assistant"):
            _refuse("Continuing a reply")
        options = request.options
        self._dialect.check(options)
        grammar, schema, matcher = _constraints(options)
        fields = self._dialect.body(replace(options.over(self.defaults), seed=request.seed), grammar, schema)
        if request.tools.offered and not request.tools.parallel:
            fields["parallel_tool_calls"] = False
        return fields, matcher

    def _events(self, request: Request, fields: Body, stream: ReplyStream, signals: Signals) -> Generator[Event]:
        messages, think, cancel = request.messages, request.options.think, signals.cancel
        budget = think + (BUDGET_SLACK if self._dialect.budget else 0) if isinstance(think, int) else float("inf")

        def thought_enough() -> bool:
            return stream.thinking and (signals.answer_now.is_set() or stream.thought_pieces >= budget)

        with suppress(Cancelled):
            if self._dialect is OLLAMA and self.context:
                messages = self._fitted_to_ollama(request, self.context, cancel)
            if more := len(request.messages) - len(messages):
                yield Notice(f"The prompt is longer than estimated, so {more} more old messages are left out of it.")
            with closing(self._response(request, self._chat(request, messages) | fields, stream, cancel)) as events:
                for event in events:
                    yield event
                    if thought_enough():
                        break
            if thought_enough() and not stream.ended and not cancel.is_set():
                # No API can close a thought from outside. So we have hung up, and now ask for the answer alone.
                thinking = self._dialect.thinking(think)
                fields = {name: value for name, value in fields.items() if name not in thinking}
                if limit := request.options.max_tokens:
                    fields["max_tokens"] = max(1, limit - stream.thought_pieces)
                chat = self._chat(request, _asking_for_answer(messages, stream.message.reasoning))
                stream.restart()
                yield from self._response(request, chat | fields | self._dialect.thinking("off"), stream, cancel)
        if not stream.ended and not cancel.is_set():
            raise self._client.hung_up()
        with self._client.expecting_shape():
            last = [*stream.flush(), stream.finished()]
        yield from last

    def _response(self, request: Request, body: Body, stream: ReplyStream, cancel: threading.Event) -> Generator[Event]:
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        while not cancel.is_set():
            sent = {name: value for field, value in body.items() if (name := self._renamed.get(field, field))}
            try:
                with closing(self._client.stream("chat/completions", sent, cancel)) as chunks:
                    for chunk in chunks:
                        with self._client.expecting_shape():
                            events = stream.feed(chunk)
                        yield from events
                return
            except ServerError as error:
                if not self._adapt(error, sent, request.options):
                    raise

    def _adapt(self, error: ServerError, sent: Body, options: ReplyOptions) -> bool:
        """Drop or rename a field that a hosted API has refused, and return whether to try again."""
        others: dict[str, str | None] = {"stream_options": None, "parallel_tool_calls": None}
        if "max_completion_tokens" in str(error):
            others["max_tokens"] = "max_completion_tokens"
        if options.seed is None:
            others["seed"] = None
        refused = {name: other for name, other in others.items() if name in sent and name in str(error)}
        if error.status not in (400, 422) or not refused:
            return False
        self._renamed |= refused
        return True

    def _fitted_to_ollama(self, request: Request, context: int, cancel: threading.Event) -> tuple[Message, ...]:
        """Return the messages without the old turns that ollama would drop by itself."""
        messages, chat = request.messages, self._chat(request, ())
        while _token_bound(request, messages) >= context and not ollama.fits(self._client, chat, messages, cancel):
            if not (fewer := truncation.without_oldest_turn(messages)):
                raise LlmchatError(
                    f"The message does not fit ollama's context of {context:,} tokens. "
                    "Shorten it, or start ollama with a larger OLLAMA_CONTEXT_LENGTH."
                )
            messages = fewer
        return messages

    def _chat(self, request: Request, messages: Sequence[Message]) -> Body:
        chat: Body = {"model": self._id} if self._id else {}
        chat["messages"], tools = write_messages(messages), request.tools
        if tools.offered:
            chat["tools"] = list(map(write_tool, tools.offered))
            if tools.only or tools.choice != "auto":
                named = {"type": "function", "function": {"name": tools.only}}
                chat["tool_choice"] = named if tools.only else tools.choice
        return chat


def _refuse(what: str) -> NoReturn:
    raise UsageError(f"{what} needs the built-in engine; a server offers only chat.")


def _constraints(options: ReplyOptions) -> tuple[str | None, dict[str, Any] | None, "Matcher | None"]:
    if not (options.grammar or options.json_schema):
        return None, None, None
    from llmchat.core.grammar.matcher import byte_matcher
    from llmchat.core.grammar.source import MAX_BYTES, from_gbnf, read_schema

    if not options.grammar:
        schema = json.loads(read_schema(options.json_schema or ""))
        return None, schema if isinstance(schema, dict) else {}, None
    grammar = read_once(options.grammar, MAX_BYTES)
    return grammar, None, byte_matcher(from_gbnf(grammar, one_line(options.grammar)))


def _asking_for_answer(messages: Sequence[Message], thought: str) -> list[Message]:
    note = ANSWER_NOW.format(thought=thought)
    if messages[-1].role == "user":
        return [*messages[:-1], Message("user", (*messages[-1].parts, Text(note)))]
    return [*messages, Message.of("user", note.lstrip())]


def _all_text(message: Message) -> str:
    results = "".join(result.text for result in message.all(ToolResult))
    calls = "".join(json.dumps(call.arguments, ensure_ascii=False) for call in message.all(ToolCall))
    return message.reasoning + message.text_with_files + calls + results


def _token_bound(request: Request, messages: Sequence[Message]) -> int:
    """Return an upper bound of the prompt's tokens: its bytes, since no token is shorter than a byte."""
    tools = sum(len(json.dumps(write_tool(tool))) for tool in request.tools.offered)
    texts = sum(TURN_TOKENS + len(_all_text(message).encode(errors="replace")) for message in messages)
    return TEMPLATE_TOKENS + tools + texts + PICTURE_TOKENS * sum(len(message.all(Image)) for message in messages)
