"""The commands on saved conversations: list, search, export, import and delete."""

import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmchat.core.history.conversation import Conversation
    from llmchat.core.history.store import Store

_FORMATS = ("md", "json", "html", "txt")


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

    parser = add("import", _import, "add a conversation from a file")
    parser.add_argument("file", metavar="FILE", help="our JSON export, or a list of {role, content}; - is stdin")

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
    from llmchat.core.base.text import read_stream
    from llmchat.core.history.importer import parse, read_archive

    if args.file == "-":
        archive = parse(read_stream(sys.stdin.buffer, "Standard input"), "standard input")
    else:
        archive = read_archive(args.file)
    with _open() as store:
        added = store.conversation(store.add(archive))
    print(f"Imported as conversation {added.id}: {added.title or 'Untitled'}")
    given = archive.imported or archive.setup
    if unused := [name for part in ("model", "options") for name in given[part] if name not in archive.setup[part]]:
        print(f"It continues with your own {', '.join(unused)}, not the file's.", file=sys.stderr)


def _delete(args: Namespace) -> None:
    with _open() as store:
        title = store.delete(args.id).conversation.title
    print(f"Deleted conversation {args.id}: {title or 'Untitled'}")
