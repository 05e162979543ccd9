"""The commands on saved conversations: list, search, export, import and delete."""

import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmchat.core.history.conversation import Conversation
    from llmchat.core.history.importer import Summary
    from llmchat.core.history.store import Store

_FORMATS = ("md", "json", "html", "txt")
_MOST_LINES = 20  # of one kind, in the report of an import


def add_parsers(subparsers: "_SubParsersAction[ArgumentParser]") -> None:
    def add(name: str, run: Callable[[Namespace], None], help: str) -> ArgumentParser:
        parser = subparsers.add_parser(name, help=help, description=f"{help.capitalize()}.")
        parser.set_defaults(run=run)
        return parser

    parser = add("list", _list, "list the saved conversations, newest first")
    parser.add_argument("--json", action="store_true", help="print a list of objects")

    parser = add("search", _search, "find conversations by words in their titles and messages")
    parser.add_argument("words", nargs="+", metavar="WORDS", help='words or their beginnings; "in quotes" for a phrase')
    parser.add_argument("--json", action="store_true", help="print a list of objects")

    parser = add("export", _export, "write a conversation out, or back them all up")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("id", nargs="?", type=int, metavar="ID", help="default: the newest")
    which.add_argument("--all", action="store_true", help="every conversation, as a JSON backup that `import` restores")
    parser.add_argument("--as", dest="kind", choices=_FORMATS, help="default: by the file's ending, else md")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument("--force", action="store_true", help="replace the file if it is there")

    parser = add("import", _import, "add conversations from a backup, or from another program's export")
    parser.add_argument("file", metavar="FILE", help="JSON, JSON Lines, or an export's zip file or folder; - is stdin")

    parser = add("delete", _delete, "delete a conversation for good")
    parser.add_argument("id", type=int, metavar="ID")


def _open() -> "Store":
    from llmchat.core.history.store import Store

    return Store.open()


def _list(args: Namespace) -> None:
    with _open() as store:
        _show([(conversation, {}) for conversation in store.conversations()], args.json, "No conversation is saved.")


def _search(args: Namespace) -> None:
    from llmchat.core.base.text import check_unicode

    query = check_unicode(" ".join(args.words), "The search")
    with _open() as store:
        hits = store.search(query, limit=-1)
    _show([(hit.conversation, {"excerpt": hit.excerpt}) for hit in hits], args.json, "Nothing found.")


def _show(rows: list[tuple["Conversation", dict[str, str]]], as_json: bool, nothing: str) -> None:
    from llmchat.core.history.json_export import dumps
    from llmchat.core.history.printout import local_time

    if as_json:
        _write(dumps([_described(conversation) | more for conversation, more in rows]))
        return
    if not rows:
        print(nothing, file=sys.stderr)
    width = max((len(str(conversation.id)) for conversation, _ in rows), default=0)
    for conversation, more in rows:
        title = (conversation.title or "Untitled") + (" (pinned)" if conversation.pinned else "")
        print(f"{conversation.id:>{width}}  {local_time(conversation.updated)}  {title}")
        if more.get("excerpt"):
            print(f"{'':{width}}  {more['excerpt']}")


def _described(conversation: "Conversation") -> dict[str, object]:
    from llmchat.core.history.json_export import iso_time

    return vars(conversation) | {"created": iso_time(conversation.created), "updated": iso_time(conversation.updated)}


def _export(args: Namespace) -> None:
    from llmchat.core.base.errors import LlmchatError, UsageError
    from llmchat.core.history import export

    path = None if args.output == "-" else args.output
    if path == "":
        raise UsageError("--output is empty. Give it a file's name, or leave it out.")
    kind = args.kind or export.format_of(path or "", default="json" if args.all else "md")
    if args.all and kind != "json":
        raise UsageError("--all writes JSON. Give a file that ends in .json, and no other format.")
    try:
        with _open() as store:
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


def _write(document: str) -> None:
    """A document is UTF-8 whatever the console's encoding, which could lose characters."""
    sys.stdout.buffer.write(document.encode())
    sys.stdout.buffer.flush()


def _import(args: Namespace) -> None:
    from llmchat.cli.status import Status, say
    from llmchat.core.base.errors import LlmchatError
    from llmchat.core.history.importer import import_file

    with _open() as store:
        with Status() as status:
            summary = import_file(store, sys.stdin.buffer if args.file == "-" else args.file, status)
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


def _imported(store: "Store", summary: "Summary") -> str:
    if len(summary.conversations) == 1:
        one = store.conversation(summary.conversations[0])
        done = "Imported as" if summary.added else "Added newer messages to" if summary.extended else "Already here as"
        return f"{done} conversation {one.id}: {one.title or 'Untitled'}"
    counts = {"new": summary.added, "with newer messages": summary.extended, "already here": summary.unchanged}
    details = ", ".join(f"{len(ids):,} {kind}" for kind, ids in counts.items() if ids)
    return f"Read {len(summary.conversations):,} conversations{': ' if details else ''}{details}."


def _delete(args: Namespace) -> None:
    with _open() as store:
        title = store.delete(args.id).conversation.title
    print(f"Deleted conversation {args.id}: {title or 'Untitled'}")
