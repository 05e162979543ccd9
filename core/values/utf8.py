"""Bytes to text, holding back a character that is not yet whole."""

import codecs

CONTINUATION_BYTES = range(0x80, 0xC0)  # any other byte begins a character


class Utf8Stream:
    """Decodes bytes as they come. However they are cut, the output joins to `data.decode(errors="replace")`."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def feed(self, data: bytes) -> str:
        return self._decoder.decode(data)

    def close(self) -> str:
        """Return U+FFFD if the bytes ended inside a character, and otherwise nothing."""
        return self._decoder.decode(b"", final=True)
