"""The user's defaults: the settings file, and the model that was used last."""

import json
import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from llmchat.core.base.address import KEY_VARIABLE, api_key, parse_address
from llmchat.core.base.errors import LlmchatError, UsageError
from llmchat.core.base.files import make_private_folder, replacing
from llmchat.core.base.folders import config_folder, data_folder
from llmchat.core.base.options import ModelOptions, Option, ReplyOptions, nearest
from llmchat.core.base.text import one_line, read_text

_OWN_KEYS = {
    "system": Option(str, "the system prompt of new conversations"),
    "theme": Option(str, "the app's colours", choices=("dark", "light")),
    "model_folders": Option(str, "more folders to find models in", repeatable=True),
    "resume_cache_gb": Option(float, "most disk space for instant resume; 0 turns it off", low=0, high=10**6),
}
_KEYS = ModelOptions.table() | ReplyOptions.table() | _OWN_KEYS
_PATH_KEYS = ("model", "draft_model", "tokenizer", "format", "grammar", "model_folders")
_WINDOWS_PATH = "Write a Windows path in single quotes."
_HINTS = {"“": "Use straight quotes.", "\xa0": "Replace its no-break spaces.", "\\": _WINDOWS_PATH}
_FILE_KEYS = ("model", "draft_model", "tokenizer", "format", "grammar", "json_schema")  # each may name a file
_MODEL_KEYS = ("model", "draft_model", "tokenizer", "format", "server")  # these only make sense together


@dataclass(frozen=True)
class Settings:
    model: ModelOptions = field(default_factory=ModelOptions)
    reply: ReplyOptions = field(default_factory=ReplyOptions)
    system: str | None = None
    theme: str | None = None
    model_folders: tuple[Path, ...] = ()
    resume_cache_gb: float = 4.0

    def choose_model(self, given: ModelOptions, kept: ModelOptions | None = None) -> ModelOptions:
        """The command line's options, over those `kept` by a conversation, over the file's, over the last used.

        The result names no model if none of them does.
        """
        chosen = _switch(self.model, last_model())
        if kept and (kept.model or kept.server):
            # A conversation that ran on this machine stays here, whatever server the file names.
            chosen = _switch(kept, replace(chosen, server=None))
        chosen = _switch(given, chosen)
        if chosen.server:
            parse_address(chosen.server)  # one with a password must not get as far as the store
        if api_key() and chosen.server not in (None, given.server, self.model.server):
            raise LlmchatError(
                f"This conversation ran on {chosen.server}, which {KEY_VARIABLE} may not be meant for. "
                "Name that server with --server, or unset the key."
            )
        return chosen


def _switch(top: ModelOptions, base: ModelOptions) -> ModelOptions:
    """`top` over `base`, but another model or server does not inherit what belonged to the old one."""
    if top.server not in (None, base.server):
        return top
    if top.model not in (None, base.model):
        base = replace(base, draft_model=None, tokenizer=None, format=None)
        if os.path.exists(str(top.model)):
            base = replace(base, server=None)
    return top.over(base)


def settings_path() -> Path:
    return config_folder() / "settings.toml"


def load_settings() -> Settings:
    path = settings_path()
    if not os.path.exists(path):
        return Settings()
    text = read_text(path, limit=2**20)
    try:
        values = _check(tomllib.loads(text))
        folders = values.pop("model_folders", ())
        values = anchored(values, path.parent)
        return Settings(
            ModelOptions(**_pick(values, ModelOptions.table())),
            ReplyOptions(**_pick(values, ReplyOptions.table())),
            model_folders=tuple(path.parent / os.path.expanduser(folder) for folder in folders),
            **_pick(values, _OWN_KEYS),
        )
    except UsageError as error:
        raise LlmchatError(f"{path}: {one_line(str(error), 300).removeprefix('--')}") from None
    except (ValueError, RecursionError) as error:
        hint = next(
            (hint for mark, hint in _HINTS.items() if mark in text), 'Write lines like temp = 0.7 or stop = "A".'
        )
        raise LlmchatError(f"{path} is not valid TOML: {one_line(str(error))}. {hint}") from None


def _check(table: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise UsageError(f"the file has no tables; remove the line [{key}].")
        if name.lower().endswith("key"):
            raise UsageError(f"a server's key does not belong in a file; set {KEY_VARIABLE} instead.")
        if name not in _KEYS:
            raise UsageError(f"there is no setting {key!r}; the nearest is {nearest(name, _KEYS)!r}.")
        if name in values:
            raise UsageError(f"{name} is set twice.")
        values[name] = _KEYS[name].check(name, value)
        paths = "".join(values[name]) if name in _PATH_KEYS else ""
        if any(escaped in paths for escaped in "\b\t\n\f\r"):  # "D:\new" is valid TOML for another name
            raise UsageError(f"{name} holds a control character. {_WINDOWS_PATH}")
    return values


def _pick(values: dict[str, Any], names: dict[str, Option]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Options whose files are found from any working directory; those that are relative start at `folder`."""
    keys = [key for key in _FILE_KEYS if values.get(key) and not (key == "model" and values.get("server"))]
    paths = {key: os.path.join(folder, os.path.expanduser(values[key])) for key in keys}
    return values | {key: os.path.abspath(path) for key, path in paths.items() if os.path.exists(path)}


def last_model() -> ModelOptions:
    try:
        options = ModelOptions.parse(json.loads((data_folder() / "last-model.json").read_bytes()))
    except (OSError, ValueError, AttributeError, LlmchatError):
        return ModelOptions()
    gone = os.path.isabs(options.model or "") and not os.path.exists(str(options.model))
    return ModelOptions() if gone else options


def remember_model(options: ModelOptions) -> None:
    """Call once a model has loaded. A server is never a default unless the settings file says so."""
    if options.server or not options.model:
        return
    values = anchored({key: value for key, value in options.given().items() if key in _MODEL_KEYS}, Path())
    if values != last_model().given():
        with suppress(OSError):  # a convenience, and no reason to stop a reply
            make_private_folder(data_folder())
            with replacing(data_folder() / "last-model.json") as file:
                file.write(json.dumps(values).encode())
