"""llmchat completion: a script that teaches a shell our commands and options."""

import argparse

import shtab

from llmchat.cli.parser import build_parser


def run(args: argparse.Namespace) -> None:
    parser = build_parser()
    _offer_values(parser)
    print(shtab.complete(parser, args.shell))


def _offer_values(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if str(action.metavar).endswith(("FILE", "MODEL", "TOKENIZER", "FORMAT")):
            vars(action)["complete"] = shtab.FILE
        if "|" in str(action.metavar):  # an option that checks its own choices
            action.choices = str(action.metavar).split("|")
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _offer_values(command)
