"""POST /v1/chat/completions"""

from collections.abc import Iterator

from llmchat.core.values.events import Finished
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.openai_shape import read_messages, write_call, write_message
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Delta
from llmchat.serve.fields import Fields, Json
from llmchat.serve.openai_common import ChoicesExchange, logprobs_json, take_tools
from llmchat.serve.reply_options import EFFORTS, schema_option, take_think, take_top_logprobs


class ChatCompletion(ChoicesExchange):
    id_prefix, answer_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def read(self, body: Fields) -> list[Request]:
        messages = read_messages(body.need("messages", list))
        if not messages:
            raise body.wrong("messages", "is empty")
        reasoning = body.inner("reasoning")  # as ollama and the Responses API write it
        efforts = reasoning.choice("effort", *EFFORTS), body.choice("reasoning_effort", *EFFORTS)
        reasoning.finish("summary")
        options = self.read_options(
            body,
            think=take_think(body, efforts[0] or efforts[1]),
            json_schema=schema_option(body.inner("response_format"), nested=True),
        )
        body.choice("modalities", ["text"])
        body.choice("reasoning_format", "auto", "deepseek")  # llama-server's words for `reasoning_content`
        request = Request(messages, options, take_tools(body), top_logprobs=take_top_logprobs(body))
        return self.repeated(body, [request])

    def opening(self) -> Iterator[Json]:
        for number in range(len(self.requests)):
            yield self.chunk({"index": number, "delta": {"role": "assistant", "content": ""}})

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        record = self.records[number]
        choice: Json = {"index": number, "delta": {}}
        if isinstance(update, Delta):
            choice["delta"] = {"reasoning_content" if update.reasoning else "content": update.text}
        elif isinstance(update, ToolCall):
            choice["delta"] = {"tool_calls": [{"index": record.calls - 1, **write_call(update)}]}
        else:
            choice |= self.ending(update)
        if unsent := record.unsent_logprobs():
            choice["logprobs"] = {"content": logprobs_json(unsent), "refusal": None}
        yield self.chunk(choice)

    def whole_choice(self, number: int) -> Json:
        finished = self.finished(number)
        message = write_message(finished.message) | {"refusal": None}
        if finished.tool_calls and not finished.text:
            message["content"] = None
        scored = self.requests[number].top_logprobs is not None
        logprobs = {"content": logprobs_json(self.records[number].logprobs), "refusal": None} if scored else None
        return {"message": message, "logprobs": logprobs}
