"""One reply as it is written, so that the generation loop need know nothing of thoughts, calls or grammars."""

from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Literal

import numpy as np

from llmchat.core.decode.reply.constraints import Mask, ReplyConstraints, ReplyRules
from llmchat.core.decode.reply.parser import SPACE, ReplyParser
from llmchat.core.decode.reply.start import has_room_for_thought, start_ids
from llmchat.core.decode.reply.stops import Stops
from llmchat.core.errors import LlmchatError
from llmchat.core.formats.prompt_format import Prompt, encode_markup
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Piece
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Message, ToolCall
from llmchat.core.values.request import Request, Signals
from llmchat.core.values.utf8 import Utf8Stream

if TYPE_CHECKING:  # they are slow to import
    from llmchat.core.grammar.lark import Grammar
    from llmchat.core.grammar.matcher import Matcher

MAX_OVERRUN = 32  # tokens for which a thought may go on past its budget, to finish a character or a marker
LONGEST_CHARACTER = 4  # bytes of UTF-8


class Reply:
    """Turns each token into events, and is the sampler's `Constraint`."""

    def __init__(self, request: Request, prompt: Prompt, tokenizer: Tokenizer, signals: Signals) -> None:
        """Raise if the grammar, the schema or a tool cannot be used."""
        think = request.options.think
        self.start_ids = start_ids(request.start, prompt, tokenizer)  # to be added before any other token
        self.spelled = b""  # the text of the last token
        self.in_answer = False  # whether the last token was text of the answer
        self._prompt, self.signals = prompt, signals
        self._budget = think if isinstance(think, int) else None  # of the thought, in tokens
        if think == "off":
            self._budget = 0

        grammar = _grammar(request)
        rules = _rules(request, grammar, prompt, tokenizer)
        self._strict = rules.strict
        self._parser = ReplyParser(
            prompt if rules.calls else replace(prompt, calls=None),
            tokenizer,
            thoughts=rules.thought or not rules.strict,
            exact=rules.strict,
        )
        self._constraints = ReplyConstraints(self._parser, prompt, tokenizer, rules)
        self._stops = Stops(request.options.stop or ())
        self._builder = MessageBuilder()
        self._added = self._thought_tokens = self._overrun = 0
        self._last_bytes = b""
        self._ended = False
        # The reply keeps the thought that it began with, even if this prompt has no place for it.
        begun = request.start.message if request.start else None
        lost = begun.reasoning if begun and not has_room_for_thought(prompt) else ""
        self._waiting: list[Piece | ToolCall] = [Piece(lost.encode(), reasoning=True)] if lost else []
        self._limit_thought()

    @property
    def constrains(self) -> bool:
        return bool(self._constraints.active)

    def allows(self, token: int) -> bool:
        return not self.constrains or any(constraint.allows(token) for constraint in self._constraints.active)

    def allowed(self) -> Mask:
        """Return the mask of allowed tokens. Call this only while `constrains` is true."""
        return reduce(np.logical_or, (constraint.allowed() for constraint in self._constraints.active))

    def forced(self) -> list[int]:
        """Return the next tokens where the model has no choice of text. It may still spell that text otherwise."""
        return self._constraints.next_tokens()

    def add(self, token: int) -> list[Piece | ToolCall]:
        """Take the reply's next token, and return its events."""
        parser = self._parser
        self._added += 1
        if token in self._prompt.stop_ids:
            self._ended, self.spelled, self.in_answer = True, b"", False
            return []
        before, forced = parser.place, self._constraints.forcing
        self.spelled = parser.add(token)
        events = parser.take_events()
        answer = b"".join(event.data for event in events if isinstance(event, Piece) and not event.reasoning)
        self._constraints.follow(token, answer)

        expects_marker = self._prompt.thinks or parser.thoughts_closed or parser.calls_made
        may_be_answer = parser.place == "start" and not expects_marker
        self.in_answer = bool(self.spelled) and (parser.place == "answer" or may_be_answer)
        if before == parser.place == "thought" and not forced:
            self._thought_tokens += 1
        self._last_bytes = (self._last_bytes + self.spelled)[-LONGEST_CHARACTER:]
        self._limit_thought()
        return self._emit(events + parser.take_events())

    def finish(self) -> list[Piece | ToolCall]:
        """Return the events that were held back. Call this when the reply ends, whatever ended it."""
        self._parser.finish()
        events = self._emit(self._parser.take_events())
        return events + self._record(self._stops.flush())

    @property
    def stop_reason(self) -> Literal["eos", "stop"] | None:
        return "stop" if self._stops.found else "eos" if self._ended else None

    @property
    def stop_text(self) -> str | None:
        return self._stops.found

    @property
    def message(self) -> Message:
        return self._builder.message

    @property
    def open_call(self) -> str:
        """The text so far of a tool call that is being written, or ""."""
        return self._parser.call_so_far if self._parser.place == "call" else ""

    @property
    def reasoning_tokens(self) -> int:
        return self._thought_tokens if self.message.reasoning else 0

    @property
    def incomplete(self) -> bool:
        """Whether it has not satisfied its grammar or schema, or lacks a call that was required."""
        return self._strict and (self._stops.found is not None or not self._constraints.satisfied)

    def _limit_thought(self) -> None:
        """Have the thought closed once its budget is spent, or the user has asked for the answer."""
        if self._parser.place != "thought" or self._constraints.forcing or self._added < len(self.start_ids):
            return
        spent = self._budget is not None and self._thought_tokens >= self._budget
        if spent or self.signals.answer_now.is_set():
            self._overrun += 1
            unfinished = self._parser.held.strip(SPACE) or _ends_inside_character(self._last_bytes)
            if not unfinished or self._overrun > MAX_OVERRUN:
                self._constraints.close_thought()

    def _emit(self, events: list[Piece | ToolCall]) -> list[Piece | ToolCall]:
        """Add events to the message and return them. Stop strings apply only to the newly sampled answer."""
        events, self._waiting = self._waiting + events, []
        emitted: list[Piece | ToolCall] = []
        for event in events:
            if self._stops.found:
                break
            if isinstance(event, Piece) and not event.reasoning:
                was_given = self._added <= len(self.start_ids)
                emitted += self._record(event.data if was_given else self._stops.feed(event.data))
            else:
                emitted += [*self._record(self._stops.flush()), event]
                self._builder.add(event)
        return emitted

    def _record(self, answer: bytes) -> list[Piece | ToolCall]:
        if not answer:
            return []
        self._builder.add(piece := Piece(answer))
        return [piece]


def _ends_inside_character(data: bytes) -> bool:
    stream = Utf8Stream()
    stream.feed(data)
    return bool(stream.close())


def _grammar(request: Request) -> "Grammar | None":
    if not (request.options.grammar or request.options.json_schema):
        return None
    from llmchat.core.grammar.source import load_grammar

    return load_grammar(request.options)


def _matcher(grammar: "Grammar", prompt: Prompt, tokenizer: Tokenizer) -> "Matcher":
    from llmchat.core.grammar.matcher import masks_of

    return masks_of(tokenizer).matcher(grammar, prompt.stop_ids)


def _rules(request: Request, grammar: "Grammar | None", prompt: Prompt, tokenizer: Tokenizer) -> ReplyRules:
    tools, syntax = request.tools, prompt.calls
    must_call = tools.choice == "required" or (tools.choice == "auto" and tools.only is not None)
    if must_call and syntax is None:
        raise LlmchatError("A tool call is required, but no tool is offered.")
    may_call = syntax is not None and tools.choice != "none"
    answer = calls = None
    if grammar:
        answer = _matcher(grammar, prompt, tokenizer)
    if syntax and may_call:
        from llmchat.core.grammar.calls import call_grammar

        calls = _matcher(call_grammar(syntax, tools), prompt, tokenizer)
    forbidden = syntax.open if syntax and not may_call else ()
    first_tokens = frozenset(encode_markup(opener, tokenizer)[0] for opener in forbidden if opener)
    return ReplyRules(
        thought=prompt.thinks and request.options.think != "off" and not prompt.thought_closed,
        answer=answer,
        calls=calls,
        must_call=must_call,
        banned=first_tokens.intersection(tokenizer.marker_names),
        banned_first=first_tokens,
    )
