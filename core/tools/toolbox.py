"""The tools of one turn, and running a call within bounds. Whatever goes wrong is a result that the model sees."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.grammar.reply_validator import call_fault
from llmchat.core.system.threads import run_in_thread, wait_for
from llmchat.core.values.messages import ToolCall, ToolResult
from llmchat.core.values.request import Request, Tool

MAX_SECONDS = 120.0
MAX_RESULT = 12_000  # characters: some 4,000 tokens, which a laptop takes half a minute to read


@dataclass(frozen=True)
class Function:
    """A tool as the model is told of it, and how to run it."""

    tool: Tool
    # (arguments, an event that is set when the result is no longer wanted) -> text. Without it, a tool is only offered.
    run: Callable[[dict[str, Any], threading.Event], str] | None = None
    trusted: bool = True  # it may run where nobody can be asked: it only reads, or the settings file says so
    inline: bool = False  # it runs on the turn's thread, for as long as it takes
    for_request: Callable[[Request], "Function"] | None = None  # makes it anew for a turn's files and options


Approve = Callable[[ToolCall, Function], bool]  # on the turn's thread; it may wait for the user


def only_trusted(call: ToolCall, function: Function) -> bool:
    """Approve a call where there is nobody to ask, as in a pipe or a program."""
    return function.trusted


def tool_name(name: str) -> str:
    """Return the name with only the characters that every chat template and server takes."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)


def cut(text: str, most: int) -> str:
    """Return at most `most` characters of a result, and tell the model if there were more."""
    return text if len(text) <= most else f"{text[:most]}\n[Cut, since it is too long. Ask for a smaller part.]"


class Toolbox:
    def __init__(self, find: Callable[[], Iterable[Function]], approve: Approve = only_trusted) -> None:
        """`find` is called once, on the turn's thread, since it may have to start a server."""
        self._find, self._approve = find, approve
        # Before Python 3.12, a cached_property has one lock for all instances, so other turns would wait for a server.
        self._functions = cache(lambda: _by_name(find()))

    def for_request(self, request: Request) -> "Toolbox":
        """Return the toolbox for one turn, whose tools know its conversation's files and its options."""

        def find() -> list[Function]:
            return [one.for_request(request) if one.for_request else one for one in self._find()]

        return Toolbox(find, self._approve)

    @property
    def offered(self) -> tuple[Tool, ...]:
        return tuple(function.tool for function in self._functions().values())

    @property
    def runs_any(self) -> bool:
        return any(function.run for function in self._functions().values())

    def runs(self, calls: Sequence[ToolCall]) -> bool:
        """Return whether the toolbox answers these calls. A call of a tool that is only offered goes to the caller."""
        known = [self._functions()[call.name] for call in calls if call.name in self._functions()]
        return bool(calls) and all(function.run for function in known)

    def run(self, call: ToolCall, cancel: threading.Event) -> ToolResult:
        try:
            text, failed = self._outcome(call, cancel), False
        except LlmchatError as error:
            text, failed = f"Error: {error}", True
        except Exception as error:  # a user's function may raise anything
            text, failed = f"Error: {type(error).__name__}: {error}", True
        return ToolResult(call.id, call.name, cut(text, MAX_RESULT).encode(errors="replace").decode(), failed)

    def _outcome(self, call: ToolCall, cancel: threading.Event) -> str:
        function = self._functions().get(call.name)
        if function is None or (run := function.run) is None:
            raise LlmchatError(f"There is no tool {call.name}.")
        if fault := call_fault(call, [function.tool]):
            raise LlmchatError(fault)
        if not cancel.is_set() and not self._approve(call, function):
            raise LlmchatError("The user did not allow this call.")
        if cancel.is_set():
            raise LlmchatError("The user stopped this call.")
        if function.inline:
            return run(call.arguments, cancel)
        unwanted, deadline = threading.Event(), time.monotonic() + MAX_SECONDS

        def check_still_wanted() -> None:
            if cancel.is_set():
                raise LlmchatError("The user stopped this call.")
            if time.monotonic() > deadline:
                raise LlmchatError(f"The tool gave no result in {MAX_SECONDS:g} seconds.")

        try:  # on a thread of its own, so that a tool that hangs holds up neither Esc nor the program's end
            return wait_for(run_in_thread(partial(run, call.arguments, unwanted), "llmchat-tool"), check_still_wanted)
        finally:
            unwanted.set()


def _by_name(found: Iterable[Function]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for function in found:
        if functions.setdefault(function.tool.name, function) is not function:
            raise UsageError(f"Two tools are named {function.tool.name}. Leave one of them out.")
    return functions
