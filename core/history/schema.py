"""The store's tables, as the steps that build them.

A store's version, in `PRAGMA user_version`, is the number of steps that it has taken. To change the schema, append a
step; never edit one that has been released.
"""

import sqlite3
from collections.abc import Callable, Iterator

from llmchat.core.history import rows, search_index
from llmchat.core.history.flat_text import recover
from llmchat.core.history.parts import to_columns
from llmchat.core.values.messages import Message

APPLICATION_ID = int.from_bytes(b"llmc")


def _split_into_parts(db: sqlite3.Connection) -> None:
    """Turn the attachments and thoughts that version 1 wrote into the text of messages and drafts into parts."""
    for row, conversation, message in _recovered(db, "messages", "role"):
        columns = to_columns(message) | {"row": row}
        db.execute("UPDATE messages SET content = :content, parts = :parts WHERE id = :row", columns)
        search_index.index(db, conversation, row, search_index.searchable(message))
    for row, _, message in _recovered(db, "drafts", "'user'"):
        if message.attachments:
            parts = to_columns(Message("user", tuple(message.attachments)))["parts"]
            db.execute("UPDATE drafts SET content = ? WHERE id = ?", (message.text, row))
            db.execute("INSERT INTO draft_attachments (draft, parts) VALUES (?, ?)", (row, parts))


def _recovered(db: sqlite3.Connection, table: str, role_column: str) -> Iterator[tuple[int, int, Message]]:
    """Yield the rows whose text may hold parts. Text is read as bytes, so one damaged row cannot stop the upgrade."""
    marked = db.execute(f"SELECT id FROM {table} WHERE content GLOB 'File: *' OR instr(content, 'think>')").fetchall()
    for (row,) in marked:
        query = f"SELECT conversation, {role_column}, CAST(content AS BLOB) FROM {table} WHERE id = ?"
        conversation, role, content = db.execute(query, [row]).fetchone()
        yield row, conversation, recover(role, content.decode(errors="replace"))


def _add_checksums(db: sqlite3.Connection) -> None:
    def checksum_of(*values: object) -> int:
        return rows.checksum(value.decode(errors="replace") if isinstance(value, bytes) else value for value in values)

    db.create_function("checksum_of", -1, checksum_of)
    for table, columns in rows.CHECKED.items():
        values = (f"CASE typeof({name}) WHEN 'text' THEN CAST({name} AS BLOB) ELSE {name} END" for name in columns)
        db.execute(f"UPDATE {table} SET checksum = checksum_of({', '.join(values)})")


MIGRATIONS: list[list[str | Callable[[sqlite3.Connection], None]]] = [
    [
        f"PRAGMA application_id = {APPLICATION_ID}",
        # AUTOINCREMENT never gives an id twice, so undo can bring ids back and a stale id finds nothing.
        """CREATE TABLE conversations (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            title TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            setup TEXT NOT NULL,  -- JSON: model, system, options
            imported TEXT         -- JSON: the setup as an imported file gave it
        )""",
        "CREATE INDEX conversations_by_time ON conversations (updated)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            parent INTEGER,
            role TEXT NOT NULL,
            active INTEGER NOT NULL,  -- exactly one of a parent's children is
            created REAL NOT NULL,
            content TEXT NOT NULL,
            record TEXT               -- JSON: how a reply was made
        )""",
        "CREATE INDEX messages_by_parent ON messages (conversation, parent)",
        """CREATE TABLE drafts (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            conversation INTEGER NOT NULL,  -- 0 is the new one that has no message yet
            content TEXT NOT NULL
        )""",
        "CREATE TABLE system_prompts (name TEXT PRIMARY KEY, content TEXT NOT NULL)",
        "CREATE TABLE preferences (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        # A row here says that deleted text may still lie in the file's unused space.
        "CREATE TABLE scrub_due (id INTEGER PRIMARY KEY AUTOINCREMENT)",
        # See search_index.py for the rowids and the text. Marks are letters, or Hindi words would fall apart.
        """CREATE VIRTUAL TABLE search USING fts5 (
            words, columnsize = 0, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* Co So'"
        )""",
    ],
    [
        "ALTER TABLE conversations ADD pinned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD origin TEXT",  # the id by which a second import recognises it
        "UPDATE conversations SET origin = lower(hex(randomblob(16)))",
        "ALTER TABLE conversations ADD size INTEGER NOT NULL DEFAULT 0",  # the count of messages, to notice a lost one
        "UPDATE conversations SET size = (SELECT count(*) FROM messages WHERE conversation = conversations.id)",
        "CREATE INDEX conversations_by_origin ON conversations (origin)",
        "CREATE INDEX conversations_as_listed ON conversations (pinned, updated)",
        *(
            f"ALTER TABLE {table} ADD checksum INTEGER"
            for table in ("conversations", "messages", "drafts", "system_prompts")
        ),
        "ALTER TABLE messages ADD parts TEXT",  # see parts.py
        "ALTER TABLE messages ADD pictures BLOB",
        "ALTER TABLE drafts ADD owner TEXT",  # see unsent.py
        """CREATE TABLE draft_attachments (
            draft INTEGER PRIMARY KEY REFERENCES drafts ON DELETE CASCADE,
            checksum INTEGER,
            parts TEXT NOT NULL,
            pictures BLOB
        )""",
        "INSERT INTO search (search, rank) VALUES ('automerge', 8)",  # half the merging as a reply grows
        _split_into_parts,
        _add_checksums,
    ],
]


def migrate(db: sqlite3.Connection) -> None:
    """Apply the missing migrations in one transaction."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()  # only now: another instance may have been quicker
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            for action in step:
                if isinstance(action, str):
                    db.execute(action)
                else:
                    action(db)
            db.execute(f"PRAGMA user_version = {number}")
