"""Copying. The terminal's own way reaches across SSH but is often turned off, so the system's is used as well."""

import os
import subprocess
import threading
from contextlib import suppress

from textual.app import App


def copy(app: App[None], text: str) -> None:
    app.copy_to_clipboard(text)
    if not app.is_headless:
        threading.Thread(target=_to_system, args=(text,), daemon=True).start()


def _to_system(text: str) -> None:
    import pyperclip

    if os.environ.get("TMUX"):
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["tmux", "load-buffer", "-w", "-"], input=text.encode(), capture_output=True, timeout=5)
    with suppress(pyperclip.PyperclipException, OSError):
        pyperclip.copy(text)
