"""--generate: one reply on stdout."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from llmchat.cli.arguments import as_flag
from llmchat.cli.opening import named, open_for_pipe
from llmchat.cli.printing import print_turn
from llmchat.cli.status import Status
from llmchat.cli.streams import read_piped
from llmchat.core.chat.setup import resolve_setup
from llmchat.core.chat.turn import Turn
from llmchat.core.config.model_choice import remember_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import UsageError
from llmchat.core.history.conversation import Setup
from llmchat.core.text import EncodingError, read_text
from llmchat.core.values.messages import File, Image, Message, with_system_prompt
from llmchat.core.values.request import RawText, Request

_NOT_WITH_RAW = ("system_name", "system", "format", "tool", "project", "save", "resume")


def run(args: argparse.Namespace, given_model: ModelOptions, given_reply: ReplyOptions) -> None:
    """Print one reply. Whatever can be refused without the model is refused before it loads."""
    raw = bool(args.raw) or args.suffix is not None
    if raw and (misplaced := [name for name in _NOT_WITH_RAW if getattr(args, name) is not None]):
        raise UsageError(f"--raw and --suffix have no conversation: drop {as_flag(misplaced[0])}.")
    with ExitStack() as stack:
        status = stack.enter_context(Status())
        settings, given = load_settings(), Setup(given_model, args.system, given_reply)
        question = _question(args, raw, status, given_reply.long)
        chat = None
        if args.save or args.resume is not None:
            from llmchat.cli import saving  # only then is a store needed

            chat = saving.open_chat(stack, settings, given, args.resume)
        setup = chat.setup if chat else resolve_setup(settings, given)
        options = setup.options.over(settings.reply)
        if raw and setup.model.server:
            raise UsageError("--raw and --suffix need the built-in engine; a server applies its own chat format.")

        backend, toolbox = open_for_pipe(stack, settings, setup.model, options, status, raw=raw, chat=chat)
        remember_model(named(setup.model))
        if chat:
            turn, events = saving.ask(chat, question, backend, toolbox)
        else:
            if raw:
                request = Request(options=options, raw=RawText(question.text, args.suffix))
            else:
                # No conversation could be deleted to wipe them, so only a project's own files leave vectors.
                keeps = bool(options.project) and not question.all(File)
                request = Request(with_system_prompt(setup.system, [question]), options, keeps_vectors=keeps)
            turn = Turn(request, toolbox=toolbox, paths=settings.paths_of(options))
            events = turn.run(backend)
        with closing(events), _cancel_on_interrupt(turn.signals.cancel) as interrupted:
            exact = raw or bool(options.grammar)
            outcome = print_turn(events, status, as_json=args.json, show_thinking=args.show_thinking, exact=exact)
        if interrupted.is_set():
            raise KeyboardInterrupt
        outcome.result()  # which raises if the reply breaks its grammar or schema


def _question(args: argparse.Namespace, raw: bool, status: Status, long: str | None) -> Message:
    """Return the message: the files, then piped input, then the prompt."""
    if args.generate and args.prompt is not None:
        raise UsageError(f"{args.prompt!r} is one argument too many. Put a prompt with spaces in quotes.")
    typed = args.generate or args.prompt or ""
    try:
        if raw:
            texts = [read_text(name, encoding=args.encoding) for name in args.file if name != "-"]
            return Message.of("user", "".join([*texts, read_piped(args.encoding), typed]))
        files = _attachments(args, status)
        piped = read_piped(args.encoding).rstrip("\n")
    except EncodingError as error:
        raise error.with_offer() from None
    if piped and typed and long in ("search", "read"):  # only a file can be searched
        from llmchat.core.documents.delimited import PIPED

        files, piped = [*files, File.of(PIPED, piped)], ""
    text = "\n\n".join(filter(None, [piped, typed]))
    if not (files or text.strip()):
        raise UsageError('The prompt is empty. Give it as --generate "PROMPT", or pipe it in.')
    return Message.of("user", text, *files)


def _attachments(args: argparse.Namespace, status: Status) -> list[File | Image]:
    if not args.file:
        return []
    from llmchat.core.documents.attach import read_attachments

    pipe = None if sys.stdin.isatty() else sys.stdin.buffer
    return read_attachments(args.file, encoding=args.encoding, report=status, pipe=pipe)


@contextmanager
def _cancel_on_interrupt(cancel: threading.Event) -> Iterator[threading.Event]:
    """Let the first Ctrl-C end the reply in good order. A second does not wait for that."""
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
