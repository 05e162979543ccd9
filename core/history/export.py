"""A conversation as a file: Markdown, plain text, JSON or one HTML page."""

import os
import re
from pathlib import Path

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.files import replacing
from llmchat.core.base.text import one_line, reason
from llmchat.core.history import json_export
from llmchat.core.history.conversation import Archive
from llmchat.core.history.transcript import transcript

FORMATS = ("md", "txt", "json", "html")

_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\w")


def render(archive: Archive, kind: str) -> str:
    """JSON holds everything; the others show the active branch."""
    match kind:
        case "json":
            return json_export.render(archive)
        case "txt":
            page = transcript(archive)
            turns = [f"[{turn.label}]\n{turn.text}" + f"\n({turn.note})" * bool(turn.note) for turn in page.turns]
            return "\n\n".join([f"{page.title}\n{page.date}", *turns]) + "\n"
        case "md":
            from llmchat.core.history import markdown_export

            return markdown_export.render(transcript(archive))
        case "html":
            from llmchat.core.history import html_export

            return html_export.render(transcript(archive))
    raise LlmchatError(f"There is no export format {kind!r}. Use one of {', '.join(FORMATS)}.")


def write(archive: Archive, kind: str, path: str | Path) -> None:
    """A file that was there stays whole if the disk fills up."""
    data = render(archive, kind).encode()
    target = os.path.expanduser(path)
    try:
        is_device = os.path.exists(target) and not os.path.isfile(target)
        with open(target, "wb") if is_device else replacing(Path(os.path.realpath(target))) as file:
            file.write(data)
    except (OSError, ValueError) as error:
        raise LlmchatError(f"Cannot write {one_line(str(path))}: {reason(error)}.") from None


def file_name(title: str, kind: str) -> str:
    """A name that is plain on every system, whatever the title holds."""
    stem = "-".join(re.findall(r"\w+", title.lower()))[:50].strip("-") or "conversation"
    return f"{'chat-' if _WINDOWS_DEVICE.fullmatch(stem) else ''}{stem}.{kind}"
