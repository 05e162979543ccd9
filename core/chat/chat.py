"""An open conversation: its setup and its shown branch, kept equal to the store."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile

from llmchat.core.chat.setup import with_changes
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import SEEDS, ReplyOptions
from llmchat.core.config.settings import Settings
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Node, ReplyRecord, Setup, dropped_before, prompt_messages
from llmchat.core.history.store import Store
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.messages import Message
from llmchat.core.values.request import ReplyStart, Request


class Chat:
    """A conversation on the store's thread. It writes only what it changes, since other windows may write too."""

    def __init__(self, store: Store, settings: Settings, setup: Setup, id: int | None = None) -> None:
        self.store, self.settings = store, settings
        self.id = id  # None until the first message
        self.setup = replace(setup, allowed_tools=())  # any window may end those, so only the store knows them
        self._saved = self.setup if id is None else replace(store.setup(id), allowed_tools=())
        self.title = ""
        self.branch: list[Node] = []
        self._date = datetime.date.today()
        self.reload()

    @property
    def temporary(self) -> bool:
        return self.store.path is None

    @property
    def saved_id(self) -> int | None:
        return None if self.temporary else self.id

    @property
    def gone(self) -> bool:
        """Whether it was deleted in another window."""
        try:
            if self.id is not None:
                self.store.conversation(self.id)
        except LlmchatError:
            return True
        return False

    @property
    def options(self) -> ReplyOptions:
        return self.setup.options.over(self.settings.reply)

    @property
    def setup_is_saved(self) -> bool:
        """False for a conversation that was opened with other options than it has in the store, and only read."""
        return self.id is not None and self.setup == self._saved

    @property
    def allowed_tools(self) -> tuple[str, ...]:
        """The tools that may run without asking."""
        return () if self.id is None or self.gone else self.store.setup(self.id).allowed_tools

    @property
    def dropped(self) -> int:
        """How many old messages were left out of the last reply's prompt."""
        return dropped_before(self.branch)

    def turn(
        self,
        index: int | None = None,
        unsent: Message | None = None,
        *,
        start: ReplyStart | None = None,
        toolbox: Toolbox | None = None,
    ) -> Turn:
        """Return the turn that answers the first `index` messages, and then `unsent`. It shares nothing mutable."""
        before = self.branch[:index]
        messages = prompt_messages(self.setup.system, before) + ([unsent] if unsent else [])
        # The date is the first day's, or a template that prints it would change the prompt at midnight.
        request = Request(tuple(messages), self.options, start=start, date=self._date, conversation=self.saved_id)
        request = replace(request, keeps_vectors=self.saved_id is not None)
        paths, lost = self.settings.paths_of(self.options), self.options.project not in (None, *self.settings.projects)
        return Turn(request, dropped_before(before), toolbox, skips_old_pictures=True, paths=paths, lost_project=lost)

    def turn_of(self, index: int, *, toolbox: Toolbox | None = None) -> Turn:
        """Return the turn that made the reply at `index`, with its seed, to continue it or to get its logprobs."""
        node = self.branch[index]
        reply = node.reply or ReplyRecord()
        turn = self.turn(index, start=ReplyStart(tuple(reply.ids), node.message), toolbox=toolbox)
        # After tool calls, only the turn's first reply has the passages in its record.
        of_this_turn = takewhile(lambda each: each.role != "user", reversed(self.branch[: index + 1]))
        passages = tuple(passage for each in of_this_turn if (record := each.reply) for passage in record.passages)
        turn = replace(turn, passages=passages)
        if reply.seed is None or not 0 <= reply.seed < SEEDS:
            return turn
        return replace(turn, request=replace(turn.request, spare_seed=reply.seed))

    def discard(self) -> None:
        """Close a temporary conversation. Its branch goes too, so that a stopped reply finds nothing to complete."""
        self.branch = []
        self.store.close()

    def reload(self) -> None:
        if self.id is not None:
            head = self.store.conversation(self.id)
            self.title, self._date = head.title, datetime.date.fromtimestamp(head.created)
            self.branch = self.store.branch(self.id)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Save all the changes made inside, or none, both here and in the store."""
        before = self.id, self.title, self.branch
        try:
            with self.store.transaction():
                yield
        except BaseException:
            self.id, self.title, self.branch = before
            raise

    def configure(self, setup: Setup) -> None:
        """Change the setup, keeping what another window has set meanwhile. Switching a tool off ends every "always"."""
        switched_off = (self._tools_of(self._saved) | self._tools_of(self.setup)) - self._tools_of(setup)
        if self.id is not None:
            with self.store.transaction():
                stored = with_changes(self.store.setup(self.id), self._saved, setup)
                self.store.configure(self.id, replace(stored, allowed_tools=()) if switched_off else stored)
        self.setup = self._saved = setup

    def _tools_of(self, setup: Setup) -> set[str]:
        return set(setup.options.over(self.settings.reply).tool or ())

    def allow(self, tool: str) -> None:
        """Let the tool run without asking from now on."""
        assert self.id is not None  # a call is part of a stored reply
        with self.store.transaction():
            stored = self.store.setup(self.id)
            self.store.configure(self.id, replace(stored, allowed_tools=(*stored.allowed_tools, tool)))

    def select(self, message: int) -> None:
        self.store.select(message)
        self.reload()

    def id_at(self, index: int) -> int | None:
        return self.branch[index].id if 0 <= index < len(self.branch) else None

    def add(self, parent: int | None, message: Message, reply: ReplyRecord | None = None) -> int:
        """Add a message as the end of the branch, and return its id. What followed `parent` becomes its sibling."""
        conversation = self.id or self.store.create(self.setup)
        added = self.store.append(conversation, parent, message, reply)
        self.id = conversation
        self.reload()
        return added

    def show(self, id: int, message: Message, reply: ReplyRecord | None) -> None:
        """Change a message of the branch, without saving it."""
        for index in reversed(range(len(self.branch))):
            if self.branch[index].id == id:
                record = reply.to_json() if reply else None
                self.branch[index] = self.branch[index]._replace(message=message, record=record)
                return

    def retract(self, id: int, instead: int | None = None) -> None:
        """Take back a message that nothing follows, and the conversation with it if nothing is left."""
        self.store.retract(id)
        if instead is not None:
            self.store.select(instead)
        self.reload()
        if self.id is not None and not self.branch and self.store.discard_if_empty(self.id):
            self.id, self.title = None, ""
