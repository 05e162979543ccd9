"""Reading a prompt-format file, and naming the place of any mistake in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from llmchat.core.config.options import nearest
from llmchat.core.errors import LlmchatError
from llmchat.core.formats.thoughts import CONTENT, Thought, built_in_thoughts
from llmchat.core.formats.toml_format import TOOL_LAYOUTS, TomlFormat
from llmchat.core.text import one_line, read_text

MAX_FILE_BYTES = 2**20

_ROLES = ("system", "user", "assistant")
_REQUIRED = ("user", "assistant", "stop")
_KEYS: dict[str, type] = {
    **dict.fromkeys(["start", "system", "user", "assistant", "system_in", "default_system"], str),
    **dict.fromkeys(["otherwise", "thought", "think_on", "calls"], str),
    **dict.fromkeys(["stop", "strip", "plain"], list),
    "strip_after_joining": bool,
}
_KIND_NAMES = {str: "text in quotes", list: 'a list of texts, such as ["a", "b"]', bool: "true or false"}
_KEY_AT_START = re.compile(r"""\s*\[*["']?([\w-]*)["']?\s*[=.\]]""")
_WORD_PROCESSOR = {
    r"[=\[,] *[“‘]": 'Use straight quotes ("), not curly ones',
    "=\xa0|\xa0=": "Use a plain space beside =, not a no-break space",
}


def built_in() -> dict[str, Path]:
    from llmchat import prompts

    return {path.stem: path for path in sorted(Path(prompts.__file__).parent.glob("*.toml"))}


def read_format(path: Path) -> TomlFormat:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = next((fix for sign, fix in _WORD_PROCESSOR.items() if re.search(sign, text)), "Correct it")
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else one_line(str(error), 200)
        raise LlmchatError(f"{path} is not valid TOML: {cause}. {hint}.") from None

    lines: dict[str, int] = {}  # the first that starts with each key
    for number, line in enumerate(text.split("\n"), 1):
        if found := _KEY_AT_START.match(line):
            lines.setdefault(found[1], number)
    places = {key: f"{path}, line {lines[key]}" if key in lines else str(path) for key in values}
    for key, value in values.items():
        if mistake := _mistake(key, value):
            raise LlmchatError(f"{places[key]}: {mistake}.")
    for key in _REQUIRED:
        if key not in values:
            raise LlmchatError(f"{path}: `{key}` is missing. A format needs `user`, `assistant` and `stop`.")
    if "think_on" in values and ("system" not in values or "system_in" in values):
        raise LlmchatError(f"{places['think_on']}: `think_on` needs a `system` turn of its own, without `system_in`.")
    if "otherwise" in values:
        values["otherwise"] = read_format(built_in()[values["otherwise"]])
    if "thought" in values:
        values["thought"] = built_in_thoughts().get(values["thought"]) or Thought(values["thought"])
    return TomlFormat(name=path.stem, places=places, **values)


def _is_a(kind: type, value: object) -> bool:
    return type(value) is kind and (not isinstance(value, list) or all(type(item) is str for item in value))


def _mistake(key: str, value: Any) -> str | None:
    if key not in _KEYS:
        meant = nearest(key, _KEYS)
        hint = f"the nearest is `{meant}`" if meant else f"the keys are {', '.join(_KEYS)}"
        return f"there is no key `{one_line(key, 80)}`; {hint}"
    if not _is_a(_KEYS[key], value):
        return f"`{key}` takes {_KIND_NAMES[_KEYS[key]]}"
    if key in _ROLES and value.count(CONTENT) != 1:
        return f"`{key}` must hold {CONTENT} once, where the message goes"
    if key in ("start", "thought", *_ROLES) and "\\n" in value:
        return f'`{key}` holds a backslash and an n. For a line break, write "\\n" in double quotes, not single ones'
    if key == "stop" and not value:
        return "`stop` needs the token that ends a reply"
    if key == "strip" and not set(value) <= set(_ROLES):
        return '`strip` takes a list of roles: "system", "user", "assistant"'
    if key == "system_in" and value not in ("first user", "last user"):
        return '`system_in` takes "first user" or "last user"'
    if key == "thought" and value not in built_in_thoughts():
        markers = value.split(CONTENT)
        if len(markers) != 2 or not all(map(str.strip, markers)):
            return f"`thought` takes {CONTENT} between two markers, or one of {', '.join(built_in_thoughts())}"
    if key == "calls" and value not in TOOL_LAYOUTS:
        return f"`calls` takes one of {', '.join(TOOL_LAYOUTS)}"
    if key == "otherwise" and value not in built_in():
        return f"`otherwise` takes one of {', '.join(built_in())}"
    return None
