"""A model that runs here: the one place where engine, tokenizer, prompt format, sampler and grammar meet."""

import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from llmchat.core.backends import fitting
from llmchat.core.backends.backend import Ability, Fit
from llmchat.core.base.errors import LlmchatError, OptionName, PromptTooLongError, UsageError
from llmchat.core.base.events import Alternative, Event, Progress, TokenOdds
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ReplyOptions
from llmchat.core.base.request import ReplyStart, Request, Signals
from llmchat.core.decode.generate import Engine, Limits, Logits, generate, read
from llmchat.core.decode.grammar.lark import Vocabulary
from llmchat.core.decode.grammar.source import load_grammar
from llmchat.core.decode.sampling import filters
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculation.draft import Drafter
from llmchat.core.engine.resume import Snapshots
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.prompt_format import Prompt, PromptFormat
from llmchat.core.formats.raw import infill_prompt, raw_prompt
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llmchat.core.decode.grammar.matcher import Masks

SMALL_BATCH = 32  # for work that must give way at once, and for rows of logits, which are large
ALTERNATIVES = 8

E = TypeVar("E")


class LocalModel:
    """A `Backend`."""

    abilities: frozenset[Ability] = frozenset({"continue", "inspect"})

    def __init__(
        self,
        name: str,
        engine: Engine,
        tokenizer: Tokenizer,
        *,
        format: PromptFormat | None,
        defaults: ReplyOptions,
        batch: int,
        draft_engine: Engine | None = None,
        resume_cache_gb: float = 0,
    ) -> None:
        self.name, self.engine, self.tokenizer = name, engine, tokenizer
        self.context = engine.context
        self.defaults = defaults  # the model's own sampling settings
        self._format, self._batch = format, batch
        self._drafter = Drafter(draft_engine)
        self._snapshots = Snapshots(resume_cache_gb)
        self._conversation: int | None = None  # the saved one that the engine holds
        self._lock = threading.RLock()

    @cached_property
    def format(self) -> PromptFormat:
        """Chosen at first use, because a base model has none and can still continue text."""
        return self._format or choose_format(self.tokenizer)

    def prompt(self, request: Request) -> Prompt:
        if request.raw is None:
            return self.format.encode(request.messages, self.tokenizer)
        if request.raw.suffix is None:
            return raw_prompt(request.raw.text, self.tokenizer)
        return infill_prompt(request.raw.text, request.raw.suffix, self.tokenizer)

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, tags=False))

    def fit(self, request: Request, *, dropped: int = 0, asking: bool = True) -> Fit:
        def count(some: Sequence[Message]) -> int:
            return len(self.prompt(replace(request, messages=tuple(some))).ids)

        begun, max_tokens = len(self._begun(request.start)), request.options.max_tokens
        return fitting.fit(
            request.messages, count, context=self.context, max_tokens=max_tokens, dropped=dropped, begun=begun
        )

    def check(self, request: Request) -> None:
        self._sampler(request, Prompt([], self.tokenizer.end_ids))

    def reply(self, request: Request, signals: Signals) -> Generator[Event]:
        prompt, begun = self._fitting_prompt(request), self._begun(request.start)
        options, sampler = request.options.over(self.defaults), self._sampler(request, prompt)
        if request.raw:
            continues = bool(request.raw.text or request.raw.suffix)
        else:
            continues = bool(request.messages) and request.messages[-1].role == "assistant"
        events = generate(
            self.engine,
            prompt,
            sampler,
            # A grammar judges every byte, so none may be dropped.
            self.tokenizer.decoder(continues=continues or sampler.constraint is not None),
            limits=Limits(self._batch, options.max_tokens, options.stop or ()),
            drafter=None if options.no_speculate else self._drafter,
            cancel=signals.cancel,
            prefix=begun,
            odds=None if request.alternatives is None else partial(self._odds, request.alternatives),
        )
        return self._in_turns(events, request.conversation, prompt.ids + begun)

    def read_ahead(self, request: Request, cancel: threading.Event) -> None:
        ids = self._fitting_prompt(request).ids
        for _ in self._in_turns(read(self.engine, ids, SMALL_BATCH, cancel, rows=0), request.conversation, ids):
            pass

    def inspect(self, request: Request, cancel: threading.Event) -> Iterator[Progress | TokenOdds]:
        """Logits are reproducible to the bit, so none are stored."""
        prompt, ids = self.prompt(request).ids, self._begun(request.start, with_end=True)
        if len(prompt) + len(ids) > self.context:
            raise LlmchatError("This reply is too long for the context. Raise ", OptionName("context"), ".")
        rivals = ALTERNATIVES if request.alternatives is None else request.alternatives

        def events() -> Iterator[Progress | TokenOdds]:
            spell = self.tokenizer.decoder()
            yield from read(self.engine, prompt, self._batch, cancel, rows=0)
            for start in range(0, len(ids), SMALL_BATCH):
                if cancel.is_set():
                    return
                known, chunk = [*prompt, *ids[:start]], ids[start : start + SMALL_BATCH]
                rows = self.engine.feed([*known[self.engine.rewind(known) :], *chunk[:-1]], rows=len(chunk))
                for token, row in zip(chunk, rows, strict=True):
                    yield replace(self._odds(rivals, token, row), data=spell(token))

        return self._in_turns(events(), request.conversation, prompt)

    def logits(self, ids: Sequence[int]) -> Logits:
        with self._lock:
            self._enter(None, ids)
            self.engine.rewind([])
            return self.engine.feed(ids, rows=len(ids))

    def forget(self, conversation: int) -> None:
        if self._conversation == conversation:
            self._conversation = None

    def close(self) -> None:
        with self._lock:
            self._enter(None, [])
            self.engine.close()
            self._drafter.close()

    def _in_turns(self, events: Iterator[E], conversation: int | None, tokens: Sequence[int]) -> Generator[E]:
        while True:
            with self._lock:
                self._enter(conversation, tokens)
                event = next(events, None)
            if event is None:
                return
            yield event

    def _enter(self, conversation: int | None, tokens: Sequence[int]) -> None:
        """Put the last conversation's cache away, and fetch this one's."""
        if conversation == self._conversation:
            return
        if self._conversation is not None:
            self._snapshots.save(self._conversation, self.engine)
        if conversation is not None:
            self._snapshots.restore(conversation, self.engine, tokens)
        self.engine.rewind(tokens)  # or another conversation's tokens could be saved as this one's
        self._conversation = conversation

    def _fitting_prompt(self, request: Request) -> Prompt:
        prompt = self.prompt(request)
        if len(prompt.ids) >= self.context:
            raise PromptTooLongError(len(prompt.ids), self.context)
        return prompt

    def _begun(self, start: ReplyStart | None, *, with_end: bool = False) -> list[int]:
        """A reply's tokens: those recorded, as far as they spell its text, and then the rest of the text encoded."""
        if start is None:
            return []
        recorded, tokenizer = list(start.ids), self.tokenizer
        if start.message is None:
            return recorded
        data, spell, kept, kept_bytes, at = start.message.text.encode(), tokenizer.decoder(), 0, 0, 0
        for index, token in enumerate(recorded):
            if not 0 <= token < tokenizer.size or not tokenizer.piece(token):
                break
            if not data.startswith(piece := spell(token), at):
                break
            at += len(piece)
            if at == len(data) or data[at] & 0xC0 != 0x80:  # between two characters
                kept, kept_bytes = index + 1, at
        rest = data[kept_bytes:].decode()
        ends = with_end and not rest and len(recorded) == kept + 1 and recorded[-1] in tokenizer.end_ids
        return recorded[: kept + ends] + tokenizer.encode(rest, space_prefix=not kept)

    def _odds(self, rivals: int, token: int, row: Logits) -> TokenOdds:
        tokenizer, row = self.tokenizer, row[: self.tokenizer.size]
        chances, best = filters.softmax(row), filters.top_k(row, rivals).tolist() if rivals else []
        others = [Alternative(one, tokenizer.label(one), tokenizer.piece(one), float(chances[one])) for one in best]
        return TokenOdds(token, tokenizer.piece(token), float(chances[token]), others, token not in tokenizer.end_ids)

    def _sampler(self, request: Request, prompt: Prompt) -> Sampler:
        options = replace(request.options.over(self.defaults), seed=request.seed)
        size = min(self.tokenizer.size, self.engine.vocabulary)
        if (highest := max(options.biases(), default=0)) >= size:
            problem = f" names token {highest}, but this model's ids run from 0 to {size - 1}."
            raise UsageError(OptionName("logit_bias"), problem)
        grammar = load_grammar(options)
        constraint = self._masks.matcher(grammar, prompt.stop_ids) if grammar else None
        return Sampler(options, prompt.ids, self.tokenizer.piece, size, constraint)

    @cached_property
    def _masks(self) -> "Masks":
        from llmchat.core.decode.grammar.matcher import Masks

        return Masks(Vocabulary(self.tokenizer.pieces, self.tokenizer.markers))
