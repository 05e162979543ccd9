"""The whole command line: its options, its commands and its help."""

import argparse
from functools import partial

from llmchat import __version__
from llmchat.cli.arguments import Parser, add_options, add_reply_options
from llmchat.cli.commands import COMMANDS, set_up_command
from llmchat.core.config.options import ModelOptions, ReplyOptions, nearest
from llmchat.core.errors import UsageError

NEWEST = 0  # --resume without an id
MAX_ID_DIGITS = 18  # SQLite's ids have 63 bits

_COMMON_MODEL, _COMMON_REPLY = ("model", "context", "server"), ("max_tokens", "temp", "think", "tool")
_FILE = "attach a text, document, picture, folder, glob or - for a pipe; FILE:10-40 takes lines or pages; repeatable"
_USAGE = """\
llmchat [options]                    open the full-screen app
       llmchat --generate PROMPT [options]  print one reply
       llmchat COMMAND ...                  see llmchat COMMAND --help"""
_EXAMPLES = """\
examples:
  llmchat -m ~/models/qwen3-4b-q4_k_m.gguf
  git diff | llmchat --generate "Write a commit message" --temp 0
  llmchat export --as html -o chat.html"""


def parse(argv: list[str]) -> argparse.Namespace:
    """Parse the arguments. The result's `runner` names the function in this package that carries them out."""
    first = argv[0] if argv else ""
    if first in COMMANDS:  # only the parser that is needed is built, since all of them take milliseconds
        parser, argv = Parser(f"llmchat {first}"), argv[1:]
        set_up_command(parser, first)
    else:
        generates = first.startswith("-") and any(word.partition("=")[0] == "--generate" for word in argv)
        parser = _main_parser(with_commands=bool(argv) and not generates)
    args, unknown = parser.parse_known_args(argv)
    if command := getattr(args, "command", None):
        raise UsageError(f"Put the options after the command: llmchat {command} ...")
    if unknown:
        raise UsageError(_unknown(unknown[0], parser))
    return args


def build_parser() -> Parser:
    """Build the parser of the whole command line, with the arguments of every command."""
    parser = _main_parser(with_commands=True)
    for name, command in parser.get_default("commands").items():
        command.add_argument("-h", "--help", action="help", help="show this help message and exit")
        set_up_command(command, name)
    return parser


def _main_parser(*, with_commands: bool) -> Parser:
    """Build the parser of the app and --generate, which knows only the names of the commands.

    Without them, a bare word is the prompt, so that options may stand before it.
    """
    layout = partial(argparse.RawDescriptionHelpFormatter, max_help_position=32)
    parser = Parser(
        "llmchat",
        _USAGE,
        "Chat with a language model on your own computer.",
        _EXAMPLES,
        formatter_class=layout,
        allow_abbrev=False,
    )
    parser.set_defaults(runner="chat.run", prompt=None)
    parser.add_argument(
        "--version", action="version", version=f"llmchat {__version__}", help="show the version and exit"
    )
    common = parser.add_argument_group("common options")
    add = common.add_argument
    add_options(common, ModelOptions, _COMMON_MODEL)
    add("-s", "--system", metavar="TEXT", help="the system prompt")
    add("-f", "--file", metavar="FILE", action="append", default=[], help=_FILE)
    add("--resume", metavar="ID", nargs="?", const=NEWEST, type=_id, help="go on with that conversation, or the newest")
    add("--generate", metavar="PROMPT", nargs="?", const="", help="answer piped input, then PROMPT, and exit")
    add_options(common, ReplyOptions, _COMMON_REPLY)

    if with_commands:
        subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", prog="llmchat")
        for name, (_, help, _) in COMMANDS.items():
            subparsers.add_parser(name, help=help, add_help=False)
        parser.set_defaults(commands=subparsers.choices)
    else:
        parser.add_argument("prompt", nargs="?", help=argparse.SUPPRESS)

    add = parser.add_argument_group("conversation").add_argument
    add("--system-name", metavar="NAME", help="in place of -s, a system prompt that you named in the app")
    add("--encoding", metavar="NAME", help="of text that is neither UTF-8 nor marked, such as cp1252")

    add = parser.add_argument_group("with --generate").add_argument
    add("--raw", action="store_const", const=True, help="continue the text as it is, without a chat format")
    add("--suffix", metavar="TEXT", help="fill in the middle, between PROMPT and this text")
    add("--save", action="store_const", const=True, help="keep the exchange as a new conversation")
    add("--json", action="store_const", const=True, help="print one object, with token ids, seed and speeds")
    add("--show-thinking", action="store_const", const=True, help="write the model's thought to stderr")

    others = [name for name in ModelOptions.table() if name not in _COMMON_MODEL]
    add_options(parser.add_argument_group("model"), ModelOptions, others)
    add_reply_options(parser, without=_COMMON_REPLY)
    return parser


def _id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= MAX_ID_DIGITS and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an id from `llmchat list`")
    return int(text)


def _unknown(word: str, parser: argparse.ArgumentParser) -> str:
    if not word.startswith("-"):
        return f"{word!r} is one argument too many. Put text with spaces in quotes."
    flag = word.partition("=")[0]
    flags = [known for known in parser._option_string_actions if known.startswith("--") and "_" not in known]
    meant = nearest(flag, flags)
    if meant:
        return f"There is no option {flag!r}; the nearest is {meant}."
    return f"There is no option {flag!r}. See `{parser.prog} --help`."
