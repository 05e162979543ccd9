"""A typed Python function as a tool: its signature is the schema, and its docstring the description."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import Any, cast

import pydantic

from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.text import one_line
from llmchat.core.tools.toolbox import Function
from llmchat.core.values.openai_shape import read_tool

_ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)


def from_callable(function: Callable[..., object]) -> Function:
    """Return the function as a tool. Raise `UsageError` if JSON cannot describe its parameters."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)  # a partial has `func`
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(cast(Any, function))
        schema = adapter.json_schema()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        cause = one_line(str(error), 120)
        raise UsageError(f"{name} cannot be a tool: give its parameters types that JSON can hold. {cause}") from None
    if schema.get("type") != "object":
        raise UsageError(f"{name} cannot be a tool: a model can only pass arguments by name.")
    for parameter in schema.get("properties", {}).values():
        parameter.pop("title", None)  # it repeats the name, and costs tokens in every prompt
    description = inspect.getdoc(getattr(function, "func", function)) or ""

    def run(arguments: dict[str, Any], unwanted: threading.Event) -> str:
        try:
            result = adapter.validate_python(arguments)  # which converts the arguments, and calls it
        except pydantic.ValidationError as error:
            problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
            raise LlmchatError("; ".join(problems)) from None
        if isinstance(result, Coroutine):
            result = asyncio.run(result)
        return result if isinstance(result, str) else _ANY.dump_json(result, fallback=str).decode()

    # A program's function may use what belongs to its thread, such as a database. A coroutine needs a loop of its own.
    tool = read_tool({"name": name, "description": description, "parameters": schema})
    return Function(tool, run, inline=not inspect.iscoroutinefunction(function))
