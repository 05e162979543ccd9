"""POST /v1/messages, Anthropic's API."""

import re
from collections.abc import Iterator
from dataclasses import replace

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import prompt_request
from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import File, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult, join_texts
from llmchat.core.values.openai_shape import read_call, read_image, read_messages, read_tool, write_call
from llmchat.core.values.request import Request, ToolChoice, Tools
from llmchat.serve.exchange import Delta, Exchange, Json, Update
from llmchat.serve.fields import Fields, Refusal
from llmchat.serve.reply_options import EFFORTS, MAX_BUDGET, schema_option, take_options

HARMLESS = ("metadata", "service_tier", "cache_control", "inference_geo", "speed")

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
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
    prefix = "msg_"
    answers = True  # or only counts the prompt

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._open: str | None = None  # the type of the block that grows
        self._index = self.prompt_tokens = 0
        output = body.inner("output_config")
        options = take_options(
            body,
            defaults,
            stop=body.take("stop_sequences", list),
            think=_think(body.inner("thinking"), output.choice("effort", *EFFORTS), defaults),
            json_schema=schema_option(output.inner("format")),
        )
        blocks = [block.need("text", str) for block in body.each("system", text_as=_TEXT)]
        system = "\n\n".join(_BILLING.sub("", text) for text in blocks).lstrip("\n")
        messages = [message for entry in body.each("messages") for message in _messages(entry)]
        if not messages:
            raise body.wrong("messages", "is missing")
        first = [Message.of("system", system)] if system else []
        request = Request(read_messages([*first, *messages]), options, _tools(body))
        for edit in body.inner("context_management").each("edits"):  # old thoughts stay out in any case
            if not edit.need("type", str).startswith("clear_thinking"):
                raise edit.wrong("type", "is not supported by this server, which cuts nothing")
        output.finish()
        body.finish(*HARMLESS)
        return [request]

    def prepare(self, model: LocalModel) -> None:
        super().prepare(model)
        prompt = model.prompt(prompt_request(self.requests[0]))
        self.prompt_tokens = len(prompt.ids)  # a stream opens with it
        self.fit = Fit(0, self.prompt_tokens, prompt)
        if self.answers and self.prompt_tokens >= model.context:  # clients shorten a conversation at these very words
            raise Refusal(f"prompt is too long: {self.prompt_tokens} tokens > {model.context - 1} maximum")

    def opening(self) -> Iterator[Json]:
        usage = {"input_tokens": self.prompt_tokens, "output_tokens": 0}
        message = self._message([]) | {"stop_reason": None, "stop_sequence": None, "usage": usage}
        yield {"type": "message_start", "message": message}

    def chunks(self, number: int, update: Update) -> Iterator[Json]:
        if isinstance(update, Delta):
            block = _block(Reasoning("") if update.reasoning else Text(""))
            if self._open != block["type"]:
                yield from self._start(block)
            yield self._delta({"type": f"{block['type']}_delta", block["type"]: update.text})
        elif isinstance(update, ToolCall):
            yield from self._start(_block(replace(update, arguments={})))
            yield self._delta({"type": "input_json_delta", "partial_json": write_call(update)["function"]["arguments"]})
        elif isinstance(update, Finished):
            yield from self._stop()
            yield {"type": "message_delta", "delta": _ending(update), "usage": _usage(update)}
            yield {"type": "message_stop"}

    def whole(self) -> Json:
        finished = self.finished[0]
        content = list(map(_block, finished.message.parts))
        return self._message(content) | _ending(finished) | {"usage": _usage(finished)}

    @staticmethod
    def error(refusal: Refusal) -> Json:
        kind = _ERRORS.get(refusal.status, "invalid_request_error")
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
    """Its input tokens are those that were not cached."""
    return {
        "input_tokens": finished.prompt_tokens - finished.cached_tokens,
        "cache_read_input_tokens": finished.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": finished.reply_tokens,
        **dict.fromkeys(_UNUSED_USAGE),
    }


def _think(thinking: Fields, effort: str | None, defaults: ReplyOptions) -> int | str | None:
    """In this API a model thinks only when asked, unless the server was started with a choice."""
    kind = thinking.choice("type", "enabled", "adaptive", "disabled")
    budget = thinking.number("budget_tokens", 0, MAX_BUDGET)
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
    """Results are blocks of a user's message there, and a message of their own here."""
    role = entry.choice("role", "user", "assistant", "system")
    if role is None:
        raise entry.wrong("role", "is missing")
    parts = [part for block in entry.each("content", text_as=_TEXT) for part in _parts(block, role)]
    results = tuple(part for part in parts if isinstance(part, ToolResult))
    others = Message(role, tuple(join_texts(part for part in parts if not isinstance(part, ToolResult))))
    if not results:
        return [others]
    return [Message("tool", results), others] if others.parts else [Message("tool", results)]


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
    """Its pictures follow it, since only a user's message can hold them."""
    texts, images = [], []
    for inner in block.each("content", text_as=_TEXT):
        if inner.choice("type", "text", "image") == "image":
            images.append(_image(inner))
        else:
            texts.append(inner.need("text", str))
    failed = bool(block.take("is_error", bool))
    return [ToolResult(block.need("tool_use_id", str), "", "\n".join(texts), failed), *images]


def _image(block: Fields) -> Image:
    source = block.inner("source")
    source.choice("type", "base64")
    return read_image(f"data:{source.need('media_type', str)};base64,{source.need('data', str)}")
