"""Which tokens a grammar allows next, from llguidance."""

import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from llmchat.core.base.errors import LlmchatError, PlacedError
from llmchat.core.base.text import one_line
from llmchat.core.decode.grammar.lark import Grammar, TokenList, Tokens

# Otherwise, where the grammar leaves no choice of text, a mask would hold only the tokenizer's own spelling of it.
_ANY_SPELLING = '%llguidance {"no_forcing": true}\n'
# One character to a terminal asks more of the parser than llguidance expects, and one terminal for all, of the lexer.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    step_max_items=20_000_000,
    max_grammar_size=2_000_000,
    step_lexer_fuel=5_000_000,
    max_lexer_states=1_000_000,
    verbose_errors=False,
)
_CAUSES = {
    "NoExtensionBias": "it reaches a point where nothing may follow, not even the end",
    "symbols.len()": "it is too large",
}
_STACK = 64 * 2**20  # compiling takes about 3 KB for each level of a schema, through every $ref
# Where a text can be matched in many ways, each token costs more than the last. One slow token is only a cold start.
SLOW_SECONDS = 0.25
MAX_SLOW_TOKENS = 4
MOST_FIXED_BYTES = 64  # about as much as one draft can use
_KEPT_GRAMMARS, _KEPT_TRIALS = 4, 1024
_BYTES = [bytes([byte]) for byte in range(256)]
_MARKER_BYTE = 0xFF  # llguidance sets it before a token's number, and no text has it
_STEP = 256  # bytes checked in one call, between two chances for Ctrl-C


class Masks:
    """A vocabulary, arranged for matching. That is slow, so one serves every grammar."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = TokenList(tokens.pieces, tokens.markers)
        # A token for each byte follows the model's own, so that any text can be matched, whatever the model lacks.
        tokenizer = _arrange([*tokens.pieces, *_BYTES])
        # A client sends the same tools with every request.
        self._compile = lru_cache(_KEPT_GRAMMARS)(lambda lark, name: _compile(lark, name, tokenizer))

    def matcher(self, grammar: Grammar, ends: Collection[int]) -> "Matcher":
        """`ends` are the tokens that end a reply."""
        state = self._compile(grammar.lark(self._tokens), grammar.name)
        return Matcher(state.deep_copy(), grammar.name, ends, len(self._tokens.pieces))


_arranged = WeakKeyDictionary[Tokens, Masks]()
_arranging = threading.Lock()
_sizing_stack = threading.Lock()  # the size of new threads' stacks is one setting for the process


def masks_of(tokens: Tokens) -> Masks:
    """The same ones for as long as the tokenizer lives."""
    with _arranging:
        if tokens not in _arranged:
            _arranged[tokens] = Masks(tokens)
        return _arranged[tokens]


def byte_matcher(grammar: Grammar) -> "Matcher":
    """One whose tokens are the bytes, to follow a text that was made elsewhere."""
    return Masks(TokenList(_BYTES)).matcher(grammar, ends=())


class Matcher:
    """One reply's way through a grammar."""

    def __init__(self, state: LLMatcher, name: str, ends: Collection[int], size: int) -> None:
        self._state, self._name, self._ends, self._size = state, name, ends, size
        self._seconds = 0.0  # of CPU time, for the token that is being chosen
        self._slow_tokens = 0  # in a row

    def copy(self) -> "Matcher":
        return Matcher(self._state.deep_copy(), self._name, self._ends, self._size)

    @property
    def satisfied(self) -> bool:
        return self._state.is_accepting()

    def allows(self, token: int) -> bool:
        with self._timed():
            return self.satisfied if token in self._ends else self._state.validate_tokens([token]) == 1

    def allowed(self) -> NDArray[np.bool_]:
        satisfied = self.satisfied
        with self._timed():
            bits = np.frombuffer(self._state.compute_bitmask(), np.uint8)
        _raise_error(self._state, self._name)
        mask = np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)
        mask[list(self._ends)] = satisfied
        return mask

    def accept(self, token: int) -> None:
        if not self.allows(token):
            raise self.refusal()
        if token not in self._ends:
            self._state.consume_token(token)
        self._slow_tokens = self._slow_tokens + 1 if self._seconds > SLOW_SECONDS else 0
        self._seconds = 0.0
        if self._slow_tokens > MAX_SLOW_TOKENS:
            problem = f"each token takes it more than {SLOW_SECONDS:g} s, since a text can match it in many ways"
            raise LlmchatError(f"Cannot use {self._name}: {problem}. Rewrite it so that there is only one.")

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._seconds += time.thread_time() - began

    def refusal(self) -> LlmchatError:
        _raise_error(self._state, self._name)
        return LlmchatError(f"The reply so far does not follow {self._name}, so it cannot be continued under it.")

    def catch_up(self, parts: Iterable[bytes | int]) -> bool:
        """Move past text and tokens that are already in the reply. False if the grammar refuses them."""
        tokens: list[int] = []
        for part in parts:
            tokens += [part] if isinstance(part, int) else [self._size + byte for byte in part]
        return self._state.try_consume_tokens(tokens) == len(tokens)

    def fixed_text(self) -> bytes:
        """The start of the text that comes next, as far as the grammar leaves no choice of bytes.

        llguidance's own way to ask cannot be told where to stop, and such a text may have no end.
        """
        state, text = self._state.deep_copy(), bytearray()
        while len(text) < MOST_FIXED_BYTES and not state.is_accepting():
            allowed = (byte for byte in range(_MARKER_BYTE) if state.validate_tokens([self._size + byte]))
            only, other = next(allowed, None), next(allowed, None)
            if only is None or other is not None:
                break
            state.consume_token(self._size + only)
            text.append(only)
        return bytes(text)


def check_start(grammar: Grammar) -> None:
    """Raise if the grammar does not compile, or if no text can begin under it."""
    state = _compile(grammar.lark(None), grammar.name, _bytes())
    state.compute_bitmask()
    _raise_error(state, grammar.name)


@lru_cache(_KEPT_TRIALS)
def compile_error(lark: str) -> str | None:
    return _error(_built(lark, _bytes()))


def check_follows(grammar: Grammar, text: str, name: str) -> None:
    """Raise at the first place where the text departs from the grammar."""
    state, data = _compile(grammar.lark(None), grammar.name, _bytes()), text.encode()
    good = 0
    for start in range(0, len(data), _STEP):
        good += state.try_consume_tokens(list(data[start : start + _STEP]))
        if good < start + _STEP:
            break
    _raise_error(state, grammar.name)
    at = len(data[:good].decode(errors="ignore"))
    if good < len(data):
        problem = "the text should end here, before" if state.is_stopped() else "the grammar does not allow"
        raise PlacedError(name, text, at, f"{problem} {text[at]!r}")
    if not state.is_accepting():
        raise PlacedError(name, text, at, "the text ends here, but the grammar needs more")


def _compile(lark: str, name: str, tokenizer: LLTokenizer) -> LLMatcher:
    state = _built(lark, tokenizer)
    _raise_error(state, name)
    return state


def _built(lark: str, tokenizer: LLTokenizer) -> LLMatcher:
    """On a thread of its own, for its stack: an overflow would end the process."""
    with ThreadPoolExecutor(1) as pool, _sizing_stack:
        usual = threading.stack_size(_STACK)
        building = pool.submit(LLMatcher, tokenizer, _ANY_SPELLING + lark, log_level=0, limits=_LIMITS)
        threading.stack_size(usual)
    return building.result()


def _raise_error(state: LLMatcher, name: str) -> None:
    if error := _error(state):
        raise LlmchatError(f"Cannot use {name}: {error}.")


def _error(state: LLMatcher) -> str | None:
    """Without the place and the excerpt, which are those of our Lark and not of the user's file."""
    if not state.is_error():
        return None
    cause = re.sub(r"^at \d+\(\d+\): | at line \d+ column \d+$", "", state.get_error().partition("\n")[0])
    return one_line(next((ours for theirs, ours in _CAUSES.items() if theirs in cause), cause), 300)


@cache
def _bytes() -> LLTokenizer:
    return _arrange([*_BYTES, b""])


def _arrange(pieces: Sequence[bytes]) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Pieces(pieces)))


class _Pieces:
    """What llguidance asks of a tokenizer. Its end token is an extra one: ours vary with the prompt format."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.tokens = [*pieces, b""]
        self.eos_token_id, self.bos_token_id = len(pieces), None

    def __call__(self, text: bytes) -> list[int]:
        return []  # only forcing would need text encoded
