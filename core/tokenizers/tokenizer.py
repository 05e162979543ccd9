"""Text to token ids and back, the same for every kind of vocabulary."""

import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

from llmchat.core.errors import LlmchatError
from llmchat.core.text import check_unicode
from llmchat.core.tokenizers.alphabet import unspell
from llmchat.core.tokenizers.markers import (
    Finder,
    Markup,
    find_ends,
    find_infill,
    find_markers,
    find_tags,
    settle_kinds,
)
from llmchat.core.tokenizers.vocabulary import (
    BYTE,
    BYTE_NAMES,
    NORMAL,
    SPACE,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    Vocabulary,
)

MAX_TEXT = 10_000_000  # characters


def check_length(characters: int) -> None:
    if characters > MAX_TEXT:
        raise LlmchatError(f"The text has {characters:,} characters, and the limit is {MAX_TEXT:,}. Shorten it.")


class Tokenizer:
    """A model's tokenizer. Any thread may use it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        vocabulary.check()
        self.size = len(vocabulary.tokens)
        self.kinds = settle_kinds(vocabulary)
        self.bos, self.eos = vocabulary.bos, vocabulary.eos
        # What the model wants before any prompt, and after a raw one.
        self.start_ids = [self.bos] if vocabulary.add_bos and self.bos is not None else []
        self.closing_ids = [self.eos] if vocabulary.add_eos and self.eos is not None else []
        self.add_space_prefix = vocabulary.add_space_prefix
        self.space_after_markers = vocabulary.space_after_markers
        self.strip_before, self.strip_after = frozenset(vocabulary.strip_before), frozenset(vocabulary.strip_after)
        self.chat_template, self.template_elsewhere = vocabulary.chat_template, vocabulary.template_elsewhere
        self.needs_empty_thought = vocabulary.needs_empty_thought
        self._nfc, self._reuse_space = vocabulary.nfc, vocabulary.reuse_space

        self._names = {token: vocabulary.tokens[token] for token, kind in enumerate(self.kinds) if kind != NORMAL}
        marker_ids = find_markers(self._names, self.kinds)
        # The tokens that only a prompt format may insert, by name.
        self.markers = {
            self._names[token]: token
            for token in sorted(marker_ids, reverse=True)
            if self._names[token] and self.kinds[token] != UNUSED
        }
        self.marker_names = {token: name for name, token in self.markers.items()}
        self.markup = Markup(self.markers)
        self._tags = Finder(find_tags(self.markers, self.kinds))
        self.infill_ids = find_infill(vocabulary.infill_ids, self.markers)
        self.named_end_ids = frozenset(token for token in (self.eos, *vocabulary.end_ids) if token is not None)
        self.end_ids = find_ends(self.named_end_ids, self.markers)
        # What each token adds to the text: nothing for control, unknown and unused ones.
        self.pieces, left_out = self._pieces(vocabulary)
        self._encode = self._encoder(vocabulary, marker_ids, left_out)

    def _pieces(self, vocabulary: Vocabulary) -> tuple[list[bytes], list[int]]:
        """Return each token's bytes, and the tokens that no merging of bytes may make."""
        if vocabulary.splits is None:
            pieces, plain = [name.replace(SPACE, " ").encode() for name in vocabulary.tokens], list[int]()
        else:
            pieces, plain = unspell(vocabulary.tokens)
        for token, name in self._names.items():
            if self.kinds[token] == BYTE and name in BYTE_NAMES:
                pieces[token] = bytes([BYTE_NAMES[name]])
            elif self.kinds[token] != USER_DEFINED:
                pieces[token] = b""
            elif vocabulary.splits is not None:
                pieces[token] = name.encode()
        return pieces, [*plain, *self._names]

    def _encoder(self, vocabulary: Vocabulary, marker_ids: set[int], left_out: list[int]) -> Callable[[str], list[int]]:
        """Return the encoding function for this kind of vocabulary, importing only the library that it needs."""
        unknown = [token for token in self._names if self.kinds[token] == UNKNOWN][:1]
        if vocabulary.splits is not None:
            from llmchat.core.tokenizers.bpe import ByteLevelBpe

            encode: Callable[[str], list[int]] = ByteLevelBpe(vocabulary, self.pieces, left_out).encode
        elif vocabulary.merges is not None:
            from llmchat.core.tokenizers.merges import MergeListBpe

            ids = {name: token for token, name in enumerate(vocabulary.tokens) if token not in marker_ids}
            bpe = MergeListBpe(ids, vocabulary.merges, whole_pieces=vocabulary.whole_pieces, unknown=unknown)
            encode = bpe.text_encoder()
        else:
            from llmchat.core.tokenizers.spm import SentencePieceBpe

            scores = vocabulary.scores or [0.0] * self.size
            return SentencePieceBpe(vocabulary.tokens, scores, self.kinds, marker_ids, unknown).encode

        # User-defined tokens are cut out before merging, which sentencepiece does by itself.
        words = {name: t for t, name in self._names.items() if self.kinds[t] == USER_DEFINED and t not in marker_ids}
        return partial(Finder(words).encode, encode_between=encode)

    def encode(self, text: str, *, space_prefix: bool = True, tags: bool = True) -> list[int]:
        """Encode plain text, without BOS and never to a control token.

        Without `space_prefix`, the pieces spell the text and no more. Without `tags`, `<think>` and its like are
        spelled out too, as a chat message needs.
        """
        check_length(len(text))
        check_unicode(text)
        if self._nfc:
            text = unicodedata.normalize("NFC", text)
        if space_prefix and self.add_space_prefix and text and not (self._reuse_space and text[0] in (" ", SPACE)):
            text = " " + text
        return self._tags.encode(text, self._encode) if tags else self._encode(text)

    def control(self, name: str) -> int:
        if name not in self.markers:
            raise LlmchatError(f"This vocabulary has no special token {name!r}. `markers` holds those that it has.")
        return self.markers[name]

    def piece(self, token: int) -> bytes:
        if not 0 <= token < self.size:
            raise LlmchatError(f"There is no token {token}: this vocabulary's ids run from 0 to {self.size - 1}.")
        return self.pieces[token]

    def label(self, token: int) -> str:
        """Return a token for display: its text, with `\\xNN` for a part of a character, or else its name."""
        return self.piece(token).decode(errors="backslashreplace") or self._names.get(token) or f"<unused {token}>"

    def decoder(self, *, continues: bool = False) -> Callable[[int], bytes]:
        """Return a function that gives the bytes of each token of one text, called in order.

        The space that `encode` puts before a text is dropped, unless these tokens continue a text: there it is real.
        """
        at_start = self.add_space_prefix and not continues

        def next_bytes(token: int) -> bytes:
            nonlocal at_start
            piece = self.piece(token)
            if at_start and piece:
                at_start = False
                return piece if self.kinds[token] == BYTE else piece.removeprefix(b" ")
            return piece

        return next_bytes

    def decode(self, ids: Iterable[int], *, continues: bool = False) -> str:
        return b"".join(map(self.decoder(continues=continues), ids)).decode(errors="replace")
