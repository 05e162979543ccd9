"""The open conversation: its shown branch, its setup and its draft, kept equal to the store."""

import re
from dataclasses import dataclass
from pathlib import Path

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.messages import Message
from llmchat.core.base.text import attached, detach, one_line, read_text
from llmchat.core.history.conversation import Node, Reply, Setup, dropped_before
from llmchat.core.history.store import Store

MOST_ATTACHED = 4 * 2**20  # bytes: about a million tokens. It is counted and saved again as the user types.


def read_attachment(path: str) -> tuple[str, str]:
    return one_line(Path(path).name), read_text(path, MOST_ATTACHED).removesuffix("\n")


@dataclass(frozen=True)
class Draft:
    text: str = ""
    files: tuple[tuple[str, str], ...] = ()  # name and content

    @classmethod
    def parse(cls, message: str) -> "Draft":
        files, text = detach(message)
        return cls(text, tuple(files))

    @property
    def message(self) -> str:
        return attached(self.files, self.text)

    @property
    def command(self) -> tuple[str, str] | None:
        """The name and argument, if the text is a slash command. `/usr/bin` and `//new` are not."""
        found = re.fullmatch(r"/([a-z]*)(?: +(.*))?", self.text)
        return (found[1], found[2] or "") if found else None

    @property
    def empty(self) -> bool:
        return not self.text.strip() and not self.files


class Chat:
    def __init__(self, store: Store, setup: Setup, id: int | None = None) -> None:
        self.store, self.setup = store, setup
        self.id = id  # None until the first message
        self.title = ""
        self.branch: list[Node] = []
        self.dropped = 0
        self.editing: int | None = None  # the message that the draft will stand beside
        self.unsent = ""  # what was being typed before an earlier prompt was recalled over it
        self._saved = store.draft(id)
        self.draft = self._put_aside = Draft.parse(self._saved)
        self.reload()

    @property
    def temporary(self) -> bool:
        return self.store.path is None

    @property
    def saved_id(self) -> int | None:
        return None if self.temporary else self.id

    @property
    def gone(self) -> bool:
        """Deleted in another window."""
        try:
            return self.id is not None and not self.store.conversation(self.id)
        except LlmchatError:
            return True

    def reload(self) -> None:
        if self.id is not None:
            self.title, self.branch = self.store.conversation(self.id).title, self.store.branch(self.id)
            self.dropped = dropped_before(self.branch)

    def configure(self, setup: Setup) -> None:
        if self.id is not None:
            self.store.configure(self.id, setup)
        self.setup = setup

    def add(self, index: int, message: Message, reply: Reply | None = None) -> None:
        """It ends the branch. What stood at `index` becomes its sibling."""
        if self.id is None:
            created = self.store.create(self.setup)
            self.store.append(created, None, message, reply)
            self.store.save_draft(None, "")
            self.id, self._saved = created, ""
        else:
            self.store.append(self.id, self.branch[index - 1].id if index else None, message, reply)
        self.reload()

    def grow(self, text: str, dropped: int) -> None:
        """Show more of the last message, without saving it."""
        self.branch[-1], self.dropped = self.branch[-1]._replace(content=text), dropped

    def finish(self, message: int, text: str, reply: Reply) -> None:
        self.store.update(message, text, reply)
        self.reload()

    def retract(self, instead: int | None = None) -> None:
        """Take back the last message, and the conversation with it if nothing is left."""
        self.store.retract(self.branch[-1].id)
        if instead is not None:
            self.store.select(instead)
        self.reload()
        if self.id is not None and not self.branch:
            self.store.delete(self.id)
            self.id, self.title, self._saved = None, "", ""

    def select(self, message: int) -> None:
        self.store.select(message)
        self.reload()

    def begin_edit(self, index: int) -> None:
        self.end_edit()
        self.editing, self._put_aside, self.draft = index, self.draft, Draft.parse(self.branch[index].content)

    def end_edit(self) -> None:
        if self.editing is not None:
            self.editing, self.draft = None, self._put_aside

    def give_back(self, sent: Draft) -> None:
        """Return a message to the composer, before whatever was typed since."""
        self.draft = Draft("\n\n".join(filter(None, (sent.text, self.draft.text))), sent.files + self.draft.files)

    def save_draft(self) -> None:
        kept = self._put_aside if self.editing is not None and not self._put_aside.empty else self.draft
        message = attached(kept.files, self.unsent or ("" if kept.command else kept.text))
        if message != self._saved:
            self.store.save_draft(self.id, message)
            self._saved = message
