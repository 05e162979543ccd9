"""What was typed and not yet sent. A draft belongs to its window until that closes or dies; then any may take it up."""

import os
import time
from typing import NamedTuple

from llmchat.core.history import rows
from llmchat.core.history.database import Database
from llmchat.core.history.parts import from_columns, to_columns
from llmchat.core.values.messages import File, Image, Message

NEW_CONVERSATION = 0  # stands for the conversation that has no message yet
CLOCK_SLACK = 2.0  # seconds by which the system may misreport the start of a process


class _Seen(NamedTuple):
    """The row that this window last read or wrote."""

    row: int
    owner: str | None
    attachments: list[File | Image]


class UnsentMessages:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._owner = f"{os.getpid()} {time.time()} {os.urandom(4).hex()}"
        self._seen: dict[int, _Seen] = {}
        self._has_written = False

    def read(self, conversation: int) -> Message:
        """Return this window's draft, or else the newest that no running window owns."""
        query = "SELECT id, owner FROM drafts WHERE conversation = ? ORDER BY owner IS ? DESC, id DESC"
        with self._database.reading():
            for row, owner in self._database.rows(query, (conversation, self._owner)):
                if owner in (None, self._owner) or not _is_running(owner):
                    (message,) = self._messages("id", row)
                    self._seen[conversation] = _Seen(row, owner, message.attachments)
                    return message
        self._seen.pop(conversation, None)
        return Message("user")

    def save(self, conversation: int, message: Message) -> None:
        """Save this window's draft. This runs as the user types, so attachments are written only when they change."""
        seen = self._seen.get(conversation, _Seen(0, None, []))
        with self._database.writing() as db:
            exists = db.execute("SELECT 1 FROM conversations WHERE id = ?", [conversation]).fetchone()
            if not exists and conversation != NEW_CONVERSATION:  # it was deleted, and must leave nothing behind
                return
            mine = "FROM drafts WHERE id = ? AND owner IS ?"
            still_there = db.execute(f"SELECT 1 {mine}", (seen.row, seen.owner)).fetchone()
            if still_there and seen.attachments == message.attachments and message.parts:
                row = seen.row
                rows.update(db, "drafts", row, content=message.text, owner=self._owner)
            else:
                db.execute(f"DELETE {mine}", (seen.row, seen.owner))
                row = self.add(conversation, message, self._owner) if message.parts else 0
        self._seen[conversation] = _Seen(row, self._owner, message.attachments)
        self._has_written = True

    def add(self, conversation: int, message: Message, owner: str | None = None) -> int:
        with self._database.writing() as db:
            row = rows.insert(db, "drafts", conversation=conversation, content=message.text, owner=owner)
            if message.attachments:
                columns = to_columns(Message("user", tuple(message.attachments)))
                rows.insert(db, "draft_attachments", draft=row, parts=columns["parts"], pictures=columns["pictures"])
        return row

    def add_missing(self, conversation: int, messages: list[Message]) -> None:
        here = set(self.of_all_windows(conversation))
        for message in messages:
            if message not in here:
                self.add(conversation, message)

    def of_all_windows(self, conversation: int) -> list[Message]:
        return self._messages("conversation", conversation)

    def release(self) -> None:
        if self._has_written:
            self._database.rows("UPDATE drafts SET owner = NULL WHERE owner = ?", [self._owner])

    def _messages(self, column: str, value: int) -> list[Message]:
        query = "SELECT content, parts, pictures FROM drafts LEFT JOIN draft_attachments ON draft = id"
        found = self._database.rows(f"{query} WHERE {column} = ? ORDER BY id", [value])
        with self._database.decoding("a draft"):
            return [Message.of("user", text, *from_columns("user", "", *attached).parts) for text, *attached in found]


def _is_running(owner: str) -> bool:
    """Return whether a draft's window is still open. A process that started later merely reuses its id."""
    import psutil

    try:
        pid, opened, _ = owner.split()
        process = psutil.Process(int(pid))
        return process.create_time() <= float(opened) + CLOCK_SLACK and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False
