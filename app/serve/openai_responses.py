"""POST /v1/responses, without state: each request brings the whole conversation."""

import secrets
import time
from collections.abc import Iterator
from itertools import count

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import TokenLogprobs
from llmchat.core.values.messages import Message, Part, Reasoning, Text, ToolCall, join_runs
from llmchat.core.values.openai_shape import (
    ROLES,
    read_call,
    read_image,
    read_messages,
    result_message,
    write_call,
    write_tool,
)
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Delta, Exchange, Json, Update
from llmchat.serve.fields import Fields, Refusal
from llmchat.serve.openai_common import (
    HARMLESS,
    MAX_TOP_LOGPROBS,
    finish_reason,
    logprobs_json,
    openai_error,
    take_tools,
)
from llmchat.serve.reply_options import EFFORTS, schema_option, take_options, take_think

LOGPROBS = "message.output_text.logprobs"
INCLUDES = (LOGPROBS, "reasoning.encrypted_content")  # a thought comes back in the clear, which serves the same end


class Response(Exchange):
    prefix = "resp_"
    error = staticmethod(openai_error)

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._sequence = count()
        self._output: list[Json] = []  # the items that are done
        self._open: Json | None = None  # the item that grows, without its content
        self._texts: list[str] = []
        self._logprobs: list[Json] = []
        self._logprobs_sent = 0

        instructions, reasoning, text = body.take("instructions", str), body.inner("reasoning"), body.inner("text")
        effort, format = reasoning.choice("effort", *EFFORTS), text.take("format", dict) or {"type": "text"}
        options = take_options(
            body,
            defaults,
            max_tokens=body.take("max_output_tokens", int),
            think=take_think(body, effort),
            json_schema=schema_option(Fields(format, "text.format")),
        )
        messages = _input(body)
        system = [Message.of("system", instructions)] if instructions else []
        included, top_logprobs = body.take("include", list) or [], body.number("top_logprobs", 0, MAX_TOP_LOGPROBS) or 0
        if any(name not in INCLUDES for name in included):
            raise body.wrong("include", f"may hold only {' and '.join(INCLUDES)}")
        scored = top_logprobs if top_logprobs or LOGPROBS in included else None
        request = Request(read_messages([*system, *messages]), options, take_tools(body), top_logprobs=scored)
        self._given = {
            "instructions": instructions,
            "metadata": body.take("metadata", dict) or {},
            "reasoning": {"effort": effort, "summary": None},
            "text": {"format": format},
        }
        text.choice("verbosity", "medium")
        body.choice("store", False)
        body.choice("background", False)
        body.choice("truncation", "disabled")
        reasoning.finish("summary", "generate_summary")  # the whole thought comes in any case
        text.finish()
        body.finish(*HARMLESS, "stream_options", "max_tool_calls")  # the last is for a vendor's own tools
        return [request]

    def prepare(self, model: LocalModel) -> None:
        super().prepare(model)
        self._options = self.requests[0].options.over(model.defaults).filled()  # a response tells those that apply

    def opening(self) -> Iterator[Json]:
        yield self._event("created", response=self._response("in_progress"))
        yield self._event("in_progress", response=self._response("in_progress"))

    def chunks(self, number: int, update: Update) -> Iterator[Json]:
        if isinstance(update, TokenLogprobs):
            if update.in_answer:
                self._logprobs.append(logprobs_json(update))
        elif isinstance(update, Delta):
            kind = "reasoning" if update.reasoning else "message"
            if not self._open or self._open["type"] != kind:
                yield from self._close_item("completed")
                yield from self._open_item(kind)
            self._texts.append(update.text)
            logprobs = {} if update.reasoning else {"logprobs": self._logprobs[self._logprobs_sent :]}
            self._logprobs_sent = len(self._logprobs)
            yield self._event(f"{self._part()['type']}.delta", **self._place(), delta=update.text, **logprobs)
        elif isinstance(update, ToolCall):
            yield from self._close_item("completed")
            yield from self._call(update)
        else:
            yield from self._close_item(self._status())

    def closing(self) -> Iterator[Json]:
        yield self._event(self._status(), response=self.whole())

    def whole(self) -> Json:
        finished, status = self.finished[0], self._status()
        usage = {
            "input_tokens": finished.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finished.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finished.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": finished.reasoning_tokens},
            "total_tokens": finished.prompt_tokens + finished.reply_tokens,
        }
        if status == "incomplete":
            return self._response(status) | {"usage": usage, "incomplete_details": {"reason": "max_output_tokens"}}
        return self._response(status) | {"usage": usage, "completed_at": int(time.time())}

    def error_event(self, refusal: Refusal) -> Json:
        error = {"code": "rate_limit_exceeded" if refusal.status == 429 else "server_error", "message": str(refusal)}
        return self._event("failed", response=self._response("failed") | {"error": error})

    def _status(self) -> str:
        return "incomplete" if finish_reason(self.finished[0]) == "length" else "completed"

    def _open_item(self, kind: str) -> Iterator[Json]:
        if kind == "reasoning":
            self._open = {"id": _new_id("rs"), "type": kind, "summary": []}
        else:
            self._open = {"id": _new_id("msg"), "type": kind, "role": "assistant"}
        self._texts = []
        item = self._open | {"status": "in_progress", "content": []}
        yield self._event("output_item.added", output_index=len(self._output), item=item)
        yield self._event("content_part.added", **self._place(), part=self._part())

    def _close_item(self, status: str) -> Iterator[Json]:
        if not self._open:
            return
        part, logprobs = self._part() | {"text": "".join(self._texts)}, {}
        if "logprobs" in part:
            logprobs, self._logprobs, self._logprobs_sent = {"logprobs": self._logprobs}, [], 0
        yield self._event(f"{part['type']}.done", **self._place(), text=part["text"], **logprobs)
        yield self._event("content_part.done", **self._place(), part=part | logprobs)
        item, self._open = self._open | {"status": status, "content": [part | logprobs]}, None
        yield self._done(item)

    def _call(self, call: ToolCall) -> Iterator[Json]:
        arguments = write_call(call)["function"]["arguments"]
        item = {"id": _new_id("fc"), "type": "function_call", "call_id": call.id, "name": call.name}
        place = {"item_id": item["id"], "output_index": len(self._output)}
        begun = item | {"arguments": "", "status": "in_progress"}
        yield self._event("output_item.added", output_index=len(self._output), item=begun)
        yield self._event("function_call_arguments.delta", **place, delta=arguments)
        yield self._event("function_call_arguments.done", **place, name=call.name, arguments=arguments)
        yield self._done(item | {"arguments": arguments, "status": "completed"})

    def _done(self, item: Json) -> Json:
        self._output.append(item)
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _part(self) -> Json:
        """The one part of the open item, while it is empty."""
        if self._open and self._open["type"] == "reasoning":
            return {"type": "reasoning_text", "text": ""}
        return {"type": "output_text", "text": "", "annotations": [], "logprobs": []}

    def _place(self) -> Json:
        return {"item_id": self._open and self._open["id"], "output_index": len(self._output), "content_index": 0}

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence), **fields}

    def _response(self, status: str) -> Json:
        request = self.requests[0]
        options, tools = self._options, request.tools
        unused = ("error", "incomplete_details", "usage", "completed_at", "previous_response_id", "max_tool_calls")
        return {
            **dict.fromkeys((*unused, "safety_identifier", "prompt_cache_key")),
            **self._given,
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": status,
            "output": list(self._output),
            "tools": [{"type": "function", "strict": True, **write_tool(tool)["function"]} for tool in tools.offered],
            "tool_choice": {"type": "function", "name": tools.only} if tools.only else tools.choice,
            "parallel_tool_calls": tools.parallel,
            "max_output_tokens": options.max_tokens,
            "temperature": options.temp,
            "top_p": options.top_p,
            "presence_penalty": options.presence_penalty,
            "frequency_penalty": options.frequency_penalty,
            "top_logprobs": request.top_logprobs or 0,
            "truncation": "disabled",
            "service_tier": "default",
            "store": False,
            "background": False,
        }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _input(body: Fields) -> list[Message]:
    """A thought, a text and calls are items of their own there, and parts of one message here."""
    messages = join_runs(map(_item, body.each("input", text_as={"role": "user"}, text_in="content")), "assistant")
    if not messages:
        raise body.wrong("input", "is missing")
    return messages


def _item(item: Fields) -> Message:
    match item.choice("type", "message", "reasoning", "function_call", "function_call_output"):
        case "reasoning":
            thought = "".join(part.need("text", str) for part in item.each("content"))
            return Message("assistant", (Reasoning(thought),) if thought else ())
        case "function_call":
            call = {"id": item.need("call_id", str), "name": item.need("name", str)}
            return Message("assistant", (read_call(call | {"arguments": item.take("arguments", str)}),))
        case "function_call_output":
            return result_message(item.need("call_id", str), "", _content(item, "output", pictures=True))
    role = ROLES.get(item.choice("role", "system", "developer", "user", "assistant"))
    if role is None:
        raise item.wrong("role", "is missing")
    return Message(role, _content(item, "content", pictures=role == "user"))


def _content(item: Fields, name: str, *, pictures: bool) -> tuple[Part, ...]:
    images, texts = [], []
    for part in item.each(name, text_as={"type": "input_text"}):
        kind = part.choice("type", "input_text", "output_text", "refusal", *(["input_image"] if pictures else []))
        if kind == "input_image":
            images.append(read_image(part.need("image_url", str)))
        else:
            texts.append(part.need("refusal" if kind == "refusal" else "text", str))
    return (*images, Text("\n".join(texts)))
