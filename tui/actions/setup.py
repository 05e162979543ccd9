"""Commands on what the next reply is made with, and on the app's look."""

from dataclasses import replace
from typing import TYPE_CHECKING

from llmchat.core.base.errors import LlmchatError
from llmchat.tui.screens.models import Models
from llmchat.tui.screens.settings import FIELDS, Settings, with_typed
from llmchat.tui.screens.system import SystemPrompt

if TYPE_CHECKING:
    from llmchat.tui.screens.main import Main


def model(main: "Main", name: str) -> None:
    """A typed name goes to the server, if there is one; the list holds only models that run here."""
    session = main.session

    def use(name: str, server: str | None = None) -> None:
        setup = session.chat.setup
        if (name, server) != (setup.model.model, setup.model.server):
            bare = replace(setup.model, tokenizer=None, format=None, draft_model=None)  # those were the old model's
            setup = replace(setup, model=replace(bare, model=name, server=server))
        session.configure(setup)

    if name:
        use(name, session.chat.setup.model.server)
    else:
        main.open(Models(session.chat.setup.model.model), use)


def system(main: "Main", name: str) -> None:
    """Text that names no saved prompt is the prompt itself."""
    session = main.session

    def use(text: str) -> None:
        session.configure(replace(session.chat.setup, system=text or None))

    if name:
        use(session.store.system_prompts().get(name, name))
    else:
        main.app.push_screen(SystemPrompt(session.chat.setup.system or "", session.store, use))


def system_names(main: "Main", typed: str) -> list[str]:
    return [name for name in main.session.store.system_prompts() if name.casefold().startswith(typed.casefold())]


def settings(main: "Main", _: str) -> None:
    main.app.push_screen(Settings(main.session))


def set_option(main: "Main", argument: str) -> None:
    name, _, value = argument.replace("=", " ", "=" in argument.split(" ")[0]).partition(" ")
    if not name:
        return settings(main, "")
    main.session.configure(with_typed(main.session.chat.setup, {name.lstrip("-").replace("-", "_"): value.strip()}))
    main.session.say(f"{name} is now {value.strip() or 'at its default'}.")


def option_names(main: "Main", typed: str) -> list[str]:
    names = (name.replace("_", "-") for name in FIELDS)
    return [name + " " for name in names if name.startswith(typed.replace("_", "-"))]


def theme(main: "Main", _: str) -> None:
    if main.app.theme == "plain":
        raise LlmchatError("NO_COLOR is set, so the app keeps the terminal's own colours.")
    main.app.theme = "light" if main.app.theme == "dark" else "dark"
    main.session.store.save_preference("theme", main.app.theme)
