"""POST /v1/responses. Each part of the reply is one item of the output."""

import time
from collections.abc import Iterator
from itertools import count

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import Message, Part, Reasoning, Text, ToolCall
from llmchat.core.values.openai_shape import read_messages, write_call, write_tool
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Delta, Exchange, Update
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.openai_common import finish_reason, logprobs_json
from llmchat.serve.reply_options import EFFORTS, MAX_TOP_LOGPROBS, schema_option, take_think
from llmchat.serve.responses_input import CUSTOM_INPUT, item_id, take_messages, take_tools
from llmchat.serve.stored_responses import StoredResponse

LOGPROBS = "message.output_text.logprobs"


class Response(Exchange):
    id_prefix = "resp_"

    def read(self, body: Fields) -> list[Request]:
        self._sequence = count()
        self._output: list[Json] = []  # the items that a stream has finished
        self._open: list[Delta] = []  # the text of the item that grows
        self._open_logprobs: list[Json] = []

        instructions, reasoning, text = body.take("instructions", str), body.inner("reasoning"), body.inner("text")
        effort, format = reasoning.choice("effort", *EFFORTS), text.take("format", dict) or {"type": "text"}
        schema = schema_option(Fields(format, "text.format"))
        options = self.read_options(body, think=take_think(body, effort), json_schema=schema)
        previous_id = body.take("previous_response_id", str)
        previous = self.shared.responses.get(previous_id) if previous_id else StoredResponse((), 0)
        messages = (*previous.messages, *take_messages(body, self.shared.responses))
        if not messages:
            raise body.wrong("input", "is missing")
        self._input = StoredResponse(messages, previous.size + body.size)
        self.truncates = body.choice("truncation", "auto", "disabled") == "auto"
        self._echoed = {
            "instructions": instructions,
            "metadata": body.take("metadata", dict) or {},
            "previous_response_id": previous_id,
            "reasoning": {"effort": effort, "summary": None},
            "store": body.take("store", bool) is not False,
            "text": {"format": format},
            "truncation": "auto" if self.truncates else "disabled",
        }
        # What else can be included is about hosted tools, or is the thought, which comes whole and in the clear.
        included, top_logprobs = body.take("include", list) or [], body.number("top_logprobs", 0, MAX_TOP_LOGPROBS) or 0
        scored = top_logprobs if top_logprobs or LOGPROBS in included else None
        tools, self._client_tools = take_tools(body)
        body.choice("background", False)
        reasoning.finish("summary", "generate_summary")
        text.finish()
        system = [Message.of("system", instructions)] if instructions else []
        return [Request(read_messages([*system, *messages]), options, tools, top_logprobs=scored)]

    def prepare(self, model: LocalModel) -> None:
        super().prepare(model)
        self._options = self.requests[0].options.over(model.defaults).filled()  # a response tells those that apply

    def add(self, number: int, update: Update) -> list[Json]:
        if isinstance(update, Finished) and self._echoed["store"]:
            size = self._input.size + len(str(update.message))
            self.shared.responses.add(self.id, StoredResponse((*self._input.messages, update.message), size))
        return super().add(number, update)

    def opening(self) -> Iterator[Json]:
        yield self._event("created", response=self._response("in_progress"))
        yield self._event("in_progress", response=self._response("in_progress"))

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        if self._open and not (isinstance(update, Delta) and update.reasoning == self._open[0].reasoning):
            yield from self._close_text(self._status() if isinstance(update, Finished) else "completed")
        if isinstance(update, Delta):
            yield from self._add_text(update)
        elif isinstance(update, ToolCall):
            yield from self._add_call(update)

    def closing(self) -> Iterator[Json]:
        yield self._event(self._status(), response=self._ended(self._output))

    def whole(self) -> Json:
        parts, logprobs = self.finished().message.parts, logprobs_json(self.records[0].logprobs)
        output = []
        for index, part in enumerate(parts):
            is_cut = index == len(parts) - 1 and not isinstance(part, ToolCall)
            output.append(self._item(part, index, self._status() if is_cut else "completed", logprobs))
            if isinstance(part, Text):  # the first text has them all
                logprobs = []
        return self._ended(output)

    def error_event(self, refusal: Refusal) -> Json:
        error = {"code": "rate_limit_exceeded" if refusal.status == 429 else "server_error", "message": str(refusal)}
        return self._event("failed", response=self._response("failed") | {"error": error})

    def _status(self) -> str:
        return "incomplete" if finish_reason(self.finished()) == "length" else "completed"

    def _item(self, part: Part, index: int, status: str, logprobs: list[Json]) -> Json:
        item: Json
        if isinstance(part, ToolCall):
            tool = self._client_tools[part.name]
            item = {"call_id": part.id, "name": tool.name, **({"namespace": tool.namespace} if tool.namespace else {})}
            if tool.custom:
                prefix, item = "ctc", item | {"type": "custom_tool_call", "input": part.arguments[CUSTOM_INPUT]}
            else:
                arguments = write_call(part)["function"]["arguments"]
                prefix, item = "fc", item | {"type": "function_call", "arguments": arguments}
        elif isinstance(part, Reasoning):
            content: Json = {"type": "reasoning_text", "text": part.text}
            prefix, item = "rs", {"type": "reasoning", "summary": [], "content": [content]}
        else:
            assert isinstance(part, Text)
            content = {"type": "output_text", "text": part.text, "annotations": [], "logprobs": logprobs}
            prefix, item = "msg", {"type": "message", "role": "assistant", "content": [content]}
        return {"id": item_id(prefix, self.id, index), "status": status, **item}

    def _add_text(self, delta: Delta) -> Iterator[Json]:
        item = self._item(Reasoning("") if delta.reasoning else Text(""), len(self._output), "in_progress", [])
        [content], place = item["content"], self._place(item, content_index=0)
        if not self._open:
            yield self._event("output_item.added", output_index=len(self._output), item=item | {"content": []})
            yield self._event("content_part.added", **place, part=content)
        self._open.append(delta)
        if not delta.reasoning:
            place["logprobs"] = logprobs_json(self.records[0].unsent_logprobs())
            self._open_logprobs += place["logprobs"]
        yield self._event(f"{content['type']}.delta", **place, delta=delta.text)

    def _close_text(self, status: str) -> Iterator[Json]:
        text, reasoning = "".join(delta.text for delta in self._open), self._open[0].reasoning
        item = self._item(Reasoning(text) if reasoning else Text(text), len(self._output), status, self._open_logprobs)
        [content], place = item["content"], self._place(item, content_index=0)
        logprobs = {} if reasoning else {"logprobs": self._open_logprobs}
        self._open, self._open_logprobs = [], []
        yield self._event(f"{content['type']}.done", **place, text=text, **logprobs)
        yield self._event("content_part.done", **place, part=content)
        yield self._item_done(item)

    def _add_call(self, call: ToolCall) -> Iterator[Json]:
        item = self._item(call, len(self._output), "completed", [])
        field, place = "input" if "input" in item else "arguments", self._place(item)
        begun = item | {field: "", "status": "in_progress"}
        yield self._event("output_item.added", output_index=len(self._output), item=begun)
        yield self._event(f"{item['type']}_{field}.delta", **place, delta=item[field])
        yield self._event(f"{item['type']}_{field}.done", **place, name=item["name"], **{field: item[field]})
        yield self._item_done(item)

    def _item_done(self, item: Json) -> Json:
        self._output.append(item)
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _place(self, item: Json, **more: int) -> Json:
        return {"item_id": item["id"], "output_index": len(self._output), **more}

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence), **fields}

    def _ended(self, output: list[Json]) -> Json:
        finished, status = self.finished(), self._status()
        usage = {
            "input_tokens": finished.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finished.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finished.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": finished.reasoning_tokens},
            "total_tokens": finished.prompt_tokens + finished.reply_tokens,
        }
        response = self._response(status) | {"output": output, "usage": usage}
        if status == "incomplete":
            return response | {"incomplete_details": {"reason": "max_output_tokens"}}
        return response | {"completed_at": int(time.time())}

    def _response(self, status: str) -> Json:
        request = self.requests[0]
        options, tools = self._options, request.tools
        unused = ("error", "incomplete_details", "usage", "completed_at", "max_tool_calls")
        return {
            **dict.fromkeys((*unused, "safety_identifier", "prompt_cache_key")),
            **self._echoed,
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
            "service_tier": "default",
            "background": False,
        }
