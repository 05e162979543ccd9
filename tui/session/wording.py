"""Core's errors and notices, in the app's words."""

from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.values.events import Notice
from llmchat.tui.session.options import EDITABLE, spelling


def worded(news: LlmchatError | Notice) -> str:
    """With the way to an option that it names, unless that option was being set."""
    text = news.spelled(_spelling)
    words = news.words if isinstance(news, Notice) else news.args
    if not isinstance(news, UsageError) and any(isinstance(word, OptionName) and word in EDITABLE for word in words):
        return f"{text} Ctrl+S opens the settings."
    return text


def _spelling(name: str) -> str:
    if name in EDITABLE:
        return spelling(name)
    return "/model" if name == "model" else f"--{spelling(name)}"
