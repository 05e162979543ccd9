"""Exporting a conversation as Markdown, text, JSON or HTML, and all conversations as a backup."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from llmchat.core.errors import LlmchatError
from llmchat.core.history import destination
from llmchat.core.history.conversation import Archive
from llmchat.core.history.database import DamageError
from llmchat.core.history.destination import ExistsError as ExistsError
from llmchat.core.history.store import Store
from llmchat.core.history.writers import json_export, text_export
from llmchat.core.history.writers.printout import printout
from llmchat.core.text import one_line

FORMATS = ("md", "txt", "json", "html")

_OTHER_ENDINGS = {"markdown": "md", "htm": "html"}
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\w")
_MOST_NAMED = 10  # damaged conversations in one message


class PartlyReadError(LlmchatError):
    def __init__(self, conversations: list[int]) -> None:
        named = ", ".join(map(str, conversations[:_MOST_NAMED]))
        problem = f"The store is damaged in conversation {named}." if named else "The store is damaged."
        super().__init__(f"{problem} What could be read was exported; compare it with your last backup.")


def render(archive: Archive, kind: str) -> str:
    """Return the export as text. JSON holds every branch; the other formats show the active one."""
    match kind:
        case "json":
            return json_export.render(archive)
        case "txt":
            return text_export.render(printout(archive))
        case "md":
            from llmchat.core.history.writers import markdown_export

            return markdown_export.render(printout(archive))
        case "html":
            from llmchat.core.history.writers import html_export

            return html_export.render(printout(archive))
    raise LlmchatError(f"There is no export format {kind!r}. Use one of {', '.join(FORMATS)}.")


def format_of(path: str | Path, default: str = "md") -> str:
    """Return the format that a file's ending names, or `default` if it has no ending."""
    ending = Path(path).suffix.lower().removeprefix(".") or default
    if (kind := _OTHER_ENDINGS.get(ending, ending)) not in FORMATS:
        endings = ", ".join(f".{known}" for known in FORMATS)
        raise LlmchatError(f"There is no export format for .{one_line(ending, 40)} files. Use one of {endings}.")
    return kind


def write(archive: Archive, path: str | Path, kind: str | None = None, *, force: bool = False) -> None:
    """Export to a file, whose ending gives the default `kind`. Raise `ExistsError` if it exists, unless forced."""
    document = _salvaged(archive, kind or format_of(path))
    with destination.opened(path, force) as file:
        file.write(document)
    _report_damage(archive)


def send(archive: Archive, stream: BinaryIO, kind: str) -> None:
    stream.write(_salvaged(archive, kind))
    _report_damage(archive)


def write_backup(store: Store, path: str | Path, *, force: bool = False) -> None:
    """Back up to a file. What can be read of a damaged store is written, but replaces no earlier backup."""
    replaces = force and os.path.isfile(os.path.expanduser(path))
    with destination.opened(path, force) as file:
        problem = _back_up(store, file)
        if problem and replaces:
            raise LlmchatError(f"The store is damaged, so {one_line(str(path))} was not replaced. Give another name.")
    if problem:
        raise problem


def send_backup(store: Store, stream: BinaryIO) -> None:
    if problem := _back_up(store, stream):
        raise problem


def _back_up(store: Store, stream: BinaryIO) -> PartlyReadError | None:
    """Write a snapshot of the whole store, and return the error to raise if parts of it were damaged."""
    damaged: list[int] = []

    def archives() -> Iterator[Archive]:
        for conversation in store.ids():
            try:
                archive = store.archive(conversation)
                if archive.damaged:
                    _salvaged(archive, "json")  # raises if it is too damaged to write
                    damaged.append(conversation)
                yield archive
            except DamageError:
                damaged.append(conversation)

    with store.snapshot():
        for piece in json_export.backup(archives(), store.new_unsent(), store.system_prompts()):
            stream.write(piece.encode())
        return PartlyReadError(damaged) if damaged or not store.is_intact() else None


def _report_damage(archive: Archive) -> None:
    if archive.damaged:
        raise PartlyReadError([archive.conversation.id])


def _salvaged(archive: Archive, kind: str) -> bytes:
    try:
        return render(archive, kind).encode()
    except Exception:
        if archive.damaged:  # any of its values may then have the wrong type
            raise DamageError(f"Conversation {archive.conversation.id}", "it cannot be read") from None
        raise


def file_name(title: str, kind: str) -> str:
    """Return a file name that is valid on every system, whatever the title holds."""
    stem = "-".join(re.findall(r"\w+", title.lower()))[:50].strip("-") or "conversation"
    return f"{'chat-' if _WINDOWS_DEVICE.fullmatch(stem) else ''}{stem}.{kind}"
