"""The built-in tools, as a model is told of them. They must only read, since outside the app they run unasked."""

import datetime
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from llmchat.core.tools.calculator import calculate
from llmchat.core.tools.conversation_search import search_conversations
from llmchat.core.tools.folder import Folder
from llmchat.core.tools.tables import Tables
from llmchat.core.tools.toolbox import Function
from llmchat.core.values.request import Request, Tool


def built_in(name: str, start: Path, open_conversation: Callable[[], int | None]) -> list[Function]:
    """Return the functions of the tool that a user calls `name`. `start` is the folder that llmchat started in."""
    match name:
        case "calculator":
            about = "Work out an arithmetic expression exactly."
            expression = _text(
                "For example (1200.5 * 15%) / sqrt(2), or cos(45 deg) for an angle in degrees."
                " Angles without deg are radians."
            )
            return [_function("calculate", about, calculate, expression=expression)]
        case "clock":
            return [_function("current_time", "Get today's date, the weekday and the user's local time.", _now)]
        case "history":
            about, words = "Search the user's earlier conversations.", _text("A few words for what they were about")
            search = partial(search_conversations, leaving_out=open_conversation)
            return [_searching("search_conversations", about, search, words=words)]
        case "tables":
            return [_tables(Request())]
        case "files":
            return _files(Folder(start))
    raise ValueError(f"There is no built-in tool {name!r}.")


def _files(folder: Folder) -> list[Function]:
    where = _text("A folder inside the working folder", default=".")
    return [
        _function("list_files", "List the files and folders in a folder.", folder.list_files, path=where),
        _searching(
            "search_files", "Find the lines that hold some text, or else passages about it, in a folder's files.",
            folder.search_files, text=_text("Plain text, in any case"), path=where,
        ),
        _function(
            "read_file", "Read a text file or a document.", folder.read_file,
            path=_text("Relative to the working folder"), first_line={"type": "integer", "default": 1},
        ),
    ]  # fmt: skip


def _now() -> str:
    now = datetime.datetime.now().astimezone()
    return f"{now:%A, %Y-%m-%d %H:%M %Z} (UTC{now.isoformat()[-6:]})"


def _tables(request: Request) -> Function:
    tables = Tables(request.files)
    about = "Run a SQLite query on the attached spreadsheets and CSV files. Use it for any sum, mean, count or ranking."
    sql = _text("One SELECT statement")
    function = _function(
        "query_tables", f"{about} The tables:\n{tables.describe()}", tables.query, stoppable=True, sql=sql
    )
    return replace(function, for_request=_tables)


def _searching(name: str, description: str, search: Callable[..., str], **parameters: dict[str, Any]) -> Function:
    """Return `search` as a tool. It also gets the turn's `request`, which says how to search by meaning."""

    def for_request(request: Request) -> Function:
        return _function(name, description, partial(search, request=request), stoppable=True, **parameters)

    return replace(for_request(Request()), for_request=for_request)


def _text(description: str, **more: object) -> dict[str, Any]:
    return {"type": "string", "description": description, **more}


def _function(
    name: str, description: str, work: Callable[..., str], *, stoppable: bool = False, **parameters: dict[str, Any]
) -> Function:
    """Return `work` as a function that the model calls by `name`.

    Each of `parameters` is the JSON Schema of one of its keywords, which is required unless it has a default. The
    toolbox checks the arguments. If `stoppable`, `work` also gets `unwanted`, an event that tells it to give up.
    """

    def run(arguments: dict[str, Any], unwanted: threading.Event) -> str:
        values = {key: arguments.get(key, schema.get("default")) for key, schema in parameters.items()}
        return work(**values, unwanted=unwanted) if stoppable else work(**values)

    required = [key for key, schema in parameters.items() if "default" not in schema]
    schema = {"type": "object", "properties": parameters, "required": required, "additionalProperties": False}
    return Function(Tool(name, description, schema), run)
