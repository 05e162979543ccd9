"""Copying. The terminal's own way reaches across SSH but is often turned off, so the system's is used as well."""

import os
import subprocess
from contextlib import suppress

from textual.app import App

from llmchat.core.system.threads import run_in_thread

TMUX_PATIENCE = 5  # seconds


def copy(app: App[None], text: str) -> None:
    app.copy_to_clipboard(text)
    if not app.is_headless:
        run_in_thread(lambda: _to_system(text), "llmchat-clipboard")


def _to_system(text: str) -> None:
    import pyperclip

    if os.environ.get("TMUX"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["tmux", "load-buffer", "-w", "-"]
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=TMUX_PATIENCE)
    with suppress(pyperclip.PyperclipException, OSError):
        pyperclip.copy(text)
