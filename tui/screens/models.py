"""The model picker: those found on this computer, and those suggested for download."""

from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from llmchat.core.catalog.names import DEFAULT_MODEL, parse_repository, shown_name
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.weights.files import size_text
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.widgets.choices import Choice

if TYPE_CHECKING:
    from llmchat.core.catalog.listing import Offer

OTHER_ROWS = 9  # of the screen, above and below the list


def offers() -> "tuple[list[Offer], list[Offer]]":
    from llmchat.core.catalog.listing import found_models, suggested_models

    return found_models(), suggested_models()


class ModelPicker(Choose):
    """A list whose result is a `ModelOptions` with the model and, for safetensors, its quant."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "next_quant", priority=True)]
    KEYS = "★ suits this computer · ↑↓ move · Tab quant · Enter choose · Esc close"

    def __init__(self, title: str, current: ModelOptions) -> None:
        super().__init__(title, self._find, "Type to narrow, or give a path or owner/repo")
        self._current = current
        self._groups: dict[str, list[str]] = {"Looking for models…": []}
        self._quants: dict[str, list[Offer]] = {}  # the ways to run each model, with the one that is shown first
        self._descriptions: dict[str, str] = {}
        self._best: str | None = None  # the model that suits this computer
        self._speed_width = 0  # of its column
        self._about = Static(classes="about")

    def body(self) -> ComposeResult:
        yield self.picker
        yield self._about

    def on_mount(self) -> None:
        self._look()

    def on_resize(self) -> None:
        self.picker.list.styles.max_height = max(self.size.height - OTHER_ROWS, 2)

    def chosen(self, model: str) -> None:
        self.finish(ModelOptions(model, quant=self._quants[model][0].quant if model in self._quants else None))

    def action_next_quant(self) -> None:
        if ways := self._quants.get(self.picker.list.value):
            ways.append(ways.pop(0))
            self.picker.reload()
            if len(ways) == 1:
                self.note("A GGUF file has only the quant that it was made with.")

    @work(thread=True)
    def _look(self) -> None:
        from llmchat.core.catalog import advice

        try:
            found, suggested = ([offer.on(self._current.device) for offer in group] for group in offers())
            self._descriptions = advice.descriptions(found + suggested)
            # This measures the memory's bandwidth, which must not hold up the drawing.
            self._best = best.model if (best := advice.best_suited(found + suggested)) else None
        except LlmchatError as error:
            self.call_later(self.complain, error)
        else:
            self.call_later(self._show, {"On this computer": found, "To download from huggingface.co": suggested})

    def _show(self, groups: "dict[str, list[Offer]]") -> None:
        self._groups = {title: [offer.model for offer in group] for title, group in groups.items() if group}
        self.picker.list.drawn, marked = self._describe_marked, None
        for offer in (offer for group in groups.values() for offer in group):
            ways = [offer, *offer.other_quants]
            if self._is_current(offer):
                ways.sort(key=lambda way: way.quant != self._current.quant)
            self._quants[offer.model] = ways
            if self._is_current(offer) or (not self._current.model and offer.name == shown_name(DEFAULT_MODEL)):
                marked = marked or offer.model
        self._speed_width = max((len(way.speed_text) for ways in self._quants.values() for way in ways), default=0)
        self.picker.reload(marked)

    def _is_current(self, offer: "Offer") -> bool:
        current = self._current.model or ""
        return (parse_repository(current) or current) == (parse_repository(offer.model) or offer.model)

    def _find(self, query: str) -> list[Choice]:
        choices, words = list[Choice](), query.lower().split()
        for title, models in self._groups.items():
            shown = (self._quants[model][0] for model in models)
            found = [offer for offer in shown if all(word in f"{offer.name} {offer.model}".lower() for word in words)]
            if found or not query:
                heading = Choice(None, title, figures=self._columns("memory", "speed") if found else "")
                choices += [Choice(None, "")] * bool(choices) + [heading, *map(self._choice, found)]
        return [*choices, Choice(query, f"Open “{query}”", "a path or owner/repo")] if query else choices

    def _choice(self, offer: "Offer") -> Choice:
        needs = self._columns(size_text(offer.memory), offer.speed_text) if offer.fits else "too big for memory"
        label = offer.name + " ✓" * self._is_current(offer) + " ★" * (offer.model == self._best)
        return Choice(offer.model, label, aside=self._descriptions[offer.model], figures=needs)

    def _columns(self, memory: str, speed: str) -> str:
        return f"{memory:>7} {speed:>{self._speed_width}}"

    def _describe_marked(self) -> None:
        """Show what the marked model is good for, and how it is stored and run, below the list."""
        ways = self._quants.get(self.picker.list.value)
        self._about.update(Content(one_line(self._descriptions[ways[0].model]) if ways else ""))
        if not ways:
            return self.note("")
        offer = ways[0]
        source = "" if offer.source in ("suggested", "Hugging Face") else f"from {offer.source}"
        kind = f"{offer.type} as {offer.quant}" if offer.quant not in (None, "none") else offer.type
        size = f"{size_text(offer.size)} {'to download' if offer.source == 'suggested' else 'on the disk'}"
        draft_model = offer.note.partition("; with ")[2]
        self.note(_joined(size + (f", with {draft_model}" if draft_model else ""), kind, source))


def _joined(*facts: str) -> str:
    return " · ".join(filter(None, facts))
