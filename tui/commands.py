"""The one table of commands. It feeds the keys, slash commands, the palette, the footer and the help screen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Literal

from llmchat.tui.actions import chats, messages, setup, writing
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.screens.help import Help
from llmchat.tui.widgets.choices import Choice

if TYPE_CHECKING:
    from llmchat.tui.screens.main import Main

Place = Literal["writing", "reading", "chats"]  # where the focus is


@dataclass(frozen=True)
class Command:
    name: str  # after the slash; empty if it only makes sense as a key
    help: str
    run: "Callable[[Main, str], object]"
    keys: str = ""  # these work anywhere, and the next three in one place each
    writing: str = ""
    reading: str = ""
    chats: str = ""
    when: "Callable[[Main], object]" = lambda main: True  # otherwise its keys are left to others
    hint: str = ""  # its word in the footer
    argument: str = ""
    complete: "Callable[[Main, str], list[str]] | None" = None
    local: bool = False  # it needs the built-in engine

    def keys_in(self, place: Place) -> list[str]:
        return [*getattr(self, place).split(), *self.keys.split()]

    def available(self, main: "Main") -> bool:
        return not (self.local and main.session.chat.setup.model.server)


def palette(main: "Main", _: str) -> None:
    def find(query: str) -> list[Choice]:
        words = query.lower().removeprefix("/").split()
        found = [c for c in NAMED.values() if all(word in f"{c.name} {c.help}".lower() for word in words)]
        found = found or [NAMED[ALIASES[word]] for word in words if word in ALIASES]
        found.sort(key=lambda command: not command.name.startswith(words[0] if words else ""))
        return [
            Choice(c, c.help, f"{key_label(c.keys.split()[0]) if c.keys else ''} /{c.name}")
            if c.available(main)
            else Choice(None, c.help, UNAVAILABLE)
            for c in found
        ]

    main.open(Choose("Commands", find, "Type to narrow"), main.run)


def show_help(main: "Main", _: str) -> None:
    def row(command: Command) -> tuple[str, str, str]:
        keys = dict.fromkeys(f"{command.keys} {command.writing} {command.reading} {command.chats}".split())
        labels = ["1…9" if key == "1" else key_label(key) for key in keys if key not in "23456789"]
        slash = f"/{command.name} {command.argument}" if command.name else ""
        return " ".join(labels), slash, command.help if command.available(main) else UNAVAILABLE.capitalize()

    main.app.push_screen(Help({title: [row(command) for command in group] for title, group in GROUPS.items()}))


def key_label(key: str) -> str:
    names = {"escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "PgUp", "pagedown": "PgDn"}
    label = "+".join(names.get(part, part.capitalize()) for part in key.split("+"))
    return key if len(key) == 1 else label


@cache
def _keymap(place: Place) -> dict[str, list[Command]]:
    keymap: dict[str, list[Command]] = {}
    for command in COMMANDS:
        for key in command.keys_in(place):
            keymap.setdefault(key, []).append(command)
    return keymap


def for_key(main: "Main", key: str) -> Command | None:
    return next((command for command in _keymap(main.place).get(key, ()) if command.when(main)), None)


def hints(main: "Main") -> list[tuple[str, str]]:
    """The footer's keys and words: first those of the place where the focus is."""
    place = main.place
    offered = [(keys[0], c) for c in COMMANDS if c.hint and (keys := c.keys_in(place)) and c.available(main)]
    offered.sort(key=lambda pair: (pair[1].name == "help", not getattr(pair[1], place), pair[1].hint == "new line"))
    return [(key_label(key).replace("Ctrl+", "^"), c.hint) for key, c in offered if for_key(main, key) is c]


UNAVAILABLE = "unavailable on a server"
ALIASES = {"exit": "quit", "bye": "quit", "clear": "new", "regenerate": "retry", "search": "chats"}  # from other apps

# fmt: off
GROUPS = {
    "Writing": [
        Command("", "Send", writing.send, writing="enter", when=lambda main: not messages.can_extend(main)),
        Command("", "Add a line", writing.new_line, writing="ctrl+j shift+enter", hint="new line"),
        Command("stop", "Stop the reply and keep what is there", messages.stop, writing="escape", reading="escape",
                when=lambda main: main.session.busy, hint="stop"),
        Command("continue", "Continue the last reply", messages.extend, writing="enter", reading="enter",
                when=messages.can_extend, hint="continue", local=True),
        Command("", "Cancel an edit", writing.cancel_edit, writing="escape",
                when=lambda main: main.session.chat.editing is not None, hint="cancel"),
        Command("", "Recall an earlier prompt", partial(writing.recall, step=1), writing="up",
                when=lambda main: main.composer.at_top),
        Command("", "Recall a later prompt", partial(writing.recall, step=-1), writing="down",
                when=lambda main: main.composer.at_bottom),
        Command("editor", "Write in $EDITOR", writing.editor, "ctrl+g"),
        Command("attach", "Attach a text file", writing.attach, "ctrl+t", argument="[PATH]", complete=writing.paths),
        Command("detach", "Remove an attached file", writing.detach, argument="[NAME]", complete=writing.attachments),
    ],
    "Reading (after Tab, on the selected message)": [
        Command("", "Select messages", messages.read, writing="tab shift+tab", hint="messages",
                when=lambda main: main.transcript.nodes),
        Command("", "Previous message", partial(messages.move, step=-1), reading="up"),
        Command("", "Next message", partial(messages.move, step=1), reading="down"),
        Command("edit", "Edit a message, as a new branch", messages.edit, reading="e", hint="edit"),
        Command("retry", "Regenerate a reply, as a new branch", messages.retry, "ctrl+r", reading="r", hint="retry",
                when=lambda main: main.session.chat.branch and main.place != "chats"),
        Command("previous", "Show the previous branch", partial(messages.switch, step=-1), reading="left",
                when=messages.has_branches, hint="→ branch"),
        Command("next", "Show the next branch", partial(messages.switch, step=1), reading="right"),
        Command("copy", "Copy a message", messages.copy, reading="c", hint="copy"),
        Command("code", "Copy a code block by its number", messages.copy_code, reading="1 2 3 4 5 6 7 8 9",
                argument="[N]"),
        Command("tokens", "See each token's odds, and branch at one", messages.tokens, reading="t",
                hint="tokens", local=True),
        Command("fold", "Unfold or fold a thought or long message", messages.fold, reading="space"),
        Command("raw", "Switch between Markdown and raw text", messages.raw, reading="v"),
        Command("", "Scroll a line up", lambda main, _: main.transcript.scroll_lines(-1), reading="k"),
        Command("", "Scroll a line down", lambda main, _: main.transcript.scroll_lines(1), reading="j"),
        Command("", "Scroll a page up", partial(messages.page, step=-1), writing="pageup", reading="pageup"),
        Command("", "Scroll a page down", partial(messages.page, step=1), writing="pagedown", reading="pagedown"),
        Command("", "Go to the start", messages.start, writing="ctrl+home", reading="home"),
        Command("", "Go to the end, and follow the reply", messages.end, writing="ctrl+end", reading="end",
                when=lambda main: not main.transcript.at_end, hint="latest"),
        Command("", "Back to writing", writing.focus, reading="escape tab i", chats="tab", hint="write"),
    ],
    "Conversations": [
        Command("chats", "Open the list, and search it", chats.sidebar, "ctrl+o ctrl+f", argument="[WORDS]",
                when=lambda main: main.place != "chats", hint="chats"),
        Command("", "Close the list", chats.close_sidebar, chats="escape ctrl+o", hint="close"),
        Command("new", "Start a new conversation", chats.new, "ctrl+n", hint="new"),
        Command("temporary", "Start a conversation that is never stored", partial(chats.new, temporary=True)),
        Command("rename", "Rename a conversation", chats.rename, chats="f2", argument="[TITLE]", hint="rename"),
        Command("delete", "Delete a conversation", chats.delete, chats="ctrl+d", hint="delete"),
        Command("undo", "Bring back a deleted conversation", chats.undo, chats="ctrl+z", hint="undo",
                when=lambda main: main.session.deleted),
        Command("export", "Export as Markdown, text, JSON or HTML", chats.export, argument="[PATH]",
                complete=writing.paths),
    ],
    "Setup": [
        Command("model", "Choose the model", setup.model, "ctrl+l", argument="[NAME]", complete=writing.paths),
        Command("system", "Edit the system prompt, or use a named one", setup.system, argument="[NAME]",
                complete=setup.system_names),
        Command("settings", "Sampling, grammar, context and threads", setup.settings, "ctrl+s"),
        Command("set", "Change one setting, as in /set temp 0.2", setup.set_option, argument="NAME VALUE",
                complete=setup.option_names),
        Command("theme", "Switch between dark and light", setup.theme),
        Command("commands", "List the commands", palette, "ctrl+p", hint="commands"),
        Command("help", "Show the keys", show_help, "f1", hint="help"),
        Command("", "Copy, stop, clear the draft, or quit", writing.interrupt, "ctrl+c"),
        Command("quit", "Quit", writing.quit, "ctrl+q"),
    ],
}
# fmt: on
COMMANDS = [command for group in GROUPS.values() for command in group]
NAMED = {command.name: command for command in COMMANDS if command.name}
