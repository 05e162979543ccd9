"""The keys and commands, as a page to scroll."""

from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from llmchat.tui.screens.dialogs import Dialog


class Help(Dialog[None]):
    def __init__(self, groups: dict[str, list[tuple[str, str, str]]]) -> None:
        """Each row is the keys, the slash command and what it does."""
        super().__init__("Keys and commands", "↑↓ scroll · Esc close")
        self._groups = groups

    def body(self) -> ComposeResult:
        with VerticalScroll():
            for title, rows in self._groups.items():
                yield Static(Content(title), classes="heading")
                columns = (Content("\n".join(column)) for column in zip(*rows, strict=True))
                yield Horizontal(*(Static(text, classes=f"column{index}") for index, text in enumerate(columns)))
