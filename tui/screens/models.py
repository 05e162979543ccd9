"""The model picker: those found on this computer, and those suggested for download."""

from typing import TYPE_CHECKING

from textual import work

from llmchat.core.base.errors import LlmchatError
from llmchat.core.weights.files import size_text
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.widgets.choices import Choice

if TYPE_CHECKING:
    from llmchat.core.backends.catalog.listing import Offer


def offers() -> "tuple[list[Offer], list[Offer], str]":
    from llmchat.core.backends.catalog.listing import found_models, suggested_models
    from llmchat.core.backends.catalog.names import DEFAULT_MODEL

    return found_models(), suggested_models(), DEFAULT_MODEL


class ModelPicker(Choose):
    def __init__(self, title: str, current: str | None) -> None:
        super().__init__(title, self._find, "Type to narrow, or give a path or owner/repo")
        self._current = current
        self._groups: dict[str, list[Offer]] = {"Looking for models…": []}

    def on_mount(self) -> None:
        self._look()

    @work(thread=True)
    def _look(self) -> None:
        try:
            self.call_later(self._show, *offers())
        except LlmchatError as error:
            self.call_later(self.complain, error)

    def _show(self, found: "list[Offer]", suggested: "list[Offer]", usual: str) -> None:
        groups = {"On this computer": found, "To download from huggingface.co": suggested}
        self._groups = {title: group for title, group in groups.items() if group}
        self.picker.reload(self._current or usual)

    def _find(self, query: str) -> list[Choice]:
        choices = []
        for title, group in self._groups.items():
            found = [
                self._choice(offer) for offer in group if all(w in offer.name.lower() for w in query.lower().split())
            ]
            choices += [Choice(None, title), *found] if found or not query else []
        return choices + [Choice(query, f"Open “{query}”", "a path or owner/repo")] * bool(query)

    def _choice(self, offer: "Offer") -> Choice:
        label = offer.name + " ✓" * (offer.model == self._current) + f" · {offer.note}" * bool(offer.note)
        facts = [offer.source] * (offer.source not in ("suggested", "Hugging Face")) + [offer.type]
        note = f"{' '.join(facts) if offer.fits else 'too big for memory'} {size_text(offer.size):>7}"
        return Choice(offer.model, label, note)
