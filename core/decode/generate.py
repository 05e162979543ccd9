"""The one generation loop: chat, raw text, grammars and drafting all go through it."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base.events import Event, Finished, Piece, Progress, StopReason
from llmchat.core.base.messages import Message
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculation.draft import Drafter
from llmchat.core.decode.stops import Stops
from llmchat.core.engine.resume import Stateful
from llmchat.core.formats.prompt_format import Prompt

Logits = NDArray[np.float32]


class Engine(Stateful, Protocol):
    """What the loop and the model need of an engine."""

    @property
    def vocabulary(self) -> int: ...
    def feed(self, tokens: Sequence[int], *, rows: int = 1) -> Logits: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Limits:
    batch: int  # prompt tokens in one pass, and so between two looks at `cancel`
    max_tokens: int | None = None
    stop: Sequence[str] = ()


def read(
    engine: Engine, tokens: Sequence[int], batch: int, cancel: threading.Event, rows: int = 1
) -> Generator[Progress, None, Logits | None]:
    """Feed what is not cached yet. Returns the last position's logits, or None if cancelled first."""
    while not cancel.is_set():
        done = engine.rewind(tokens)  # before every pass: between two events, the caller may use the engine
        if len(tokens) - done <= batch:
            return engine.feed(tokens[done:], rows=rows)
        engine.feed(tokens[done : done + batch], rows=0)
        yield Progress("prompt", done + batch, len(tokens))
    return None


def generate(
    engine: Engine,
    prompt: Prompt,
    sampler: Sampler,
    spell: Callable[[int], bytes],
    *,
    limits: Limits,
    drafter: Drafter | None,
    cancel: threading.Event,
    prefix: Sequence[int] = (),
    odds: Callable[[int, Logits], Event] | None = None,
) -> Iterator[Event]:
    """One reply, which starts with the tokens of `prefix`. `spell` gets each of its tokens once, in order."""
    tokens, stops = [*prompt.ids, *prefix], Stops(limits.stop)
    given = len(tokens)
    end = min(engine.context, given + (limits.max_tokens or engine.context))

    def stop_reason() -> StopReason | None:
        if len(tokens) > len(prompt.ids) and tokens[-1] in prompt.stop_ids:
            return "eos"
        if stops.found:
            return "stop"
        if len(tokens) >= end:
            return "length" if len(tokens) - given == limits.max_tokens else "context"
        return "cancelled" if cancel.is_set() else None

    for token in prefix:
        sampler.accept(token)
    text = bytearray().join(spell(token) for token in prefix if token not in prompt.stop_ids)
    if text:
        yield Piece(bytes(text))

    began, unread = time.perf_counter(), given - engine.rewind(tokens)
    rows = None if stop_reason() else (yield from read(engine, tokens, limits.batch, cancel))
    started = time.perf_counter()

    # Each pass feeds the last token and a draft of those to come. A drafted token's row is used only if the sampler
    # picked that very token from the row before, so an empty draft is plain decoding and no draft changes a reply.
    draft: list[int] = []
    fed, seconds = list[int](), 0.0
    while rows is not None:
        before = len(tokens)
        for row, guess in zip(rows, [*draft, None], strict=True):
            tokens.append(token := sampler.pick(row))
            if odds:
                yield odds(token, row)
            if token not in prompt.stop_ids and (data := stops.feed(spell(token))):
                text += data
                yield Piece(data)
            if token != guess or stop_reason():
                break
        if drafter and fed:
            drafter.learn(fed, rows, len(draft), len(tokens) - before - 1, seconds)
        if stop_reason():
            break
        draft = drafter.guess(tokens)[: end - len(tokens) - 1] if drafter else []
        fed, asked = tokens + draft, time.perf_counter()
        rows = engine.feed(fed[engine.rewind(tokens) :], rows=1 + len(draft))
        seconds = time.perf_counter() - asked

    ended = time.perf_counter()
    if stops.held:
        text += stops.held
        yield Piece(stops.held)
    ids, made = tokens[len(prompt.ids) :], len(tokens) - given
    yield Finished(
        message=Message.of("assistant", Utf8Stream().feed(bytes(text))),
        cached_tokens=min(given - unread, len(prompt.ids)),
        prompt_ids=list(prompt.ids),
        ids=ids,
        stop_reason=stop_reason() or "cancelled",
        seed=sampler.seed,
        prompt_tokens=len(prompt.ids),
        reply_tokens=len(ids),
        prompt_tps=unread / (started - began) if made else 0.0,
        generate_tps=(made - 1) / (ended - started) if made > 1 else 0.0,  # the first token came with the prompt
        incomplete=sampler.constraint is not None and (stops.found or not sampler.constraint.satisfied),
    )
