"""The commands on saved conversations: list, search, export, import and delete."""

import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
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

    parser = add("export", _export, "write a conversation out")
    parser.add_argument("id", nargs="?", type=int, metavar="ID", help="default: the newest")
    parser.add_argument("--as", dest="kind", choices=_FORMATS, help="default: by the file's ending, else md")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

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
    from llmchat.core.history.json_export import dumps, iso_time
    from llmchat.core.history.transcript import local_time

    if as_json:
        times = ({"created": iso_time(c.created), "updated": iso_time(c.updated)} for c, _ in rows)
        _write(dumps([{"id": c.id, "title": c.title, **t, **more} for (c, more), t in zip(rows, times, strict=True)]))
        return
    if not rows:
        print(nothing, file=sys.stderr)
    width = max((len(str(conversation.id)) for conversation, _ in rows), default=0)
    for conversation, more in rows:
        print(f"{conversation.id:>{width}}  {local_time(conversation.updated)}  {conversation.title or 'Untitled'}")
        if more.get("excerpt"):
            print(f"{'':{width}}  {more['excerpt']}")


def _export(args: Namespace) -> None:
    from llmchat.core.history import export

    with _open() as store:
        archive = store.archive(store.conversation(args.id).id)
    ending = Path(args.output or "").suffix.lower().removeprefix(".")
    kind = args.kind or (ending if ending in export.FORMATS else "md")
    if args.output in (None, "-"):
        _write(export.render(archive, kind))
    else:
        export.write(archive, kind, args.output)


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
