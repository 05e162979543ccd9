"""Opening the model and the tools of a command that has nobody to ask: --generate and batch."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.open import open_backend
from llmchat.core.catalog.names import DEFAULT_MODEL
from llmchat.core.chat.setup import check_before_loading
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import Settings
from llmchat.core.tools.sources import ToolSources
from llmchat.core.tools.toolbox import Function, Toolbox
from llmchat.core.values.events import Notice, Report
from llmchat.core.values.messages import ToolCall

if TYPE_CHECKING:  # it brings in the store
    from llmchat.core.chat.chat import Chat


def named(model: ModelOptions) -> ModelOptions:
    """Return the options with the default model, if nothing chose one."""
    return model if model.model or model.server else replace(model, model=DEFAULT_MODEL)


def open_for_pipe(
    stack: ExitStack,
    settings: Settings,
    model: ModelOptions,
    options: ReplyOptions,
    report: Report,
    *,
    raw: bool = False,
    chat: "Chat | None" = None,
) -> tuple[Backend, Toolbox | None]:
    """Open the model and the tools, to be closed with the `stack`. `chat` is the saved conversation, if any."""

    def approve(call: ToolCall, function: Function) -> bool:
        if not function.trusted:
            fix = "To allow that here, set trusted = true for its server in the settings file."
            report(Notice(f"{call.name} was not run, because it could change something. {fix}"))
        return function.trusted

    check_before_loading(model, options)
    sources = stack.enter_context(closing(ToolSources(settings, lambda: chat.saved_id if chat else None)))
    toolbox = None if raw else sources.toolbox(options.tool, approve)
    backend = open_backend(named(model), report, chat=not raw, resume_cache_gb=settings.resume_cache_gb)
    return stack.enter_context(closing(backend)), toolbox
