"""--generate: one reply on stdout."""

import argparse
import json
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from llmchat.cli.piped import read_piped
from llmchat.cli.status import Status
from llmchat.cli.streams import say
from llmchat.cli.tools import pipe_toolbox
from llmchat.core.backends.backend import Fit
from llmchat.core.backends.catalog.names import DEFAULT_MODEL
from llmchat.core.backends.open import open_backend
from llmchat.core.base.choosing import remember_model
from llmchat.core.base.errors import UsageError
from llmchat.core.base.events import CONTEXT_FULL, Finished, Notice, Piece, Progress, Sources, left_out
from llmchat.core.base.messages import File, Image, Message, ToolCall, ToolResult
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.request import RawText, Request
from llmchat.core.base.settings import load_settings
from llmchat.core.base.text import one_line, printable
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.documents.attach import read_attachments
from llmchat.core.chat.outcome import Outcome, summary
from llmchat.core.chat.recorder import Recorder
from llmchat.core.chat.setup import resolve_setup
from llmchat.core.chat.tools.sources import ToolSources
from llmchat.core.chat.turn import Turn, TurnEvent
from llmchat.core.decode.grammar.source import load_grammar
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store

SHOWN = 200  # characters of a call or a result


def run(args: argparse.Namespace, given_model: ModelOptions, given_reply: ReplyOptions) -> None:
    """Whatever can be refused without the model is refused before it loads."""
    raw = bool(args.raw) or args.suffix is not None
    if raw and any(value is not None for value in (args.system, args.format, args.save, args.resume, args.tool)):
        raise UsageError("--raw and --suffix have no conversation: drop --system, --format, --tool, --save, --resume.")
    with ExitStack() as stack:
        status = stack.enter_context(Status())
        question = _question(args, raw, status)
        chat = _open_chat(args, Setup(given_model, args.system, given_reply), stack)
        model, options = chat.setup.model, chat.options
        if raw and model.server:
            raise UsageError("--raw and --suffix need the built-in engine; a server applies its own chat format.")
        if not model.server:  # a server may know more of JSON Schema than we do
            load_grammar(options)
        sources = stack.enter_context(closing(ToolSources(chat.settings, lambda: chat.saved_id)))
        toolbox = None if raw else pipe_toolbox(sources, options, status)

        backend = open_backend(model, status, chat=not raw, resume_cache_gb=chat.settings.resume_cache_gb)
        stack.enter_context(closing(backend))
        remember_model(model)
        if raw:
            text = "".join(file.text for file in question.all(File)) + question.text
            turn = Turn(Request(options=options, raw=RawText(text, args.suffix)))
            events = turn.run(backend)
        else:
            if not chat.temporary:  # so that a question that is refused changes nothing
                chat.turn(unsent=question, toolbox=toolbox).check(backend)
            chat.configure(chat.setup)
            recorder = Recorder.ask(chat, question, backend.name, toolbox=toolbox)
            turn, events = recorder.turn, recorder.run(backend)
        with closing(events), _cancel_on_interrupt(turn.signals.cancel) as interrupted:
            outcome = _print(events, status, args, exact=raw or bool(options.grammar))
        assert outcome.finished
        _conclude(outcome.finished, status)
        if interrupted.is_set():
            raise KeyboardInterrupt
        outcome.result()


def _open_chat(args: argparse.Namespace, given: Setup, stack: ExitStack) -> Chat:
    """Without --save or --resume it works the same, on a store that writes no file."""
    settings = load_settings()
    store = stack.enter_context(Store.open() if args.save or args.resume is not None else Store.temporary())
    conversation = None if args.resume is None else store.conversation(args.resume or None).id
    setup = resolve_setup(settings, given, store.setup(conversation) if conversation else None)
    if not (setup.model.model or setup.model.server):
        setup = replace(setup, model=replace(setup.model, model=DEFAULT_MODEL))
    return Chat(store, settings, setup, conversation)


def _question(args: argparse.Namespace, raw: bool, status: Status) -> Message:
    """Files, then piped input, then the prompt."""
    if args.generate and args.prompt is not None:
        raise UsageError(f"{args.prompt!r} is one argument too many. Put a prompt with spaces in quotes.")
    typed = args.generate or args.prompt or ""
    if raw:
        files: list[File | Image] = [File.of(name, read_piped(args.encoding, name)) for name in args.file]
        return Message.of("user", read_piped(args.encoding) + typed, *files)
    files = read_attachments(args.file, encoding=args.encoding, report=status)
    piped = read_piped(args.encoding).rstrip("\n")
    text = "\n\n".join(filter(None, [piped, typed]))
    if not (files or text.strip()):
        raise UsageError('The prompt is empty. Give it as --generate "PROMPT", or pipe it in.')
    return Message.of("user", text, *files)


@contextmanager
def _cancel_on_interrupt(cancel: threading.Event) -> Iterator[threading.Event]:
    """The first Ctrl-C ends the reply in good order; a second does not wait for that."""
    pressed = threading.Event()

    def interrupted(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        pressed.set()
        cancel.set()

    before = signal.signal(signal.SIGINT, interrupted)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, before)


def _print(events: Generator[TurnEvent], status: Status, args: argparse.Namespace, exact: bool) -> Outcome:
    """A newline closes the text, unless it is `exact` and goes to a file or a pipe."""
    outcome, thought, terminal, line_open = Outcome(), Utf8Stream(), sys.stdout.isatty(), False
    try:
        for event in events:
            if isinstance(event, Piece) and event.reasoning:
                status.thought(thought.feed(event.data), shown=args.show_thinking)
            elif not (isinstance(event, Progress) and line_open and terminal):  # it would be drawn over the answer
                _report(event, status, first=not outcome.messages)
            text = outcome.add(event)
            if text and not args.json:
                line_open = not text.endswith("\n")
                print(printable(text) if terminal else text, end="", flush=True)
    finally:
        status.clear()
        if line_open and (terminal or not exact):
            print(flush=True)
    if args.json and outcome.finished:
        print(json.dumps(summary(outcome.finished), ensure_ascii=terminal), flush=True)
    return outcome


def _report(event: TurnEvent, status: Status, first: bool) -> None:
    if isinstance(event, Progress | Notice):
        status(event)
        return
    status.clear()
    if isinstance(event, Sources):
        status(event.notice)
    elif isinstance(event, Fit) and event.dropped and first:
        status(left_out(event.dropped))
    elif isinstance(event, ToolCall) and status.visible:
        say(f"[{one_line(f'{event.name} {json.dumps(event.arguments, ensure_ascii=False)}', SHOWN)}]")
    elif isinstance(event, ToolResult) and status.visible:
        say(f"[{one_line(event.text, SHOWN)}]")


def _conclude(finished: Finished, status: Status) -> None:
    if finished.stop_reason == "context" and not finished.incomplete:
        status(CONTEXT_FULL)
    elif finished.stop_reason == "length" and finished.reasoning and not finished.text:
        say("The thought took all of --max-tokens, so there is no answer. Raise that, or set --think off or a budget.")
    if status.visible:
        cut = ", cut by -n" if finished.stop_reason == "length" else ""
        say(
            f"[prompt {finished.prompt_tokens:,} tokens, {finished.prompt_tps:.0f}/s; "
            f"reply {finished.reply_tokens:,} tokens, {finished.generate_tps:.1f}/s{cut}; seed {finished.seed}]"
        )
