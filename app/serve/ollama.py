"""ollama's POST /api/chat and /api/generate, which stream JSON Lines."""

import json
import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.values.events import Finished, TokenLogprobs
from llmchat.core.values.messages import Image, Message, Reasoning, Text, ToolCall
from llmchat.core.values.openai_shape import ROLES, read_image, read_messages, read_past_call, result_message
from llmchat.core.values.pictures import media_type
from llmchat.core.values.request import RawText, Request, Tool
from llmchat.serve.exchange import Delta, Exchange, Shared, compact_json, seconds_taken, uncut
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.model_cards import timestamp
from llmchat.serve.openai_common import finish_reason, logprobs_json, take_tools
from llmchat.serve.reply_options import take_think, take_top_logprobs
from llmchat.serve.tokens import checked_ids

API_VERSION = "0.24.0"  # the ollama whose answers ours match; clients choose their features by it
NANOSECONDS = 10**9


class OllamaExchange(Exchange):
    """What the two paths share. A request without a prompt only loads or unloads the model."""

    streams_by_default = True
    content_type = "application/x-ndjson"
    filler = " "  # a JSON parser skips it before the next line, whereas an empty line would be an error

    def __init__(self, body: Fields, shared: Shared) -> None:
        self._began = self._prepared = time.perf_counter()
        super().__init__(body, shared)
        self.stream = self.stream and bool(self.requests)

    @abstractmethod
    def content(self, message: Message, calls_before: int = 0) -> Json:
        """Return the fields that carry a reply, or a part of one."""

    def read_request(self, body: Fields) -> Request:
        """Take the fields that both paths have."""
        format = body.take_any("format") or None
        if format not in (None, "json") and not isinstance(format, dict):
            raise body.wrong("format", 'must be "json" or a JSON Schema')
        schema = format and json.dumps({"type": "object"} if format == "json" else format)
        options = self.read_options(body, think=take_think(body), json_schema=schema)
        self.truncates = body.take("truncate", bool) is not False
        return Request(options=options, top_logprobs=take_top_logprobs(body))

    def prepare(self, model: LocalModel) -> None:
        self._prepared = time.perf_counter()
        super().prepare(model)

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        record = self.records[0]
        if isinstance(update, Finished):
            yield self._line(self.content(Message("assistant")), record.unsent_logprobs()) | self.ending(update)
            return
        part = update.part if isinstance(update, Delta) else update
        yield self._line(self.content(Message("assistant", (part,)), record.calls - 1), record.unsent_logprobs())

    def whole(self) -> Json:
        if not self.requests:
            reason = "load" if self.keep_alive else "unload"
            return self._line(self.content(Message("assistant")), []) | {"done": True, "done_reason": reason}
        finished = self.finished()
        return self._line(self.content(finished.message), self.records[0].logprobs) | self.ending(finished)

    def ending(self, finished: Finished) -> Json:
        prefill, decoding = seconds_taken(finished)
        return {
            "done": True,
            "done_reason": "length" if finish_reason(finished) == "length" else "stop",
            "total_duration": round((time.perf_counter() - self._began) * NANOSECONDS),
            "load_duration": round((self._prepared - self._began) * NANOSECONDS),
            "prompt_eval_count": finished.prompt_tokens,
            "prompt_eval_duration": round(prefill * NANOSECONDS),
            "eval_count": finished.reply_tokens,
            "eval_duration": round(decoding * NANOSECONDS),
        }

    @staticmethod
    def error(refusal: Refusal) -> Json:
        return {"error": str(refusal)}

    def framed(self, event: Json | str) -> str:
        return compact_json(event) + "\n"

    def _line(self, content: Json, logprobs: list[TokenLogprobs]) -> Json:
        line = {"model": self.model, "created_at": timestamp(datetime.now(UTC)), **content, "done": False}
        return line | ({"logprobs": logprobs_json(logprobs)} if logprobs else {})


class OllamaChat(OllamaExchange):
    def read(self, body: Fields) -> list[Request]:
        request, messages, tools = self.read_request(body), _take_messages(body), take_tools(body)
        for tool in tools.offered:
            _mend_unions(tool)
        return [replace(request, messages=messages, tools=tools)] if messages else []

    def content(self, message: Message, calls_before: int = 0) -> Json:
        written: Json = {"role": "assistant", "content": message.text}
        if message.reasoning:
            written["thinking"] = message.reasoning
        if calls := message.all(ToolCall):
            written["tool_calls"] = [
                {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
                for index, call in enumerate(calls, calls_before)
            ]
        return {"message": written}


class OllamaGenerate(OllamaExchange):
    def read(self, body: Fields) -> list[Request]:
        request, images = self.read_request(body), _take_images(body)
        prompt, suffix, system = (body.take(name, str) or "" for name in ("prompt", "suffix", "system"))
        self._context = body.take("context", list) or []  # the tokens of the earlier prompts and replies
        self._raw = body.take("raw", bool)
        untemplated = body.choice("template", "", "{{ .Prompt }}", "{{.Prompt}}")
        if images and (self._raw or untemplated or suffix or self._context):
            raise body.wrong("images", "cannot go with raw, template, suffix or context. Use /api/chat")
        if self._raw and (system or self._context):
            raise body.wrong("raw", "cannot go with system or context")
        if not (prompt or suffix):
            return []
        if self._raw or untemplated or suffix:
            self.truncates, options = False, request.options.without(["think"])
            return [replace(request, options=options, raw=RawText(prompt, suffix or None, markup=not suffix))]
        first = [Message.of("system", system)] if system else []
        return [replace(request, messages=(*first, Message.of("user", prompt, *images)))]

    def fit(self, model: LocalModel, number: int) -> Fit:
        fit = super().fit(model, number)
        if not (self._context and fit.prompt):
            return fit
        start = model.tokenizer.start_ids
        old, new = checked_ids(self._context, model.tokenizer), fit.prompt.ids[len(start) :]
        if self.truncates and len(old) + len(new) > model.context * 3 // 4:
            # Much is dropped at once, so that the next few requests can use the cache again.
            old = [*start, *old[max(len(start), len(old) + len(new) - model.context // 2) :]]
        return uncut(replace(fit.prompt, ids=[*old, *new]))

    def content(self, message: Message, calls_before: int = 0) -> Json:
        return {"response": message.text, **({"thinking": message.reasoning} if message.reasoning else {})}

    def ending(self, finished: Finished) -> Json:
        return super().ending(finished) | ({} if self._raw else {"context": [*finished.prompt_ids, *finished.ids]})


def _take_messages(body: Fields) -> tuple[Message, ...]:
    """Take a chat's messages. Calls may lack ids, and their results are then paired with them by name and order."""
    messages: list[Message] = []
    unanswered: list[ToolCall] = []
    for entry in body.each("messages"):
        role = ROLES.get(entry.need("role", str).lower())
        text, images = entry.take("content", str) or "", _take_images(entry)
        if role is None or (images and role not in ("user", "tool")):
            raise entry.wrong("role", "must be system, user, assistant or tool, and only user and tool have images")
        if role == "tool":
            id, name = entry.take("tool_call_id", str), entry.take("tool_name", str) or ""
            call = max(unanswered, key=lambda call: (call.id == id, call.name == name), default=None)
            if call:
                unanswered.remove(call)
            messages.append(result_message(call.id if call else id or "", name, [Text(text), *images]))
        elif role == "assistant":
            # An id that is the same in each request keeps the prompt the same, for the prefix cache.
            unanswered = [
                read_past_call({"id": f"call_{len(messages)}_{index}", **call} if isinstance(call, dict) else call)
                for index, call in enumerate(entry.take("tool_calls", list) or ())
            ]
            thought = entry.take("thinking", str)
            said = Message.of(role, text, *([Reasoning(thought)] if thought else []))
            messages.append(Message(role, (*said.parts, *unanswered)))
        else:
            messages.append(Message.of(role, text, *images))
    return read_messages(messages)


def _take_images(fields: Fields) -> list[Image]:
    """Take pictures in base64, which come without a media type."""
    images = [read_image(f"data:image/png;base64,{data}") for data in fields.take("images", list) or ()]
    return [replace(image, media_type=media_type(image.data) or image.media_type) for image in images]


def _mend_unions(tool: Tool) -> None:
    """Make a list of each union of types, which ollama's Python client writes as one string: "string, integer"."""
    properties = tool.parameters.get("properties")
    for schema in properties.values() if isinstance(properties, dict) else ():
        match schema:
            case {"type": str(union)} if ", " in union:
                schema["type"] = union.split(", ")
