"""POST /v1/chat/completions"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Finished, TokenLogprobs
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.openai_shape import read_messages, write_call, write_message
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Delta, Json, Update
from llmchat.serve.fields import Fields
from llmchat.serve.openai_common import HARMLESS, MAX_TOP_LOGPROBS, ChoicesExchange, logprobs_json, take_tools
from llmchat.serve.reply_options import EFFORTS, schema_option, take_options, take_think


class ChatCompletion(ChoicesExchange):
    prefix, kinds = "chatcmpl-", ("chat.completion", "chat.completion.chunk")

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._calls = Counter[int]()
        self._logprobs: dict[int, list[Json]] = defaultdict(list)
        self._logprobs_sent = Counter[int]()
        messages = read_messages(body.need("messages", list))
        if not messages:
            raise body.wrong("messages", "is empty")
        options = take_options(
            body,
            defaults,
            max_tokens=body.take("max_completion_tokens", int),
            think=take_think(body, body.choice("reasoning_effort", *EFFORTS)),
            json_schema=schema_option(body.inner("response_format"), nested=True),
        )
        wanted, top_logprobs = body.take("logprobs", bool), body.number("top_logprobs", 0, MAX_TOP_LOGPROBS)
        if top_logprobs and not wanted:
            raise body.wrong("top_logprobs", "needs logprobs to be true")
        request = Request(messages, options, take_tools(body), top_logprobs=(top_logprobs or 0) if wanted else None)
        requests = self.repeated(body, [request])
        body.choice("store", False)
        body.choice("modalities", ["text"])
        body.choice("verbosity", "medium")
        body.finish(*HARMLESS)
        return requests

    def opening(self) -> Iterator[Json]:
        for number in range(len(self.requests)):
            yield self.chunk({"index": number, "delta": {"role": "assistant", "content": ""}})

    def chunks(self, number: int, update: Update) -> Iterator[Json]:
        if isinstance(update, TokenLogprobs):  # they go out with the next text
            if update.in_answer:
                self._logprobs[number].append(logprobs_json(update))
            return
        choice: Json = {"index": number, "delta": {}}
        if isinstance(update, Delta):
            choice["delta"] = {"reasoning_content" if update.reasoning else "content": update.text}
        elif isinstance(update, ToolCall):
            choice["delta"] = {"tool_calls": [{"index": self._calls[number], **write_call(update)}]}
            self._calls[number] += 1
        else:
            choice |= self.ending(update)
        if unsent := self._logprobs[number][self._logprobs_sent[number] :]:
            choice["logprobs"] = {"content": unsent, "refusal": None}
            self._logprobs_sent[number] += len(unsent)
        yield self.chunk(choice)

    def whole(self) -> Json:
        return self.answer([self._choice(number, finished) for number, finished in sorted(self.finished.items())])

    def _choice(self, number: int, finished: Finished) -> Json:
        message = write_message(finished.message) | {"refusal": None}
        if finished.tool_calls and not finished.text:
            message["content"] = None
        scored = self.requests[number].top_logprobs is not None
        logprobs = {"content": self._logprobs[number], "refusal": None} if scored else None
        return {"index": number, "message": message, "logprobs": logprobs, **self.ending(finished)}
