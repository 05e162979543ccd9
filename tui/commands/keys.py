"""From a key to its command, and the keys that the footer names."""

from functools import cache

from textual import events

from llmchat.tui.actions import writing
from llmchat.tui.commands.command import Command, key_label
from llmchat.tui.commands.table import COMMANDS
from llmchat.tui.screens.main import Focus, Main
from llmchat.tui.terminal.keyboard import Stroke


@cache
def _keymap(place: Focus) -> dict[str, list[Command]]:
    keymap: dict[str, list[Command]] = {}
    for command in COMMANDS:
        for key in command.keys_in(place):
            keymap.setdefault(key, []).append(command)
    return keymap


def _for_key(main: Main, key: str) -> Command | None:
    return next((command for command in _keymap(main.place).get(key, ()) if command.when(main)), None)


def take(main: Main, stroke: Stroke) -> bool:
    """Run the command for a key or paste. Returns False if the widget with the focus should get it instead."""
    main.take_typed()
    if isinstance(stroke, events.Paste):
        return writing.paste(main, stroke.text)
    key = stroke.key
    if key == "escape" and main.waiting.active:
        main.waiting.give_up()
        return True
    if main.place == "writing" and main.completions.handle(key):
        return True
    if command := _for_key(main, key):
        command.run(main, key if key.isdigit() else "")
    return command is not None


@cache
def _hinted(place: Focus) -> list[tuple[Command, str, str]]:
    """Return the commands that the footer may name, each with its first key there and that key's label."""

    def rank(command: Command) -> tuple[bool, bool, bool]:
        works_anywhere = not getattr(command, place)
        return command.name == "help", works_anywhere, command.hint == "new line"

    found = []
    for command in sorted((command for command in COMMANDS if command.hint), key=rank):
        if keys := command.keys_in(place):
            found.append((command, keys[0], command.hint_keys or key_label(keys[0]).replace("Ctrl+", "^")))
    return found


def hints(main: Main) -> list[tuple[str, str]]:
    """Return the footer's keys and words, first those that work only where the focus is."""
    return [
        (label, command.hint)
        for command, key, label in _hinted(main.place)
        if command.available(main) and _for_key(main, key) is command
    ]
