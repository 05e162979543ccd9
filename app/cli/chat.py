"""llmchat without a command: the app, or with --generate one reply. Each imports only what it needs."""

import argparse
import gc
import sys

from llmchat.cli import collector
from llmchat.cli.arguments import as_flag, read_options
from llmchat.cli.streams import say
from llmchat.core.config.options import ModelOptions, ReplyOptions, may_be_a_name, nearest
from llmchat.core.embedding.open import find_embedder
from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.text import check_unicode

_ONLY_GENERATE = ("raw", "suffix", "save", "json", "show_thinking")


def run(args: argparse.Namespace) -> None:
    model, reply = read_options(args, ModelOptions), read_options(args, ReplyOptions)
    for name in ("generate", "prompt", "system", "system_name", "suffix"):
        check_unicode(getattr(args, name) or "", "The prompt" if name in ("generate", "prompt") else as_flag(name))
    if reply.embedder:
        find_embedder(reply.embedder)  # a wrong name is told now, and not at the first search
    notice = _resolve_system(args)
    if args.generate is not None:
        from llmchat.cli import generate

        if notice:
            say(notice)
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

    gc.freeze()  # or each full collection would walk through all that was imported
    collector.resume()  # a late first collection would be a long one, for which a key might wait
    opening = {"system": args.system, "files": args.file, "encoding": args.encoding, "resume": args.resume}
    for line in app.run(model, reply, **opening, notice=notice):
        print(line)


def _resolve_system(args: argparse.Namespace) -> str:
    """Put the text of a named prompt into `args.system`. Returns a notice if -s was given such a name instead."""
    if args.system is not None and args.system_name is not None:
        raise UsageError("Give -s or --system-name, not both.")
    name = args.system if args.system_name is None else args.system_name
    if args.system_name is None and not may_be_a_name(name or ""):
        return ""
    from llmchat.core.history.database import store_path  # only here, since most replies need no store
    from llmchat.core.history.store import Store

    prompts = {}
    if store_path().exists():
        try:
            with Store.open() as store:
                prompts = store.system_prompts()
        except LlmchatError:
            if args.system_name is not None:  # a plain -s works without the store
                raise
    if args.system_name is None:
        hint = f"-s takes the prompt's own text. For your prompt named {name!r}, use --system-name instead."
        return hint if name in prompts else ""
    if name not in prompts:
        fix = f"the nearest is {meant!r}" if (meant := nearest(name, prompts)) else "/system in the app names one"
        raise UsageError(f"No system prompt is named {name!r}; {fix}.")
    args.system = prompts[name]
    return ""
