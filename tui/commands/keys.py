"""From a key to its command, and the keys that the footer names."""

from functools import cache

from textual import events

from llmchat.tui.actions import writing
from llmchat.tui.commands.command import Command, key_label
from llmchat.tui.commands.table import COMMANDS
from llmchat.tui.screens.main import Main, Place
from llmchat.tui.terminal.keyboard import Stroke


@cache
def _keymap(place: Place) -> dict[str, list[Command]]:
    keymap: dict[str, list[Command]] = {}
    for command in COMMANDS:
        for key in command.keys_in(place):
            keymap.setdefault(key, []).append(command)
    return keymap


def _for_key(main: Main, key: str) -> Command | None:
    return next((command for command in _keymap(main.place).get(key, ()) if command.when(main)), None)


def take(main: Main, stroke: Stroke) -> bool:
    """Whether the key or paste is used up; if not, it goes to the widget that has the focus."""
    main.take_typed()
    if isinstance(stroke, events.Paste):
        return writing.paste(main, stroke.text)
    key = stroke.key
    if main.place == "writing" and main.completions.handle(key):
        return True
    if command := _for_key(main, key):
        command.run(main, key if key.isdigit() else "")
    return command is not None


def hints(main: Main) -> list[tuple[str, str]]:
    """The footer's keys and words: first those of the place where the focus is, or that only work at this moment."""
    place = main.place
    offered = [(keys[0], c) for c in COMMANDS if c.hint and (keys := c.keys_in(place)) and c.available(main)]
    offered.sort(key=lambda pair: (pair[1].name == "help", not getattr(pair[1], place), pair[1].hint == "new line"))
    return [(key_label(key).replace("Ctrl+", "^"), c.hint) for key, c in offered if _for_key(main, key) is c]
