"""Commands on a conversation: the one marked in the sidebar, or else the open one."""

import os
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Archive
from llmchat.core.history.store import Store
from llmchat.tui.actions.files import target_path
from llmchat.tui.screens.dialogs import Ask, Choose
from llmchat.tui.screens.main import Main
from llmchat.tui.session.code_file import CodeFile
from llmchat.tui.session.wording import quoted, worded
from llmchat.tui.widgets.choices import Choice

KINDS = {"md": "Markdown", "html": "A web page in one file", "txt": "Plain text", "json": "JSON, with every branch"}


def _target(main: Main) -> tuple[Store, int]:
    chat = main.session.chat
    store, conversation = (main.session.store, main.sidebar.marked) if main.place == "chats" else (chat.store, chat.id)
    if conversation is None:
        raise LlmchatError("There is no conversation yet.")
    return store, conversation


def _write(main: Main, store: Store, write: Callable[[], object], done: Callable[[], object]) -> None:
    if store is main.session.store:
        main.session.writes.add(write, done)
    else:  # a temporary chat's, which is never locked and may be closed soon
        write()
        done()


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
        _write(main, store, partial(store.rename, conversation, title), renamed)

    def renamed() -> None:
        for opened in main.session.conversations:
            if opened.chat.store is store and opened.chat.id == conversation:
                opened.chat.title, opened.needs_title = store.conversation(conversation).title, False
        main.sidebar.show()
        main.redraw()

    if title:
        accept(title)
    else:
        main.app.push_screen(Ask("Rename", store.conversation(conversation).title, accept))


def pin(main: Main, _: str) -> None:
    store, conversation = _target(main)
    head = store.conversation(conversation)

    def done() -> None:
        main.sidebar.show()
        main.session.say(f"{quoted(head.title)} is {'no longer pinned' if head.pinned else 'pinned'}.")

    main.sidebar.show(conversation)
    _write(main, store, partial(store.pin, conversation, not head.pinned), done)


def delete(main: Main, _: str) -> None:
    store, conversation = _target(main)
    if store is not main.session.store:
        return new(main, "")
    title = quoted(store.conversation(conversation).title)
    main.session.delete(conversation)
    main.sidebar.show()
    main.session.say(f"Deleted {title}. {'Ctrl+Z' if main.place == 'chats' else '/undo'} brings it back.")


def deleted(main: Main) -> list[Archive]:
    return [each for each in main.session.undoable if isinstance(each, Archive)]


def undo(main: Main, _: str) -> None:
    """Undo the last /delete or /save. In the list of conversations, only a deletion is undone."""
    session = main.session
    undoable = deleted(main) if main.place == "chats" else session.undoable
    if not undoable:
        raise LlmchatError("No conversation was deleted and no file was saved since the app started.")
    last = undoable[-1]

    def failed(problem: LlmchatError) -> None:
        session.undoable.insert(0, last)  # it holds the only copy of the old file, but must not block the others
        session.complain(problem)

    if isinstance(last, CodeFile):
        done = f"Removed {last.path} again." if last.old is None else f"The old {last.path} is back."
        session.file_worker.submit(last.undo, lambda _: session.say(done), failed)
    else:
        conversation = session.store.undelete(last)
        main.sidebar.show(conversation)
        if main.place != "chats" and not session.chat.branch:
            main.go_to(conversation)
        session.say(f"{quoted(last.conversation.title)} is back.")
    session.undoable = [each for each in session.undoable if each is not last]


def import_(main: Main, typed: str) -> None:
    """Import on a thread and with a connection of its own, so that the app goes on."""
    from llmchat.core.chat.importing import ImportResult, import_and_describe

    session = main.session
    if not typed:
        raise LlmchatError("Name the file, zip file or folder to import, as in /import conversations.json.")
    if session.importing:
        raise LlmchatError("Another import is still running. Esc stops it.")

    def ended(text: str, failed: bool) -> None:
        session.importing = None
        main.sidebar.show()
        session.say(text, failed=failed)

    def done(result: ImportResult) -> None:
        ended("\n".join(filter(None, [result.headline, result.problem, *result.notes])), bool(result.problem))

    session.importing = task = session.new_task()
    job = partial(import_and_describe, target_path(typed), task.report)
    session.file_worker.submit(job, done, lambda problem: ended(worded(problem), True), parallel=True)


def export(main: Main, name: str) -> None:
    """Export to a path, whose ending gives the format, or in a format that is named. No file is ever replaced."""
    from llmchat.core.history import export

    store, conversation = _target(main)

    def free_name(folder: str, kind: str) -> str:
        path = Path(folder, export.file_name(store.conversation(conversation).title, kind))
        names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
        return next(str(name) for name in names if not os.path.lexists(name))

    def write(typed: str, kind: str) -> None:
        path = target_path(typed)
        path = free_name(path, kind) if os.path.isdir(path) else path
        if os.path.lexists(path):
            raise LlmchatError(f"{path} is already there. Give another name.")
        job = partial(export.write, store.archive(conversation), path, export.format_of(path, kind))
        done = f"Exported to {os.path.abspath(path)}"
        main.session.file_worker.submit(job, lambda _: main.session.say(done), main.session.complain)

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
