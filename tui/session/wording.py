"""Core's errors and notices, in the app's words."""

from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.text import one_line
from llmchat.core.values.events import Notice
from llmchat.tui.session.options import EDITABLE, spelling

QUOTED_WIDTH = 50  # of a title in a notice


def quoted(title: str) -> str:
    return f"“{one_line(title, QUOTED_WIDTH)}”"


def worded(news: LlmchatError | Notice) -> str:
    """Return the text, and how to reach a setting that it names, unless that setting was just being set."""
    text = news.spelled(_spelling)
    words = news.words if isinstance(news, Notice) else news.args
    if not isinstance(news, UsageError) and any(isinstance(word, OptionName) and word in EDITABLE for word in words):
        return f"{text} Ctrl+S opens the settings."
    return text


def _spelling(name: str) -> str:
    if name in EDITABLE:
        return spelling(name)
    return "/model" if name == "model" else f"--{spelling(name)}"
