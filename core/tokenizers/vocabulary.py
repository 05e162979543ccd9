"""A vocabulary as its file states it. Every kind of tokenizer file is read into this."""

import math
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

T = TypeVar("T")

MAX_TOKENS = 2**20
MAX_TOKEN_LENGTH = 1024  # in characters
MAX_GAPS = 2**14  # ids without a token; one high id in a small file must not cost seconds
LLAMA3_NORMAL_TOKENS = 128_000

# Token types, numbered as in GGUF and SentencePiece.
NORMAL: Final = 1
UNKNOWN: Final = 2
CONTROL: Final = 3
USER_DEFINED: Final = 4
UNUSED: Final = 5
BYTE: Final = 6

SPACE = "▁"  # how SentencePiece spells a space
BYTE_NAMES = {f"<0x{byte:02X}>": byte for byte in range(256)}
CUT_SHORT = "it ends in the middle of a token"


class DamagedError(Exception):
    """The file contradicts its own format. The message is a clause: "its merges are missing"."""


class UnsupportedError(Exception):
    """The file may be sound. The message names what we lack: "the pre-tokenizer 'bloom'"."""


@dataclass
class Vocabulary:
    tokens: list[str]  # as the file spells them
    kinds: list[int]
    # Byte-level BPE cuts text with these patterns, one after the other. None is SentencePiece's spelling.
    splits: tuple[str, ...] | None = None
    scores: list[float] | None = None  # SentencePiece merges the pair whose result scores highest
    merges: list[str] | None = None  # "left right", first to last; None if scores or ids give the order
    whole_pieces: bool = False  # a piece that is a token is not merged up from its bytes
    nfc: bool = False
    add_space_prefix: bool = False
    reuse_space: bool = False  # text that starts with a space gets no second one
    space_after_markers: bool = True  # in a chat template's text, that prefix also follows each marker
    bos: int | None = None
    eos: int | None = None
    add_bos: bool = False
    add_eos: bool = False
    end_ids: set[int] = field(default_factory=set)  # those that the model's settings name, besides `eos`
    strip_before: set[int] = field(default_factory=set)  # markers that swallow the whitespace before them
    strip_after: set[int] = field(default_factory=set)  # and after them
    infill_ids: list[int] = field(default_factory=list)  # before the prefix, the suffix and the middle, if named
    chat_template: str | None = None
    template_elsewhere: bool = False  # as ollama keeps it, so that a file without one is still likely to chat
    needs_empty_thought: bool = False  # with thinking off, a prompt ends with one, as from Gemma 4 12B up

    def put(self, token: int, name: str, kind: int) -> None:
        if not 0 <= token < MAX_TOKENS:
            raise DamagedError(f"it has the token id {token:,}, and the limit is {MAX_TOKENS:,} tokens")
        self.pad(token + 1)
        self.tokens[token], self.kinds[token] = name, kind

    def pad(self, size: int) -> None:
        missing = size - len(self.tokens)
        self.tokens += [""] * missing
        self.kinds += [UNUSED] * missing
        if self.scores is not None:
            self.scores += [0.0] * missing

    def check(self) -> None:
        size = len(self.tokens)
        if not 0 < size <= MAX_TOKENS:
            raise DamagedError(f"it has {size:,} tokens, not 1 to {MAX_TOKENS:,}")
        if self.tokens.count("") > MAX_GAPS:
            raise DamagedError(f"more than {MAX_GAPS:,} of its ids have no token")
        if max(map(len, self.tokens)) > MAX_TOKEN_LENGTH:
            raise DamagedError(f"a token is longer than the limit of {MAX_TOKEN_LENGTH:,} characters")
        if len(self.kinds) != size or not set(self.kinds) <= set(range(NORMAL, BYTE + 1)):
            raise DamagedError("its token types do not fit its tokens")
        if self.scores is not None and (len(self.scores) != size or any(map(math.isnan, self.scores))):
            raise DamagedError("its scores do not fit its tokens")
        for token in {self.bos, self.eos, *self.end_ids, *self.infill_ids}:
            if token is not None and not 0 <= token < size:
                raise DamagedError(f"it names the special token {token:,}, but has only {size:,} tokens")


def check_count(tokens: int) -> None:
    """Raise past the limit on tokens. Readers call this as they go, so they need not read such a file to its end."""
    if tokens > MAX_TOKENS:
        raise DamagedError(f"it has more than the limit of {MAX_TOKENS:,} tokens")


def expect(value: Any, kind: type[T], what: str) -> T:
    """Return a value from a file, or raise unless it has the given type."""
    if type(value) is not kind:
        raise DamagedError(f"its {what} is {'missing' if value is None else 'of the wrong type'}")
    return value


def expect_list(value: Any, kind: type[T], what: str) -> list[T]:
    if not set(map(type, expect(value, list, what))) <= {kind}:
        raise DamagedError(f"its {what} is of the wrong type")
    return list(value)
