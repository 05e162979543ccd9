"""A conversation's options as text to edit, from the same tables as the command line's."""

import json
from dataclasses import replace

from llmchat.core.config.model_choice import switched
from llmchat.core.config.options import ModelOptions, ReplyOptions, nearest
from llmchat.core.errors import UsageError
from llmchat.core.history.conversation import Setup

_ALL = ReplyOptions.table() | ModelOptions.table()
del _ALL["model"], _ALL["server"], _ALL["project"]  # /model and /project change these
_COMMON = [*ReplyOptions.having("common"), *ModelOptions.having("common")]
EDITABLE = {name: _ALL[name] for name in [*sorted(_COMMON, key=lambda name: not _ALL[name].sampler), *_ALL]}


def spelling(name: str) -> str:
    return name.replace("_", "-")


def shown(value: object) -> str:
    if isinstance(value, tuple | bool):
        return json.dumps(value, ensure_ascii=False).removeprefix("[").removesuffix("]")
    return "" if value is None else str(value)


def with_typed(setup: Setup, typed: dict[str, str]) -> Setup:
    """Return the setup with these typed values. Empty text gives an option its default."""
    values = {_name(word): _parsed(_name(word), text) for word, text in typed.items()}
    loading = {name: values.pop(name) for name in ModelOptions.table() if name in values}
    return replace(
        setup,
        model=ModelOptions.parse(loading).anchored().over(setup.model.without(loading)),
        options=ReplyOptions.parse(values).anchored().over(setup.options.without(values)),
    )


def changed_model(options: ModelOptions, named: ModelOptions) -> ModelOptions:
    """Return the `named` model with those of the options that suit it. It runs here unless it names a server."""
    return replace(switched(named.anchored(), options), server=named.server)


def _name(word: str) -> str:
    name = (ReplyOptions.spellings() | ModelOptions.spellings()).get(word.lstrip("-").replace("-", "_"))
    if name in EDITABLE:
        return name
    meant = nearest(word, [spelling(name) for name in EDITABLE])
    raise UsageError(f"There is no setting {word}; " + (f"the nearest is {meant}." if meant else "Ctrl+S lists them."))


def _parsed(name: str, text: str) -> object:
    option = EDITABLE[name]
    if not text:
        return None
    if option.kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if option.repeatable and text.startswith('"'):
        try:
            return json.loads(f"[{text}]")
        except (ValueError, RecursionError):
            raise UsageError(f'{spelling(name)} takes one text, or several in quotes: "one", "two\\n".') from None
    return text
