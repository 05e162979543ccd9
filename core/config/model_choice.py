"""Which model runs: the command line's, a conversation's, the settings file's, or the one that was used last."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llmchat.core.config.address import KEY_VARIABLE, api_key, parse_address
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import Settings
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.system.files import make_private_folder, replacing
from llmchat.core.system.folders import data_folder


def choose_model(
    settings: Settings, given: ModelOptions, stored: ModelOptions | None = None, *, app: bool = False
) -> ModelOptions:
    """Merge the `given` options over a conversation's, the file's and the last used. The result may name no model."""
    last, given = last_model(app=app), given.anchored()
    chosen = switched(settings.model, ModelOptions(model=last.model))
    if stored and (stored.model or stored.server):
        # A conversation that ran on this machine stays here, whatever server the file names.
        chosen = switched(stored, replace(chosen, server=None))
    chosen = switched(given, chosen)
    if not chosen.server:
        return chosen.over(last) if chosen.model == last.model else chosen
    parse_address(chosen.server)  # one with a password must not get as far as the store
    named = [given.server, settings.model.server, *(project.model.server for project in settings.projects.values())]
    if api_key() and chosen.server not in named:
        problem = f"This conversation ran on {chosen.server}, which {KEY_VARIABLE} may not be meant for."
        raise LlmchatError(f"{problem} Name that server with ", OptionName("server"), ", or unset the key.")
    return chosen


def choose_local_model(settings: Settings, given: ModelOptions) -> ModelOptions:
    """Choose a model for a command that needs the built-in engine, passing over a server in the settings file."""
    if given.server:
        raise UsageError("This needs the built-in engine. Leave out ", OptionName("server"), ".")
    return choose_model(replace(settings, model=ModelOptions()) if settings.model.server else settings, given)


def switched(top: ModelOptions, base: ModelOptions) -> ModelOptions:
    """Return `top` over `base`, except that another model or server does not inherit the old one's options."""
    if top.server not in (None, base.server):
        return top
    if top.model not in (None, base.model):
        base = base.without(ModelOptions.having("of_model"))
        if os.path.exists(str(top.model)):
            base = replace(base, server=None)
    return top.over(base)


def last_model(*, app: bool = False) -> ModelOptions:
    for path in _last_model_files(app):
        with suppress(OSError, ValueError, AttributeError, LlmchatError):
            options = _remembered(ModelOptions.parse(json.loads(path.read_bytes())))
            if not os.path.isabs(options.model or "") or os.path.exists(str(options.model)):
                return options
    return ModelOptions()


def remember_model(options: ModelOptions, *, app: bool = False) -> None:
    """Make a model that has loaded the next default. A server is never one, unless the settings file says so."""
    if options.server or not options.model:
        return
    options = _remembered(options.anchored())
    for for_app in (True, False) if app else (False,):
        if options != last_model(app=for_app):
            with suppress(OSError):  # a convenience, and no reason to stop a reply
                make_private_folder(data_folder())
                with replacing(_last_model_files(for_app)[0]) as file:
                    file.write(json.dumps(options.given()).encode())


def _last_model_files(app: bool) -> list[Path]:
    """Return the files that name the last model. The app has its own, so that no script changes its model."""
    names = ["last-model.json"] if app else ["last-used.json", "last-model.json"]
    return [data_folder() / name for name in names]


def _remembered(options: ModelOptions) -> ModelOptions:
    return options.without(ModelOptions.table().keys() - ModelOptions.having("remembered"))
