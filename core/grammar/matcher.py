"""Which tokens a grammar allows next, from llguidance."""

import re
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar.lark import Grammar, TokenList, Tokens
from llmchat.core.text import one_line

# Otherwise, where the grammar leaves no choice of text, a mask would hold only the tokenizer's own spelling of it.
_ANY_SPELLING = '%llguidance {"no_forcing": true}\n'
# One character to a terminal asks more of the parser than llguidance expects, and one terminal for all, of the lexer.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    step_max_items=20_000_000,
    max_grammar_size=2_000_000,
    initial_lexer_fuel=5_000_000,  # also for all that is asked before the first mask, which may never come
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
MAX_TOKEN_SECONDS = 2.0
_QUICK_SECONDS = 0.02  # the most that is spent on finding fixed text; after a slower token, none is
MOST_FIXED_BYTES = 64  # about as much as one draft can use
_KEPT_GRAMMARS, _KEPT_TRIALS = 4, 1024
_BYTES = [bytes([byte]) for byte in range(256)]
_MARKER_BYTE = 0xFF  # llguidance sets it before a token's number, and no text has it
_COMMON_BYTES = b' "\n,et1'
_STEP = 8  # bytes that are followed in one call: about a long token


class Masks:
    """A vocabulary as llguidance's token trie. Building that is slow, so one serves every grammar."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = TokenList(tokens.pieces, tokens.markers)
        # A token for each byte follows the model's own, so that any text can be matched, whatever the model lacks.
        tokenizer = _llguidance_tokenizer([*tokens.pieces, *_BYTES])
        # A client sends the same tools with every request.
        self._compile = lru_cache(_KEPT_GRAMMARS)(lambda lark, name: _compile(lark, name, tokenizer))

    def matcher(self, grammar: Grammar, ends: Collection[int]) -> "Matcher":
        """Return a matcher at the grammar's start. `ends` are the tokens that end a reply."""
        state = self._compile(grammar.lark(self._tokens), grammar.name)
        return Matcher(state.deep_copy(), grammar.name, ends, len(self._tokens.pieces))


_masks = WeakKeyDictionary[Tokens, Masks]()
_masks_lock = threading.Lock()
_stack_size_lock = threading.Lock()  # the size of new threads' stacks is one setting for the process


def masks_of(tokens: Tokens) -> Masks:
    """Return the tokenizer's `Masks`, which are built once and kept for as long as it lives."""
    with _masks_lock:
        if tokens not in _masks:
            _masks[tokens] = Masks(tokens)
        return _masks[tokens]


def byte_matcher(grammar: Grammar) -> "Matcher":
    """Return a matcher whose tokens are the bytes, to follow a text that was made elsewhere."""
    return Masks(TokenList(_BYTES)).matcher(grammar, ends=())


class Matcher:
    """One reply's state in a grammar. llguidance cannot be interrupted, so the time is checked between its calls."""

    def __init__(self, state: LLMatcher, name: str, ends: Collection[int], size: int) -> None:
        self._state, self._name, self._ends, self._size = state, name, ends, size
        self._seconds = 0.0  # of CPU time, for the token that is being chosen
        self._was_quick = True  # whether the last token was
        self._slow_tokens = 0  # in a row

    def copy(self) -> "Matcher":
        return Matcher(self._state.deep_copy(), self._name, self._ends, self._size)

    @property
    def satisfied(self) -> bool:
        return self._state.is_accepting()

    def allows(self, token: int) -> bool:
        if token in self._ends:
            return self.satisfied
        began = time.thread_time()
        allowed = self._state.validate_tokens([token]) == 1
        self._count_time(began)
        return allowed

    def allowed(self) -> NDArray[np.bool_]:
        satisfied, began = self.satisfied, time.thread_time()
        bits = np.frombuffer(self._state.compute_bitmask(), np.uint8)
        _raise_error(self._state, self._name)
        self._count_time(began)
        mask = np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)
        mask[list(self._ends)] = satisfied
        return mask

    def accept(self, token: int) -> None:
        if not self.allows(token):
            raise self.refusal()
        if token not in self._ends:
            self._state.consume_token(token)
        self._slow_tokens = self._slow_tokens + 1 if self._seconds > SLOW_SECONDS else 0
        self._was_quick, self._seconds = self._seconds < _QUICK_SECONDS, 0.0
        if self._slow_tokens > MAX_SLOW_TOKENS:
            raise _too_slow(self._name)

    def _count_time(self, began: float) -> None:
        self._seconds += time.thread_time() - began
        if self._seconds > MAX_TOKEN_SECONDS:
            raise _too_slow(self._name)

    def refusal(self) -> LlmchatError:
        _raise_error(self._state, self._name)
        return LlmchatError(f"The reply so far does not follow {self._name}, so it cannot be continued under it.")

    def catch_up(self, parts: Iterable[bytes | int]) -> bool:
        """Move past text and tokens that are already in the reply. Return False if the grammar refuses them."""
        tokens: list[int] = []
        for part in parts:
            tokens += [part] if isinstance(part, int) else [self._size + byte for byte in part]
        return _consume(self._state, tokens, self._name) == len(tokens)

    def fixed_text(self) -> bytes:
        """Return the start of the text that comes next, as far as the grammar leaves no choice of bytes.

        llguidance's own way to ask cannot be told where to stop, and such a text may have no end.
        """
        if not self._was_quick or _has_common_choice(self._state, self._size):
            return b""
        state, text = self._state.deep_copy(), bytearray()
        began = time.thread_time()
        while len(text) < MOST_FIXED_BYTES and time.thread_time() - began < _QUICK_SECONDS:
            byte = _only_byte(state, self._size)
            if byte is None:
                break
            state.consume_token(self._size + byte)
            text.append(byte)
        return bytes(text)


def _only_byte(state: LLMatcher, first: int) -> int | None:
    """Return the byte that must come next, or None if there is a choice. The bytes' tokens begin at `first`."""
    if _has_common_choice(state, first):
        return None
    bits = int.from_bytes(state.compute_bitmask()[first // 8 :], "little") >> first % 8
    bits &= (1 << _MARKER_BYTE) - 1
    return bits.bit_length() - 1 if bits.bit_count() == 1 else None


def _has_common_choice(state: LLMatcher, first: int) -> bool:
    """Return whether the end or two common bytes may follow. That is the usual case, and saves a slow mask."""
    return state.is_accepting() or sum(state.validate_tokens([first + byte]) for byte in _COMMON_BYTES) > 1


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
    good = _consume(state, list(data), grammar.name)
    _raise_error(state, grammar.name)
    at = len(data[:good].decode(errors="ignore"))
    if good < len(data):
        problem = "the text should end here, before" if state.is_stopped() else "the grammar does not allow"
        raise PlacedError(name, text, at, f"{problem} {text[at]!r}")
    if not state.is_accepting():
        raise PlacedError(name, text, at, "the text ends here, but the grammar needs more")


def _consume(state: LLMatcher, tokens: list[int], name: str) -> int:
    """Feed tokens to the matcher, and return how many of them the grammar allowed."""
    good = 0
    for start in range(0, len(tokens), _STEP):
        began = time.thread_time()
        good += state.try_consume_tokens(tokens[start : start + _STEP])
        if time.thread_time() - began > MAX_TOKEN_SECONDS:
            raise _too_slow(name)
        if good < start + _STEP:
            break
    return good


def _too_slow(name: str) -> LlmchatError:
    problem = "it has become too slow to follow, since a text can match it in many ways"
    return LlmchatError(f"Cannot use {name}: {problem}. Rewrite it so that there is only one.")


def _compile(lark: str, name: str, tokenizer: LLTokenizer) -> LLMatcher:
    state = _built(lark, tokenizer)
    _raise_error(state, name)
    return state


def _built(lark: str, tokenizer: LLTokenizer) -> LLMatcher:
    """Compile on a thread with a large stack, since an overflow would end the process."""
    with ThreadPoolExecutor(1) as pool, _stack_size_lock:
        usual = threading.stack_size(_STACK)
        building = pool.submit(LLMatcher, tokenizer, _ANY_SPELLING + lark, log_level=0, limits=_LIMITS)
        threading.stack_size(usual)
    return building.result()


def _raise_error(state: LLMatcher, name: str) -> None:
    if error := _error(state):
        raise LlmchatError(f"Cannot use {name}: {error}.")


def _error(state: LLMatcher) -> str | None:
    """Return the matcher's error, without the place and excerpt: they are of our Lark, not of the user's file."""
    if not state.is_error():
        return None
    cause = re.sub(r"^at \d+\(\d+\): | at line \d+ column \d+$", "", state.get_error().partition("\n")[0])
    return one_line(next((ours for theirs, ours in _CAUSES.items() if theirs in cause), cause), 300)


@cache
def _bytes() -> LLTokenizer:
    """Return a tokenizer of single bytes, for when there is no model. Its last token is `lark.TEXTLESS_TOKEN`."""
    return _llguidance_tokenizer([*_BYTES, b""])


def _llguidance_tokenizer(pieces: Sequence[bytes]) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Pieces(pieces)))


class _Pieces:
    """What llguidance asks of a tokenizer. Its end token is an extra one: ours vary with the prompt format."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.tokens = [*pieces, b""]
        self.eos_token_id, self.bos_token_id = len(pieces), None

    def __call__(self, text: bytes) -> list[int]:
        return []  # only forcing would need text encoded
