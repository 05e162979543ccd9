"""/project: starting a conversation in a project, and saving a conversation's setup as one."""

from functools import partial

from llmchat.core.config.project_file import save_project
from llmchat.core.config.settings import load_settings
from llmchat.core.documents.ranges import listed
from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import File, Image
from llmchat.tui.screens.dialogs import Choose, Confirm
from llmchat.tui.screens.main import Main
from llmchat.tui.session.state import Answer
from llmchat.tui.session.wording import quoted
from llmchat.tui.session.worker import nothing
from llmchat.tui.widgets.choices import Choice

HOW_TO_SAVE = "/project save NAME makes one of this conversation's model, system prompt, settings and files."


def project(main: Main, argument: str) -> None:
    session = main.session
    session.use_projects(load_settings().projects)  # the file may have been edited since the start
    word, _, name = argument.partition(" ")
    if word == "save":
        _ask_to_save(main, name.strip() or session.chat.options.project or "")
    elif argument:
        _start(main, argument)
    elif session.settings.projects:
        choices = Choose("Start a conversation in a project", partial(_choices, main), "Type to narrow")
        main.open(choices, partial(_start, main))
    else:
        session.say(f"There is no project yet. {HOW_TO_SAVE}")


def names(main: Main, typed: str) -> list[str]:
    return [name for name in (*main.session.settings.projects, "save ") if name.startswith(typed)]


def _choices(main: Main, typed: str) -> list[Choice]:
    return [Choice(name, name) for name in main.session.settings.projects if typed.casefold() in name.casefold()]


def _start(main: Main, name: str) -> None:
    """Start a conversation in the project. What it reads by itself is detached, as just after /project save."""
    session = main.session
    session.new(project=name)
    in_project = set(session.chat.settings.paths_of(session.chat.options))

    def is_in_project(part: File | Image) -> bool:
        paths = session.attaching.paths_of([part])[0] if isinstance(part, File) else []
        return bool(paths) and set(paths) <= in_project

    session.unsent.attachments = [part for part in session.unsent.attachments if not is_in_project(part)]
    session.unsent.try_to_save()
    main.write()


def _ask_to_save(main: Main, name: str) -> None:
    if not name:
        raise LlmchatError(HOW_TO_SAVE)
    session = main.session
    if name in session.settings.projects and name != session.chat.options.project:
        replace = Answer("Replace it", partial(main.attempt, partial(_save, main, name)))
        text = f"There is a project {quoted(name)} already."
        main.app.push_screen(Confirm("Replace the project?", text, [Answer("Keep it", nothing), replace]))
    else:
        _save(main, name)


def _save(main: Main, name: str) -> None:
    session, chat = main.session, main.session.chat
    messages = [*(node.message for node in chat.branch), session.unsent.message]
    files = [file for message in messages for file in message.all(File)]
    attached, unknown = session.attaching.paths_of(files)
    if partial_paths := [path for path in attached if session.attaching.is_partly_detached(path, files)]:
        raise LlmchatError(
            f"A project would read all of {partial_paths[0]}, also what you detached."
            " Attach all of it, or only the files that you want, and save again."
        )
    paths = list(dict.fromkeys([*chat.settings.paths_of(chat.options), *attached]))
    values = chat.setup.model.given() | chat.setup.options.without(["project"]).given()
    save_project(
        name, values | {key: value for key, value in (("system", chat.setup.system), ("file", paths)) if value}
    )
    session.use_projects(load_settings().projects)
    saved = f"Saved, with {listed(paths) if paths else 'no files'}. /project {name} starts a conversation in it."
    without = f" It is not known where {listed(unknown)} came from: attach that again, and save again."
    session.say(saved + (without if unknown else ""))
