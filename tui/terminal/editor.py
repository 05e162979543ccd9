"""Writing in the user's own editor."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from textual.app import App, SuspendNotSupported

from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import run_in_thread, wait_for
from llmchat.core.text import read_text, reason

# It waits until its input is closed, which also happens when the app is killed.
_REMOVER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class ExternalEditor:
    """Runs the editor. A file that cannot be read back opens again the next time, so an edit is never lost."""

    def __init__(self, while_open: Callable[[], object]) -> None:
        """The editor blocks the app's event loop, so `while_open` is called again and again in its place."""
        self._while_open = while_open
        self._unread: tuple[str, Path] | None = None  # the text that went out, and the file that did not come back
        self._removers: list[subprocess.Popen[bytes]] = []

    def edit(self, app: App[None], text: str, *, secret: bool) -> str:
        """Return the text as edited. A `secret` text's file does not outlast the app, however that ends."""
        setting = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
        try:
            command = _command(setting)
            again = self._unread if self._unread and self._unread[0] == text and self._unread[1].exists() else None
            path = again[1] if again else self._new_file(text, secret)
            problem = _run(app, [*command, str(path)], self._while_open)
        except (OSError, ValueError, SuspendNotSupported) as error:
            raise LlmchatError(f"Cannot run the editor {setting}: {reason(error)}.") from None
        if problem:
            if not again:
                shutil.rmtree(path.parent, ignore_errors=True)
            raise LlmchatError(f"{Path(command[0]).name} {problem}, so the message is as it was.")
        try:
            edited = read_text(path).removesuffix("\n")
        except LlmchatError as error:
            self._unread = text, path
            raise LlmchatError(*error.args, " Ctrl+G opens it again.") from None
        shutil.rmtree(path.parent, ignore_errors=True)
        return edited

    def close(self) -> None:
        while self._removers:
            self._removers.pop().communicate()

    def _new_file(self, text: str, secret: bool) -> Path:
        folder = tempfile.mkdtemp(prefix="llmchat-")
        if secret:
            command = [sys.executable, "-I", "-c", _REMOVER, folder]
            # It must outlive the terminal: in a session of its own on Unix, and with its own console on Windows.
            console = getattr(subprocess, "CREATE_NO_WINDOW", 0)
            remover = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, creationflags=console)
            self._removers.append(remover)
        path = Path(folder, "message.md")
        path.write_text(text, encoding="utf-8")
        return path


def _run(app: App[None], command: list[str], while_open: Callable[[], object]) -> str:
    """Run the editor with the app suspended, and return what went wrong, if anything."""
    with app.suspend():  # which does not take the terminal back after an exception
        try:
            status = wait_for(run_in_thread(subprocess.Popen(command).wait, "llmchat-editor"), while_open)
        except OSError as error:
            return f"did not start ({reason(error)})"
    return f"ended with status {status}" if status else ""


def _command(setting: str) -> list[str]:
    import shlex  # the app does not wait for it at its start

    program, *arguments = [setting] if shutil.which(setting) else shlex.split(setting, posix=os.name != "nt")
    if not (found := shutil.which(program.strip('"'))):
        raise LlmchatError(f"There is no editor {program}. Set EDITOR to one that is installed.")
    return [found, *arguments]
