"""llama-server's POST /completion and /infill, with which editors complete code."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from time import perf_counter

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Finished, Piece, TokenLogprobs
from llmchat.core.values.messages import Message, ToolCall
from llmchat.core.values.request import RawText, Request
from llmchat.serve.exchange import Delta, Exchange, seconds_taken, uncut
from llmchat.serve.fields import Fields, Json
from llmchat.serve.openai_common import logprobs_json
from llmchat.serve.reply_options import MAX_COUNT, MAX_TOP_LOGPROBS
from llmchat.serve.tokens import prompt_of_ids

MAX_INDENT = 10_000
_STOP_TYPES = {"eos": "eos", "stop": "word", "length": "limit", "context": "limit"}
_REPOSITORY_MARKERS = ("<|repo_name|>", "<|fim_repo|>", "<reponame>")
_FILE_MARKER = "<|file_sep|>"


class LlamaCompletion(Exchange):
    def read(self, body: Fields) -> list[Request]:
        self._indent = body.number("n_indent", 0, MAX_INDENT) or 0
        self._milliseconds = body.number("t_max_predict_ms", -1, MAX_COUNT) or -1
        self._wanted = body.take("response_fields", list)
        self._with_tokens, self.truncated = body.take("return_tokens", bool), False
        options = self.read_options(body).without(["think"])
        top_logprobs = body.number("n_probs", 0, MAX_TOP_LOGPROBS) or None
        return [Request(options=options, raw=self.read_prompt(body), top_logprobs=top_logprobs)]

    def read_prompt(self, body: Fields) -> RawText:
        self._prompt = body.take_any("prompt")
        if not isinstance(self._prompt, str | list) or self._prompt == []:
            raise body.wrong("prompt", "must be a string or an array of token ids")
        return RawText(self._prompt if isinstance(self._prompt, str) else "", markup=True)

    def fit(self, model: LocalModel, number: int) -> Fit:
        if isinstance(self._prompt, list):
            return uncut(prompt_of_ids(self._prompt, model.tokenizer))
        return super().fit(model, number)

    def events(self, model: LocalModel, number: int) -> Generator[TurnEvent]:
        """End the reply early at a line that is indented too little, or at a line's end once its time is up."""
        text, first_at, cut = bytearray(), 0.0, False
        with closing(super().events(model, number)) as events:
            for event in events:
                if isinstance(event, Finished) and cut:
                    message = Message.of("assistant", text.decode(errors="ignore"))
                    yield replace(event, message=message, stop_reason="length")
                elif isinstance(event, Piece) and not cut:
                    start, first_at = len(text), first_at or perf_counter()
                    text += event.data
                    end = self._early_end(text, start, perf_counter() - first_at)
                    if cut := end is not None:
                        del text[end:]
                        self.cancel.set()
                    yield Piece(bytes(text[start:]))
                elif not cut:
                    yield event

    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]:
        logprobs = self.records[0].unsent_logprobs()
        if isinstance(update, Finished):
            yield self._last("", logprobs)
        elif isinstance(update, Delta):
            yield {"index": 0, "content": update.text, "tokens": [], "stop": False, **_probabilities(logprobs)}

    def whole(self) -> Json:
        return self._last(self.finished().text, self.records[0].logprobs)

    def _early_end(self, text: bytearray, start: int, seconds: float) -> int | None:
        """Return where the reply ends, if the text from `start` on ends it."""
        if self._indent:
            shallow_line = re.compile(rb"\n[ \t]{0,%d}(?=[^ \t])" % (self._indent - 1))
            if found := shallow_line.search(text, max(0, start - self._indent)):
                return found.end()
        if 0 < self._milliseconds < seconds * 1000 and b"\n" in text[start:]:
            return text.rindex(b"\n") + 1
        return None

    def _last(self, content: str, logprobs: list[TokenLogprobs]) -> Json:
        finished = self.finished()
        prefill, decoding = seconds_taken(finished)
        answer = {
            "index": 0,
            "content": content,
            "tokens": finished.ids if self._with_tokens else [],
            "stop": True,
            "model": self.model,
            "tokens_predicted": finished.reply_tokens,
            "tokens_evaluated": finished.prompt_tokens,
            "tokens_cached": finished.cached_tokens,
            "truncated": self.truncated or finished.stop_reason == "context",
            "stop_type": _STOP_TYPES[finished.stop_reason],
            "stopping_word": finished.stop_text or "",
            "timings": {
                "cache_n": finished.cached_tokens,
                **_timings("prompt", finished.prompt_tokens - finished.cached_tokens, prefill),
                **_timings("predicted", finished.reply_tokens, decoding),
            },
            **_probabilities(logprobs),
        }
        if not self._wanted:
            return answer
        paths = answer | {f"timings/{name}": value for name, value in answer["timings"].items()}
        return {path: value for path, value in paths.items() if path in self._wanted}


class LlamaInfill(LlamaCompletion):
    def read_prompt(self, body: Fields) -> RawText:
        self._files = [
            (file.take("filename", str) or "tmp", file.need("text", str)) for file in body.each("input_extra")
        ]
        line_so_far = body.take("prompt", str) or ""
        return RawText(body.need("input_prefix", str) + line_so_far, body.need("input_suffix", str))

    def fit(self, model: LocalModel, number: int) -> Fit:
        """Put the other files before the gap. The oldest stay out if the context cannot hold them all."""
        request, tokenizer = self.requests[0], model.tokenizer
        prompt, start = model.prompt(request), tokenizer.start_ids
        head = [*start, *_marked(tokenizer, _REPOSITORY_MARKERS, "myproject\n")]
        gap = [*_marked(tokenizer, (_FILE_MARKER,), "filename\n"), *prompt.ids[len(start) :]]
        room = model.context - len(head) - len(gap) - min(request.options.max_tokens or MAX_COUNT, model.context // 4)
        files: list[list[int]] = []
        for name, text in reversed(self._files):
            title = _marked(tokenizer, (_FILE_MARKER,), f"{name}\n")
            ids = title + tokenizer.encode(text if title else f"\n\n--- snippet ---\n\n{text}", space_prefix=False)
            room -= len(ids)
            if room < 0:
                self.truncated = True
                break
            files.append(ids)
        return uncut(replace(prompt, ids=[*head, *(token for ids in reversed(files) for token in ids), *gap]))


def _marked(tokenizer: Tokenizer, markers: tuple[str, ...], text: str) -> list[int]:
    """Return the text after the first of these markers that the model has, or nothing if it has none."""
    known = [tokenizer.markers[name] for name in markers if name in tokenizer.markers]
    return [known[0], *tokenizer.encode(text, space_prefix=False)] if known else []


def _probabilities(logprobs: list[TokenLogprobs]) -> Json:
    return {"completion_probabilities": logprobs_json(logprobs, with_ids=True)} if logprobs else {}


def _timings(stage: str, tokens: int, seconds: float) -> Json:
    return {
        f"{stage}_n": tokens,
        f"{stage}_ms": seconds * 1000,
        f"{stage}_per_token_ms": seconds * 1000 / max(tokens, 1),
        f"{stage}_per_second": tokens / seconds if seconds else 0.0,
    }
