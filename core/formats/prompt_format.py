"""What every prompt format does: quote the messages, lay them out as text with markers, and encode that."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.messages import Message
from llmchat.core.base.openai_shape import read_messages
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer, check_length

_THINKING = re.compile("(</?think>)")


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    stop_ids: frozenset[int]  # any of these ends the reply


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
        checked = read_messages(messages)
        check_length(sum(len(message.text_with_files) for message in checked))
        quoted = [Message.of(message.role, _quote(message, tokenizer)) for message in checked]
        unfinished = quoted.pop().text_with_files if quoted and quoted[-1].role == "assistant" else ""
        if all(message.role != "user" for message in quoted):
            quoted.append(Message.of("user", ""))
        ids = self._encode_markup(self.render(quoted, unfinished, tokenizer), tokenizer)
        if ids[:1] != tokenizer.start_ids:
            ids[:0] = tokenizer.start_ids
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
            has_prefix = self.writes_space_prefix and part.startswith(" ")
            ids += tokenizer.encode(part, space_prefix=not has_prefix, tags=False)
        return ids


def _quote(message: Message, tokenizer: Tokenizer) -> str:
    """A model wrote its thinking tags as tokens, and its template looks for them, so those stay."""
    parts = _THINKING.split(message.text_with_files) if message.role == "assistant" else [message.text_with_files]
    return "".join(part if index % 2 else tokenizer.markup.quote(part) for index, part in enumerate(parts))
