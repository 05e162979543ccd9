"""The tools that a conversation offers its model, each with a switch."""

from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.session.session import Session
from llmchat.tui.widgets.choices import Choice


class ToolPicker(Choose):
    KEYS = "↑↓ move · Enter switch · Esc close"

    def __init__(self, session: Session) -> None:
        super().__init__("Tools of this conversation", self._find, "Type to narrow")
        self._session = session

    def on_mount(self) -> None:
        self._explain()

    def chosen(self, name: str) -> None:
        if self.attempt(lambda: self._session.switch_tool(name)):
            self.picker.reload()
            self._explain()

    def _explain(self) -> None:
        if allowed := self._session.chat.allowed_tools:
            self.note(f"These run without asking: {', '.join(allowed)}. Switch any tool off to end that.")
        else:
            self.note("You are asked before each call. The settings file adds MCP servers.")

    def _find(self, query: str) -> list[Choice]:
        on = self._session.chat.options.tool or ()
        tools = dict.fromkeys(on, "No longer in the settings file") | self._session.tools.describe()
        return [
            Choice(name, f"{'☑' if name in on else '☐'} {name}", "on" if name in on else "off", text)
            for name, text in sorted(tools.items())
            if query.casefold() in f"{name} {text}".casefold()
        ]
