"""llmchat list, search and delete."""

import sys
from argparse import Namespace

from llmchat.core.history.conversation import Conversation
from llmchat.core.history.store import Store
from llmchat.core.history.writers.json_export import dumps, iso_time
from llmchat.core.history.writers.printout import local_time
from llmchat.core.text import check_unicode


def show(args: Namespace) -> None:
    with Store.open() as store:
        projects = {id: {"project": name} for id, name in store.projects().items()}
        rows = [(conversation, projects.get(conversation.id, {})) for conversation in store.conversations()]
    _print(rows, args.json, "No conversation is saved.")


def search(args: Namespace) -> None:
    query = check_unicode(" ".join(args.words), "The search")
    with Store.open() as store:
        hits = store.search(query, limit=-1)
    _print([(hit.conversation, {"excerpt": hit.excerpt}) for hit in hits], args.json, "Nothing found.")


def _print(rows: list[tuple[Conversation, dict[str, str]]], as_json: bool, nothing: str) -> None:
    if as_json:
        document = dumps([_described(conversation) | more for conversation, more in rows])
        sys.stdout.buffer.write(document.encode())  # UTF-8 even on a console whose encoding would lose characters
        return
    if not rows:
        print(nothing, file=sys.stderr)
    width = max((len(str(conversation.id)) for conversation, _ in rows), default=0)
    for conversation, more in rows:
        title = (conversation.title or "Untitled") + (" (pinned)" if conversation.pinned else "")
        title += f" (project {more['project']})" if "project" in more else ""
        print(f"{conversation.id:>{width}}  {local_time(conversation.updated)}  {title}")
        if more.get("excerpt"):
            print(f"{'':{width}}  {more['excerpt']}")


def _described(conversation: Conversation) -> dict[str, object]:
    return vars(conversation) | {"created": iso_time(conversation.created), "updated": iso_time(conversation.updated)}


def delete(args: Namespace) -> None:
    with Store.open() as store:
        title = store.delete(args.id).conversation.title
    print(f"Deleted conversation {args.id}: {title or 'Untitled'}")
