"""Writing a project's table into the settings file, while the rest of the file and its comments stay as they are."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llmchat.core.config.settings import load_settings, settings_path
from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import make_private_folder, replacing
from llmchat.core.text import read_text, reason


def save_project(name: str, values: Mapping[str, object]) -> None:
    """Make [project.NAME] hold exactly these keys. A key whose value is the same is not touched."""
    import tomlkit  # only here, since the app would wait for it at every start

    load_settings()  # a file with a mistake is reported, and not rewritten
    path = Path(os.path.realpath(settings_path()))  # it may be a link into the user's dotfiles
    before = read_text(path) if path.exists() else ""
    document = tomlkit.parse(before)
    if "project" not in document:
        document["project"] = tomlkit.table(is_super_table=True)
    projects: Any = document["project"]
    if name not in projects:
        projects[name] = {}
    table = projects[name]
    spelled = {key.replace("-", "_"): key for key in table}
    for key in spelled.keys() - values.keys():
        del table[spelled[key]]
    for key, value in values.items():
        value = list(value) if isinstance(value, tuple) else value
        if table.get(spelled.get(key, key)) != value:
            table[spelled.get(key, key)] = value
    after = tomlkit.dumps(document)
    if _all_but(name, after) != _all_but(name, before):  # as where projects are written with dotted keys
        raise LlmchatError(f"Saving would change other settings in {path}. Give each project a table of its own.")
    try:
        make_private_folder(path.parent)
        with replacing(path, durable=True) as file:
            file.write(after.encode())
    except OSError as error:
        raise LlmchatError(f"Cannot write {path}: {reason(error)}.") from None


def _all_but(name: str, text: str) -> dict[str, object]:
    """Return the settings without that project."""
    settings = tomllib.loads(text)
    settings.setdefault("project", {}).pop(name, None)
    return settings
