"""Sorting a reply's tokens into thought, answer and tool calls as they come.

The parser reads a string of symbols: one character for each byte of text, and one past those for each marker token.
So a marker that the vocabulary has counts only as its token, and one that it lacks is found across any tokens.
"""

import re
from collections.abc import Iterable, Iterator

from llmchat.core.formats.notations import Cursor
from llmchat.core.formats.prompt_format import Prompt
from llmchat.core.formats.thoughts import ReplyPlace
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Piece
from llmchat.core.values.messages import ToolCall

SPACE = " \t\r\n"

_FIRST_MARKER = 256
_MARKER = re.compile("([^\x00-\xff])")
_WITHOUT_SPACE = dict.fromkeys(map(ord, SPACE))
_BLANK_LINES = re.compile(r"[ \t\r\n]*\n|[ \t]*")


class Symbols:
    """Converts between tokens, markup and the parser's strings of symbols."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def of_token(self, token: int, data: bytes) -> str:
        return chr(_FIRST_MARKER + token) if token in self._tokenizer.marker_names else data.decode("latin-1")

    def of_markup(self, text: str) -> str:
        parts = self._tokenizer.markup.split(text)
        return "".join(self.of_token(p, b"") if isinstance(p, int) else p.encode().decode("latin-1") for p in parts)

    def parts(self, symbols: str) -> Iterator[bytes | int]:
        for index, part in enumerate(_MARKER.split(symbols)):
            yield ord(part) - _FIRST_MARKER if index % 2 else part.encode("latin-1")

    def shown(self, symbols: str) -> bytes:
        """Return the symbols as text of the reply, which leaves control tokens out."""
        pieces = self._tokenizer.pieces
        return b"".join(pieces[part] if isinstance(part, int) else part for part in self.parts(symbols))

    def named(self, symbols: str) -> bytes:
        """Return the symbols as text, with the name of each marker."""
        names = self._tokenizer.marker_names
        return b"".join(names[part].encode() if isinstance(part, int) else part for part in self.parts(symbols))


class ReplyParser:
    def __init__(self, prompt: Prompt, tokenizer: Tokenizer, *, thoughts: bool = True, exact: bool = False) -> None:
        """An `exact` answer is one under a grammar: it keeps all its whitespace, and holds no call."""
        self.place: ReplyPlace = prompt.place
        self.held = ""  # symbols whose meaning is not yet known
        self.thoughts_closed = int(prompt.thought_closed)
        self.calls_made = 0
        self.symbols = symbols = Symbols(tokenizer)
        self._events: list[Piece | ToolCall] = []
        self._spell = tokenizer.decoder(continues=prompt.continues or exact)
        self._exact = exact
        self._thought_is_empty = not prompt.continues
        self._padding = ""  # the whitespace that we write after a thought

        thought = prompt.thought
        self.close = symbols.of_markup(thought.close) if thought else ""
        self._after_close = symbols.of_markup(thought.after_close) if thought else ""
        self._has_messages = bool(thought and thought.next_message)
        headers: dict[str, ReplyPlace] = {}
        if thought:
            headers = {thought.next_message: "start", thought.answer: "answer", thought.preamble: "answer"}
            headers |= {thought.open: "thought"} if thoughts else {}
        self._headers = {symbols.of_markup(text): place for text, place in headers.items() if text}

        self._syntax = syntax = prompt.calls
        self._schemas = {tool.name: tool.parameters for tool in prompt.tools}
        self._openers = [symbols.of_markup(text) for text in syntax.open] if syntax else []
        self._first_openers = [symbols.of_markup(text).lstrip(SPACE) for text in syntax.open_first] if syntax else []
        spelled = [head for name in self._schemas for head in syntax.heads(name)] if syntax else []
        heads = {symbols.of_markup(head).lstrip(SPACE) for head in spelled}
        # A call's head is its start, up to the tool's name. Models differ in their spacing, so it is left out.
        self._heads = {head.translate(_WITHOUT_SPACE) for head in heads}
        self._ends_of_text = [*filter(None, self._openers), *(heads if "" in self._openers else ())]
        self._ends_of_text += [self.close] if self._has_messages else []
        # Of the call that is being read: where its opener begins and ends in `held`, and its text so far.
        self._call_start = self._call_body = self._call_read = 0
        self._call_text = bytearray()

    def add(self, token: int) -> bytes:
        """Read a token, and return the text that it spells."""
        data = self._spell(token)
        self.held += self.symbols.of_token(token, data)
        self._sort()
        return data

    def finish(self) -> None:
        """Emit what is still held as text: nothing more will come, so it is no marker and no call."""
        if self.place == "call":  # all of it is text, also any call that its arguments quote
            self.place = "answer"
        if self.place == "thought" or (self.place == "start" and self.calls_made):
            self.held = self.held.rstrip(SPACE)
        if self.place == "start":
            self._begin_answer()
        self._emit_text(len(self.held))

    def take_events(self) -> list[Piece | ToolCall]:
        events, self._events = self._events, []
        return events

    @property
    def call_so_far(self) -> str:
        return self.held[self._call_start :]

    def refuse_call(self) -> None:
        """Treat what looked like the start of a call as text."""
        self._drop_call()
        self._sort()

    def _sort(self) -> None:
        while self.held and self._step():
            pass

    def _step(self) -> bool:
        """Sort what is held, and return whether the place has changed, so that there may be more to do."""
        match self.place:
            case "answer":
                return self._in_answer()
            case "thought":
                return self._in_thought()
            case "call":
                return self._in_call()
            case "start":
                return self._at_start()

    def _at_start(self) -> bool:
        rest = self.held.lstrip(SPACE)
        start = len(self.held) - len(rest)
        doubtful = not rest  # it may yet become a header or a call
        for header, place in self._headers.items():
            if place == "thought" and self.calls_made and not self._has_messages:
                continue
            if rest.startswith(header):
                self.held, self.place = rest[len(header) :], place
                return True
            doubtful |= header.startswith(rest)
        for opener in (*self._openers, *self._first_openers):
            # Without a marker, only a tool's name tells a call from an answer in JSON.
            begins = self._is_head(rest) if not opener else rest.startswith(opener)
            if begins:
                if self.thoughts_closed and not self.calls_made:
                    self.held, start = rest, 0
                self._begin_call(start, opener)
                return True
            doubtful |= begins is None or opener.startswith(rest)
        if not doubtful:
            self._begin_answer()
        return not doubtful

    def _begin_answer(self) -> None:
        self.place = "answer"
        if self._exact and not self.calls_made:
            for symbol in self._padding:
                self.held = self.held.removeprefix(symbol)
        elif (self.thoughts_closed or self.calls_made) and (blank := _BLANK_LINES.match(self.held)):
            self.held = self.held[blank.end() :]

    def _in_thought(self) -> bool:
        if self._thought_is_empty:
            self.held = self.held.lstrip(SPACE)
        end, found = _find(self.held, [self.close])
        self._emit_text(len(self.held[:end].rstrip(SPACE)))
        if found:
            self.held = self.held.partition(found)[2]
            self.place, self._padding = "start", self._after_close
            self.thoughts_closed += 1
        return bool(found)

    def _in_answer(self) -> bool:
        markers = [] if self._exact else self._ends_of_text
        if not markers:
            self._emit_text(len(self.held))
            return False
        end, found = _find(self.held, markers)
        if found and found == self.close:
            self._emit_text(end)
            self.held, self.place = self.held[len(found) :], "start"
            return True
        # The whitespace before a call is no part of the answer.
        given = len(self.held[:end].rstrip(SPACE)) if self._openers else end
        self._emit_text(given)
        if found:
            self._begin_call(end - given, found if found in self._openers else "")
        return bool(found)

    def _begin_call(self, start: int, opener: str) -> None:
        self.place, self._call_text = "call", bytearray()
        self._call_start = start
        self._call_body = self._call_read = start + len(opener)

    def _drop_call(self) -> None:
        """Emit the call's opener as text, or else its first symbol, so that the call is not found again."""
        self.place = "answer"
        self._emit_text(max(self._call_body, self._call_start + 1))

    def _in_call(self) -> bool:
        assert self._syntax
        if not self._call_text:
            begins = self._is_head(self.held[self._call_body :])
            if begins is None:
                return False
            if not begins:
                self._drop_call()
                return True
        ending = (self._syntax.close or "}").encode()
        for symbol in self.held[self._call_read :]:
            self._call_read += 1
            self._call_text += self.symbols.named(symbol)
            if self._call_text.endswith(ending):  # unless that stands in an argument, which leaves the block unfinished
                text = self._call_text.decode(errors="replace")
                if calls := self._syntax.read(Cursor(text), self._schemas):
                    self._events += calls
                    self.calls_made += len(calls)
                    self.held, self.place = self.held[self._call_read :], "start"
                    return True
        return False

    def _is_head(self, symbols: str) -> bool | None:
        """Return whether these symbols begin a call of one of the tools, or None if it is too early to tell."""
        symbols = symbols.translate(_WITHOUT_SPACE)
        if any(symbols.startswith(head) for head in self._heads):
            return True
        return None if any(head.startswith(symbols) for head in self._heads) else False

    def _emit_text(self, count: int) -> None:
        """Emit the first `count` held symbols as text of the thought or the answer."""
        data, self.held = self.symbols.shown(self.held[:count]), self.held[count:]
        if data:
            self._events.append(Piece(data, reasoning=self.place == "thought"))
            self._thought_is_empty = False


def _find(symbols: str, markers: Iterable[str]) -> tuple[int, str]:
    """Return the first marker's position and the marker. Without one, return where one may yet begin, and ""."""
    found = [(symbols.find(marker), marker) for marker in markers if marker in symbols]
    if found:
        return min(found)
    begun = (size for marker in markers for size in range(1, len(marker)) if symbols.endswith(marker[:size]))
    return len(symbols) - max(begun, default=0), ""
