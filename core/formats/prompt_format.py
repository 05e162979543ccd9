"""What every prompt format does: quote the messages, lay them out as text with markers, and encode that."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, cast, get_args

from llmchat.core.errors import LlmchatError
from llmchat.core.messages import Message, Prompt, Role
from llmchat.core.text import check_text
from llmchat.core.tokenizers.tokenizer import Tokenizer, check_length

_THINKING = re.compile("(</?think>)")


class PromptFormat(ABC):
    name: str
    writes_space_prefix: ClassVar[bool] = False  # a space after a marker is the one that SentencePiece would add

    @abstractmethod
    def render(self, messages: list[Message], unfinished: str, tokenizer: Tokenizer) -> str:
        """The quoted messages, then the opening of a reply and what is `unfinished` of it."""

    def stop_ids(self, tokenizer: Tokenizer) -> frozenset[int]:
        return tokenizer.end_ids

    def encode(self, messages: Sequence[Message | Mapping[str, str]], tokenizer: Tokenizer) -> Prompt:
        """The prompt for the assistant's turn. If the last message is the assistant's, the reply will continue it."""
        checked = [_as_message(message) for message in messages]
        check_length(sum(len(message.content) for message in checked))
        quoted = [Message(message.role, _quote(message, tokenizer)) for message in checked]
        unfinished = quoted.pop().content if quoted and quoted[-1].role == "assistant" else ""
        if all(message.role != "user" for message in quoted):
            quoted.append(Message("user", ""))
        ids = self._encode_markup(self.render(quoted, unfinished, tokenizer), tokenizer)
        if tokenizer.add_bos and tokenizer.bos is not None and ids[:1] != [tokenizer.bos]:
            ids.insert(0, tokenizer.bos)
        if not ids:
            raise LlmchatError(f"The prompt format {self.name} makes an empty prompt. Choose another with --format.")
        return Prompt(ids, self.stop_ids(tokenizer))

    def _encode_markup(self, text: str, tokenizer: Tokenizer) -> list[int]:
        """All the text between two markers is encoded in one call, because cutting it would change the merges."""
        ids: list[int] = []
        for part in tokenizer.markup.split(text):
            if isinstance(part, int):
                ids.append(part)
                continue
            if ids and ids[-1] in tokenizer.strip_after:
                part = part.lstrip()
            ids += tokenizer.encode(part, space_prefix=not (self.writes_space_prefix and part.startswith(" ")))
        return ids


def _as_message(message: Message | Mapping[str, str]) -> Message:
    fields = vars(message) if isinstance(message, Message) else message if isinstance(message, Mapping) else {}
    role, content = fields.get("role"), fields.get("content")
    if role not in get_args(Role) or not isinstance(content, str):
        raise LlmchatError("Each message needs a role (system, user or assistant) and text as its content.")
    return Message(cast(Role, role), check_text(content, "A message"))


def _quote(message: Message, tokenizer: Tokenizer) -> str:
    """A model wrote its thinking tags as tokens, and its template looks for them, so those stay."""
    parts = _THINKING.split(message.content) if message.role == "assistant" else [message.content]
    return "".join(part if index % 2 else tokenizer.markup.quote(part) for index, part in enumerate(parts))
