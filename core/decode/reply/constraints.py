"""Which tokens may come next in a reply: the close of a thought, an answer under a grammar, a valid call.

`ReplyConstraints` follows the parser, and holds the constraints that are active. A token is allowed if one of them
allows it. Usually none is active, and then every token is allowed.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from llmchat.core.decode.reply.parser import SPACE, ReplyParser
from llmchat.core.formats.prompt_format import Prompt, encode_markup
from llmchat.core.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:  # llguidance is slow to import
    from llmchat.core.grammar.matcher import Matcher

Mask = NDArray[np.bool_]


class TokenConstraint(Protocol):
    def allows(self, token: int) -> bool: ...
    def allowed(self) -> Mask: ...
    def accept(self, token: int) -> None: ...


class Exactly:
    """Allows only these tokens, one after the other."""

    def __init__(self, ids: list[int], size: int) -> None:
        self.ids, self._size = ids, size

    def allows(self, token: int) -> bool:
        return self.ids[:1] == [token]

    def allowed(self) -> Mask:
        mask = np.zeros(self._size, np.bool_)
        mask[self.ids[:1]] = True
        return mask

    def accept(self, token: int) -> None:
        self.ids = self.ids[1:]


class AnyBut:
    """Allows every token except the `banned` ones, and those for which `fails` is true."""

    def __init__(self, banned: Collection[int], size: int, fails: Callable[[int], bool] | None = None) -> None:
        self._banned, self._size, self._fails = banned, size, fails

    def allows(self, token: int) -> bool:
        return token not in self._banned and not (self._fails and self._fails(token))

    def allowed(self) -> Mask:
        mask = np.ones(self._size, np.bool_)
        mask[list(self._banned)] = False
        if self._fails:
            mask[list(filter(self._fails, range(self._size)))] = False
        return mask

    def accept(self, token: int) -> None:
        pass


@dataclass(frozen=True)
class ReplyRules:
    """What a reply may hold. The matchers are at their grammar's start, and are copied before use."""

    thought: bool
    answer: "Matcher | None"
    calls: "Matcher | None"
    must_call: bool
    # Where tools are described but may not be called: the markers of calls, and the first tokens of plain-text ones.
    banned: frozenset[int]
    banned_first: frozenset[int]

    @property
    def strict(self) -> bool:
        """Whether a grammar or a required call prescribes what follows the thought."""
        return self.answer is not None or self.must_call


class ReplyConstraints:
    def __init__(self, parser: ReplyParser, prompt: Prompt, tokenizer: Tokenizer, rules: ReplyRules) -> None:
        self._parser, self._prompt, self._tokenizer, self._rules = parser, prompt, tokenizer, rules
        # A message may begin only in certain ways: under a grammar, or where each has a header, as gpt-oss's do.
        self._limits_beginning = rules.strict or bool(prompt.thought and prompt.thought.answer)
        self._forced: Exactly | None = None
        self._answer: Matcher | None = None
        self._call: Matcher | None = None
        self._place, self._thoughts_closed = parser.place, parser.thoughts_closed
        self.active: list[TokenConstraint] = []
        if prompt.must_think and prompt.thought:
            self._force(prompt.thought.opening)
        elif parser.place == "start":
            self._choose_beginning()
        elif parser.place == "answer" and rules.must_call:
            assert rules.calls
            self._call = rules.calls.copy()
            self.active = [self._call]
        elif parser.place == "answer":
            self._follow_answer(b"")
        else:
            self._follow_thought()

    @property
    def forcing(self) -> bool:
        return self._forced is not None

    @property
    def satisfied(self) -> bool:
        if self._parser.calls_made or not self._rules.strict:
            return True
        return self._answer is not None and self._answer in self.active and self._answer.satisfied

    def next_tokens(self) -> list[int]:
        """Return the tokens that are sure to come next, or the usual tokens for text that is."""
        if self._forced:
            return list(self._forced.ids)
        matcher = self._call if self._call in self.active else self._answer
        if matcher is None or self.active != [matcher]:
            return []
        whole_characters = matcher.fixed_text().decode(errors="replace").partition("\ufffd")[0]
        return self._tokenizer.encode(whole_characters, space_prefix=False) if whole_characters else []

    def close_thought(self) -> None:
        assert self._prompt.thought
        closing = self._prompt.thought.closing
        self._force(closing.lstrip(SPACE) if self._parser.held.endswith("\n") else closing)

    def follow(self, token: int, answer: bytes) -> None:
        """Move past a token that the parser has just read. `answer` is the text that it added to the answer."""
        parser, before = self._parser, self._place
        self.active = [constraint for constraint in self.active if constraint.allows(token)]
        for constraint in self.active:
            constraint.accept(token)
        left_thought = parser.thoughts_closed > self._thoughts_closed
        self._place, self._thoughts_closed = parser.place, parser.thoughts_closed
        if self._forced and self._forced.ids and self.active:
            return
        was_forced, self._forced = self.forcing, None

        if parser.place == "thought":
            self._follow_thought()
        elif parser.place == "call":
            self._follow_call(is_new=before != "call")
        elif parser.calls_made:  # the same matcher goes on to the next call, or the end
            self.active = [constraint for constraint in self.active if constraint is self._call]
        elif parser.place == "answer":
            self._follow_answer(answer, is_new=before != "answer")
        elif left_thought and not was_forced and self._limits_beginning and (padding := self._missing_padding()):
            self._force(padding)
        elif left_thought or was_forced:
            self._choose_beginning()
        elif not self._limits_beginning:
            self._follow_answer(b"", is_new=False)

    def _force(self, markup: str) -> None:
        self._forced = self._exactly(markup)
        self.active = [self._forced]

    def _exactly(self, markup: str) -> Exactly:
        return Exactly(encode_markup(markup, self._tokenizer), self._tokenizer.size)

    def _missing_padding(self) -> str:
        """Return the part of the whitespace after a thought that has not come yet."""
        assert self._prompt.thought
        padding, held = self._prompt.thought.after_close, self._parser.held
        return padding.removeprefix(held) if padding.startswith(held) else ""

    def _choose_beginning(self) -> None:
        rules, thought = self._rules, self._prompt.thought
        if not self._limits_beginning:
            self._follow_answer(b"")
            return
        assert thought
        headers = [thought.open] if rules.thought and not self._parser.thoughts_closed else []
        if not rules.must_call:
            headers.append(thought.answer)
        if rules.calls and not rules.strict:
            headers.append(thought.preamble)
        self.active = [self._exactly(header) for header in headers if header]
        self._call = rules.calls.copy() if rules.calls else None
        self._answer = rules.answer.copy() if rules.answer and not (rules.must_call or thought.answer) else None
        self.active += [matcher for matcher in (self._call, self._answer) if matcher]

    def _follow_thought(self) -> None:
        """Keep a reply from ending before a prescribed answer, and from starting it in the thought's last token."""
        self.active = []
        if self._rules.strict:
            fails = self._runs_past_close if self._parser.held.strip(SPACE) else None
            self.active = [AnyBut(self._prompt.stop_ids, self._tokenizer.size, fails)]

    def _runs_past_close(self, token: int) -> bool:
        assert self._prompt.thought
        symbols = self._parser.held + self._tokenizer.pieces[token].decode("latin-1")
        return not self._prompt.thought.after_close.startswith(symbols.partition(self._parser.close)[2])

    def _follow_answer(self, answer: bytes, *, is_new: bool = True) -> None:
        rules = self._rules
        if rules.answer is None:
            banned = rules.banned | rules.banned_first if self._parser.place == "start" else rules.banned
            self.active = [AnyBut(banned, self._tokenizer.size)] if banned else []
            return
        if self._answer is None or self._answer not in self.active:
            self._answer = rules.answer.copy()
            if not is_new or not self._answer.catch_up([answer]):
                raise self._answer.refusal()
        self.active = [self._answer]

    def _follow_call(self, *, is_new: bool) -> None:
        if self._answer in self.active:  # a call without a marker looks like an answer in JSON, until they part
            if self._call not in self.active:
                self._refuse_call()
            return
        if is_new and self._call not in self.active and self._rules.calls:
            self._call = self._rules.calls.copy()
            self.active = [self._call]
            if not self._call.catch_up(self._parser.symbols.parts(self._parser.call_so_far)):
                self.active = []
                self._refuse_call()
        self.active = [constraint for constraint in self.active if constraint is self._call]

    def _refuse_call(self) -> None:
        self._parser.refuse_call()
        self._place = self._parser.place
