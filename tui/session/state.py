"""What all parts of a session share, and what the screen draws of it."""

from collections.abc import Callable
from dataclasses import dataclass

from llmchat.core.backends.backend import Ability, Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.errors import LlmchatError
from llmchat.core.tools.sources import ToolSources
from llmchat.core.tools.toolbox import Approve, Toolbox, only_trusted
from llmchat.core.values.events import Notice
from llmchat.tui.session.model_loader import ModelLoader, Opener
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.wording import worded
from llmchat.tui.session.worker import Post, Worker, WorkerTask, nothing


@dataclass(frozen=True)
class Answer:
    label: str
    choose: Callable[[], object]
    note: str = ""


@dataclass
class Question:
    """It stands above the composer, and takes no letters, so that typing answers nothing by accident."""

    text: str
    answers: list[Answer]
    marked: int | None = 0


class State:
    """It belongs to the app's thread."""

    def __init__(self, chat: Chat, opener: Opener, post: Post) -> None:
        self.store, self.settings, self.post = chat.store, chat.settings, post
        self.chat, self.unsent = chat, Unsent(chat)
        self.notice, self.failed = "", False
        self.question: Question | None = None
        self.changed: Callable[[], object] = nothing  # there is something new to draw
        self.grew: Callable[[], object] = nothing  # the same, for the reply's text alone
        self.worker = Worker(post)
        self.loader = ModelLoader(self.worker, opener, self.new_task)
        self.tools = ToolSources(self.settings, lambda: self.chat.saved_id)

    @property
    def backend(self) -> Backend | None:
        """The conversation's model, if that is the one that is loaded."""
        return self.loader.backend if self.loader.options == self.chat.setup.model else None

    def can(self, ability: Ability) -> bool:
        """Until the model has loaded, nothing is ruled out."""
        return self.backend is None or ability in self.backend.abilities

    def toolbox(self, approve: Approve = only_trusted) -> Toolbox | None:
        """The tools that are on in this conversation."""
        return self.tools.toolbox(self.chat.options.tool, approve)

    def new_task(self) -> WorkerTask:
        return WorkerTask(self.post, self.tell)

    def say(self, text: str, *, failed: bool = False) -> None:
        self.notice, self.failed = text, failed
        self.changed()

    def complain(self, problem: str | LlmchatError) -> None:
        self.say(problem if isinstance(problem, str) else worded(problem), failed=True)

    def tell(self, notice: Notice | None) -> None:
        """A job may have several things to say, so its notices add up."""
        if notice:
            self.notice, self.failed = f"{self.notice}\n{worded(notice)}".strip(), False
        self.changed()

    def ask(self, question: Question | None) -> None:
        self.question = question
        self.changed()
