"""The box that a message is written in."""

from textual import events
from textual.widgets import TextArea

from llmchat.core.base.text import printable


def typed(text: str) -> str:
    """Terminals paste line ends as CR."""
    return printable(text.replace("\r\n", "\n").replace("\r", "\n"))


class Editor(TextArea):
    """Several lines of input that do not blink, so that the app idles, and take no control characters."""

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(typed(text), placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = self.match_cursor_bracket = False

    async def _on_paste(self, event: events.Paste) -> None:
        event.text = typed(event.text)  # Textual goes on to the handler of the base class
        event.stop()

    def set_text(self, text: str) -> None:
        """As one edit, which can be undone."""
        self.history.checkpoint()
        self.replace(typed(text), (0, 0), self.document.end, maintain_selection_offset=False)
        self.history.checkpoint()


class Composer(Editor):
    def __init__(self) -> None:
        super().__init__(placeholder="Write a message, or / for commands")

    @property
    def between_words(self) -> bool:
        row, column = self.cursor_location
        return not self.document[row][:column][-1:].strip()

    @property
    def at_top(self) -> bool:
        return self.navigator.is_first_wrapped_line(self.cursor_location)

    @property
    def at_bottom(self) -> bool:
        return self.navigator.is_last_wrapped_line(self.cursor_location)
