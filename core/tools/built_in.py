"""Our own tools, as a model is told of them. They only read."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.tools.calculator import calculate
from llmchat.core.tools.conversation_search import search_conversations
from llmchat.core.tools.folder import Folder
from llmchat.core.tools.toolbox import Function
from llmchat.core.values.request import Tool

_TYPES = {"string": str, "integer": int}


def built_in(name: str, start: Path, open_conversation: Callable[[], int | None]) -> list[Function]:
    if name == "calculator":
        about = "Work out an arithmetic expression exactly. Angles are in radians: for 30 degrees, write sin(30 deg)."
        expression = _text("For example (1200.5 * 15%) / sqrt(2)")
        return [_function("calculate", about, calculate, expression=expression)]
    if name == "history":
        search = partial(search_conversations, leaving_out=open_conversation)
        about = "Search the user's earlier conversations."
        return [_function("search_conversations", about, search, words=_text("One to three words that must occur"))]
    folder, where = Folder(start), _text("A folder inside the working folder", default=".")
    return [
        _function("list_files", "List the files and folders in a folder.", folder.list_files, path=where),
        _function(
            "search_files", "Find the lines that hold some text, in all files under a folder.", folder.search_files,
            text=_text("Plain text, in any case"), path=where,
        ),
        _function(
            "read_file", "Read a text file or a document.", folder.read_file,
            path=_text("Relative to the working folder"), first_line={"type": "integer", "default": 1},
        ),
    ]  # fmt: skip


def _text(description: str, **more: object) -> dict[str, Any]:
    return {"type": "string", "description": description, **more}


def _function(name: str, description: str, work: Callable[..., str], **parameters: dict[str, Any]) -> Function:
    required = [key for key, schema in parameters.items() if "default" not in schema]

    def run(arguments: dict[str, Any], unwanted: threading.Event) -> str:
        """Our own models can only write valid calls, but a server's may not."""
        values = {key: arguments.get(key, schema.get("default")) for key, schema in parameters.items()}
        for key, schema in parameters.items():
            if type(values[key]) is not _TYPES[schema["type"]]:
                raise LlmchatError(f"{name} needs {key}, of the type {schema['type']}.")
        return work(**values)

    schema = {"type": "object", "properties": parameters, "required": required, "additionalProperties": False}
    return Function(Tool(name, description, schema), run)
