"""llmchat import"""

import sys
from argparse import Namespace
from contextlib import closing
from functools import partial

from llmchat.cli.status import Status
from llmchat.cli.streams import say
from llmchat.core.documents.converter import Converter
from llmchat.core.documents.kinds import read_upload
from llmchat.core.errors import LlmchatError
from llmchat.core.history.importer import Summary, import_file
from llmchat.core.history.store import Store
from llmchat.core.values.events import ignore

_MOST_LINES = 20  # of one kind, in the report


def run(args: Namespace) -> None:
    with Store.open() as store:
        place = sys.stdin.buffer if args.file == "-" else args.file
        with Status() as status, closing(Converter(ignore)) as converter:
            summary = import_file(store, place, status, partial(read_upload, converter))
        print(_imported(store, summary))
    for kind, number in summary.left_out.most_common(_MOST_LINES):
        say(f"Not kept: {kind} ({number:,}).")
    if len(summary.left_out) > _MOST_LINES:
        say(f"Not kept: {len(summary.left_out) - _MOST_LINES:,} rarer kinds of parts.")
    if summary.unused:
        say(f"It continues with your own {', '.join(summary.unused)}, not the file's.")
    for error in summary.errors[1:_MOST_LINES]:
        say(f"Not imported: {error}")
    if summary.errors:
        many = f" ({len(summary.errors):,} problems in all)" if len(summary.errors) > 1 else ""
        raise LlmchatError(f"A part of the file was not imported{many}: {summary.errors[0]}")


def _imported(store: Store, summary: Summary) -> str:
    if len(summary.conversations) == 1:
        one = store.conversation(summary.conversations[0])
        done = "Imported as" if summary.added else "Added newer messages to" if summary.extended else "Already here as"
        return f"{done} conversation {one.id}: {one.title or 'Untitled'}"
    counts = {"new": summary.added, "with newer messages": summary.extended, "already here": summary.unchanged}
    details = ", ".join(f"{len(ids):,} {kind}" for kind, ids in counts.items() if ids)
    return f"Read {len(summary.conversations):,} conversations{': ' if details else ''}{details}."
