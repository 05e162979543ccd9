"""A model that runs here: the one place where engine, tokenizer, prompt format, sampler and grammar meet."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.backends import fitting
from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.backends.catalog.names import DEFAULT_MODEL
from llmchat.core.base.errors import LlmchatError, PromptTooLongError, UsageError
from llmchat.core.base.events import Event, Notice, Progress, Report, ignore
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.decode.generate import Engine, Limits, Logits, generate, read
from llmchat.core.decode.grammar.lark import Vocabulary
from llmchat.core.decode.grammar.source import Grammar, load_grammar
from llmchat.core.decode.sampling import filters
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculation.draft import Drafter
from llmchat.core.formats.load import choose_format, load_format
from llmchat.core.formats.prompt_format import Prompt, PromptFormat
from llmchat.core.formats.raw import infill_prompt, raw_prompt
from llmchat.core.formats.tokenizers.from_folder import TOKENIZER_NAMES
from llmchat.core.formats.tokenizers.load import load_tokenizer
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llmchat.core.decode.grammar.matcher import Masks
    from llmchat.core.weights.spec import Network

PADDING = 1024  # makers round a model's rows up, or add a few tokens that it never got
SMALL_BATCH = 32  # for work that must give way at once, and for rows of logits, which are large
ALTERNATIVES = 8


@dataclass(frozen=True)
class Alternative:
    id: int
    label: str
    probability: float


@dataclass(frozen=True)
class TokenView:
    """One token of a reply. Probabilities are the model's own, before any sampler or grammar."""

    id: int
    data: bytes  # what it adds to the reply's text
    probability: float
    alternatives: list[Alternative]  # the likeliest in its place, best first; it may be among them


class Model:
    """A `Backend`. Any thread may call `prompt`, `fit` and `check`; the rest is for one thread at a time."""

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
    ) -> None:
        self.name, self.engine, self.tokenizer = name, engine, tokenizer
        self.context = engine.context
        self.defaults = defaults  # the model's own sampling settings
        self._format, self._batch = format, batch
        self._drafter = Drafter(draft_engine)

    @cached_property
    def format(self) -> PromptFormat:
        """Chosen at first use, because a base model has none and can still continue text."""
        return self._format or choose_format(self.tokenizer)

    def prompt(self, messages: Sequence[Message]) -> Prompt:
        return self.format.encode(messages, self.tokenizer)

    def fit(self, messages: Sequence[Message], options: ReplyOptions, *, dropped: int = 0) -> Fit:
        def count(some: Sequence[Message]) -> int:
            return len(self.prompt(some).ids)

        return fitting.fit(messages, count, context=self.context, max_tokens=options.max_tokens, dropped=dropped)

    def check(self, options: ReplyOptions) -> None:
        """Raise what a reply with these options would."""
        self._sampler([], options, load_grammar(options))

    def reply(
        self,
        messages: Sequence[Message],
        options: ReplyOptions,
        *,
        cancel: threading.Event | None = None,
        prefix: Sequence[int] = (),
    ) -> Iterator[Event]:
        """With `prefix`, the reply starts with those tokens: the first piece holds their text, and `Finished` too."""
        prompt, continues = self.prompt(messages), bool(messages) and messages[-1].role == "assistant"
        return self.run(prompt, options, load_grammar(options), continues=continues, cancel=cancel, prefix=prefix)

    def complete(
        self,
        text: str,
        suffix: str | None,
        options: ReplyOptions,
        grammar: Grammar | None,
        *,
        cancel: threading.Event | None = None,
    ) -> Iterator[Event]:
        """Continue the text, or fill the gap between it and `suffix`."""
        prompt = raw_prompt(text, self.tokenizer) if suffix is None else infill_prompt(text, suffix, self.tokenizer)
        return self.run(prompt, options, grammar, continues=bool(text or suffix), cancel=cancel)

    def run(
        self,
        prompt: Prompt,
        options: ReplyOptions,
        grammar: Grammar | None,
        *,
        continues: bool = False,
        cancel: threading.Event | None = None,
        prefix: Sequence[int] = (),
    ) -> Iterator[Event]:
        """`continues` says that the reply goes on with the prompt's text, so that a first space is a real one."""
        if len(prompt.ids) >= self.context:
            raise PromptTooLongError(len(prompt.ids), self.context)
        options = options.over(self.defaults)
        return generate(
            self.engine,
            prompt,
            self._sampler(prompt.ids, options, grammar, prompt.stop_ids),
            # A grammar judges every byte, so none may be dropped.
            self.tokenizer.decoder(continues=continues or grammar is not None),
            limits=Limits(self._batch, options.max_tokens, options.stop or ()),
            drafter=None if options.no_speculate else self._drafter,
            cancel=cancel or threading.Event(),
            prefix=prefix,
        )

    def read_ahead(self, messages: Sequence[Message], *, cancel: threading.Event) -> bool:
        """Cache the prompt of a message that is still being typed. False if cancelled; what was read stays."""
        ids = self.prompt(messages).ids
        if len(ids) >= self.context:
            raise PromptTooLongError(len(ids), self.context)
        for _ in read(self.engine, ids, SMALL_BATCH, cancel, rows=0):
            pass
        return self.engine.tokens == ids

    def inspect(
        self, messages: Sequence[Message], ids: Sequence[int], *, cancel: threading.Event | None = None
    ) -> Iterator[Progress | TokenView]:
        """Each token of the reply `ids` to these messages. Logits are reproducible to the bit, so none are stored."""
        prompt, cancel = self.prompt(messages).ids, cancel or threading.Event()
        spell = self.tokenizer.decoder()
        yield from read(self.engine, prompt, self._batch, cancel, rows=0)
        for start in range(0, len(ids), SMALL_BATCH):
            if cancel.is_set():
                return
            known, chunk = [*prompt, *ids[:start]], ids[start : start + SMALL_BATCH]
            rows = self.engine.feed([*known[self.engine.rewind(known) :], *chunk[:-1]], rows=len(chunk))
            for token, row in zip(chunk, rows[:, : self.tokenizer.size], strict=True):
                data, chances = spell(token), filters.softmax(row)
                best = map(int, filters.top_k(row, ALTERNATIVES))
                others = [Alternative(other, self.tokenizer.label(other), float(chances[other])) for other in best]
                yield TokenView(token, data, float(chances[token]), others)

    def logits(self, ids: Sequence[int]) -> Logits:
        self.engine.rewind([])
        return self.engine.feed(ids, rows=len(ids))

    def close(self) -> None:
        self.engine.close()
        self._drafter.close()

    def _sampler(
        self, prompt: Sequence[int], options: ReplyOptions, grammar: Grammar | None, ends: frozenset[int] = frozenset()
    ) -> Sampler:
        size = min(self.tokenizer.size, self.engine.vocabulary)
        for token in options.biases():
            if token >= size:
                raise UsageError(f"--logit-bias names token {token}, but this model's ids run from 0 to {size - 1}.")
        constraint = self._masks.matcher(grammar, ends or self.tokenizer.end_ids) if grammar else None
        return Sampler(options, prompt, self.tokenizer.piece, size, constraint)

    @cached_property
    def _masks(self) -> "Masks":
        from llmchat.core.decode.grammar.matcher import Masks

        return Masks(Vocabulary(self.tokenizer.pieces, self.tokenizer.markers))


def open_backend(options: ModelOptions, report: Report = ignore) -> Backend:
    """For chat."""
    if options.server:
        from llmchat.core.backends.remote.model import RemoteModel

        return RemoteModel(options, report)
    return open_model(options, report, chat=True)


def open_model(options: ModelOptions, report: Report = ignore, *, chat: bool = False) -> Model:
    """The weights load last, so that any other mistake is told before that. `chat` has the format chosen meanwhile."""
    from llmchat.core.backends.catalog.resolve import locate
    from llmchat.core.weights.load import generation_defaults, load_network

    name = options.model or DEFAULT_MODEL
    format = load_format(options.format) if options.format else None
    path = locate(name, report)
    network = load_network(path, quant=options.quant, context=options.context, report=report)
    tokenizer = (
        load_tokenizer(Path(os.path.expanduser(options.tokenizer)), model=path)
        if options.tokenizer
        else load_tokenizer(path)
    )
    _check_sizes(tokenizer, network.output.rows, path if options.tokenizer else None)
    defaults = generation_defaults(path)
    small = _draft_network(options.draft_model, tokenizer, network.output.rows, report) if options.draft_model else None
    if options.context and options.context > network.context:
        report(Notice(f"This model was trained for {network.context:,} tokens; past that, its replies fall apart."))

    with ThreadPoolExecutor(1) as pool:  # choosing mostly waits for the process that runs the model's template
        chosen = pool.submit(choose_format, tokenizer) if chat and not format else None
        from llmchat.core.engine.engine import BATCH, Engine

        format = chosen.result() if chosen else format
    engine = Engine(network, context=options.context or network.context, threads=options.threads, report=report)
    draft_engine = Engine(small, context=engine.context, threads=options.threads, report=report) if small else None
    shown = Path(os.path.abspath(name)).name if os.path.exists(name) else name
    return Model(shown, engine, tokenizer, format=format, defaults=defaults, batch=BATCH, draft_engine=draft_engine)


def open_tokenizer(name: str, report: Report = ignore) -> Tokenizer:
    """Of anything that -z or -m takes."""
    from llmchat.core.backends.catalog.resolve import locate

    path = Path(os.path.expanduser(name))
    direct = os.path.isfile(path) and path.suffix != ".safetensors"
    direct = direct or any(os.path.exists(path / file) for file in TOKENIZER_NAMES)
    return load_tokenizer(path if direct else locate(name, report))


def _draft_network(name: str, tokenizer: Tokenizer, rows: int, report: Report) -> "Network":
    """It is never downloaded here, since a conversation or the last start may name it."""
    from llmchat.core.backends.catalog.resolve import find_here
    from llmchat.core.weights.load import load_network

    if not (path := find_here(name)):
        raise LlmchatError(f"The draft model {name} is not on this computer. Get it with `llmchat models pull`.")
    network, other = load_network(path, report=report), load_tokenizer(path)
    differing = sum(ours != theirs for ours, theirs in zip(tokenizer.pieces, other.pieces, strict=False))
    if network.output.rows > rows or differing + abs(tokenizer.size - other.size) > min(PADDING, rows // 100):
        raise LlmchatError(f"The draft model {name} has other tokens than the model. Choose one of the same family.")
    return network


def _check_sizes(tokenizer: Tokenizer, rows: int, replaces: Path | None) -> None:
    """Only the model's own tokenizer, or one of the same size, may differ a little from its rows of logits."""
    if tokenizer.size == rows:
        return
    with suppress(LlmchatError):  # a model without a tokenizer of its own
        near = abs(tokenizer.size - rows) <= PADDING
        if near and (not replaces or load_tokenizer(replaces).size == tokenizer.size):
            return
    raise LlmchatError(
        f"The tokenizer has {tokenizer.size:,} tokens, but the model has {rows:,}. Give the model's own with -z."
    )
