"""llmchat export"""

import sys
from argparse import Namespace

from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.history import export
from llmchat.core.history.store import Store


def run(args: Namespace) -> None:
    path = None if args.output == "-" else args.output
    if path == "":
        raise UsageError("--output is empty. Give it a file's name, or leave it out.")
    kind = args.kind or export.format_of(path or "", default="json" if args.all else "md")
    if args.all and kind != "json":
        raise UsageError("--all writes JSON. Give a file that ends in .json, and no other format.")
    try:
        with Store.open() as store:
            if args.all and path:
                export.write_backup(store, path, force=args.force)
            elif args.all:
                export.send_backup(store, sys.stdout.buffer)
            elif path:
                export.write(store.archive(store.conversation(args.id).id), path, kind, force=args.force)
            else:
                export.send(store.archive(store.conversation(args.id).id), sys.stdout.buffer, kind)
    except export.ExistsError as error:
        raise LlmchatError(str(error).removesuffix("."), ", or replace it with --force.") from None
