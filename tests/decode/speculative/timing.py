"""A simulated clock, on which passes take the time that a test gives them."""

from types import SimpleNamespace

import numpy as np

from llmchat.core.decode import scheduler
from llmchat.core.decode.speculative import draft_model, drafter
from llmchat.core.decode.speculative.proposer import Proposer
from llmchat.core.values.request import Signals
from tests.decode.babbling import finish
from tests.scripted import ScriptedEngine


class Clock:
    def __init__(self, monkeypatch, expansion_seconds=0.0):
        self.now, expand = 0.0, Proposer.expand
        monkeypatch.setattr(ScriptedEngine.device, "prefill_chunk", 192)  # as a CPU's
        for module in (scheduler, drafter, draft_model):
            monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: self.now))

        def timed(*arguments):
            self.now += expansion_seconds
            expand(*arguments)

        monkeypatch.setattr(Proposer, "expand", timed)

    def charge(self, engine, cost):
        """Make a pass of n tokens take `cost(n)`. Return the list that each pass's spans are added to."""
        run, passes = engine.run, []

        def timed(spans):
            self.now += cost(sum(len(span.tokens) for span in spans))
            passes.append(spans)
            return run(spans)

        engine.run = timed
        return passes

    def speedup(self, model, request, each):
        """Return a reply's speed over plain decoding, when each draft token adds `each` to a pass."""
        passes = self.charge(model.engine, lambda tokens: 1 + each * (tokens - 1))
        finished = finish(model.reply(request, Signals()))
        prompt = [len(span.tokens) for (span,) in passes if not span.parents and len(span.tokens) > 1]
        return (finished.reply_tokens - 1) / (self.now - sum(1 + each * (tokens - 1) for tokens in prompt))


def noise(variety):
    """Return logits that favour any of the first tokens, as nothing but the whole text so far can tell."""

    def row(tokens):
        logits = np.full(ScriptedEngine.vocabulary, -20.0)
        logits[:variety] = 3 * np.random.default_rng(hash(tuple(tokens)) % 2**32).standard_normal(variety)
        return logits

    return row
