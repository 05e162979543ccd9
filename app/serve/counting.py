"""Counting a prompt's tokens without answering it: Anthropic's endpoint, and vLLM's, which `--server` uses."""

from collections.abc import Iterator

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import prompt_request
from llmchat.core.config.options import ReplyOptions
from llmchat.core.formats.raw import encode_with_markers
from llmchat.core.values.openai_shape import read_messages
from llmchat.core.values.request import Request
from llmchat.serve.anthropic_messages import AnthropicMessages
from llmchat.serve.exchange import Exchange, Json, Update
from llmchat.serve.fields import Fields
from llmchat.serve.openai_common import openai_error, take_tools


class CountMessages(AnthropicMessages):
    answers = False

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self.stream = False
        return super().read(body, defaults)

    def prepare(self, model: LocalModel) -> None:
        super().prepare(model)
        self.requests = []

    def whole(self) -> Json:
        return {"input_tokens": self.prompt_tokens}


class CountTokens(Exchange):
    prefix = ""
    error = staticmethod(openai_error)

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._text, self.stream = body.take("prompt", str), False
        messages = read_messages(body.need("messages", list)) if self._text is None else ()
        request = Request(messages, defaults, take_tools(body))
        body.finish()
        return [request]

    def prepare(self, model: LocalModel) -> None:
        request = prompt_request(self.requests.pop())
        ids = model.prompt(request).ids if self._text is None else encode_with_markers(self._text, model.tokenizer)
        abilities = ["completion", "multimodal"] if "vision" in model.abilities else ["completion"]
        self._answer = {"count": len(ids), "tokens": ids, "max_model_len": model.context, "capabilities": abilities}

    def chunks(self, number: int, update: Update) -> Iterator[Json]:
        return iter(())

    def whole(self) -> Json:
        return self._answer
