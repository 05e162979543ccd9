"""Commands that take a path: attaching files, and completing or writing to what was typed."""

import os
import re
from itertools import islice

from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import check_new_name
from llmchat.core.text import one_line, reason
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.screens.main import Main
from llmchat.tui.widgets.choices import Choice

MOST_ENTRIES, MOST_OFFERED = 20_000, 200  # of one folder, for completion


def attach(main: Main, argument: str) -> None:
    from llmchat.core.documents.mentions import typed_paths

    if not argument:
        return _browse(main, "")
    unsent = main.session.unsent
    typed, *encoding = re.split(r" +--encoding[ =]+", argument, maxsplit=1)

    def failed() -> None:
        unsent.text = unsent.text or f"/attach {argument}"

    main.session.attaching.read(typed_paths(typed), encoding[0] if encoding else None, failed)


def _browse(main: Main, folder: str) -> None:
    """Choosing a folder opens it, and its last row attaches all of it."""

    def find(typed: str) -> list[Choice]:
        inside = [Choice((path, path.endswith(os.sep)), path) for path in paths(main, typed)]
        if typed.endswith(os.sep):
            return [*inside, Choice((typed, False), f"All of {typed}")]
        return inside or [Choice((typed, False) if typed else None, typed or "No files")]

    def chosen(choice: tuple[str, bool]) -> None:
        path, opens = choice
        if opens:
            _browse(main, path)
        else:
            attach(main, path)

    main.open(Choose("Attach", find, "Path", folder), chosen)


def detach(main: Main, name: str) -> None:
    """Without a name the last one; and `all` removes every one."""
    unsent = main.session.unsent
    if named := [part for part in unsent.attachments if name in ("", part.name)]:
        gone = [named[-1]]
    elif name == "all" and unsent.attachments:
        gone = unsent.attachments
    else:
        raise LlmchatError(f"No file {name} is attached." if name else "No file is attached.")
    unsent.attachments = [part for part in unsent.attachments if part not in gone]
    main.session.next_prompt.prepare()
    unsent.save()


def attached_names(main: Main, typed: str) -> list[str]:
    names = [part.name for part in main.session.unsent.attachments]
    return [name for name in (["all", *names] if len(names) > 1 else names) if name.startswith(typed)]


def paths(main: Main, typed: str) -> list[str]:
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            names = [
                entry.name + os.sep if entry.is_dir() else entry.name
                for entry in islice(entries, MOST_ENTRIES)
                if entry.name.casefold().startswith(start.casefold()) and (start or entry.name[0] != ".")
            ]
    except (OSError, ValueError):
        return []
    return [os.path.join(folder, name) for name in sorted(names, key=str.casefold)[:MOST_OFFERED]]


def begun_paths(main: Main, typed: str) -> list[str]:
    """For an argument that may be something other than a path."""
    return paths(main, typed) if typed else []


def target_path(typed: str) -> str:
    """Of a file to write. It may be quoted or escaped, as in a shell."""
    from llmchat.core.documents.mentions import typed_paths

    names = typed_paths(typed)
    return os.path.expanduser(names[0] if len(names) == 1 else typed)


def write_new(typed: str, text: str) -> str:
    """No file is ever replaced. Returns the whole path."""
    path = target_path(typed)
    try:
        check_new_name(path)
        with open(path, "x", encoding="utf-8", newline="") as file:
            file.write(text + "\n")
    except FileExistsError:
        raise LlmchatError(f"{one_line(path)} is already there. Give another name.") from None
    except (OSError, ValueError) as error:
        raise LlmchatError(f"Cannot write {one_line(path)}: {reason(error)}.") from None
    return os.path.abspath(path)
