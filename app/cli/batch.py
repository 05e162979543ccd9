"""llmchat batch: many prompts, answered together. JSON Lines in, JSON Lines out."""

import argparse
import json
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing

from llmchat.cli.arguments import as_flag, read_options
from llmchat.cli.commands import BATCH_LINE
from llmchat.cli.lines import TextLines, parse_json_line, raise_if_lines_failed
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
from llmchat.core.text import check_unicode, one_line
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Message, with_system_prompt
from llmchat.core.values.openai_shape import read_messages
from llmchat.core.values.request import Request

ECHOED = ("id", "custom_id", "metadata")  # fields of a line that its result repeats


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

        echoes = deque[dict[str, object]]()  # of the lines that have no result yet

        def turns() -> Iterator[Turn | LlmchatError]:
            for number, line in lines:
                echoes.append(echo := dict[str, object]())
                try:
                    fields = _fields(line)
                    echo |= {name: fields[name] for name in ECHOED if name in fields}
                    request = Request(_messages(fields, setup.system), options)
                    yield Turn(request, toolbox=toolbox, whole=True, paths=settings.paths_of(options))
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
            print(json.dumps(echoes.popleft() | record, ensure_ascii=sys.stdout.isatty()), flush=True)
            status(Progress("answer", done, total))
    raise_if_lines_failed(failed, done)


def _fields(line: str | LlmchatError) -> dict[str, object]:
    entry = parse_json_line(line, BATCH_LINE)
    return entry if isinstance(entry, dict) else {"prompt": entry}


def _messages(fields: dict[str, object], system: str | None) -> tuple[Message, ...]:
    """Return a line's conversation. Raise if the line has a field that the reply would not follow."""
    given = {name: value for name, value in fields.items() if value is not None and name not in ECHOED}
    if unknown := [name for name in given if name not in ("prompt", "messages")]:
        fix = 'Give options on the command line, for all lines, and put data of your own under "metadata".'
        raise LlmchatError(f"A line cannot set {one_line(unknown[0], 80)}. It is {BATCH_LINE}. {fix}")
    match given:
        case {"prompt": _, "messages": _}:
            raise LlmchatError("It has both prompt and messages. Give one of them.")
        case {"prompt": str(prompt)} if prompt.strip():
            return with_system_prompt(system, read_messages([{"role": "user", "content": prompt}]))
        case {"messages": [_, *_] as messages}:
            return with_system_prompt(system, read_messages(messages))
    raise LlmchatError(f"It holds no prompt. Give {BATCH_LINE}.")
