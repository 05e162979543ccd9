"""The passages that a reply was made from, as a page to scroll, so that the reply can be checked."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from llmchat.core.text import one_line, printable
from llmchat.core.values.messages import Passage
from llmchat.tui.screens.dialogs import Dialog


class SourcesView(Dialog[None]):
    def __init__(self, passages: Sequence[Passage], place: str = "") -> None:
        """It opens at the first passage of that `place`, such as "report.pdf, page 12"."""
        super().__init__("What the reply was made from", "↑↓ scroll · Esc close")
        self._passages = passages
        self._first = next((index for index, passage in enumerate(passages) if passage.place == place), 0)

    def body(self) -> ComposeResult:
        with VerticalScroll():
            for passage in self._passages:
                yield Static(Content(one_line(passage.place)), classes="heading")
                yield Static(Content(printable(passage.text).expandtabs(4)))

    def on_mount(self) -> None:
        self.call_after_refresh(lambda: self.query(".heading")[self._first].scroll_visible(animate=False, top=True))
