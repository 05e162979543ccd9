"""Which @ signs of the composer's text came from the keyboard. Only those attach a file."""

import re

_WORD = re.compile(r"""@(?:"[^"\n]+"|'[^'\n]+'|(?:\\ |\S)*)""")


class TypedSigns:
    def __init__(self) -> None:
        self.offsets: frozenset[int] = frozenset()
        self._set_aside = "", self.offsets  # the last text that had some when it was replaced, in case it comes back

    def edited(self, start: int, end: int, length: int, typed: str) -> None:
        """Note that `length` characters replaced those from `start` to `end`. `typed` holds them if they were typed."""
        before = {at for at in self.offsets if at < start}
        after = {at - end + start + length for at in self.offsets if at >= end}
        self.offsets = frozenset(before | after | {at for at, letter in enumerate(typed, start) if letter == "@"})

    def replaced(self, old: str, new: str, offsets: frozenset[int]) -> None:
        """Note a change of the whole text, such as the external editor's. A mention typed in `old` stays typed."""
        if new == old:
            self.offsets = offsets
            return
        words = {found[0] for at in offsets if (found := _WORD.match(old, at))}
        kept = frozenset(found.start() for found in _WORD.finditer(new) if found[0] in words)
        self.offsets = self._set_aside[1] if new == self._set_aside[0] else kept
        if offsets:
            self._set_aside = old, offsets

    def forget(self) -> None:
        """Forget the text that was set aside, so that a recalled message attaches nothing."""
        self._set_aside = "", frozenset()
