"""The table of messages, as trees. Each function is a part of its caller's transaction."""

import sqlite3
from collections import deque
from collections.abc import Sequence
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.history import rows, search_index
from llmchat.core.history.conversation import Node, ReplyRecord, active_rows
from llmchat.core.history.parts import from_columns, to_columns
from llmchat.core.values.messages import Message


def read_all(db: sqlite3.Connection, conversation: int) -> list[Node]:
    return list(map(_node, _rows(db, conversation)))


def read_branch(db: sqlite3.Connection, conversation: int) -> list[Node]:
    return [_node(row, siblings) for row, siblings in active_rows(_rows(db, conversation))]


def _rows(db: sqlite3.Connection, conversation: int) -> list[Any]:
    """Return a conversation's rows, oldest first. ORDER BY would make SQLite copy every text and picture again."""
    columns = "id, parent, role, created, active, record, content, parts, pictures"
    return sorted(db.execute(f"SELECT {columns} FROM messages WHERE conversation = ?", [conversation]))


def _node(row: Sequence[Any], siblings: Sequence[int] = ()) -> Node:
    id, parent, role, created, active, record, content, parts, pictures = row
    return Node(id, parent, from_columns(role, content, parts, pictures), created, active, record, siblings)


def owner(db: sqlite3.Connection, message: int) -> int:
    """Return the id of the conversation that holds a message."""
    if not (row := db.execute("SELECT conversation FROM messages WHERE id = ?", [message]).fetchone()):
        raise LlmchatError("This conversation was deleted in another window. Start a new one.")
    return int(row[0])


def insert(db: sqlite3.Connection, conversation: int, node: Node, same_id: bool = False) -> int:
    place = {"id": node.id if same_id else None, "conversation": conversation, "parent": node.parent}
    columns = {"role": node.role, "created": node.created, "active": node.active, "record": node.record}
    added = rows.insert(db, "messages", **place, **columns, **to_columns(node.message))
    search_index.index(db, conversation, added, search_index.searchable(node.message))
    return added


def graft(db: sqlite3.Connection, conversation: int, nodes: Sequence[Node], same_ids: bool = False) -> int:
    """Add the nodes that are not stored yet, and return their count. The branch that is shown only grows."""
    here: dict[object, deque[int]] = {}
    parents = set()
    for node in read_all(db, conversation):
        here.setdefault(_match_key(node), deque()).append(node.id)
        parents.add(node.parent)
    ids: dict[int | None, int] = {}
    added = 0
    for node in nodes:
        node = node._replace(parent=ids.get(node.parent))
        if here and (same := here.get(_match_key(node))):
            ids[node.id] = same.popleft()
        else:
            shown = node.active and node.parent not in parents
            ids[node.id] = insert(db, conversation, node._replace(active=shown), same_ids)
            added += 1
    return added


def _match_key(node: Node) -> object:
    """Return a key for matching messages. It ignores attachments, which one copy of an export may lack."""
    return node.parent, node.role, node.message.text, node.message.reasoning


def update(db: sqlite3.Connection, node: int, message: Message, reply: ReplyRecord | None) -> None:
    record = {"record": reply.to_json()} if reply else {}
    search_index.index(db, owner(db, node), node, search_index.searchable(message))
    rows.update(db, "messages", node, **to_columns(message), **record)


def remove_leaf(db: sqlite3.Connection, conversation: int, message: int) -> bool:
    """Remove a message unless another follows it, and show its newest sibling. Return whether it was removed."""
    newest_child = "SELECT max(id) FROM messages WHERE conversation = ? AND parent IS ?"
    if db.execute(newest_child, (conversation, message)).fetchone()[0]:
        return False
    parent, active = db.execute("SELECT parent, active FROM messages WHERE id = ?", [message]).fetchone()
    db.execute("DELETE FROM messages WHERE id = ?", [message])
    search_index.forget(db, conversation, message)
    if active:
        db.execute(f"UPDATE messages SET active = 1 WHERE id = ({newest_child})", (conversation, parent))
    return True


def select(db: sqlite3.Connection, message: int) -> None:
    """Activate a message and its ancestors. Ids must fall along the path, so that damage cannot cause a loop."""
    forks = db.execute(
        """WITH RECURSIVE path (id, parent, active) AS (
            SELECT id, parent, active FROM messages WHERE id = ?
            UNION ALL
            SELECT m.id, m.parent, m.active FROM messages m JOIN path ON m.id = path.parent AND m.id < path.id
        ) SELECT id, ?, parent FROM path WHERE NOT active""",
        (message, owner(db, message)),
    ).fetchall()
    db.executemany("UPDATE messages SET active = (id = ?) WHERE conversation = ? AND parent IS ?", forks)
