"""Importing a file: telling whose conversations it holds, and storing those that are not here yet."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import UnionType
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import MAX_TITLE, Archive
from llmchat.core.history.readers import chatgpt, claude, lists, open_webui, own
from llmchat.core.history.readers.fields import MAX_UPLOADS, Context, JsonObject, ReadUpload, get, get_object
from llmchat.core.history.readers.json_stream import JsonStream
from llmchat.core.history.readers.sources import ImportSource, Location, UnreadableError, open_source
from llmchat.core.history.store import Store
from llmchat.core.text import one_line
from llmchat.core.values.events import Report, ignore
from llmchat.core.values.messages import Message

BATCH_SECONDS = 0.25  # of reading between two transactions, during which other windows can write
MAX_REFUSED = 1000
MAX_ERROR = 300  # characters, since an error may quote the file
KNOWN_FILES = 'It reads the exports of ChatGPT, Claude and Open WebUI, and lists of {"role", "content"} objects.'

# A field that only one program's conversations have, and the reader of those. The first that fits is taken.
READERS: list[tuple[str, type | UnionType, Callable[[JsonObject, Context], Archive]]] = [
    ("mapping", dict, chatgpt.read),
    ("chat_messages", list, claude.read),
    ("chat", dict, open_webui.read),
    ("history", dict, open_webui.read),
    *((name, list, lists.read) for name in lists.NAMES),
    ("create_time", int | float, chatgpt.read),  # an empty conversation has no mapping
]


@dataclass
class Summary:
    added: list[int] = field(default_factory=list)  # ids of conversations
    extended: list[int] = field(default_factory=list)  # those that were already stored, and got newer messages
    unchanged: list[int] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # how many of each kind could not be kept
    unused: dict[str, None] = field(default_factory=dict)  # names of the options that a file may not set
    errors: list[str] = field(default_factory=list)  # why the file broke off, and why conversations were refused

    @property
    def conversations(self) -> list[int]:
        return self.added + self.extended + self.unchanged


@dataclass(frozen=True)
class _Extras:
    """What a backup holds beside its conversations."""

    unsent: list[Message]
    system_prompts: dict[str, str]


def import_file(
    store: Store, location: Location, report: Report = ignore, read_upload: ReadUpload | None = None
) -> Summary:
    """Import a file's conversations, each whole or not at all. Raise if none can be stored.

    Without `read_upload`, the documents that an export holds beside its conversations are left out.
    """
    summary = Summary()
    name = one_line(str(location)) if isinstance(location, str | Path) else "standard input"
    batch: list[Archive | _Extras] = []
    due = time.monotonic() + BATCH_SECONDS
    for found in _read(location, summary, report, read_upload):
        batch.append(found)
        if time.monotonic() > due:
            _store(store, batch, summary)
            batch, due = [], time.monotonic() + BATCH_SECONDS
    if batch:
        _store(store, batch, summary)
    summary.left_out = +summary.left_out  # without those that were counted as 0
    if summary.errors and not summary.conversations:
        raise LlmchatError(f"Cannot import {name}: {summary.errors[0]}")
    return summary


def _read(
    location: Location, summary: Summary, report: Report, read_upload: ReadUpload | None
) -> Iterator[Archive | _Extras]:
    """Yield what a file holds. Errors go to `summary`, with the one that ended the reading first."""
    is_empty, number = True, 0
    try:
        with open_source(location) as source:
            context = Context(source, read_upload, summary.left_out)
            for number, values in enumerate(_values(source, context, report), 1):
                try:
                    if found := _read_value(values, replace(context, room=MAX_UPLOADS)):
                        is_empty = False
                        yield found
                except LlmchatError as error:
                    summary.errors.append(one_line(f"conversation {number}: {error}", MAX_ERROR))
                if len(summary.errors) >= MAX_REFUSED:
                    summary.errors.insert(1, f"the rest, after {MAX_REFUSED:,} conversations that were refused.")
                    break
    except UnreadableError:
        raise
    except LlmchatError as error:
        summary.errors.insert(0, one_line(str(error), MAX_ERROR))
    if number == 1:
        summary.errors = [error.removeprefix("conversation 1: ") for error in summary.errors]
    if is_empty and not summary.errors:
        summary.errors.append("it holds no messages.")


def _values(source: ImportSource, context: Context, report: Report) -> Iterator[Any]:
    """Yield each conversation's JSON. JSON Lines with one message on each line are gathered into a list."""
    for chunks in source.documents(report):
        stream, messages = JsonStream(chunks, _is_conversation), list[object]()
        for value in stream:
            if _is_message(value):
                messages.append(value)
                continue
            if messages:
                yield messages
                messages = []
            yield value
            stream.release()
        if messages:
            yield messages
        context.left_out["broken characters, now shown as \ufffd"] += stream.broken_characters


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or "from" in value)


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and not _is_message(value))


def _read_value(values: Any, context: Context) -> Archive | _Extras | None:
    """Read one value with the reader that its fields call for. Return None if it holds nothing to store."""
    if isinstance(values, list):
        values = {"messages": values}
    fields = values if isinstance(values, dict) else {}
    if fields.get("format") == "llmchat":
        if "conversations" in fields:
            own.version(fields)
            prompts = get_object(fields, "system_prompts")
            return _Extras(own.unsent(fields), {name: get(prompts, name, "") for name in prompts})
        archive = own.read(fields, context)
    elif "mapping" in fields and "inserted_at" in fields:
        raise LlmchatError(f"it is DeepSeek's export, which llmchat does not read. {KNOWN_FILES}")
    elif reader := next((read for name, kind, read in READERS if isinstance(fields.get(name), kind)), None):
        archive = reader(fields, context)
        if not archive.nodes:
            context.left_out["empty conversations"] += 1
            return None
    elif "conversations" in fields and fields["conversations"] is None:  # the stream has yielded them one by one
        return None
    elif "data_files" in fields:
        raise LlmchatError("it only lists the zip files of Claude's export. Download those, and import their folder.")
    else:
        raise LlmchatError(f"it is neither an export that llmchat knows nor a list of messages. {KNOWN_FILES}")
    return archive if archive.origin else replace(archive, origin=_digest(fields))


def _digest(values: JsonObject) -> str:
    """Return an id for a conversation that has none, from its whole content."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _store(store: Store, batch: list[Archive | _Extras], summary: Summary) -> None:
    with store.transaction():
        for found in batch:
            if isinstance(found, _Extras):
                store.restore_new_unsent(found.unsent)
                _restore_prompts(store, found.system_prompts)
            elif (known := store.with_origin(found.origin)) is None:
                summary.added.append(store.add(found))
                given = found.imported or found.setup
                for part in ("model", "options"):
                    summary.unused |= dict.fromkeys(name for name in given[part] if name not in found.setup[part])
            elif store.extend(known, found):
                summary.extended.append(known)
            else:
                summary.unchanged.append(known)


def _restore_prompts(store: Store, prompts: dict[str, str]) -> None:
    """Save a backup's system prompts. One whose name is taken by another text gets a number."""
    here = store.system_prompts()
    for name, text in prompts.items():
        name = one_line(name, MAX_TITLE)
        free, number = name, 1
        while here.get(free, text) != text:
            number += 1
            free = f"{name[: MAX_TITLE // 2].rstrip()} {number}".strip()
        if text:
            here[free] = text
            store.save_system_prompt(free, text)
