"""llmchat without a command: the app, or with --generate one reply. Each imports only what it needs."""

import argparse
import sys

from llmchat.cli.arguments import as_flag, read_options
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.text import check_unicode

_ONLY_GENERATE = ("raw", "suffix", "save", "json", "show_thinking")


def run(args: argparse.Namespace) -> None:
    model, reply = read_options(args, ModelOptions), read_options(args, ReplyOptions)
    for name in ("generate", "prompt", "system", "suffix"):
        check_unicode(getattr(args, name) or "", "The prompt" if name in ("generate", "prompt") else f"--{name}")
    if args.generate is not None:
        from llmchat.cli import generate

        generate.run(args, model, reply)
        return
    for name in _ONLY_GENERATE:
        if getattr(args, name) is not None:
            raise UsageError(f"{as_flag(name)} goes with --generate.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise LlmchatError('The app needs a terminal. In a pipe or a script, use --generate "PROMPT".')
    # Textual draws on the process's original stderr, which `2>log` would turn into a file of the conversation.
    vars(sys)["__stderr__"] = sys.stdout
    from llmchat.tui import app

    app.run(model, reply, system=args.system, files=args.file, encoding=args.encoding, resume=args.resume)
