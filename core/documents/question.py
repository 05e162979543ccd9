"""A question about a conversation's files, and how many tokens are free for what is read of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.truncation import USUAL_ROOM, count_tokens
from llmchat.core.documents.choice import last_question
from llmchat.core.values.messages import File, Message, Page, Passage, Text
from llmchat.core.values.request import Request

# Sizes are in tokens.
LONGEST_PART = 6000  # read for one note; in a longer prompt each token costs more, and the model overlooks more
LONGEST_NOTE = 300
LEAST_SPACE = 128  # for passages or notes; with less, the question is refused
TEMPLATE_TOKENS = 64  # what a chat template puts around the messages
ASSUMED_CONTEXT = 8192  # for a server that does not report its context

# Asked for "notes with exact numbers and pages", a small model makes them up for a part that has none.
NOTE_TAKING = (
    "The text above is one part of a longer one. What does this part say that helps with this request?\n\n{question}"
    "\n\nBe brief, and use only what it says. If it says nothing about that, write only: Nothing."
)
NO_QUESTION = "Summarise it."


@dataclass(frozen=True)
class FileQuestion:
    """A question about the conversation's files, and the tokens that are free for answering it."""

    backend: Backend
    request: Request
    files: list[File]  # of the whole conversation
    context: int
    space: int  # for passages or notes, beside the system prompt, the question and the reply

    @classmethod
    def of(cls, backend: Backend, request: Request) -> "FileQuestion":
        messages, context = request.messages, backend.context or ASSUMED_CONTEXT
        files = request.files
        always_kept = [message for message in messages if message.role == "system"]
        always_kept += messages[last_question(messages) :]
        fixed = "".join(message.text for message in always_kept) + "".join(map(repr, request.tools.offered))
        reply = min(request.options.max_tokens or USUAL_ROOM, context // 4)
        return cls(backend, request, files, context, context - reply - TEMPLATE_TOKENS - count_tokens(backend, fixed))

    @property
    def questions(self) -> list[str]:
        return [message.text for message in self.request.messages if message.role == "user"]

    @property
    def note_size(self) -> int:
        """The most tokens of a note. It is much shorter than a part, so each round of notes on notes shrinks them."""
        return max(min(LONGEST_NOTE, self.space // 8), 1)

    @property
    def part_size(self) -> int:
        """The most tokens that the model reads for one note."""
        asking = TEMPLATE_TOKENS + self.count(NOTE_TAKING + (self.questions[-1] or NO_QUESTION))
        return min(LONGEST_PART, self.context - self.note_size - asking)

    def count(self, text: str) -> int:
        return count_tokens(self.backend, text)

    def cost(self, passage: Passage) -> int:
        """Return the tokens that the passage takes in a prompt, with its file's name and its label."""
        return self.count(Message.of("user", "", *as_files([passage])).text_with_files)

    def with_only(self, chosen: Sequence[Passage]) -> Request:
        """Return the request with these passages in place of all its files."""
        messages, last = list(self.request.messages), last_question(self.request.messages)
        for index, message in enumerate(messages):
            others = tuple(part for part in message.parts if not isinstance(part, File))
            if message.all(File) and not message.text:
                others = (*others, Text(NO_QUESTION))
            messages[index] = Message(message.role, (*as_files(chosen), *others) if index == last else others)
        return replace(self.request, messages=tuple(messages))


def as_files(chosen: Sequence[Passage]) -> list[File]:
    by_file = groupby(chosen, key=lambda passage: passage.file)
    return [File(name, tuple(Page(each.text, each.label) for each in group)) for name, group in by_file]
