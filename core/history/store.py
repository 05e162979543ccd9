"""The saved conversations. Every call is one transaction, so whatever has returned survives a crash."""

import json
import math
import os
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from llmchat.core.embedding.vector_cache import VectorCache
from llmchat.core.engine import resume
from llmchat.core.errors import LlmchatError
from llmchat.core.history import integrity, nodes, rows, search, search_index
from llmchat.core.history.conversation import (
    CONVERSATION_COLUMNS,
    MAX_TITLE,
    Archive,
    Conversation,
    Node,
    ReplyRecord,
    Setup,
    setup_from_json,
    setup_to_json,
    title_from,
)
from llmchat.core.history.database import Database, store_path
from llmchat.core.history.unsent import NEW_CONVERSATION, UnsentMessages
from llmchat.core.text import one_line
from llmchat.core.values.messages import Message

QUICK_SCRUB = 16 * 2**20  # a store up to this size is rewritten in about a tenth of a second


class Store:
    """The saved conversations, for one thread. Any number of processes may have the same store open."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._database = Database(path)
        self._unsent = UnsentMessages(self._database)
        self.set_lock_timeout = self._database.set_lock_timeout

    @classmethod
    def open(cls) -> Self:
        return cls(store_path())

    @classmethod
    def temporary(cls) -> Self:
        """Open a store that writes no file."""
        return cls(None)

    def close(self) -> None:
        """Close the store, after wiping what was deleted here or in an instance that was killed."""
        with suppress(LlmchatError):  # the drafts are free anyway once this process has ended
            self._unsent.release()
        self._wipe()
        self._database.close()
        self.path = None

    @property
    def size(self) -> int:
        """In bytes."""
        return self._database.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Conversations

    def create(self, setup: Setup, title: str = "") -> int:
        """Create a conversation and return its id. Without a title, the first message gives one."""
        now = time.time()
        return self.add(Archive(Conversation(0, title, now, now), _portable(setup), [], origin=os.urandom(16).hex()))

    def conversation(self, conversation: int | None = None) -> Conversation:
        """Return the conversation with this id, or the newest."""
        if conversation is not None:
            return self._heads([self._columns(conversation, CONVERSATION_COLUMNS)])[0]
        query = f"SELECT {CONVERSATION_COLUMNS} FROM conversations ORDER BY updated DESC, id DESC LIMIT 1"
        if not (newest := self._database.rows(query)):
            raise LlmchatError("No conversation is saved yet. Start one with `llmchat`.")
        return self._heads(newest)[0]

    def conversations(self, limit: int = -1, offset: int = 0) -> list[Conversation]:
        """Return the pinned conversations and then the others, newest first."""
        query = f"SELECT {CONVERSATION_COLUMNS} FROM conversations ORDER BY pinned DESC, updated DESC, id DESC"
        return self._heads(self._database.rows(f"{query} LIMIT ? OFFSET ?", (limit, offset)))

    def projects(self) -> dict[int, str]:
        """Return the project of each conversation that was started in one."""
        project = "json_extract(setup, '$.options.project')"
        query = f"SELECT id, {project} FROM conversations WHERE instr(setup, '\"project\"') AND json_valid(setup)"
        return {id: one_line(name) for id, name in self._database.rows(query) if isinstance(name, str)}

    def search(self, query: str, limit: int = 50) -> list[search.Hit]:
        return search.find(self._database, query, limit)

    def setup(self, conversation: int) -> Setup:
        (text,) = self._columns(conversation, "setup")
        with self._database.decoding(f"conversation {conversation}"):
            return setup_from_json(json.loads(text))

    def configure(self, conversation: int, setup: Setup) -> None:
        with self._database.writing() as db:
            if setup != self.setup(conversation):
                rows.update(db, "conversations", conversation, setup=json.dumps(_portable(setup)), imported=None)

    def rename(self, conversation: int, title: str) -> None:
        title = one_line(title, MAX_TITLE)
        with self._database.writing() as db:
            self.conversation(conversation)
            rows.update(db, "conversations", conversation, title=title)
            search_index.index(db, conversation, search_index.TITLE, title)

    def pin(self, conversation: int, pinned: bool) -> None:
        with self._database.writing() as db:
            self.conversation(conversation)
            rows.update(db, "conversations", conversation, pinned=pinned)

    def delete(self, conversation: int, *, scrub_up_to: int | None = None) -> Archive:
        """Remove a conversation from the disk, and return the only copy left, which `undelete` takes.

        In a store of more than `scrub_up_to` bytes, or `QUICK_SCRUB`, its traces stay until any connection closes.
        """
        with self._database.writing():
            archive = self.archive(conversation)
            self._remove(conversation)
        self._wipe(up_to=scrub_up_to or QUICK_SCRUB)
        return archive

    def discard_if_empty(self, conversation: int) -> bool:
        """Remove a conversation that has no message and no draft in any window. Return whether it is gone."""
        with self._database.writing() as db:
            for table in ("messages", "drafts"):
                if db.execute(f"SELECT 1 FROM {table} WHERE conversation = ?", [conversation]).fetchone():
                    return False
            self._remove(conversation)
        return True

    def undelete(self, archive: Archive) -> int:
        """Bring a deleted conversation back with the ids that it had."""
        return self.add(archive, same_ids=True)

    def archive(self, conversation: int) -> Archive:
        with self._database.reading() as db, self._database.decoding(f"conversation {conversation}"):
            self.setup(conversation)  # raises if the setup cannot be read
            setup, imported, origin = self._columns(conversation, "setup, imported, origin")
            head, tree = self.conversation(conversation), nodes.read_all(db, conversation)
            unsent, damaged = self._unsent.of_all_windows(conversation), not integrity.is_whole(db, conversation, tree)
            as_imported = json.loads(imported) if imported else None
            return Archive(head, json.loads(setup), tree, unsent, as_imported, origin, damaged)

    def add(self, archive: Archive, *, same_ids: bool = False) -> int:
        """Store a whole conversation, and return its id."""
        head = archive.conversation
        columns = vars(head) | {
            "id": head.id if same_ids else None,
            "setup": json.dumps(archive.setup),
            "imported": json.dumps(archive.imported) if archive.imported else None,
            "origin": archive.origin,
            "size": len(archive.nodes),
        }
        with self._database.writing() as db:
            conversation = rows.insert(db, "conversations", **columns)
            self.rename(conversation, head.title)
            nodes.graft(db, conversation, archive.nodes, same_ids)
            for message in archive.unsent:
                self._unsent.add(conversation, message)
        return conversation

    # Messages

    def branch(self, conversation: int) -> list[Node]:
        """Return the messages that are shown, first to last."""
        with self._database.reading() as db, self._database.decoding(f"conversation {conversation}"):
            self._columns(conversation, "id")
            return nodes.read_branch(db, conversation)

    def append(self, conversation: int, parent: int | None, message: Message, reply: ReplyRecord | None = None) -> int:
        """Add a message, which becomes the end of the active branch. A parent's second child starts a branch."""
        node = Node(0, parent, message, time.time(), False, reply.to_json() if reply else None)
        with self._database.writing() as db:
            title, size = self._columns(conversation, "title, size")
            if not title and message.role == "user":
                self.rename(conversation, title_from(message))
            if parent is not None and nodes.owner(db, parent) != conversation:
                raise ValueError(f"message {parent} is not in conversation {conversation}")
            added = nodes.insert(db, conversation, node)
            nodes.select(db, added)
            rows.update(db, "conversations", conversation, updated=node.created, size=size + 1)
        return added

    def update(self, node: int, message: Message, reply: ReplyRecord | None = None) -> None:
        """Save a reply as it grows, and with its record when it ends."""
        with self._database.writing() as db:
            nodes.update(db, node, message, reply)

    def retract(self, message: int) -> None:
        """Take back a message, such as a reply that failed before its first word. One that another follows stays."""
        with self._database.writing() as db:
            conversation = nodes.owner(db, message)
            if nodes.remove_leaf(db, conversation, message):
                (size,) = self._columns(conversation, "size")
                rows.update(db, "conversations", conversation, size=size - 1)

    def select(self, message: int) -> None:
        """Make the active branch run through this message. Below it, the branch is as it was last seen."""
        with self._database.writing() as db:
            nodes.select(db, message)

    # What the app remembers

    def unsent(self, conversation: int | None) -> Message:
        """Return this window's draft, or one that a closed window left. None means the new conversation."""
        return self._unsent.read(conversation or NEW_CONVERSATION)

    def save_unsent(self, conversation: int | None, message: Message) -> None:
        """Replace the draft that this window last read or wrote. A message without parts removes it."""
        self._unsent.save(conversation or NEW_CONVERSATION, message)

    def recent_prompts(self, limit: int = 200) -> list[str]:
        """Return the texts that the user sent, newest first, each once."""
        query = "SELECT content FROM messages WHERE role = 'user' ORDER BY id DESC LIMIT ?"
        return list(dict.fromkeys(typed for (typed,) in self._database.rows(query, [limit]) if typed))

    def system_prompts(self) -> dict[str, str]:
        return dict(self._database.rows("SELECT name, content FROM system_prompts ORDER BY name COLLATE NOCASE"))

    def save_system_prompt(self, name: str, text: str) -> None:
        """Save a system prompt under a name. An empty text removes the name."""
        name = one_line(name, MAX_TITLE)
        with self._database.writing() as db:
            db.execute("DELETE FROM system_prompts WHERE name = ?", [name])
            if text:
                rows.insert(db, "system_prompts", name=name, content=text)

    def preferences(self) -> dict[str, str]:
        """Return what was chosen in the app, such as its theme."""
        return dict(self._database.rows("SELECT name, value FROM preferences"))

    def save_preference(self, name: str, value: str) -> None:
        with self._database.writing() as db:
            db.execute("REPLACE INTO preferences VALUES (?, ?)", (name, value))

    # For backups and imports

    def snapshot(self) -> AbstractContextManager[object]:
        """Return a context in which every call sees the same state of the store."""
        return self._database.reading()

    def transaction(self) -> AbstractContextManager[object]:
        """Return a context whose calls are all saved, or none."""
        return self._database.writing()

    def with_origin(self, origin: str | None) -> int | None:
        return self._database.rows("SELECT min(id) FROM conversations WHERE origin = ?", [origin])[0][0] or None

    def extend(self, conversation: int, archive: Archive) -> bool:
        """Add the messages that a later copy has. Tools must then be allowed anew, as a file's text is in the chat."""
        with self._database.writing() as db, self._database.decoding(f"conversation {conversation}"):
            if added := nodes.graft(db, conversation, archive.nodes):
                size, updated = self._columns(conversation, "size, updated")
                updated = max(updated, archive.conversation.updated)
                rows.update(db, "conversations", conversation, size=size + added, updated=updated)
                if (setup := self.setup(conversation)).allowed_tools:
                    self.configure(conversation, replace(setup, allowed_tools=()))
        return added > 0

    def ids(self) -> list[int]:
        return [row for (row,) in self._database.rows("SELECT id FROM conversations NOT INDEXED ORDER BY id")]

    def new_unsent(self) -> list[Message]:
        """Return every window's draft of a first message."""
        return self._unsent.of_all_windows(NEW_CONVERSATION)

    def restore_new_unsent(self, unsent: list[Message]) -> None:
        self._unsent.add_missing(NEW_CONVERSATION, unsent)

    def is_intact(self) -> bool:
        """Check what `archive` cannot: that no conversation is lost, and that drafts and prompts are as stored."""
        with self._database.reading() as db:
            return integrity.is_rest_whole(db)

    def _heads(self, found: list[Any]) -> list[Conversation]:
        with self._database.decoding("the list of conversations"):
            return list(map(Conversation.from_row, found))

    def _wipe(self, up_to: float = math.inf) -> None:
        """Remove what deleted conversations left. If that fails, as on a full disk, it stays due."""
        if self.path and not self._database.obstacle:
            with suppress(LlmchatError):
                resume.sweep(self.path.parent, self._exists)
                VectorCache(self.path.parent).sweep(self._exists)
                if self._database.size <= up_to:
                    self._database.scrub()

    def _remove(self, conversation: int) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM conversations WHERE id = ?", [conversation])
            db.execute("DELETE FROM drafts WHERE conversation = ?", [conversation])
            search_index.forget(db, conversation)
            db.execute("INSERT INTO scrub_due DEFAULT VALUES")

    def _exists(self, conversation: int) -> bool:
        return bool(self._database.rows("SELECT 1 FROM conversations WHERE id = ?", [conversation]))

    def _columns(self, conversation: int, names: str) -> Any:
        query = f"SELECT {names} FROM conversations WHERE id = ?"
        if 0 < conversation < 2**63 and (found := self._database.rows(query, [conversation])):
            return found[0]
        raise LlmchatError(f"There is no conversation {conversation}. `llmchat list` shows those that are saved.")


def _portable(setup: Setup) -> dict[str, Any]:
    """Return a setup's JSON with absolute paths, so that it works from another working directory."""
    return setup_to_json(replace(setup, model=setup.model.anchored(), options=setup.options.anchored()))
