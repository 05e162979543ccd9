"""POST /v1/messages, Anthropic's API."""

import re
from collections.abc import Iterator
from dataclasses import replace

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import PromptTooLongError
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import File, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult, join_texts
from llmchat.core.values.openai_shape import read_call, read_image, read_messages, read_tool, write_call
from llmchat.core.values.request import Request, ToolChoice, Tools
from llmchat.serve.exchange import ERROR_TYPES, Delta, Exchange, Shared
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.models import Models
from llmchat.serve.openai_common import HOSTED_TOOLS
from llmchat.serve.reply_options import EFFORTS, MAX_COUNT, schema_option

_ERROR_TYPES = ERROR_TYPES | {
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}
_STOPS = {"stop": "stop_sequence", "length": "max_tokens", "context": "model_context_window_exceeded"}
# Claude Code puts this line first. It changes with each request, so nothing after it would be found in the cache.
_BILLING = re.compile(r"\Ax-anthropic-billing-header:.*")
_UNUSED_USAGE = ("cache_creation", "inference_geo", "output_tokens_details", "server_tool_use", "service_tier")
_TOOL_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
_TEXT = {"type": "text"}


class AnthropicMessages(Exchange):
    id_prefix = "msg_"

    def read(self, body: Fields) -> list[Request]:
        self._open: str | None = None  # the type of the block that grows
        self._index = 0
        output = body.inner("output_config")
        options = self.read_options(
            body,
            stop=body.take("stop_sequences", list),
            think=_think(body.inner("thinking"), output.choice("effort", *EFFORTS), self.shared.defaults),
            json_schema=schema_option(output.inner("format")),
        )
        blocks = [block.need("text", str) for block in body.each("system", text_as=_TEXT)]
        system = "\n\n".join(_BILLING.sub("", text) for text in blocks).lstrip("\n")
        messages = [message for entry in body.each("messages") for message in _messages(entry)]
        if not messages:
            raise body.wrong("messages", "is missing")
        first = [Message.of("system", system)] if system else []
        request = Request(read_messages([*first, *_without_late_system(messages)]), options, _tools(body))
        for edit in body.inner("context_management").each("edits"):  # old thoughts stay out in any case
            if not edit.need("type", str).startswith("clear_thinking"):
                raise edit.wrong("type", "is not supported by this server, which cuts nothing")
        output.finish()
        return [request]

    def prepare(self, model: LocalModel) -> None:
        try:
            super().prepare(model)
        except PromptTooLongError as error:  # clients shorten a conversation at these very words
            raise Refusal(f"prompt is too long: {error.needed} tokens > {error.context - 1} maximum") from None

    def opening(self) -> Iterator[Json]:
        usage = {"input_tokens": self.fits[0].tokens, "output_tokens": 0}
        message = self._message([]) | {"stop_reason": None, "stop_sequence": None, "usage": usage}
        yield {"type": "message_start", "message": message}

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        if isinstance(update, Delta):
            block = _block(Reasoning("") if update.reasoning else Text(""))
            if self._open != block["type"]:
                yield from self._start(block)
            yield self._delta({"type": f"{block['type']}_delta", block["type"]: update.text})
        elif isinstance(update, ToolCall):
            yield from self._start(_block(replace(update, arguments={})))
            yield self._delta({"type": "input_json_delta", "partial_json": write_call(update)["function"]["arguments"]})
        else:
            yield from self._stop()
            yield {"type": "message_delta", "delta": _ending(update), "usage": _usage(update)}
            yield {"type": "message_stop"}

    def whole(self) -> Json:
        finished = self.finished()
        content = list(map(_block, finished.message.parts))
        return self._message(content) | _ending(finished) | {"usage": _usage(finished)}

    @staticmethod
    def error(refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def _message(self, content: list[Json]) -> Json:
        head = {"id": self.id, "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "container": None, "stop_details": None}

    def _start(self, block: Json) -> Iterator[Json]:
        yield from self._stop()
        self._open = block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _stop(self) -> Iterator[Json]:
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}
            self._open, self._index = None, self._index + 1


def count_tokens(body: Fields, models: Models, shared: Shared) -> Json:
    """Answer POST /v1/messages/count_tokens, also for a prompt that is too long to run."""
    exchange = AnthropicMessages(body, shared)
    with models.using(exchange.model) as model:
        exchange.make_prompts(model)
    return {"input_tokens": exchange.fits[0].tokens}


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {
            "type": "tool_use",
            "id": part.id,
            "name": part.name,
            "input": part.arguments,
            "caller": {"type": "direct"},
        }
    if isinstance(part, Reasoning):
        return {"type": "thinking", "thinking": part.text, "signature": ""}
    assert isinstance(part, Text)
    return {"type": "text", "text": part.text, "citations": None}


def _ending(finished: Finished) -> Json:
    reason = _STOPS.get(finished.stop_reason) or ("tool_use" if finished.tool_calls else "end_turn")
    return {"stop_reason": reason, "stop_sequence": finished.stop_text}


def _usage(finished: Finished) -> Json:
    """Count the tokens. In this API, the input tokens are those that were not cached."""
    return {
        "input_tokens": finished.prompt_tokens - finished.cached_tokens,
        "cache_read_input_tokens": finished.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": finished.reply_tokens,
        **dict.fromkeys(_UNUSED_USAGE),
    }


def _think(thinking: Fields, effort: str | None, defaults: ReplyOptions) -> int | str | None:
    """Return how much to think. In this API a model thinks only when asked, or with `--think`."""
    kind = thinking.choice("type", "enabled", "adaptive", "disabled")
    budget = thinking.number("budget_tokens", 0, MAX_COUNT)
    thinking.finish("display")
    if kind == "enabled":
        return "on" if budget is None else budget
    if kind == "adaptive":
        return EFFORTS[effort] if effort else None
    if kind is None and defaults.think is not None:
        return None
    return "off"


def _tools(body: Fields) -> Tools:
    offered = []
    for tool in body.each("tools"):
        if str(tool.rest().get("type")).startswith(HOSTED_TOOLS):
            continue
        tool.choice("type", "custom")
        about = {"name": tool.need("name", str), "description": tool.take("description", str)}
        offered.append(read_tool(about | {"parameters": tool.need("input_schema", dict)}))
    choice = body.inner("tool_choice")
    kind = choice.choice("type", *_TOOL_CHOICES) or "auto"
    tools = Tools(
        tuple(offered),
        choice=_TOOL_CHOICES[kind],
        only=choice.need("name", str) if kind == "tool" else None,
        parallel=not choice.take("disable_parallel_tool_use", bool),
    )
    choice.finish()
    return tools


def _messages(entry: Fields) -> list[Message]:
    """Convert a message. Results are blocks of a user's message there, and a message of their own here."""
    role = entry.choice("role", "user", "assistant", "system")
    if role is None:
        raise entry.wrong("role", "is missing")
    parts = [part for block in entry.each("content", text_as=_TEXT) for part in _parts(block, role)]
    results = tuple(part for part in parts if isinstance(part, ToolResult))
    others = Message(role, tuple(join_texts(part for part in parts if not isinstance(part, ToolResult))))
    if not results:
        return [others]
    return [Message("tool", results), others] if others.parts else [Message("tool", results)]


def _without_late_system(messages: list[Message]) -> list[Message]:
    """Make each later system message part of the turn that it follows.

    Claude Code puts one after the question. Most templates have no place for it, and a small model answers it instead.
    """
    merged: list[Message] = []
    for message in messages:
        if message.role != "system" or not merged or merged[-1].role == "system":
            merged.append(message)
        elif merged[-1].role == "user":
            merged[-1] = Message("user", (Text(f"{message.text}\n\n"), *merged[-1].parts))
        elif merged[-1].role == "tool":
            *earlier, last = merged[-1].all(ToolResult)
            merged[-1] = Message("tool", (*earlier, replace(last, text=f"{last.text}\n\n{message.text}")))
        else:
            merged.append(replace(message, role="user"))
    return merged


def _parts(block: Fields, role: str) -> list[Part]:
    own = ("tool_use", "thinking", "redacted_thinking") if role == "assistant" else ("image", "document", "tool_result")
    match block.choice("type", "text", *own):
        case "thinking":
            return [Reasoning(block.need("thinking", str))]
        case "redacted_thinking":  # another model's, which nobody here can read
            return []
        case "tool_use":
            call = {"id": block.need("id", str), "name": block.need("name", str)}
            return [read_call(call | {"arguments": block.take("input", dict)})]
        case "tool_result":
            return _result(block)
        case "image":
            return [_image(block)]
        case "document":
            source = block.inner("source")
            source.choice("type", "text")
            return [File.of(block.take("title", str) or "document", source.need("data", str))]
    return [Text(block.need("text", str))]


def _result(block: Fields) -> list[Part]:
    """Convert a tool's result. Its pictures follow it, since only a user's message can hold them."""
    texts, images = [], []
    for inner in block.each("content", text_as=_TEXT):
        kind = inner.choice("type", "text", "image", "tool_reference")
        if kind == "image":
            images.append(_image(inner))
        elif kind == "tool_reference":  # what Claude Code's search for tools has found
            texts.append(f"The tool {inner.need('tool_name', str)} can be called now.")
        else:
            texts.append(inner.need("text", str))
    failed = bool(block.take("is_error", bool))
    return [ToolResult(block.need("tool_use_id", str), "", "\n".join(texts), failed), *images]


def _image(block: Fields) -> Image:
    source = block.inner("source")
    source.choice("type", "base64")
    return read_image(f"data:{source.need('media_type', str)};base64,{source.need('data', str)}")
