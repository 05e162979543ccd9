"""--generate: one reply on stdout."""

import argparse
import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from llmchat.cli.exchange import Exchange
from llmchat.cli.status import Status, say
from llmchat.core.backends.backend import Backend
from llmchat.core.backends.local import Model, open_backend, open_model
from llmchat.core.base.errors import IncompleteError, UsageError
from llmchat.core.base.events import CONTEXT_FULL, Event, Finished, Progress
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.settings import load_settings, remember_model
from llmchat.core.base.text import attach, printable, read_stream, read_text
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.decode.grammar.source import Grammar, load_grammar
from llmchat.core.history.conversation import Setup

_JSON_FIELDS = ("text", "prompt_ids", "ids", "stop_reason", "seed", "prompt_tps", "generate_tps")


def run(args: argparse.Namespace, model: ModelOptions, reply: ReplyOptions) -> None:
    """Whatever can be refused without the model is refused before it loads."""
    raw = bool(args.raw) or args.suffix is not None
    if raw and any(value is not None for value in (args.system, args.format, args.save, args.resume)):
        raise UsageError("--raw and --suffix have no conversation, so drop --system, --format, --save and --resume.")
    text = _text(args, raw)
    with ExitStack() as stack:
        exchange = Exchange(load_settings(), Setup(model, args.system, reply), save=bool(args.save), resume=args.resume)
        stack.enter_context(closing(exchange))
        model, reply = exchange.setup.model, exchange.options
        if raw and model.server:
            raise UsageError("--raw and --suffix need the built-in engine; a server applies its own chat format.")
        grammar = None if model.server else load_grammar(reply)

        status = stack.enter_context(Status())
        backend = stack.enter_context(closing(open_model(model, status) if raw else open_backend(model, status)))
        remember_model(model)
        cancel = threading.Event()
        if isinstance(backend, Model) and raw:
            events = backend.complete(text, args.suffix, reply, grammar, cancel=cancel)
        else:
            answer = partial(_answer, backend, reply, grammar, cancel)
            events = stack.enter_context(closing(exchange.run(backend, text, answer, status)))
        with _cancel_on_interrupt(cancel):
            finished = _print(events, status, args.json, exact=raw or bool(reply.grammar))
        _conclude(finished, status)
        if cancel.is_set():
            raise KeyboardInterrupt
        if finished.incomplete:
            raise IncompleteError(finished.stop_reason)


def _text(args: argparse.Namespace, raw: bool) -> str:
    """Files, then piped input, then the prompt."""
    if args.generate and args.prompt is not None:
        raise UsageError(f"{args.prompt!r} is one argument too many. Put a prompt with spaces in quotes.")
    typed = args.generate or args.prompt or ""
    files = "".join(map(read_text, args.file)) if raw else attach("", args.file)
    piped = "" if sys.stdin.isatty() else read_stream(sys.stdin.buffer, "Standard input")
    if raw:
        return files + piped + typed
    text = "\n\n".join(filter(None, [files, piped.rstrip("\n"), typed]))
    if not text.strip():
        raise UsageError('The prompt is empty. Give it as --generate "PROMPT", or pipe it in.')
    return text


def _answer(
    backend: Backend, options: ReplyOptions, grammar: Grammar | None, cancel: threading.Event, messages: list[Message]
) -> Iterator[Event]:
    if isinstance(backend, Model):  # with the grammar as it was read, since a pipe cannot be read twice
        return backend.run(backend.prompt(messages), options, grammar, cancel=cancel)
    return backend.reply(messages, options, cancel=cancel)


@contextmanager
def _cancel_on_interrupt(cancel: threading.Event) -> Iterator[None]:
    """The first Ctrl-C ends the reply in good order; a second does not wait for that."""

    def interrupted(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        cancel.set()

    before = signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _print(events: Iterator[Event], status: Status, as_json: bool, exact: bool) -> Finished:
    """A newline closes the text, unless it is `exact` and goes to a file or a pipe."""
    stream, terminal, line_open = Utf8Stream(), sys.stdout.isatty(), False
    try:
        for event in events:
            if isinstance(event, Progress):
                status(event)
                continue
            status.clear()
            if isinstance(event, Finished):
                finished = event
            elif not as_json and (text := printable(stream.feed(event.data)) if terminal else stream.feed(event.data)):
                line_open = not text.endswith("\n")
                print(text, end="", flush=True)
    finally:
        if line_open and (terminal or not exact):
            print(flush=True)
    if as_json:
        print(json.dumps({name: getattr(finished, name) for name in _JSON_FIELDS}, ensure_ascii=terminal), flush=True)
    return finished


def _conclude(finished: Finished, status: Status) -> None:
    if finished.stop_reason == "context" and not finished.incomplete:
        status(CONTEXT_FULL)
    if status.visible:
        cut = ", cut by -n" * (finished.stop_reason == "length")
        say(
            f"[prompt {finished.prompt_tokens:,} tokens, {finished.prompt_tps:.0f}/s; "
            f"reply {finished.reply_tokens:,} tokens, {finished.generate_tps:.1f}/s{cut}; seed {finished.seed}]"
        )
