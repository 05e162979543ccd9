"""A conversation's unsent messages: the one being written and those queued. The store keeps them as one draft."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice

from llmchat.core.chat.chat import Chat
from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.values.messages import File, Image, Message

NOTHING = Message("user")
MOST_COMPOSED = 30_000  # characters; the composer lays out a whole line for each key, so what is longer is attached
MOST_LOOKED_UP = 20  # mentions that were not typed; a pasted log may have thousands, and each key looks again


class Unsent:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._saved, self._saved_for = chat.store.unsent(chat.id), chat.id
        self.text, self.attachments = self._saved.text, self._saved.attachments
        self.queued: list[Message] = []  # as they were typed, oldest first
        self.store_is_locked = False  # so that the draft is not saved yet
        self.editing: int | None = None  # the index of the message that this one will stand beside
        self.mentions: list[str] = []  # the files that Enter will attach, as they were typed after an @
        self.untyped_mentions: list[str] = []  # pasted, recalled or restored, so they stay text
        self._before_edit = NOTHING
        self._recalled: list[str] = []  # what was typed, then earlier prompts, newest first
        self._recalling = 0

    @property
    def message(self) -> Message:
        return Message.of("user", self.text, *self.attachments)

    @property
    def outgoing(self) -> Message:
        return as_sent(self.message)

    @property
    def command(self) -> tuple[str, str] | None:
        return _slash_command(self.text)

    @property
    def empty(self) -> bool:
        return not self.text.strip() and not self.attachments

    def attach(self, parts: Iterable[File | Image]) -> None:
        self.attachments = _named_apart([*self.attachments, *parts])

    def find_mentions(self, typed_signs: frozenset[int]) -> None:
        """Find the files named after an @. `typed_signs` are the offsets of the @ signs that came from the keyboard."""
        self.mentions, self.untyped_mentions = [], []
        if "@" in self.text and not self.command:
            from llmchat.core.documents.mentions import mentioned

            signs = (found.start() for found in re.finditer(r"(?<!\w)@", self.text))
            others = set(islice(signs, MOST_LOOKED_UP)) - typed_signs
            self.mentions = mentioned(self.text, typed_signs)
            self.untyped_mentions = [name for name in mentioned(self.text, others) if name not in self.mentions]

    def attach_if_too_long(self) -> None:
        """Attach a text that the composer cannot hold, such as an old message or one from the editor."""
        if len(self.text) > MOST_COMPOSED and max(map(len, self.text.split("\n"))) > MOST_COMPOSED:
            self.attach([File.of("long text", self.text)])
            self.text = ""

    def enqueue(self) -> None:
        self.queued.append(self.message)
        self.clear()

    def take_back_last(self) -> None:
        self.give_back(self.queued.pop())

    def take_back_queue(self) -> None:
        while self.queued:
            self.take_back_last()

    def clear(self) -> None:
        self._become(NOTHING)
        self.end_edit()
        self.end_recall()

    def give_back(self, sent: Message, editing: int | None = None) -> None:
        """Return a message to the composer, before whatever was typed since; or as the edit that it was."""
        if editing is not None and self.editing is None:
            return self.begin_edit(editing, sent)
        if self.editing is not None:
            self._before_edit = _joined([sent, self._before_edit])
        else:
            self._become(_joined([sent, self.message]))

    def begin_edit(self, index: int, message: Message) -> None:
        self.end_edit()
        self.editing, self._before_edit = index, self.message
        self._become(message)

    def end_edit(self) -> None:
        if self.editing is not None:
            self.editing = None
            self._become(self._before_edit)

    def recall(self, step: int, prompts: Iterable[str]) -> None:
        """Step through earlier prompts as a shell does, keeping changes to each. `prompts` is read only once."""
        if not self._recalled and step > 0:
            self._recalled = ["", *prompts]
        if 0 <= self._recalling + step < len(self._recalled):
            self._recalled[self._recalling] = self.text
            self._recalling += step
            self.text = self._recalled[self._recalling]

    def end_recall(self) -> None:
        self._recalled, self._recalling = [], 0

    def try_to_save(self) -> None:
        """Save the draft, or note that the store is locked."""
        try:
            self.save()
        except StoreLockedError:
            self.store_is_locked = True

    def save(self) -> None:
        self.store_is_locked = False
        self._store(_joined([*self.queued, self._worth_keeping()]))

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Store the edit, or else the first queued message, in one transaction with the draft that is left without it.

        Otherwise a crash in between would leave the message both sent and unsent.
        """
        rest = [*self.queued[1:], self._worth_keeping()] if self.editing is None else [*self.queued, self._before_edit]
        saved_for = self._saved_for
        try:
            with self._chat.transaction():
                yield
                self._store(_joined(rest))
        except LlmchatError:
            self._saved, self._saved_for = self._chat.store.unsent(saved_for), saved_for
            raise

    def _store(self, message: Message) -> None:
        chat = self._chat
        if self._saved_for != chat.id:  # the conversation was created, or taken back
            if self._saved_for is None and self._saved.parts:
                chat.store.save_unsent(None, NOTHING)
            self._saved, self._saved_for = NOTHING, chat.id
        if message != self._saved:
            chat.store.save_unsent(chat.id, message)
            self._saved = message

    def _worth_keeping(self) -> Message:
        """Return what exists only here: not an old message that is being edited or recalled, nor a bare command."""
        if self.editing is not None and self._before_edit.parts:
            return self._before_edit
        text = (self._recalled[0] if self._recalling else "") or self.text
        command = _slash_command(text)  # with words after it, it may be a message, as "/tmp is full" is
        return Message.of("user", "" if command and not command[1] else text, *self.attachments)

    def _become(self, message: Message) -> None:
        self.text, self.attachments = message.text, message.attachments


def as_sent(typed: Message) -> Message:
    """Return the message for the model: `//new` is sent as `/new`, and a command is no part of it."""
    text = "" if _slash_command(typed.text) else typed.text
    is_escaped = text.startswith("//") and _slash_command(text[1:])
    return Message.of("user", text[1:] if is_escaped else text, *typed.attachments)


def _joined(messages: list[Message]) -> Message:
    text = "\n\n".join(message.text for message in messages if message.text)
    return Message.of("user", text, *_named_apart(part for message in messages for part in message.attachments))


def _named_apart(parts: Iterable[File | Image]) -> list[File | Image]:
    """Return each part once. Another file of the same name gets a number."""
    by_name: dict[str, File | Image] = {}
    for part in parts:
        namesakes = (replace(part, name=f"{part.name} ({number})") if number > 1 else part for number in count(1))
        named = next(each for each in namesakes if by_name.get(each.name, each) == each)
        by_name.setdefault(named.name, named)
    return list(by_name.values())


def _slash_command(text: str) -> tuple[str, str] | None:
    """Return the command's name and argument. `/usr/bin` and `//new` are no commands."""
    found = re.fullmatch(r"/([a-z]*)(?: +(.*))?", text)
    return (found[1], found[2] or "") if found else None
