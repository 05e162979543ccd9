"""Where pictures stand in the text of a prompt."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.formats.sandbox import TemplateRefusal
from llmchat.core.values.messages import Image, Message, Text

Render = Callable[[list[Message]], str]


class PictureMarkup(Protocol):
    marker: str  # what the model's chat template writes for a picture

    def markup(self, picture: Image) -> str:
        """Return the text that replaces the marker. It is text, since its ends may merge with what is around it."""


def with_pictures(messages: list[Message], pictures: PictureMarkup, by_template: Render, by_format: Render) -> str:
    """Render messages with their pictures. If the template has no place for them, they open their messages' text."""
    images = [image for message in messages for image in message.all(Image)]
    pieces: list[str] = []
    with suppress(TemplateRefusal):
        pieces = by_template(messages).split(pictures.marker)
    if len(pieces) != len(images) + 1:
        pieces = by_format([_marked(message, pictures.marker) for message in messages]).split(pictures.marker)
    if len(pieces) != len(images) + 1:
        raise LlmchatError("This prompt format has no place for pictures. Choose another ", OptionName("format"), ".")
    return pieces[0] + "".join(pictures.markup(image) + text for image, text in zip(images, pieces[1:], strict=True))


def _marked(message: Message, marker: str) -> Message:
    if not (images := message.all(Image)):
        return message
    others = [part for part in message.parts if not isinstance(part, Image | Text)]
    return Message.of(message.role, marker * len(images) + message.text, *others)
