"""Commands that take a path: attaching files, saving code, and completing what was typed."""

import os
import re
from functools import partial
from itertools import islice

from llmchat.core.errors import LlmchatError
from llmchat.tui.screens.dialogs import Choose, Confirm
from llmchat.tui.screens.main import Main
from llmchat.tui.session.code_file import CodeFile
from llmchat.tui.session.state import Answer
from llmchat.tui.session.worker import nothing
from llmchat.tui.widgets.choices import Choice

MOST_ENTRIES, MOST_OFFERED = 20_000, 200  # of one folder, for completion
MOST_DIFF_LINES = 2000  # that are shown; all are counted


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
    """Let the user choose a file. Choosing a folder opens it, and a folder's last row attaches all of it."""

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
    """Remove the attachment of that name, or `all`, or without a name the last."""
    unsent = main.session.unsent
    if named := [part for part in unsent.attachments if name in ("", part.name)]:
        gone = [named[-1]]
    elif name == "all" and unsent.attachments:
        gone = unsent.attachments
    else:
        raise LlmchatError(f"No file {name} is attached." if name else "No file is attached.")
    unsent.attachments = [part for part in unsent.attachments if part not in gone]
    main.session.current.next_prompt.prepare()
    unsent.try_to_save()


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
    """Complete a path only once it is begun, for an argument that may be something else."""
    return paths(main, typed) if typed else []


def target_path(typed: str) -> str:
    """Return the path of a file to write, which may be typed with quotes or escapes, as in a shell."""
    from llmchat.core.documents.mentions import typed_paths

    names = typed_paths(typed)
    return os.path.expanduser(names[0] if len(names) == 1 else typed)


def save(main: Main, typed: str, code: str, name: str) -> None:
    """Write the code block called `name` to a file. If that is there already, show the difference and ask."""
    session, path = main.session, target_path(typed)

    def look() -> tuple[CodeFile, list[str]]:
        file = CodeFile.plan(path, code)
        return file, [] if file.old is None else file.difference()

    def looked(found: tuple[CodeFile, list[str]]) -> None:
        file, difference = found
        if file.old is None:
            write(file)
        elif not difference:
            session.say(f"{file.path} already holds {name}.")
        else:
            added, removed = (sum(line.startswith(sign) for line in difference) for sign in "+-")
            answers = [
                Answer("Keep the file as it is", nothing),
                Answer(f"Replace it with {name}", partial(write, file), "/undo brings it back"),
            ]
            text = f"{file.path.name} is already there. Lines added: {added:,}; removed: {removed:,}."
            main.app.push_screen(Confirm(f"Save as {file.path.name}", text, answers, difference[:MOST_DIFF_LINES]))

    def write(file: CodeFile) -> None:
        session.file_worker.submit(file.write, lambda _: written(file), session.complain)

    def written(file: CodeFile) -> None:
        session.undoable.append(file)
        session.say(f"Saved {name} as {file.path}" + ("" if file.old is None else ". /undo brings the old one back."))

    session.file_worker.submit(look, looked, session.complain)
