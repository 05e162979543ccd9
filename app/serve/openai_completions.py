"""POST /v1/completions: raw text or token ids, the scores of a prompt, and with `suffix` a gap to fill."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.values.events import Finished, TokenLogprobs
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.request import RawText, Request
from llmchat.core.values.utf8 import CONTINUATION_BYTES
from llmchat.serve.exchange import Delta, uncut
from llmchat.serve.fields import Fields, Json
from llmchat.serve.openai_common import ChoicesExchange, logprob
from llmchat.serve.reply_options import MAX_TOP_LOGPROBS, schema_option
from llmchat.serve.tokens import prompt_of_ids, spell, token_bytes

USUAL_TOKENS = 16  # this API's own default


class TextCompletion(ChoicesExchange):
    id_prefix, answer_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def read(self, body: Fields) -> list[Request]:
        given = body.take_any("prompt")
        is_batch = isinstance(given, list) and not any(isinstance(one, int) for one in given)
        self._prompts = given if is_batch else [given]
        if not self._prompts or not all(isinstance(one, str | list) and one != [] for one in self._prompts):
            raise body.wrong("prompt", "must be a string or an array of token ids, or an array of those")
        if self.max_tokens is None:
            self.max_tokens = self.shared.defaults.max_tokens or USUAL_TOKENS
        options = self.read_options(body, json_schema=schema_option(body.inner("response_format"), nested=True))
        suffix, top_logprobs = body.take("suffix", str), body.number("logprobs", 0, MAX_TOP_LOGPROBS)
        self._echo = body.take("echo", bool)
        self._scores_prompt = self._echo and top_logprobs is not None
        if suffix and (self._scores_prompt or not all(isinstance(one, str) for one in self._prompts)):
            raise body.wrong("suffix", "cannot go with token ids, nor with echo and logprobs")
        self._offsets = Counter[int]()  # for each reply, the characters that its logprobs have covered so far
        # Editors write a model's own markers into the prompt. Beside a suffix, it is a file's text.
        texts = [RawText(one if isinstance(one, str) else "", suffix, markup=suffix is None) for one in self._prompts]
        asked = [Request(options=replace(options, think=None), raw=text, top_logprobs=top_logprobs) for text in texts]
        requests = self.repeated(body, asked)
        body.choice("best_of", 1, self.choices)
        return requests

    def fit(self, model: LocalModel, number: int) -> Fit:
        self._tokenizer, request, index = model.tokenizer, self.requests[number], number // self.choices
        if isinstance(self._prompts[index], list):
            prompt = prompt_of_ids(self._prompts[index], model.tokenizer)
            self._prompts[index] = spell(prompt.ids, model.tokenizer)
            return uncut(prompt)
        # At the end of a file, editors send an empty suffix, which any model can honour by going on.
        if request.raw and request.raw.suffix == "" and (self._scores_prompt or not model.tokenizer.infill_ids):
            request = replace(request, raw=replace(request.raw, suffix=None))
        return uncut(model.prompt(request))

    def events(self, model: LocalModel, number: int) -> Generator[TurnEvent]:
        """Score the prompt first, if that is asked for. The reply then finds it in the KV cache."""
        prompt = self.fits[number // self.choices].prompt
        if not (self._scores_prompt and prompt):
            yield from super().events(model, number)
            return
        yield TokenLogprobs(prompt.ids[0], b"", 0, [])  # nothing predicts the first token
        scores = model.prompt_logprobs(prompt.ids, self.requests[number].top_logprobs or 0, self.cancel)
        for source in (scores, super().events(model, number)):
            # Clients find a token's score by counting, so markers and the end token must be there too.
            yield from (replace(one, in_answer=True) if isinstance(one, TokenLogprobs) else one for one in source)

    def opening(self) -> Iterator[Json]:
        for number in range(len(self.requests)):
            if self._echo:
                yield self.chunk({"index": number, "text": self._prompt(number)})

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        choice = self.ending(update) if isinstance(update, Finished) else {}
        text = update.text if isinstance(update, Delta) else ""
        yield self.chunk({"index": number, "text": text, "logprobs": self._unsent_logprobs(number), **choice})

    def whole_choice(self, number: int) -> Json:
        text = (self._prompt(number) if self._echo else "") + self.finished(number).text
        return {"text": text, "logprobs": self._unsent_logprobs(number)}

    def _prompt(self, number: int) -> str:
        return str(self._prompts[number // self.choices])

    def _unsent_logprobs(self, number: int) -> Json | None:
        if self.requests[number].top_logprobs is None:
            return None
        record, label = self.records[number], self._tokenizer.label
        first = record.logprobs[0] if self._scores_prompt and record.logprobs else None
        start = 0 if self._scores_prompt else len(self._prompt(number))
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token in record.unsent_logprobs():
            top = {label(one.id): logprob(one.probability) for one in token.alternatives}
            top[label(token.id)] = logprob(token.probability)
            columns["tokens"].append(label(token.id))
            columns["token_logprobs"].append(None if token is first else logprob(token.probability))
            columns["top_logprobs"].append(None if token is first else top)
            columns["text_offset"].append(start + self._offsets[number])
            data = token_bytes(token.id, self._tokenizer)
            # A BOS that was added to the prompt is no part of its text.
            if token is not first or self._prompt(number).encode().startswith(data):
                self._offsets[number] += sum(byte not in CONTINUATION_BYTES for byte in data)
        return columns
