"""The JSON export, which holds a whole conversation. importer.py reads it back; docs/data.md describes it."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from llmchat.core.base.text import CONTROL
from llmchat.core.history.conversation import Archive, Node, active_branch

VERSION = 1


def render(archive: Archive) -> str:
    head, setup = archive.conversation, archive.imported or archive.setup
    numbers: dict[int | None, int] = {node.id: number for number, node in enumerate(archive.nodes, 1)}

    def entry(node: Node) -> dict[str, Any]:
        place = {"id": numbers[node.id], "parent": numbers.get(node.parent), "active": bool(node.active)}
        record = {"reply": vars(reply)} if (reply := node.reply) else {}
        return {"role": node.role, "content": node.content, **place, "created": iso_time(node.created), **record}

    branch = active_branch(archive.nodes)
    shown = {node.id for node in branch}
    system = [{"role": "system", "content": setup["system"]}] if setup["system"] else []
    return dumps(
        {
            "format": "llmchat",
            "version": VERSION,
            "title": head.title,
            "created": iso_time(head.created),
            "updated": iso_time(head.updated),
            "model": setup["model"],
            "options": setup["options"],
            "messages": system + [entry(node) for node in branch],
            "other_branches": [entry(node) for node in archive.nodes if node.id not in shown],
        }
    )


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def dumps(value: object) -> str:
    """Readable in any language, safe to print on a terminal, and with each list of token ids on one line."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    text = re.sub(r"\[\n([ \d,\n]+)\]", lambda ids: f"[{' '.join(ids[1].split())}]", text)
    return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"
