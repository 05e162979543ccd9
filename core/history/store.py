"""The saved conversations. Every call is one transaction, so whatever has returned survives a crash."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from llmchat.core.base.errors import LlmchatError, UsageError
from llmchat.core.base.folders import data_folder
from llmchat.core.base.messages import Message
from llmchat.core.base.settings import anchored
from llmchat.core.base.text import detach, one_line
from llmchat.core.engine import resume
from llmchat.core.history import search
from llmchat.core.history.conversation import (
    Archive,
    Conversation,
    Node,
    Reply,
    Setup,
    active_branch,
    setup_from_json,
    setup_to_json,
    title_from,
)
from llmchat.core.history.database import Database

QUICK_SCRUB = 16 * 2**20  # a store up to this size is rewritten without a pause that anyone would notice
MAX_TITLE = 200

_NODES = "SELECT id, parent, role, content, created, active, record FROM messages WHERE conversation = ? ORDER BY id"


class Store:
    """Used by one thread. Any number of processes may have the same store open."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._database = Database(path)
        self._draft_ids: dict[int | None, int] = {}

    @classmethod
    def open(cls) -> Self:
        return cls(data_folder() / "history.db")

    @classmethod
    def temporary(cls) -> Self:
        """A store that writes no file."""
        return cls(None)

    def close(self) -> None:
        """Also finishes wiping what was deleted, here or in an instance that was killed."""
        self._wipe()
        self._database.close()
        self.path = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Conversations

    def create(self, setup: Setup, title: str = "") -> int:
        """Without a title, the first message gives one."""
        now = time.time()
        return self.add(Archive(Conversation(0, title, now, now), _portable(setup), []))

    def conversation(self, conversation: int | None = None) -> Conversation:
        """That one, or the newest."""
        if conversation is not None:
            return Conversation(*self._columns(conversation, "id, title, created, updated"))
        for newest in self.conversations(limit=1):
            return newest
        raise LlmchatError("No conversation is saved yet. Start one with `llmchat`.")

    def conversations(self, limit: int = -1, offset: int = 0) -> list[Conversation]:
        """Newest first."""
        query = "SELECT id, title, created, updated FROM conversations ORDER BY updated DESC, id DESC LIMIT ? OFFSET ?"
        return [Conversation(*row) for row in self._database.rows(query, (limit, offset))]

    def search(self, query: str, limit: int = 50) -> list[search.Hit]:
        return search.find(self._database, query, limit)

    def setup(self, conversation: int) -> Setup:
        (text,) = self._columns(conversation, "setup")
        with self._intact(conversation):
            return setup_from_json(json.loads(text))

    def configure(self, conversation: int, setup: Setup) -> None:
        with self._database.writing() as db:
            if setup != self.setup(conversation):
                values = (json.dumps(_portable(setup)), conversation)
                db.execute("UPDATE conversations SET setup = ?, imported = NULL WHERE id = ?", values)

    def rename(self, conversation: int, title: str) -> None:
        title = one_line(title, MAX_TITLE)
        with self._database.writing() as db:
            self.conversation(conversation)
            db.execute("UPDATE conversations SET title = ? WHERE id = ?", (title, conversation))
            search.index(db, conversation, 0, title)

    def delete(self, conversation: int) -> Archive:
        """Remove it from the disk. The result is the only copy left, and `undelete` takes it."""
        with self._database.writing() as db:
            archive = self.archive(conversation)
            db.execute("DELETE FROM conversations WHERE id = ?", [conversation])
            db.execute("DELETE FROM drafts WHERE conversation = ?", [conversation])
            search.forget(db, conversation)
            db.execute("INSERT INTO scrub_due DEFAULT VALUES")
        self._wipe(up_to=QUICK_SCRUB)
        return archive

    def undelete(self, archive: Archive) -> int:
        """Bring it back with the ids that it had."""
        return self.add(archive, same_ids=True)

    def archive(self, conversation: int) -> Archive:
        setup, (record,) = setup_to_json(self.setup(conversation)), self._columns(conversation, "imported")
        with self._intact(conversation):
            imported = record and setup_to_json(setup_from_json(json.loads(record)))
        nodes = [Node(*row) for row in self._database.rows(_NODES, [conversation])]
        drafts = "\n\n".join(text for _, text in self._drafts(conversation))
        return Archive(self.conversation(conversation), setup, nodes, drafts, imported)

    def add(self, archive: Archive, *, same_ids: bool = False) -> int:
        """Store a whole conversation, and return its id."""
        head, imported = archive.conversation, archive.imported and json.dumps(archive.imported)
        with self._database.writing():
            conversation = self._insert(
                "conversations (id, title, created, updated, setup, imported)",
                (head.id if same_ids else None, "", head.created, head.updated, json.dumps(archive.setup), imported),
            )
            self.rename(conversation, head.title)
            ids: dict[int | None, int | None] = {None: None}
            for node in archive.nodes:
                ids[node.id] = self._add_node(conversation, node._replace(parent=ids[node.parent]), same_ids)
            self.save_draft(conversation, archive.draft)
        return conversation

    # Messages

    def branch(self, conversation: int) -> list[Node]:
        """The messages that are shown, first to last."""
        self.conversation(conversation)
        return active_branch(self._database.rows(_NODES, [conversation]))

    def append(self, conversation: int, parent: int | None, message: Message, reply: Reply | None = None) -> int:
        """Add a message, which becomes the end of the active branch. A parent's second child starts a branch."""
        node = Node(0, parent, message.role, message.content, time.time(), False, _record(reply))
        with self._database.writing() as db:
            if not self.conversation(conversation).title and message.role == "user":
                self.rename(conversation, title_from(message.content))
            if parent is not None and self._owner(parent) != conversation:
                raise ValueError(f"message {parent} is not in conversation {conversation}")
            added = self._add_node(conversation, node)
            self.select(added)
            db.execute("UPDATE conversations SET updated = ? WHERE id = ?", (node.created, conversation))
        return added

    def update(self, message: int, content: str, reply: Reply | None = None) -> None:
        """Save a reply as it grows, and with its record when it ends."""
        with self._database.writing() as db:
            search.index(db, self._owner(message), message, content)
            query = "UPDATE messages SET content = ?, record = coalesce(?, record) WHERE id = ?"
            db.execute(query, (content, _record(reply), message))

    def retract(self, message: int) -> None:
        """Take back a message that nothing follows, such as a reply that failed before its first word."""
        with self._database.writing() as db:
            conversation = self._owner(message)
            family = "SELECT max(id) FROM messages WHERE conversation = ? AND parent IS ?"
            if db.execute(family, (conversation, message)).fetchone()[0]:
                return
            parent, active = db.execute("SELECT parent, active FROM messages WHERE id = ?", [message]).fetchone()
            db.execute("DELETE FROM messages WHERE id = ?", [message])
            search.forget(db, conversation, message)
            if active:
                db.execute(f"UPDATE messages SET active = 1 WHERE id = ({family})", (conversation, parent))

    def select(self, message: int) -> None:
        """Make the active branch run through this message. Below it, the branch is as it was last seen."""
        with self._database.writing() as db:
            conversation = self._owner(message)
            turns = db.execute(
                """WITH RECURSIVE path (id, parent, active) AS (
                    SELECT id, parent, active FROM messages WHERE id = ?
                    UNION ALL SELECT m.id, m.parent, m.active FROM messages m JOIN path ON m.id = path.parent
                ) SELECT id, ?, parent FROM path WHERE NOT active""",
                (message, conversation),
            ).fetchall()
            db.executemany("UPDATE messages SET active = (id = ?) WHERE conversation = ? AND parent IS ?", turns)

    # What the app remembers

    def draft(self, conversation: int | None) -> str:
        """The newest one. None is the new conversation that has no message yet."""
        self._draft_ids[conversation], text = (self._drafts(conversation) or [(0, "")])[-1]
        return text

    def save_draft(self, conversation: int | None, text: str) -> None:
        """It replaces only the draft that this store last read or wrote, never what another window typed since."""
        with self._database.writing() as db:
            db.execute("DELETE FROM drafts WHERE id = ?", [self._draft_ids.get(conversation)])
            wanted = text and (conversation is None or self._exists(conversation))
            saved = self._insert("drafts (conversation, content)", (conversation or 0, text)) if wanted else 0
        self._draft_ids[conversation] = saved

    def recent_prompts(self, limit: int = 200) -> list[str]:
        """What the user typed, newest first, each once and without its attachments."""
        rows = self._database.rows("SELECT content FROM messages WHERE role = 'user' ORDER BY id DESC LIMIT ?", [limit])
        return list(dict.fromkeys(typed for (content,) in rows if (typed := detach(content)[1])))

    def system_prompts(self) -> dict[str, str]:
        return dict(self._database.rows("SELECT name, content FROM system_prompts ORDER BY name COLLATE NOCASE"))

    def save_system_prompt(self, name: str, text: str) -> None:
        """An empty text removes the name."""
        with self._database.writing() as db:
            db.execute("REPLACE INTO system_prompts VALUES (?, ?)", (one_line(name, MAX_TITLE), text))
            db.execute("DELETE FROM system_prompts WHERE content = ''")

    def preferences(self) -> dict[str, str]:
        """What was chosen in the app, such as its theme."""
        return dict(self._database.rows("SELECT name, value FROM preferences"))

    def save_preference(self, name: str, value: str) -> None:
        with self._database.writing() as db:
            db.execute("REPLACE INTO preferences VALUES (?, ?)", (name, value))

    def _wipe(self, up_to: float = math.inf) -> None:
        """Remove what deleted conversations left. If that fails, as on a full disk, it stays due."""
        if self.path:
            with suppress(LlmchatError):
                resume.sweep(self.path.parent, self._exists)
                if self._database.size <= up_to:
                    self._database.scrub()

    def _drafts(self, conversation: int | None) -> list[tuple[int, str]]:
        query = "SELECT id, content FROM drafts WHERE conversation = ? ORDER BY id"
        return self._database.rows(query, [conversation or 0])

    def _exists(self, conversation: int) -> bool:
        return bool(self._database.rows("SELECT 1 FROM conversations WHERE id = ?", [conversation]))

    def _columns(self, conversation: int, names: str) -> Any:
        if 0 < conversation < 2**63:
            for row in self._database.rows(f"SELECT {names} FROM conversations WHERE id = ?", [conversation]):
                return row
        raise LlmchatError(f"There is no conversation {conversation}. `llmchat list` shows those that are saved.")

    @contextmanager
    def _intact(self, conversation: int) -> Iterator[None]:
        """SQLite notices damage to its own structure, but not inside our JSON."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, UsageError):
            raise self._database.damaged(f"conversation {conversation}") from None

    def _owner(self, message: int) -> int:
        for (conversation,) in self._database.rows("SELECT conversation FROM messages WHERE id = ?", [message]):
            return int(conversation)
        raise LlmchatError("This conversation was deleted in another window. Start a new one.")

    def _insert(self, table: str, values: tuple[object, ...]) -> int:
        with self._database.writing() as db:
            return db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values).lastrowid or 0

    def _add_node(self, conversation: int, node: Node, same_id: bool = False) -> int:
        with self._database.writing() as db:
            added = self._insert(
                "messages (conversation, id, parent, role, content, created, active, record)",
                (conversation, node.id if same_id else None, *node[1:7]),
            )
            search.index(db, conversation, added, node.content)
        return added


def _record(reply: Reply | None) -> str | None:
    return json.dumps(vars(reply), separators=(",", ":")) if reply else None


def _portable(setup: Setup) -> dict[str, Any]:
    """So that the conversation finds its files again from another working directory."""
    values = setup_to_json(setup)
    return values | {key: anchored(values[key], Path()) for key in ("model", "options")}
