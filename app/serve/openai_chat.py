"""POST /v1/chat/completions"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Finished, TokenOdds
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.openai_shape import read_messages, write_call, write_message
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Delta, Json, Update
from llmchat.serve.fields import Fields
from llmchat.serve.openai_common import HARMLESS, MAX_ALTERNATIVES, Choices, take_tools, token_logprobs
from llmchat.serve.reply_options import EFFORTS, schema_option, take_options, take_think


class ChatCompletion(Choices):
    prefix, kinds = "chatcmpl-", ("chat.completion", "chat.completion.chunk")

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._calls = Counter[int]()
        self._odds: dict[int, list[Json]] = defaultdict(list)
        self._odds_sent = Counter[int]()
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
        wanted, rivals = body.take("logprobs", bool), body.number("top_logprobs", 0, MAX_ALTERNATIVES)
        if rivals and not wanted:
            raise body.wrong("top_logprobs", "needs logprobs to be true")
        request = Request(messages, options, take_tools(body), alternatives=(rivals or 0) if wanted else None)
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
        if isinstance(update, TokenOdds):  # they go out with the next text
            if update.in_answer:
                self._odds[number].append(token_logprobs(update))
            return
        choice: Json = {"index": number, "delta": {}}
        if isinstance(update, Delta):
            choice["delta"] = {"reasoning_content" if update.reasoning else "content": update.text}
        elif isinstance(update, ToolCall):
            choice["delta"] = {"tool_calls": [{"index": self._calls[number], **write_call(update)}]}
            self._calls[number] += 1
        else:
            choice |= self.ending(update)
        if unsent := self._odds[number][self._odds_sent[number] :]:
            choice["logprobs"] = {"content": unsent, "refusal": None}
            self._odds_sent[number] += len(unsent)
        yield self.chunk(choice)

    def whole(self) -> Json:
        return self.answer([self._choice(number, finished) for number, finished in sorted(self.finished.items())])

    def _choice(self, number: int, finished: Finished) -> Json:
        message = write_message(finished.message) | {"refusal": None}
        if finished.tool_calls and not finished.text:
            message["content"] = None
        scored = self.requests[number].alternatives is not None
        logprobs = {"content": self._odds[number], "refusal": None} if scored else None
        return {"index": number, "message": message, "logprobs": logprobs, **self.ending(finished)}
