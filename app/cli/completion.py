"""llmchat completion: a script that teaches a shell our commands and options."""

import argparse
from typing import Any

_ABOUT = "print a script for Tab completion in your shell"
_EXAMPLE = 'For bash, add this to ~/.bashrc: eval "$(llmchat completion bash)"'


def add_parsers(subparsers: Any) -> None:
    parser = subparsers.add_parser("completion", help=_ABOUT, description=f"P{_ABOUT[1:]}.", epilog=_EXAMPLE)
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh", "powershell"))
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import shtab

    _offer_values(args.parser, shtab.FILE)
    print(shtab.complete(args.parser, args.shell))


def _offer_values(parser: argparse.ArgumentParser, files: object) -> None:
    for action in parser._actions:
        if str(action.metavar).endswith(("FILE", "MODEL", "TOKENIZER", "FORMAT")):
            vars(action)["complete"] = files
        if "|" in str(action.metavar):  # an option that checks its own choices
            action.choices = str(action.metavar).split("|")
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _offer_values(command, files)
