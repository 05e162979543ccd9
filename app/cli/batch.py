"""llmchat batch: many prompts, answered together. JSON Lines in, JSON Lines out."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing

from llmchat.cli.arguments import as_flag, read_options
from llmchat.cli.commands import BATCH_LINE
from llmchat.cli.lines import TextLines
from llmchat.cli.opening import open_for_pipe
from llmchat.cli.status import Status
from llmchat.core.chat.batch import run_batch
from llmchat.core.chat.outcome import summary
from llmchat.core.chat.setup import resolve_setup
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Setup
from llmchat.core.text import check_unicode
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Message, with_system_prompt
from llmchat.core.values.openai_shape import read_messages
from llmchat.core.values.request import Request


def run(args: argparse.Namespace) -> None:
    check_unicode(args.system or "", "--system")
    settings = load_settings()
    setup = resolve_setup(
        settings, Setup(read_options(args, ModelOptions), args.system, read_options(args, ReplyOptions))
    )
    options = setup.options.over(settings.reply)
    with ExitStack() as stack:
        lines = stack.enter_context(closing(TextLines(args.input, args.encoding)))
        status = stack.enter_context(Status())
        total = lines.count() if status.visible else 0
        backend, toolbox = open_for_pipe(stack, settings, setup.model, options, status)
        Turn(Request(options=options), toolbox=toolbox).check(backend)

        def turns() -> Iterator[Turn | LlmchatError]:
            for number, line in lines:
                try:
                    yield Turn(Request(_messages(line, setup.system), options), toolbox=toolbox, whole=True)
                except LlmchatError as error:
                    yield LlmchatError(f"Line {number}: ", *error.args)

        done = failed = 0
        status(Progress("answer", 0, total))
        for result in stack.enter_context(closing(run_batch(backend, turns(), args.parallel))):
            done += 1
            if isinstance(result, LlmchatError):
                failed += 1
                record = {"error": result.spelled(as_flag)}
            else:
                record = summary(result)
            if sys.stdout.isatty():
                status.clear()
            print(json.dumps(record, ensure_ascii=sys.stdout.isatty()), flush=True)
            status(Progress("answer", done, total))
    if failed:
        raise LlmchatError(f'{failed:,} of {done:,} lines failed. Their results hold the cause, as "error".')


def _messages(line: str | LlmchatError, system: str | None) -> tuple[Message, ...]:
    if isinstance(line, LlmchatError):
        raise line
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        raise LlmchatError(f"It is not JSON. Give {BATCH_LINE}, on one line.") from None
    match entry:
        case str(prompt) | {"prompt": str(prompt)} if prompt.strip():
            given = [{"role": "user", "content": prompt}]
        case {"messages": [_, *_] as given}:
            pass
        case _:
            raise LlmchatError(f"It holds no prompt. Give {BATCH_LINE}.")
    if isinstance(entry, dict) and (options := sorted(entry.keys() & {"system", *ReplyOptions.spellings()})):
        raise LlmchatError(f"A line cannot set {options[0]}. Give that on the command line, for all lines.")
    return with_system_prompt(system, read_messages(given))
