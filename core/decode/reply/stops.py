"""End a reply before a stop string, without ever showing a part of it."""

from collections.abc import Iterable


class Stops:
    def __init__(self, texts: Iterable[str]) -> None:
        self._stops = [text.encode() for text in texts if text]
        self.held = b""  # text that may be the start of a stop string
        self.found: str | None = None

    def feed(self, data: bytes) -> bytes:
        """Take more text, and return the bytes that are now sure to be in the reply."""
        if not self._stops:
            return data
        data = self.held + data
        if places := [(start, stop) for stop in self._stops if (start := data.find(stop)) >= 0]:
            start, stop = min(places)
            self.held, self.found = b"", stop.decode()
            return data[:start]
        doubtful = (at for at in range(len(data)) if any(stop.startswith(data[at:]) for stop in self._stops))
        sure = next(doubtful, len(data))
        self.held = data[sure:]
        return data[:sure]

    def flush(self) -> bytes:
        """Return what was held back, once the text has ended."""
        held, self.held = self.held, b""
        return held
