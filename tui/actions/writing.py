"""Commands on the draft: sending it, recalling prompts, the external editor and attached files."""

import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import SuspendNotSupported

from llmchat.core.base import text
from llmchat.core.base.errors import LlmchatError
from llmchat.tui.actions import setup
from llmchat.tui.chat import read_attachment
from llmchat.tui.screens.dialogs import Choose
from llmchat.tui.widgets.choices import Choice

if TYPE_CHECKING:
    from llmchat.tui.screens.main import Main

MOST_ENTRIES = 20_000  # of one folder, for completion
AGAIN = "Press Ctrl+C again to quit."
ANYWAY = "Press Ctrl+Q again to quit without saving."


def send(main: "Main", _: str) -> None:
    session, chat = main.session, main.session.chat
    if chat.draft.command:
        return main.run_typed(*chat.draft.command)
    if chat.draft.empty:
        return
    if not (chat.setup.model.model or chat.setup.model.server):
        return setup.model(main, "")
    draft, plain = chat.draft, replace(chat.draft, text=chat.draft.text[1:])
    if draft.text.startswith("//") and plain.command:
        chat.draft = plain
    try:
        session.replies.send()
    finally:
        if chat.draft is plain:
            chat.draft = draft
    if not session.replies.live or chat.draft != draft:
        main.write()


def new_line(main: "Main", _: str) -> None:
    main.composer.replace("\n", *main.composer.selection, maintain_selection_offset=False)
    main.take_draft()


def focus(main: "Main", _: str) -> None:
    main.focus_on(main.composer)


def cancel_edit(main: "Main", _: str) -> None:
    main.session.chat.end_edit()
    main.session.prepare()


def recall(main: "Main", _: str, step: int) -> None:
    """Like a shell's history: the draft is the entry before the newest, and changes to an entry are kept."""
    chat = main.session.chat
    if not main.recalled and step > 0:
        stores = dict.fromkeys((chat.store, main.session.store))
        main.recalled, main.recalling = ["", *(prompt for store in stores for prompt in store.recent_prompts())], 0
    if 0 <= main.recalling + step < len(main.recalled):
        main.recalled[main.recalling] = chat.draft.text
        main.recalling += step
        chat.draft = replace(chat.draft, text=main.recalled[main.recalling])
        chat.unsent = main.recalled[0] if main.recalling else ""


def interrupt(main: "Main", _: str) -> None:
    if main.composer.selected_text:
        main.copy(main.composer.selected_text, "the selection")
    elif main.session.replies.live:
        main.session.replies.stop()
    elif main.composer.text and main.place == "writing":
        main.composer.set_text("")
        main.take_draft()
        main.session.say("Cleared. Ctrl+Z brings it back.")
    elif main.warned == AGAIN:
        main.app.exit(return_code=130)
    else:
        main.session.say(AGAIN)


def quit(main: "Main", _: str) -> None:
    try:
        main.session.leave()
    except LlmchatError as error:
        if not main.warned.endswith(ANYWAY):
            raise LlmchatError(f"{error} {ANYWAY}") from None
    main.app.exit()


def editor(main: "Main", _: str) -> None:
    chat = main.session.chat
    setting = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    try:
        program, *arguments = [setting] if shutil.which(setting) else shlex.split(setting, posix=os.name != "nt")
        if not (found := shutil.which(program.strip('"'))):
            raise LlmchatError(f"There is no editor {program}. Set EDITOR to one that is installed.")
        main.session.replies.stop(take_back=False)  # nothing would save it while the editor has the terminal
        chat.save_draft()
        with tempfile.TemporaryDirectory(prefix="llmchat-") as folder:
            path = Path(folder, "message.md")
            path.write_text(chat.draft.text, encoding="utf-8")
            if problem := _run_in_terminal(main, [found, *arguments, str(path)]):
                raise LlmchatError(f"{program} {problem}, so the draft is as it was.")
            chat.draft = replace(chat.draft, text=text.read_text(path).removesuffix("\n"))
    except (OSError, ValueError, SuspendNotSupported) as error:
        raise LlmchatError(f"Cannot run the editor {setting}: {text.reason(error)}.") from None
    main.focus_on(main.composer)


def _run_in_terminal(main: "Main", command: list[str]) -> str:
    with main.app.suspend():  # which does not take the terminal back after an exception
        try:
            status = subprocess.run(command, check=False).returncode
        except OSError as error:
            return f"did not start ({text.reason(error)})"
    return f"ended with status {status}" if status else ""


def attach(main: "Main", name: str) -> None:
    def find(typed: str) -> list[Choice]:
        return [Choice(path, path) for path in paths(main, typed)] or [Choice(typed or None, typed or "No files")]

    if not name or os.path.isdir(os.path.expanduser(typed_path(name))):
        start = os.path.join(name, "") if name else ""
        return main.open(Choose("Attach a text file", find, "Path", start), lambda path: attach(main, path))
    chat = main.session.chat
    chat.draft = replace(chat.draft, files=(*chat.draft.files, read_attachment(typed_path(name))))
    main.session.prepare()
    chat.save_draft()


def detach(main: "Main", name: str) -> None:
    chat = main.session.chat
    files = list(chat.draft.files)
    if not (named := [index for index, file in enumerate(files) if name in ("", file[0])]):
        raise LlmchatError(f"No file {name} is attached." if name else "No file is attached.")
    del files[named[-1]]
    chat.draft = replace(chat.draft, files=tuple(files))
    main.session.prepare()
    chat.save_draft()


def attachments(main: "Main", typed: str) -> list[str]:
    return [name for name, _ in main.session.chat.draft.files if name.startswith(typed)]


def typed_path(typed: str) -> str:
    """Terminals quote or escape the path of a file that is dropped on them."""
    if os.path.exists(os.path.expanduser(typed)):
        return typed
    if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"":
        return typed[1:-1]
    return typed if os.name == "nt" else typed.replace("\\ ", " ")


def paths(main: "Main", typed: str) -> list[str]:
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            names = [
                entry.name + os.sep * entry.is_dir()
                for entry in islice(entries, MOST_ENTRIES)
                if entry.name.casefold().startswith(start.casefold()) and (start or entry.name[0] != ".")
            ]
    except (OSError, ValueError):
        return []
    return [os.path.join(folder, name) for name in sorted(names, key=str.casefold)[:200]]
