"""A model that runs here: it turns requests into jobs for the scheduler."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from llmchat.core.backends import truncation
from llmchat.core.backends.backend import Ability, Fit
from llmchat.core.backends.local.resuming import Resumer
from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.generation import Generation
from llmchat.core.decode.jobs import Job, Scoring
from llmchat.core.decode.logprobs import token_logprobs
from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.reply.start import start_ids
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.scheduler_thread import SchedulerThread
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.engine.sequences import check_ids
from llmchat.core.errors import BusyError, LlmchatError, OptionName, PromptTooLongError, UsageError
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.prompt_format import Prompt, PromptFormat
from llmchat.core.formats.raw import infill_prompt, raw_prompt
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Event, Notice, Progress, TokenLogprobs
from llmchat.core.values.messages import Image, Message, with_system_prompt
from llmchat.core.values.request import Request, Signals
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:  # two that few models need, and one that imports numba
    from llmchat.core.backends.local.image_processor import ImageProcessor
    from llmchat.core.backends.local.prompt_cache import PromptCache
    from llmchat.core.engine.engine import Engine

PREFILL_CHUNK = 32  # tokens in a pass while the user types: few, so that a cancel takes effect at once
TOP_LOGPROBS = 8  # that `logprobs` reports, unless the request says


class LocalModel:
    """The `Backend` of the built-in engine. Replies that several threads read at once share each forward pass."""

    def __init__(
        self,
        name: str,
        engine: "Engine",
        tokenizer: Tokenizer,
        *,
        format: PromptFormat | None,
        defaults: ReplyOptions,
        system: str | None = None,
        drafter: Drafter | None = None,
        image_processor: "ImageProcessor | None" = None,
        resume_cache_gb: float = 0,
    ) -> None:
        self.name, self.engine, self.tokenizer = name, engine, tokenizer
        self.context, self.on_card = engine.context, engine.device.name != "CPU"
        self.defaults = defaults  # the model's own sampling settings
        self.drafter = drafter or Drafter(tokenizer, engine.device.prefill_chunk)
        self.abilities: frozenset[Ability] = frozenset({"continue", "logprobs"})
        if image_processor:
            self.abilities |= {"vision"}
        self._format, self._image_processor = format, image_processor
        self._system = system  # the model's own, for conversations that have none
        self._size = min(tokenizer.size, engine.vocabulary)  # the number of ids that both know
        self.scheduler = SchedulerThread(engine, self.drafter)
        self._resumer = Resumer(engine, resume_cache_gb)
        self.prompt_cache: PromptCache | None = None  # a server may give it one

    @cached_property
    def format(self) -> PromptFormat:
        """The chat format. It is chosen at first use, because a base model has none and can still continue text."""
        return self._format or choose_format(self.tokenizer)

    def prompt(self, request: Request) -> Prompt:
        if request.raw is None:
            tools, think = request.tools.offered, request.options.think
            messages = with_system_prompt(self._system, request.messages)
            return self.format.encode(
                messages, self.tokenizer, tools=tools, think=think, date=request.date, pictures=self._image_processor
            )
        if request.raw.suffix is None:
            return raw_prompt(request.raw.text, self.tokenizer, markup=request.raw.markup)
        return infill_prompt(request.raw.text, request.raw.suffix, self.tokenizer)

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, tags=False))

    def fit(self, request: Request, *, dropped: int = 0, asking: bool = True) -> Fit:
        """Truncate the conversation to the context, or to what the free memory holds if that is less."""

        @cache
        def prompt_of(messages: tuple[Message, ...]) -> Prompt:
            return self.prompt(replace(request, messages=messages))

        def count(messages: Sequence[Message]) -> int:
            return len(prompt_of(tuple(messages)).ids)

        begun = 0
        if request.start:  # how it is spelled depends only on the end of the prompt
            begun = len(start_ids(request.start, prompt_of(truncation.shortest(request.messages)), self.tokenizer))
        room, max_tokens = self.engine.capacity(), request.options.max_tokens
        try:
            fit = truncation.truncate(
                request.messages, count, context=room, max_tokens=max_tokens, dropped=dropped, begun=begun
            )
        except PromptTooLongError as error:
            if room == self.context or error.needed >= self.context:
                raise PromptTooLongError(error.needed, self.context) from None
            problem = (
                f"The prompt needs {error.needed:,} tokens and room for a reply, but the free memory holds {room:,}."
            )
            raise BusyError(f"{problem} Shorten it, or close other programs.") from None
        return replace(fit, prompt=prompt_of(tuple(truncation.kept(request.messages, fit.dropped))))

    def check(self, request: Request) -> None:
        self._reply_to(request, self.prompt(request), Signals())

    def reply(self, request: Request, signals: Signals, prompt: Prompt | None = None) -> Generator[Event]:
        prompt = self._within_context(prompt or self.prompt(request))
        request = replace(request, options=request.options.over(self.defaults))
        reply = self._reply_to(request, prompt, signals)
        sampler = Sampler(request.options, request.seed, prompt.ids, self.tokenizer.piece, self._size, reply)
        job = Generation(
            request, prompt.ids, reply, sampler, self.tokenizer, context=self.context, cancel=signals.cancel
        )
        return self._run(job, request)

    def prefill(self, request: Request, cancel: threading.Event) -> None:
        job = Job(self._within_context(self.prompt(request)).ids, cancel, max_chunk=PREFILL_CHUNK)
        for _ in self._run(job, request):
            pass

    def logprobs(self, request: Request, cancel: threading.Event) -> Iterator[Progress | TokenLogprobs]:
        """Compute a finished reply's logprobs again. Logits are reproducible to the bit, so none are stored."""
        prompt = self.prompt(request)
        ids = start_ids(request.start, prompt, self.tokenizer, with_end=True) if request.start else []
        if len(prompt.ids) + len(ids) > self.context:
            raise LlmchatError("This reply is too long for the context. Raise ", OptionName("context"), ".")
        yield from self._score(request, prompt, ids, cancel)

    def prompt_logprobs(
        self, ids: list[int], top_logprobs: int, cancel: threading.Event
    ) -> Iterator[Progress | TokenLogprobs]:
        """Yield the logprobs of each token after the first."""
        start = Prompt(ids[:1], frozenset(), continues=True)
        return self._score(Request(top_logprobs=top_logprobs), start, ids[1:], cancel)

    def logits(self, ids: Sequence[int]) -> Floats:
        if len(ids) > self.context:
            raise PromptTooLongError(len(ids), self.context)
        logits, filled = np.empty((len(ids), self.engine.vocabulary), np.float32), 0
        if len(ids):
            for rows in self._run(Scoring(ids, 0, threading.Event()), Request()):
                logits[filled : filled + len(rows)] = rows
                filled += len(rows)
        return logits

    def forget(self, conversation: int) -> None:
        self._resumer.forget(conversation)

    def close(self) -> None:
        self.scheduler.close(self._resumer.leave)
        self._image_processor = None  # with the weights of its encoder

    def _score(
        self, request: Request, prompt: Prompt, ids: list[int], cancel: threading.Event
    ) -> Iterator[Progress | TokenLogprobs]:
        if not ids:
            return
        unconstrained = replace(request, options=ReplyOptions(think=request.options.think), start=None)
        reply, coming = Reply(unconstrained, prompt, self.tokenizer, Signals()), iter(ids)
        top_logprobs = TOP_LOGPROBS if request.top_logprobs is None else request.top_logprobs
        job = Scoring([*prompt.ids, *ids[:-1]], len(prompt.ids) - 1, cancel)
        with closing(self._run(job, request)) as events:
            for event in events:
                if isinstance(event, Progress):
                    yield event
                if isinstance(event, Progress | Notice):
                    continue
                for row, token in zip(event, coming, strict=False):
                    reply.add(token)
                    yield token_logprobs(token, row, top_logprobs, reply, self.tokenizer)

    def _run(self, job: Job, request: Request) -> Generator[Any]:
        """Hand a job to the scheduler. Its ids are checked first, since a wrong one would fail a whole pass."""
        check_ids(job.tokens, self.engine.vocabulary)
        if self._image_processor and any(message.all(Image) for message in request.messages):
            job.with_pictures, pictures = self._image_processor.inputs(job.tokens, request.messages)
            job.encode = partial(self._image_processor.encode, pictures)
        if self.prompt_cache and request.messages:  # an editor's raw prompts change too often to be worth a file
            return self._run_with_prompt_cache(job, self.prompt_cache)
        if request.is_aside:
            return self.scheduler.run(job, first=lambda: None)
        return self.scheduler.run(job, first=partial(self._resumer.enter, request.conversation, lambda: job.inputs))

    def _run_with_prompt_cache(self, job: Job, cache: "PromptCache") -> Generator[Any]:
        try:
            yield from self.scheduler.run(job, first=lambda: cache.restore(job.inputs))
        finally:
            self.scheduler.call_soon(lambda: cache.save(job.inputs))

    def _within_context(self, prompt: Prompt) -> Prompt:
        if len(prompt.ids) >= self.context:
            raise PromptTooLongError(len(prompt.ids), self.context)
        return prompt

    def _reply_to(self, request: Request, prompt: Prompt, signals: Signals) -> Reply:
        if (highest := max(request.options.biases(), default=0)) >= self._size:
            problem = f" names token {highest}, but this model's ids run from 0 to {self._size - 1}."
            raise UsageError(OptionName("logit_bias"), problem)
        return Reply(request, prompt, self.tokenizer, signals)
