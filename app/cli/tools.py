"""Tools where nobody can be asked."""

from llmchat.core.base.events import Notice, Report
from llmchat.core.base.messages import ToolCall
from llmchat.core.base.options import ReplyOptions
from llmchat.core.chat.tools.sources import ToolSources
from llmchat.core.chat.tools.toolbox import Function, Toolbox


def pipe_toolbox(sources: ToolSources, options: ReplyOptions, report: Report) -> Toolbox | None:
    def approve(call: ToolCall, function: Function) -> bool:
        if not function.trusted:
            fix = "To allow that here, set trusted = true for its server in the settings file."
            report(Notice(f"{call.name} was not run, because it could change something. {fix}"))
        return function.trusted

    return sources.toolbox(options.tool, approve)
