"""Telling whether what the store gives back is all that was stored."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from llmchat.core.history import rows, schema
from llmchat.core.history.conversation import Node


def is_whole(db: sqlite3.Connection, conversation: int, nodes: Sequence[Node]) -> bool:
    """Return whether `nodes` are all of a conversation's messages, and all its checksums hold."""
    (size,) = db.execute("SELECT size FROM conversations WHERE id = ?", [conversation]).fetchone()
    return (
        len(nodes) == size
        and is_tree(nodes)
        and _are_unchanged(db, "conversations", "id = ?", conversation)
        and _are_unchanged(db, "messages", "conversation = ?", conversation)
    )


def is_rest_whole(db: sqlite3.Connection) -> bool:
    """Return whether the tables are sound and shaped as in a new store, and the drafts and prompts unchanged."""
    if not all(_are_unchanged(db, table) for table in ("drafts", "draft_attachments", "system_prompts")):
        return False
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as new:
        schema.migrate(new)
        checks = ("table_info", "integrity_check", "foreign_key_check")
        queries = [f"PRAGMA {check}({table})" for table in rows.CHECKED for check in checks]
        return all(db.execute(query).fetchall() == new.execute(query).fetchall() for query in queries)


def is_tree(nodes: Sequence[Node]) -> bool:
    """Return whether each node follows an earlier one, and exactly one of each parent's children is active."""
    seen: set[int | None] = {None}
    for node in nodes:
        if node.parent not in seen:
            return False
        seen.add(node.id)
    return Counter(node.parent for node in nodes if node.active) == Counter({node.parent for node in nodes})


def _are_unchanged(db: sqlite3.Connection, table: str, condition: str = "true", *values: object) -> bool:
    found = db.execute(f"SELECT checksum, {', '.join(rows.CHECKED[table])} FROM {table} WHERE {condition}", values)
    return all(stored == rows.checksum(columns) for stored, *columns in found)
