"""Commands on a conversation: the one marked in the sidebar, or else the open one."""

import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.base.errors import LlmchatError
from llmchat.core.history.store import Store
from llmchat.tui.actions.writing import typed_path
from llmchat.tui.screens.dialogs import Ask, Choose
from llmchat.tui.widgets.choices import Choice

if TYPE_CHECKING:
    from llmchat.tui.screens.main import Main

KINDS = {"md": "Markdown", "html": "A web page in one file", "txt": "Plain text", "json": "JSON, with every branch"}


def _target(main: "Main") -> tuple[Store, int]:
    chat = main.session.chat
    store, conversation = (main.session.store, main.sidebar.marked) if main.place == "chats" else (chat.store, chat.id)
    if conversation is None:
        raise LlmchatError("There is no conversation yet.")
    return store, conversation


def close_sidebar(main: "Main", _: str) -> None:
    main.sidebar.display = False
    main.focus_on(main.composer)


def sidebar(main: "Main", words: str) -> None:
    main.sidebar.display, main.sidebar.field.value = True, words
    main.sidebar.show(main.session.chat.saved_id)
    main.focus_on(main.sidebar.field)


def go_to(main: "Main", conversation: int, message: int | None) -> None:
    """Open a conversation, at a message that a search found."""
    session = main.session
    if conversation != session.chat.saved_id:
        session.open(conversation)
    if message is not None and all(node.id != message for node in session.chat.branch):
        session.replies.stop(take_back=False)
        session.chat.end_edit()
        session.chat.select(message)
        session.prepare()
    main.write()
    if message is not None:
        main.transcript.go_to([node.id for node in main.transcript.nodes].index(message))


def new(main: "Main", _: str, temporary: bool = False) -> None:
    main.session.new(temporary=temporary)
    main.write()


def rename(main: "Main", title: str) -> None:
    store, conversation = _target(main)

    def accept(title: str) -> None:
        store.rename(conversation, title)
        if store is main.session.chat.store and conversation == main.session.chat.id:
            main.session.chat.title = store.conversation(conversation).title
        main.sidebar.show()
        main.redraw()

    if title:
        accept(title)
    else:
        main.app.push_screen(Ask("Rename", store.conversation(conversation).title, accept))


def delete(main: "Main", _: str) -> None:
    store, conversation = _target(main)
    if store is not main.session.store:
        return new(main, "")
    title = store.conversation(conversation).title
    main.session.delete(conversation)
    main.sidebar.show()
    main.session.say(f"Deleted “{title}”. {'Ctrl+Z' if main.place == 'chats' else '/undo'} brings it back.")


def undo(main: "Main", _: str) -> None:
    session = main.session
    if not session.deleted:
        raise LlmchatError("No conversation was deleted since the app started.")
    conversation = session.store.undelete(session.deleted[-1])
    title = session.deleted.pop().conversation.title
    main.sidebar.show(conversation)
    if main.place != "chats" and not session.chat.branch:
        go_to(main, conversation, None)
    session.say(f"“{title}” is back.")


def export(main: "Main", name: str) -> None:
    """`name` is a path, whose ending gives the format, or only a format. No file is ever replaced."""
    from llmchat.core.history import export

    store, conversation = _target(main)

    def free_name(folder: str, kind: str) -> str:
        path = Path(folder, export.file_name(store.conversation(conversation).title, kind))
        names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
        return next(str(name) for name in names if not os.path.lexists(name))

    def write(typed: str, kind: str) -> None:
        path = os.path.expanduser(typed_path(typed))
        path, ending = (free_name(path, kind), kind) if os.path.isdir(path) else (path, Path(path).suffix[1:].lower())
        if os.path.lexists(path):
            raise LlmchatError(f"{path} is already there. Give another name.")
        export.write(store.archive(conversation), ending if ending in KINDS else kind, path)
        main.session.say(f"Exported to {os.path.abspath(path)}")

    def find(query: str) -> list[Choice]:
        return [
            Choice(kind, text, f".{kind}") for kind, text in KINDS.items() if query.lower() in f"{text}.{kind}".lower()
        ]

    def ask(kind: str) -> None:
        main.app.push_screen(Ask("Export to", free_name("", kind), lambda path: write(path, kind)))

    if not name:
        main.open(Choose("Export as", find, "Format"), ask)
    else:
        write(*((".", name) if name in KINDS else (name, "md")))
