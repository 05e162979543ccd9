"""The ways to reach a command by its name: a slash in the composer, the palette and the help screen."""

from collections.abc import Mapping, Sequence

from llmchat.core.config.options import nearest
from llmchat.core.errors import LlmchatError
from llmchat.tui.actions import files
from llmchat.tui.commands.command import UNAVAILABLE, Command, key_label
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.screens.help import Help
from llmchat.tui.screens.main import Main
from llmchat.tui.widgets.choices import Choice
from llmchat.tui.widgets.completions import Completion

Named = Mapping[str, Command]

ALIASES = {"exit": "quit", "bye": "quit", "clear": "new", "regenerate": "retry", "search": "chats"}  # from other apps


def run_typed(main: Main, named: Named) -> None:
    """Run the command in the composer. One that fails stays there, to be put right."""
    session, unsent = main.session, main.session.unsent
    name, argument = unsent.command or ("", "")
    name = ALIASES.get(name, name)
    if name not in named:
        hint = f"the nearest is /{meant}" if (meant := nearest(name, named)) else "F1 lists the commands"
        raise LlmchatError(f"There is no /{name}; {hint}. To send it as text, write //{name}.")
    if argument.strip() and not named[name].argument:
        raise LlmchatError(f"/{name} takes nothing after it. To send this as text, begin it with //.")
    typed, unsent.text = unsent.text, ""
    main.redraw()
    named[name].run(main, argument.strip())
    if session.notice and session.failed and argument and not unsent.text:
        unsent.text = typed


def completions(main: Main, named: Named) -> list[Completion]:
    """Return the completions of a slash command's name, of its argument, or of the @path that the message ends in."""
    unsent = main.session.unsent
    if unsent.command is None:
        return _mentions(main, unsent.text)
    name, argument = unsent.command
    if " " in unsent.text:
        complete = named[name].complete if name in named else None
        found = complete(main, argument) if complete else []
        return [Completion(f"/{name} {each}", each) for each in found if each != argument]
    commands = [each for each in named.values() if each.name.startswith(name) or ALIASES.get(name) == each.name]
    commands.sort(key=lambda each: (each.name != name, not each.when(main), each.name))
    return [_completion(main, command) for command in commands]


def _mentions(main: Main, text: str) -> list[Completion]:
    before, at, begun = text.rpartition("@")
    starts_a_word, is_one_word = not before[-1:].strip(), begun.split() == [begun]
    if not (at and starts_a_word and is_one_word and main.composer.cursor_at_end_of_text):
        return []
    found = [path for path in files.paths(main, begun) if path != begun]
    return [Completion(f'{before}@"{path}"' if " " in path else f"{before}@{path}", path) for path in found]


def _completion(main: Main, command: Command) -> Completion:
    slash = f"/{command.name}"
    if not command.available(main):
        return Completion(slash, slash, UNAVAILABLE, runs=True)
    text = f"{slash} " if command.argument else slash
    return Completion(text, f"{slash} {command.argument}", command.help, runs=True)


def palette(main: Main, named: Named) -> None:
    def choice(command: Command) -> Choice:
        if not command.available(main):
            return Choice(None, command.help, UNAVAILABLE)
        key = key_label(command.keys.split()[0]) if command.keys else ""
        return Choice(command, command.help, f"{key} /{command.name}".strip())

    def find(query: str) -> list[Choice]:
        words = query.lower().removeprefix("/").split()
        found = [c for c in named.values() if all(word in f"{c.name} {c.help}".lower() for word in words)]
        found = found or [named[ALIASES[word]] for word in words if word in ALIASES]
        found.sort(key=lambda command: not command.name.startswith(words[0] if words else ""))
        return [choice(command) for command in found]

    main.open(Choose("Commands", find, "Type to narrow"), lambda command: command.run(main))


def show_help(main: Main, first_steps: list[tuple[str, str, str]], groups: Mapping[str, Sequence[Command]]) -> None:
    def row(command: Command) -> tuple[str, str, str]:
        keys = command.all_keys
        labels = f"{keys[0]}…{keys[-1]}" if "".join(keys).isdigit() else " ".join(map(key_label, keys))
        slash = f"/{command.name} {command.argument}" if command.name else ""
        return labels, slash, command.help if command.available(main) else UNAVAILABLE.capitalize()

    rows = {title: [row(command) for command in group] for title, group in groups.items()}
    main.app.push_screen(Help({"To begin with": first_steps} | rows))
