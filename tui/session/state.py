"""What all open conversations share: the store, the model, the tools and the notice above the composer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import Settings
from llmchat.core.embedding.open import DEFAULT_EMBEDDER
from llmchat.core.errors import LlmchatError
from llmchat.core.history.store import Store
from llmchat.core.tools.sources import ToolSources
from llmchat.core.tools.toolbox import Approve, Toolbox, only_trusted
from llmchat.core.values.events import Notice
from llmchat.tui.session.deferred_writes import DeferredWrites
from llmchat.tui.session.model_loader import Finder, ModelLoader
from llmchat.tui.session.wording import quoted, worded
from llmchat.tui.session.worker import Post, Worker, WorkerTask, nothing


@dataclass(frozen=True)
class Answer:
    label: str
    choose: Callable[[], object]
    note: str = ""


@dataclass
class Question:
    """A question above the composer. Letters do not answer it, so that typing answers nothing by accident."""

    text: str
    answers: list[Answer]
    marked: int | None = 0


class ModelInUseError(LlmchatError):
    """Loading another model would stop replies. The app asks the user, and then repeats the command."""

    def __init__(self, model: ModelOptions, chats: list[Chat]) -> None:
        self.model = model
        replies = "reply that is" if len(chats) == 1 else "replies that are"
        titles = ", ".join(quoted(chat.title) for chat in chats)
        super().__init__(f"Changing the model stops the {replies} being written in {titles}.")


class State:
    """The shared part of a session. It belongs to the app's thread."""

    def __init__(self, store: Store, settings: Settings, finder: Finder, post: Post) -> None:
        self.store, self.settings, self.post = store, settings, post
        self.notice, self.failed = "", False
        self.changed: Callable[[], object] = nothing  # redraws the screen
        self.grew: Callable[[], object] = nothing  # redraws only the reply's text
        self.worker = Worker(post)
        self.file_worker = Worker(post)  # so that a long PDF holds up neither keys nor replies
        self.loader = ModelLoader(self.worker, finder, self.new_task)
        self.tools = ToolSources(settings)
        self.writes = DeferredWrites(post, self.say)
        self.replying: list[Chat] = []  # those whose reply is using the loaded model
        self.fetching: WorkerTask | None = None  # the download of the embedder

    def backend_of(self, chat: Chat) -> Backend | None:
        """Return the conversation's model, if that is the one that is loaded."""
        return self.loader.backend if self.loader.options == chat.setup.model else None

    def check_may_load(self, model: ModelOptions, *, ignoring: Chat | None = None) -> None:
        """Raise if loading this model would stop a reply."""
        chats = [chat for chat in self.replying if chat is not ignoring]
        if chats and model != self.loader.options:
            raise ModelInUseError(model, chats)

    def toolbox(self, chat: Chat, approve: Approve = only_trusted) -> Toolbox | None:
        """Return the tools that are on in a conversation."""
        return self.tools.for_conversation(lambda: chat.saved_id).toolbox(chat.options.tool, approve)

    def fetch_embedder(self) -> None:
        """Download the default embedder, which the user has just asked for."""
        from llmchat.core.catalog.resolve import locate

        def fetched(_: object) -> None:
            self.fetching = None
            self.say(f"{DEFAULT_EMBEDDER} is here, so search goes by meaning too. Send your message again.")

        def failed(problem: LlmchatError) -> None:
            self.fetching = None
            self.complain(problem)

        if not self.fetching:
            self.fetching = task = self.new_task()
            self.file_worker.submit(partial(locate, DEFAULT_EMBEDDER, task.report), fetched, failed, parallel=True)

    def new_task(self) -> WorkerTask:
        return WorkerTask(self.post, self.tell)

    def say(self, text: str, *, failed: bool = False) -> None:
        self.notice, self.failed = text, failed
        self.changed()

    def complain(self, problem: str | LlmchatError) -> None:
        self.say(problem if isinstance(problem, str) else worded(problem), failed=True)

    def tell(self, notice: Notice | None) -> None:
        """Add a job's notice to what is showing, since a job may have several things to say."""
        if notice:
            self.notice, self.failed = f"{self.notice}\n{worded(notice)}".strip(), self.failed and bool(self.notice)
        self.changed()
