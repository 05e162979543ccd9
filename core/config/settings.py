"""The user's defaults, from the settings file."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmchat.core.config.address import KEY_VARIABLE
from llmchat.core.config.options import ModelOptions, Option, ReplyOptions, nearest
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.system.folders import config_folder
from llmchat.core.text import one_line, read_text

_OWN_KEYS = {
    "system": Option(str, "the system prompt of new conversations"),
    "theme": Option(str, "the app's colours", choices=("dark", "light")),
    "model_folders": Option(str, "more folders to find models in", repeatable=True, file=True),
    "resume_cache_gb": Option(float, "most disk space for instant resume; 0 turns it off", low=0, high=10**6),
}
_OPTIONS = {name: option for name, option in (ModelOptions.table() | ReplyOptions.table()).items() if name != "project"}
_KEYS = _OPTIONS | _OWN_KEYS
_PROJECT_KEYS = _OPTIONS | {
    "system": _OWN_KEYS["system"],
    "file": Option(str, "the files, folders and globs that its conversations search", repeatable=True, file=True),
}
_SERVER_KEYS = {
    "command": Option(str, "the program to start", file=True),
    "args": Option(str, "its arguments", repeatable=True),
    "url": Option(str, "the address of a server that runs already"),
    "trusted": Option(bool, "its tools run in a pipe, where nobody can be asked"),
}
_SERVER_TABLES = ("env", "headers")
_WINDOWS_PATH = "Write a Windows path in single quotes."
_HINTS = {"“": "Use straight quotes.", "\xa0": "Replace its no-break spaces.", "\\": _WINDOWS_PATH}


@dataclass(frozen=True)
class McpServer:
    """A table [mcp.NAME] of the file."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    trusted: bool = False


@dataclass(frozen=True)
class Project:
    """A table [project.NAME] of the file."""

    model: ModelOptions
    reply: ReplyOptions
    system: str | None
    paths: tuple[str, ...]  # absolute


@dataclass(frozen=True)
class Settings:
    model: ModelOptions = field(default_factory=ModelOptions)
    reply: ReplyOptions = field(default_factory=ReplyOptions)
    system: str | None = None
    theme: str | None = None
    model_folders: tuple[Path, ...] = ()
    resume_cache_gb: float = 4.0
    mcp: Mapping[str, McpServer] = field(default_factory=dict)
    projects: Mapping[str, Project] = field(default_factory=dict)

    def project(self, name: str) -> Project:
        if name not in self.projects:
            meant = nearest(name, self.projects)
            fix = f"the nearest is {meant!r}" if meant else "`/project save NAME` in the app makes one"
            raise UsageError(f"{settings_path()} has no project {one_line(name, 80)!r}; {fix}.")
        return self.projects[name]

    def paths_of(self, options: ReplyOptions) -> tuple[str, ...]:
        """Return the paths of the options' project. A conversation whose project is gone has none."""
        project = self.projects.get(options.project or "")
        return project.paths if project else ()


def settings_path() -> Path:
    return config_folder() / "settings.toml"


def load_settings() -> Settings:
    path = settings_path()
    if not os.path.exists(path):
        return Settings()
    text = read_text(path, limit=2**20)
    try:
        document = tomllib.loads(text)
        servers = _servers(document.pop("mcp", {}))
        projects = _projects(document.pop("project", {}), path.parent)
        values = _checked(document, _KEYS)
        folders = values.pop("model_folders", ())
        return Settings(
            ModelOptions(**_pick(values, ModelOptions.table())).anchored(path.parent),
            ReplyOptions(**_pick(values, ReplyOptions.table())).anchored(path.parent),
            model_folders=tuple(path.parent / os.path.expanduser(folder) for folder in folders),
            mcp=servers,
            projects=projects,
            **_pick(values, _OWN_KEYS),
        )
    except UsageError as error:
        raise LlmchatError(f"{path}: {one_line(str(error), 300)}") from None
    except (ValueError, RecursionError) as error:
        hints = (hint for mark, hint in _HINTS.items() if mark in text)
        hint = next(hints, 'Write lines like temp = 0.7 or stop = "A".')
        raise LlmchatError(f"{path} is not valid TOML: {one_line(str(error))}. {hint}") from None


def _checked(table: dict[str, Any], keys: dict[str, Option]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise UsageError(f"the file has no tables but [mcp.NAME] and [project.NAME]; remove the line [{key}].")
        if name.lower().endswith("key"):
            raise UsageError(f"a server's key does not belong in a file; set {KEY_VARIABLE} instead.")
        if name not in keys:
            meant = nearest(name, keys)
            raise UsageError(f"there is no setting {key!r}" + (f"; the nearest is {meant!r}." if meant else "."))
        if name in values:
            raise UsageError(f"{name} is set twice.")
        values[name] = keys[name].check(name, value)
        path = "".join(values[name]) if keys[name].file else ""
        is_json = path.lstrip().startswith("{")
        if not is_json and any(escaped in path for escaped in "\b\t\n\f\r"):  # "D:\new" is valid TOML for another name
            raise UsageError(OptionName(name), f" holds a control character. {_WINDOWS_PATH}")
    return values


def _projects(tables: object, folder: Path) -> dict[str, Project]:
    """Read the projects. As in the rest of the file, a relative path starts at the file's `folder`."""
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError("give each project a table of its own, as in [project.taxes].")
    projects = {}
    for name, table in tables.items():
        try:
            values = _checked(table, _PROJECT_KEYS)
            if "" in values.get("file", ()):
                raise UsageError("file is empty. Give it a path, or leave it out.")
            projects[name] = Project(
                ModelOptions(**_pick(values, ModelOptions.table())).anchored(folder),
                ReplyOptions(**_pick(values, ReplyOptions.table())).anchored(folder),
                values.get("system"),
                tuple(os.path.abspath(folder / os.path.expanduser(path)) for path in values.get("file", ())),
            )
        except UsageError as error:
            raise UsageError(f"in [project.{name}], {error}") from None
    return projects


def _servers(tables: object) -> dict[str, McpServer]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError("give each MCP server a table of its own, as in [mcp.notes].")
    servers = {}
    for name, table in tables.items():
        try:
            servers[name] = _server(table)
        except UsageError as error:
            raise UsageError(f"in [mcp.{name}], {error}") from None
    return servers


def _server(table: dict[str, Any]) -> McpServer:
    pairs = {key: table.pop(key) for key in _SERVER_TABLES if key in table}
    for key, values in pairs.items():
        if not isinstance(values, dict) or not all(isinstance(value, str) for value in values.values()):
            raise UsageError(f'{key} takes names with texts, as in {key} = {{ NAME = "text" }}.')
    if misplaced := sorted(table.keys() & _KEYS.keys()):
        raise UsageError(f"{misplaced[0]} is out of place. Move it above the file's first table.")
    server = McpServer(**_checked(table, _SERVER_KEYS), **pairs)
    if bool(server.command) == bool(server.url):
        raise UsageError("give either a command or a url.")
    return server


def _pick(values: dict[str, Any], names: dict[str, Option]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}
