"""Commands on a conversation: the one marked in the sidebar, or else the open one."""

import os
from itertools import count
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.history.store import Store
from llmchat.core.text import one_line
from llmchat.tui.actions.files import target_path
from llmchat.tui.screens.dialogs import Ask, Choose
from llmchat.tui.screens.main import Main
from llmchat.tui.widgets.choices import Choice

NAMED_WIDTH = 50  # of a title in a notice
KINDS = {"md": "Markdown", "html": "A web page in one file", "txt": "Plain text", "json": "JSON, with every branch"}


def _target(main: Main) -> tuple[Store, int]:
    chat = main.session.chat
    store, conversation = (main.session.store, main.sidebar.marked) if main.place == "chats" else (chat.store, chat.id)
    if conversation is None:
        raise LlmchatError("There is no conversation yet.")
    return store, conversation


def close_sidebar(main: Main, _: str) -> None:
    main.sidebar.display = False
    main.focus_on(main.composer)


def sidebar(main: Main, words: str) -> None:
    main.sidebar.display, main.sidebar.field.value = True, words
    main.sidebar.show(main.session.chat.saved_id)
    main.focus_on(main.sidebar.field)


def new(main: Main, _: str, temporary: bool = False) -> None:
    main.session.new(temporary=temporary)
    main.write()


def rename(main: Main, title: str) -> None:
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


def pin(main: Main, _: str) -> None:
    store, conversation = _target(main)
    head = store.conversation(conversation)
    store.pin(conversation, not head.pinned)
    main.sidebar.show(conversation)
    main.session.say(f"“{one_line(head.title, NAMED_WIDTH)}” is {'no longer pinned' if head.pinned else 'pinned'}.")


def delete(main: Main, _: str) -> None:
    store, conversation = _target(main)
    if store is not main.session.store:
        return new(main, "")
    title = one_line(store.conversation(conversation).title, NAMED_WIDTH)
    main.session.delete(conversation)
    main.sidebar.show()
    main.session.say(f"Deleted “{title}”. {'Ctrl+Z' if main.place == 'chats' else '/undo'} brings it back.")


def undo(main: Main, _: str) -> None:
    session = main.session
    if not session.deleted:
        raise LlmchatError("No conversation was deleted since the app started.")
    conversation = session.store.undelete(session.deleted[-1])
    title = one_line(session.deleted.pop().conversation.title, NAMED_WIDTH)
    main.sidebar.show(conversation)
    if main.place != "chats" and not session.chat.branch:
        main.go_to(conversation)
    session.say(f"“{title}” is back.")


def export(main: Main, name: str) -> None:
    """`name` is a path, whose ending gives the format, or only a format. No file is ever replaced."""
    from llmchat.core.history import export

    store, conversation = _target(main)

    def free_name(folder: str, kind: str) -> str:
        path = Path(folder, export.file_name(store.conversation(conversation).title, kind))
        names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
        return next(str(name) for name in names if not os.path.lexists(name))

    def write(typed: str, kind: str) -> None:
        path = target_path(typed)
        path = free_name(path, kind) if os.path.isdir(path) else path
        try:
            export.write(store.archive(conversation), path, export.format_of(path, kind))
        except export.ExistsError:
            raise LlmchatError(f"{path} is already there. Give another name.") from None
        main.session.say(f"Exported to {os.path.abspath(path)}")

    def find(query: str) -> list[Choice]:
        return [
            Choice(kind, text, f".{kind}") for kind, text in KINDS.items() if query.lower() in f"{text}.{kind}".lower()
        ]

    def ask(kind: str) -> None:
        main.app.push_screen(Ask("Export to", free_name("", kind), lambda path: write(path, kind)))

    if not name:
        main.open(Choose("Export as", find, "Format"), ask)
    elif name in KINDS:
        write(".", name)
    else:
        write(name, "md")
