"""Where tools come from, by the names that users give: our own, and the MCP servers of the settings file."""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.config.settings import Settings
from llmchat.core.errors import OptionName, UsageError
from llmchat.core.text import one_line
from llmchat.core.tools.toolbox import Approve, Function, Toolbox, only_trusted, tool_name

if TYPE_CHECKING:
    from llmchat.core.tools.mcp_client import McpConnection

# Each name that users give, with the line that they see. What the model sees is in built_in.py.
BUILT_IN = {
    "calculator": "Do arithmetic",
    "clock": "Tell today's date and the time",
    "files": "List, search and read the files under the folder that llmchat started in",
    "history": "Search your earlier conversations",
    "tables": "Query the attached spreadsheets and CSV files with SQL",
}


class ToolSources:
    """Finds the tools for their names, on any thread. A server starts when a turn needs it, and runs until `close`."""

    def __init__(self, settings: Settings, open_conversation: Callable[[], int | None] = lambda: None) -> None:
        self._servers, self._open_conversation = settings.mcp, open_conversation
        self._folder = Path.cwd()
        self._connections: dict[str, McpConnection] = {}
        self._lock = threading.Lock()

    def for_conversation(self, open_conversation: Callable[[], int | None]) -> "ToolSources":
        """Return sources that share these MCP connections, and whose built-in tools serve another conversation."""
        sources = copy.copy(self)
        sources._open_conversation = open_conversation
        return sources

    def describe(self) -> dict[str, str]:
        """Return each name that a user can give, with what it stands for."""
        return BUILT_IN | {name: f"MCP: {server.url or server.command}" for name, server in self._servers.items()}

    def toolbox(self, names: Sequence[str] | None, approve: Approve = only_trusted) -> Toolbox | None:
        if not names:
            return None
        self.check(names)
        return Toolbox(lambda: self.functions(names), approve)

    def check(self, names: Sequence[str]) -> None:
        """Raise unless all the names are known."""
        known = self.describe()
        if unknown := [name for name in names if name not in known]:
            problem = f" takes {', '.join(known)} or a server in the settings file, not {one_line(unknown[0], 80)!r}."
            raise UsageError(OptionName("tool"), problem)

    def functions(self, names: Sequence[str]) -> list[Function]:
        """Return the functions of these tools. A server's gets the server's name in front if another has its name."""
        found = [(source, function) for source in dict.fromkeys(names) for function in self._functions(source)]
        uses = Counter(function.tool.name for _, function in found)
        return [
            _prefixed(source, function) if source in self._servers and uses[function.tool.name] > 1 else function
            for source, function in found
        ]

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _functions(self, name: str) -> list[Function]:
        if name not in self._servers:
            from llmchat.core.tools.built_in import built_in

            return built_in(name, self._folder, self._open_conversation)
        from llmchat.core.tools.mcp_client import McpConnection

        with self._lock:
            if name not in self._connections:
                self._connections[name] = McpConnection(name, self._servers[name])
            return self._connections[name].functions()


def _prefixed(server: str, function: Function) -> Function:
    return replace(function, tool=replace(function.tool, name=tool_name(f"{server}_{function.tool.name}")))
