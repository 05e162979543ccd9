"""The tokens with which a reply begins, when a stopped one is continued or its logprobs are computed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from llmchat.core.decode.reply.parser import ReplyParser
from llmchat.core.formats.calls import generic_calls
from llmchat.core.formats.prompt_format import Prompt, encode_markup, quote_message
from llmchat.core.formats.thoughts import ReplyPlace, usual_thought
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Piece
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Message, Part, Reasoning, Text, ToolCall
from llmchat.core.values.request import ReplyStart
from llmchat.core.values.utf8 import CONTINUATION_BYTES


def has_room_for_thought(prompt: Prompt) -> bool:
    return prompt.place != "answer" and not prompt.thought_closed


def start_ids(start: ReplyStart | None, prompt: Prompt, tokenizer: Tokenizer, *, with_end: bool = False) -> list[int]:
    """Return the recorded ids, as far as they spell the message, and then the rest of the message encoded.

    The record may be another model's, come from an imported file, or be missing after a crash. `with_end` keeps the
    token that ended the reply.
    """
    if start is None or start.message is None:
        return list(start.ids) if start else []
    message = start.message
    if not has_room_for_thought(prompt):
        message = replace(message, parts=tuple(part for part in message.parts if not isinstance(part, Reasoning)))
    recorded = list(takewhile(lambda token: _may_be_in_reply(token, prompt, tokenizer), start.ids))
    if _spells(recorded, message, prompt, tokenizer):
        rest = start.ids[len(recorded) :]
        return [*recorded, *rest] if with_end and len(rest) == 1 and rest[0] in prompt.stop_ids else recorded

    kept, place, left = _matching_prefix(recorded, message, prompt, tokenizer)
    left = quote_message(left, tokenizer)
    syntax = prompt.calls or generic_calls()
    calls = syntax.write(left.all(ToolCall))
    gap = syntax.gap if calls and message.text else ""
    written = (prompt.thought or usual_thought()).write(place, left.reasoning, left.text, gap + calls)
    if not kept and not prompt.continues and tokenizer.add_space_prefix and written and written == left.text:
        written = " " + written  # which decoding drops
    return recorded[:kept] + encode_markup(written, tokenizer)


def _may_be_in_reply(token: int, prompt: Prompt, tokenizer: Tokenizer) -> bool:
    """Return whether a reply of this model may hold the token: text, or a marker of its thoughts and calls."""
    if not 0 <= token < tokenizer.size or token in prompt.stop_ids:
        return False
    if tokenizer.pieces[token]:
        return True
    texts: list[str] = []
    if thought := prompt.thought:
        texts += [thought.text, thought.next_message, thought.answer]
    if calls := prompt.calls:
        texts += [*calls.openers, *calls.call, calls.close, calls.write([ToolCall("", {"": ""})])]
    return token in tokenizer.marker_names and any(tokenizer.marker_names[token] in text for text in texts)


def _spells(ids: Sequence[int], message: Message, prompt: Prompt, tokenizer: Tokenizer) -> bool:
    parser, builder = ReplyParser(prompt, tokenizer), MessageBuilder()
    for token in ids:
        parser.add(token)
    parser.finish()
    for event in parser.take_events():
        builder.add(event)

    def content(one: Message) -> object:
        return one.reasoning, one.text, [(call.name, call.arguments) for call in one.all(ToolCall)]

    return content(builder.message) == content(message) and parser.thoughts_closed <= 1


def _matching_prefix(
    ids: Sequence[int], message: Message, prompt: Prompt, tokenizer: Tokenizer
) -> tuple[int, ReplyPlace, Message]:
    """Return how many ids spell the start of the message, the parser's place after them, and the message's rest."""
    parser = ReplyParser(prompt, tokenizer)
    reasoning, text = message.reasoning.encode(), message.text.encode()
    thought_at = text_at = 0
    best = (0, prompt.place, 0, 0)
    for count, token in enumerate(ids, 1):
        parser.add(token)
        events = parser.take_events()
        pieces = [event for event in events if isinstance(event, Piece)]
        more_thought = b"".join(piece.data for piece in pieces if piece.reasoning)
        more_text = b"".join(piece.data for piece in pieces if not piece.reasoning)
        if len(pieces) < len(events) or not (
            reasoning.startswith(more_thought, thought_at) and text.startswith(more_text, text_at)
        ):
            break
        thought_at, text_at = thought_at + len(more_thought), text_at + len(more_text)
        if parser.place == "thought" and not has_room_for_thought(prompt):
            break
        if (parser.place == "answer" or parser.thoughts_closed) and thought_at < len(reasoning):
            break
        if not parser.held and _between_characters(reasoning, thought_at) and _between_characters(text, text_at):
            best = (count, parser.place, thought_at, text_at)
    kept, place, thought_at, text_at = best
    left: list[Part] = [Reasoning(reasoning[thought_at:].decode()), Text(text[text_at:].decode())]
    return kept, place, Message("assistant", (*left, *message.all(ToolCall)))


def _between_characters(data: bytes, at: int) -> bool:
    return at == len(data) or data[at] not in CONTINUATION_BYTES
