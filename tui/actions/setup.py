"""Commands on what the next reply is made with, and on the app's look. Each dialog is imported when it opens."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from llmchat.core.config.options import ModelOptions, may_be_a_name, nearest
from llmchat.core.errors import LlmchatError
from llmchat.tui.screens.dialogs import Confirm
from llmchat.tui.screens.main import Main
from llmchat.tui.session.options import EDITABLE, spelling, with_typed
from llmchat.tui.session.state import Answer
from llmchat.tui.session.wording import quoted


def with_model(main: Main, title: str, name: str, use: Callable[[ModelOptions], object]) -> None:
    """Use the named model, which is the server's if there is one; or else offer the models that run here."""
    own = main.session.chat.setup.model
    if name:
        use(ModelOptions(name, server=own.server))
    else:
        from llmchat.tui.screens.models import ModelPicker

        main.open(ModelPicker(title, own), use)


def model(main: Main, name: str) -> None:
    with_model(main, "Choose a model", name, main.session.choose_model)


def think(main: Main, value: str) -> None:
    """Set thinking, or without a value switch it on or off."""
    set_option(main, f"think {value or ('on' if main.session.chat.options.think in ('off', 0) else 'off')}")


def think_values(main: Main, typed: str) -> list[str]:
    return [value for value in EDITABLE["think"].choices if value.startswith(typed)]


def tools(main: Main, name: str) -> None:
    session = main.session
    if name:
        session.say(f"{name} is now {'on' if session.switch_tool(name) else 'off'}.")
    else:
        from llmchat.tui.screens.tools import ToolPicker

        main.app.push_screen(ToolPicker(session))


def tool_names(main: Main, typed: str) -> list[str]:
    return [name for name in main.session.tools.describe() if name.startswith(typed)]


def system(main: Main, name: str) -> None:
    """Use a named prompt, or the text itself. A text that is nearly a name may be a typo, so the user is asked."""
    session = main.session

    def use(text: str) -> None:
        session.configure(replace(session.chat.setup, system=text or None))

    prompts = session.store.system_prompts()
    if name not in prompts and may_be_a_name(name) and (meant := nearest(name, prompts)):
        texts = {f"Use the prompt named {quoted(meant)}": prompts[meant], f"Use {quoted(name)} as the prompt": name}
        answers = [Answer(label, partial(main.attempt, partial(use, text))) for label, text in texts.items()]
        main.app.push_screen(Confirm("System prompt", f"No prompt is named {quoted(name)}.", answers))
    elif name:
        use(prompts.get(name, name))
    else:
        from llmchat.tui.screens.system_prompt import SystemPromptEditor

        main.app.push_screen(SystemPromptEditor(session.chat.setup.system or "", session.store, use))


def system_names(main: Main, typed: str) -> list[str]:
    return [name for name in main.session.store.system_prompts() if name.casefold().startswith(typed.casefold())]


def settings(main: Main, _: str) -> None:
    from llmchat.tui.screens.options import OptionsForm

    main.app.push_screen(OptionsForm(main.session))


def set_option(main: Main, argument: str) -> None:
    name, _, value = argument.partition("=" if "=" in argument.split(" ")[0] else " ")
    if not name:
        return settings(main, "")
    main.session.configure(with_typed(main.session.chat.setup, {name: value.strip()}))
    main.session.say(f"{name} is now {value.strip() or 'at its default'}.")


def default(main: Main, argument: str) -> None:
    session = main.session
    if argument == "reset":
        session.setups.reset_default()
        session.say("New conversations start from your settings file again.")
    elif argument:
        raise LlmchatError("/default takes nothing after it, or reset.")
    else:
        session.setups.make_default(session.chat.setup)
        kept = "system prompt and settings" if session.chat.setup.model.server else "model, system prompt and settings"
        session.say(f"New conversations start with this one's {kept}. /default reset ends that.")


def option_names(main: Main, typed: str) -> list[str]:
    return [name + " " for name in map(spelling, EDITABLE) if name.startswith(spelling(typed))]


def theme(main: Main, _: str) -> None:
    if main.app.theme == "plain":
        raise LlmchatError("NO_COLOR is set, so the app keeps the terminal's own colours.")
    main.app.theme = "light" if main.app.theme == "dark" else "dark"
    main.session.writes.add(partial(main.session.store.save_preference, "theme", main.app.theme))
