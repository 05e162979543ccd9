"""POST /v1/completions: raw text, and with `suffix` the gap that an editor wants filled."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Alternative, Finished, TokenLogprobs
from llmchat.core.values.request import RawText, Request
from llmchat.core.values.utf8 import CONTINUATION_BYTES
from llmchat.serve.exchange import Delta, Json, Update
from llmchat.serve.fields import Fields
from llmchat.serve.openai_common import HARMLESS, MAX_TOP_LOGPROBS, ChoicesExchange, logprob
from llmchat.serve.reply_options import schema_option, take_options

USUAL_TOKENS = 16  # this API's own default


class TextCompletion(ChoicesExchange):
    prefix, kinds = "cmpl-", ("text_completion", "text_completion")

    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]:
        self._tokens: dict[int, list[tuple[int, TokenLogprobs]]] = defaultdict(list)  # each with its place in the text
        self._tokens_sent, self._length = Counter[int](), Counter[int]()
        given = body.take_any("prompt")
        prompts = given if isinstance(given, list) else [given]
        if not prompts or not all(isinstance(prompt, str) for prompt in prompts):
            raise body.wrong("prompt", "must be a string, or an array of strings")
        defaults = replace(defaults, max_tokens=defaults.max_tokens or USUAL_TOKENS, think=None)
        options = take_options(body, defaults, json_schema=schema_option(body.inner("response_format"), nested=True))
        suffix, top_logprobs = body.take("suffix", str), body.number("logprobs", 0, MAX_TOP_LOGPROBS)
        self._echo = body.take("echo", bool)
        if self._echo and top_logprobs is not None:
            raise body.wrong("echo", "cannot go with logprobs on this server, which does not score a prompt")
        # Editors write a model's own markers into the prompt. Beside a suffix, it is a file's text.
        texts = [RawText(prompt, suffix, markup=suffix is None) for prompt in prompts]
        asked = [Request(options=options, raw=text, top_logprobs=top_logprobs) for text in texts]
        requests = self.repeated(body, asked)
        body.choice("best_of", 1, len(requests) // len(prompts))
        body.finish(*HARMLESS)
        return requests

    def prepare(self, model: LocalModel) -> None:
        """At the end of a file, editors send an empty suffix, which any model can honour by going on."""
        super().prepare(model)
        for number, request in enumerate(self.requests):
            if request.raw and request.raw.suffix == "" and not model.tokenizer.infill_ids:
                self.requests[number] = replace(request, raw=replace(request.raw, suffix=None))

    def opening(self) -> Iterator[Json]:
        for number in range(len(self.requests)):
            if text := self._echoed(number):
                yield self.chunk({"index": number, "text": text})

    def chunks(self, number: int, update: Update) -> Iterator[Json]:
        if isinstance(update, TokenLogprobs):
            if update.in_answer:
                self._tokens[number].append((len(self._prompt(number)) + self._length[number], update))
                self._length[number] += sum(byte not in CONTINUATION_BYTES for byte in update.data)
        elif isinstance(update, Delta | Finished):
            choice = {"text": update.text} if isinstance(update, Delta) else {"text": "", **self.ending(update)}
            yield self.chunk({"index": number, **choice, "logprobs": self._logprobs(number, self._tokens_sent[number])})
            self._tokens_sent[number] = len(self._tokens[number])

    def whole(self) -> Json:
        choices = [
            {"index": number, "text": self._echoed(number) + finished.text, "logprobs": self._logprobs(number, 0)}
            | self.ending(finished)
            for number, finished in sorted(self.finished.items())
        ]
        return self.answer(choices)

    def _prompt(self, number: int) -> str:
        raw = self.requests[number].raw
        return raw.text if raw else ""

    def _echoed(self, number: int) -> str:
        return self._prompt(number) if self._echo else ""

    def _logprobs(self, number: int, first: int) -> Json | None:
        if self.requests[number].top_logprobs is None:
            return None
        placed = self._tokens[number][first:]
        return {
            "tokens": [token.data.decode(errors="replace") for _, token in placed],
            "token_logprobs": [logprob(token.probability) for _, token in placed],
            "top_logprobs": [dict([*map(_scored, token.alternatives), _scored(token)]) for _, token in placed],
            "text_offset": [offset for offset, _ in placed],
        }


def _scored(token: TokenLogprobs | Alternative) -> tuple[str, float]:
    return token.data.decode(errors="replace"), logprob(token.probability)
