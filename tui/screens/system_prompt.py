"""The system prompt's editor, with the named prompts that all conversations share."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from llmchat.core.history.store import Store
from llmchat.tui.screens.dialogs import Ask, Dialog
from llmchat.tui.widgets.choices import Choice
from llmchat.tui.widgets.composer import Editor
from llmchat.tui.widgets.picker import Picker


class SystemPromptEditor(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("ctrl+j,shift+enter", "new_line"),
        Binding("ctrl+s", "name"),
        Binding("ctrl+d", "forget", priority=True),
    ]

    def __init__(self, text: str, store: Store, accept: Callable[[str], object]) -> None:
        super().__init__("System prompt", "Enter use · ^J line · ^S name it · Tab named · ^D forget · Esc")
        self._store, self._accept = store, accept
        self._editor = Editor(text, "How the model should behave. Empty leaves it to the model.")
        self._named = Picker(self._find, self._load, "Named prompts")

    def body(self) -> ComposeResult:
        yield self._editor
        yield self._named

    def on_mount(self) -> None:
        self._editor.move_cursor(self._editor.document.end)
        self._named.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._editor.has_focus == (action != "forget") or action not in ("accept", "new_line", "forget")

    def _find(self, query: str) -> list[Choice]:
        prompts = self._store.system_prompts().items()
        found = [Choice(name, name, text) for name, text in prompts if query.casefold() in name.casefold()]
        return found if prompts else [Choice(None, "None yet: Ctrl+S gives this one a name")]

    def _load(self, name: str) -> None:
        self._editor.set_text(self._store.system_prompts().get(name, ""))
        self._editor.focus()

    def action_accept(self) -> None:
        if self.attempt(lambda: self._accept(self._editor.text.strip())):
            self.finish()

    def action_new_line(self) -> None:
        self._editor.insert("\n")

    def action_name(self) -> None:
        if self._editor.text.strip():
            self.app.push_screen(Ask("Name this prompt", "", lambda name: self._save(name, self._editor.text.strip())))

    def action_forget(self) -> None:
        if name := self._named.list.value:
            self._load(name)  # so that Ctrl+S can bring it back
            if self.attempt(lambda: self._save(name, "")):
                self.note(f"Forgot “{name}”. Its text is in the editor.")

    def _save(self, name: str, text: str) -> None:
        self._store.save_system_prompt(name, text)
        self._named.reload(name)
