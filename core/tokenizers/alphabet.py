"""How byte-level vocabularies spell bytes as letters."""

import codecs
from collections.abc import Sequence

# GPT-2's spelling: a visible Latin-1 character stands for its own byte, and the other bytes count up from U+0100.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
ALPHABET = "".join(chr(0x100 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256))
_BYTES = {letter: byte for byte, letter in enumerate(ALPHABET)}
_QUICK_BYTES = codecs.charmap_build("\0" + ALPHABET[1:])  # twice as fast, but has to begin with NUL


def spell(data: bytes) -> str:
    return data.decode("latin-1").translate(ALPHABET)


def unspell(tokens: Sequence[str]) -> tuple[list[bytes], list[int]]:
    """Return each token's bytes, and the ids of the tokens that are plain text, with letters outside the alphabet."""
    pieces: list[bytes] = []
    plain = []
    for token in tokens:
        try:
            pieces.append(codecs.charmap_encode(token, "strict", _QUICK_BYTES)[0])
        except UnicodeEncodeError:
            if set(token) <= _BYTES.keys():
                pieces.append(bytes(map(_BYTES.__getitem__, token)))
            else:
                plain.append(len(pieces))
                pieces.append(token.encode())
    return pieces, plain
