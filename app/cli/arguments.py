"""Put sets of options on a parser, and read them back."""

import argparse
from collections.abc import Iterable
from typing import NoReturn, TypeVar

from llmchat.core.errors import UsageError
from llmchat.core.options import Option, OptionSet

Options = TypeVar("Options", bound=OptionSet)

_METAVARS = {
    "model": "MODEL",
    "tokenizer": "FILE",
    "format": "FORMAT",
    "server": "URL",
    "grammar": "FILE",
    "json_schema": "FILE",
    "logit_bias": "ID+X",
}


class Parser(argparse.ArgumentParser):
    """A mistake is one line, without a page of usage before it."""

    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += "; join a value that begins with a dash to its option with ="
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def add_options(parser: argparse._ActionsContainer, kind: type[OptionSet], names: Iterable[str] | None = None) -> None:
    """Add the options of `kind`, or those named, to a parser or a group."""
    table = kind.table()
    for name in table if names is None else names:
        option, flag = table[name], "--" + name.replace("_", "-")
        _add(parser, [option.short, flag] if option.short else [flag], name, option, _help(option))
        if "_" in name:
            _add(parser, [f"--{name}"], name, option, argparse.SUPPRESS)


def read_options(args: argparse.Namespace, kind: type[Options]) -> Options:
    """Only what was on the command line. Raises `UsageError` for a wrong value."""
    return kind(**{name: getattr(args, name, None) for name in kind.table()})


def _add(parser: argparse._ActionsContainer, flags: list[str], name: str, option: Option, help: str) -> None:
    if option.kind is bool:
        parser.add_argument(*flags, dest=name, action="store_const", const=True, help=help)
        return
    metavar = "|".join(option.choices) or _METAVARS.get(name) or {int: "N", float: "X", str: "TEXT"}[option.kind]
    parser.add_argument(
        *flags, dest=name, action="append" if option.repeatable else "store", metavar=metavar, help=help
    )


def _help(option: Option) -> str:
    text = option.help + "; repeatable" * option.repeatable
    if option.default in (None, ()):
        return text
    shown = " ".join(map(repr, option.default)) if isinstance(option.default, tuple) else option.default
    return f"{text} (default: {shown})"
