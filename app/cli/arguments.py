"""Put sets of options on a parser, and read them back."""

import argparse
from collections.abc import Collection, Iterable
from typing import NoReturn, TypeVar

from llmchat.core.config.options import Option, OptionSet, ReplyOptions, nearest
from llmchat.core.errors import UsageError
from llmchat.core.text import one_line

Options = TypeVar("Options", bound=OptionSet)


class Parser(argparse.ArgumentParser):
    """A parser that reports a mistake in one line, without a page of usage before it."""

    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += "; join a value that begins with a dash to its option with ="
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: str) -> None:
        """Explain the usual mistake, which is a prompt or a model in the place of a command."""
        if action.dest == "command" and action.choices and value not in action.choices:
            if " " in value.strip():
                raise UsageError(f"To ask that, put --generate before it: llmchat --generate {one_line(value, 60)!r}")
            close = nearest(value, list(action.choices))
            fix = f"Did you mean {close}?" if close else "A prompt goes after --generate, and a model after -m."
            raise UsageError(f"There is no command {one_line(value, 60)!r}. {fix} See `llmchat --help`.")
        super()._check_value(action, value)


def as_flag(name: str) -> str:
    """Return an option's name as the command line spells it."""
    return "--" + name.replace("_", "-")


def add_reply_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    table = {name: option for name, option in ReplyOptions.table().items() if name not in without}
    add_options(parser.add_argument_group("reply"), ReplyOptions, [name for name in table if not table[name].sampler])
    sampling = parser.add_argument_group("sampling", "A model's own recommended settings replace these defaults.")
    add_options(sampling, ReplyOptions, [name for name in table if table[name].sampler])


def add_options(parser: argparse._ActionsContainer, kind: type[OptionSet], names: Iterable[str] | None = None) -> None:
    """Add the options of `kind`, or those named, to a parser or a group."""
    table = kind.table()
    for name in table if names is None else names:
        option, flag = table[name], as_flag(name)
        _add(parser, [option.short, flag] if option.short else [flag], name, option, _help(option))
        for alias in sorted({f"--{name}", *map(as_flag, option.aliases)} - {flag}):
            _add(parser, [alias], name, option, argparse.SUPPRESS)


def read_options(args: argparse.Namespace, kind: type[Options]) -> Options:
    """Return only the options that were on the command line. Raises `UsageError` for a wrong value."""
    return kind(**{name: getattr(args, name, None) for name in kind.table()})


def _add(parser: argparse._ActionsContainer, flags: list[str], name: str, option: Option, help: str) -> None:
    if option.kind is bool:
        parser.add_argument(*flags, dest=name, action="store_const", const=True, help=help)
        return
    metavar = option.placeholder or "|".join(option.choices) or {int: "N", float: "X", str: "TEXT"}[option.kind]
    action = "append" if option.repeatable else "store"
    parser.add_argument(*flags, dest=name, action=action, metavar=metavar, help=help)


def _help(option: Option) -> str:
    text = f"{option.help}; repeatable" if option.repeatable else option.help
    if option.default in (None, ()):
        return text
    shown = " ".join(map(repr, option.default)) if isinstance(option.default, tuple) else option.default
    return f"{text} (default: {shown})"
