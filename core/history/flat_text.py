"""Recovering a message's parts from one string, as version 1 stored it and as other programs export it."""

import re

from llmchat.core.values.messages import File, Message, Reasoning, Role

_ATTACHMENT = re.compile(r"File: ([^\n]+)\n(`{3,})\n")
_OPENED_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_END_OF_THOUGHT = re.compile(r"^</think>\r?$\s*", re.MULTILINE)


def recover(role: Role, text: str) -> Message:
    if role == "user":
        return _with_files(text)
    if role == "assistant":
        return with_thought(text)
    return Message.of(role, text)


def with_thought(text: str) -> Message:
    """Split a reply into thought and answer. If the prompt opened the thought, only a `</think>` line ends it."""
    if opened := _OPENED_THOUGHT.match(text):
        thought, answer = opened[1], text[opened.end() :]
    elif (end := _END_OF_THOUGHT.search(text)) and "```" not in text[: end.start()]:
        thought, answer = text[: end.start()], text[end.end() :]
    else:
        thought, answer = "", text
    before = [Reasoning(thought.strip())] if thought.strip() else []
    return Message.of("assistant", answer, *before)


def _with_files(text: str) -> Message:
    """Split a user's text into attachments and text, as the reverse of `Message.text_with_files`."""
    files, at = [], 0
    while (head := _ATTACHMENT.match(text, at)) and (end := text.find("\n" + head[2], head.end())) >= 0:
        after = end + 1 + len(head[2])
        if text[after : after + 2] not in ("", "\n\n"):
            break
        files.append(File.of(head[1], text[head.end() : end]))
        at = after + 2
    return Message.of("user", text[at:], *files)
