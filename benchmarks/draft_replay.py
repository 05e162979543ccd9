"""Replay a reply from draft_recording.py through the real drafter, with a simulated clock and no model."""

import pickle
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from draft_recording import dense, sampler_for

from llmchat.core.decode.speculative import drafter as drafting
from llmchat.core.decode.speculative.draft_vocabulary import DraftLogits, DraftVocabulary, common_tokens
from llmchat.core.decode.speculative.proposer import Proposer

EXPANSION_SECONDS = 0.0001  # that the drafter takes to find one node's children


class Machine(NamedTuple):
    pass_seconds: float  # for one token
    costs: dict[int, float]  # of a pass of so many tokens, in passes of one
    draft_model_seconds: float  # for one token
    prefill_chunk: int = 192

    def cost(self, tokens):
        return float(np.interp(tokens, list(self.costs), list(self.costs.values())))


MACHINES = {
    # SmolLM2-1.7B Q4_K_M and the 135M on two cores, from passes.py, with the memory at its slowest and its fastest
    "slow memory": Machine(0.026, {1: 1, 6: 1.03, 8: 1.1, 10: 1.26, 12: 1.4, 16: 1.76, 24: 2.5, 32: 3.36}, 0.004),
    "fast memory": Machine(0.017, {1: 1, 4: 1.1, 8: 1.6, 16: 2.7, 32: 5.1}, 0.003),
    # Assumed, not measured
    "experts": Machine(0.03, {1: 1, 2: 1.5, 4: 2.4, 8: 3.8, 32: 9}, 0.004),
    "GPU": Machine(0.002, {1: 1, 16: 1.1, 32: 1.6}, 0.001, 512),
}


def load(path):
    return pickle.loads(Path(path).read_bytes())


class TimedProposer(Proposer):
    def features(self, node, draft_logits):
        self.replay.now += EXPANSION_SECONDS
        return super().features(node, draft_logits)


class Replay:
    """One reply in a new process. It stands in for the scheduler, the draft model and the clock."""

    def __init__(self, reply, machine, with_draft_model, proposer=TimedProposer):
        self.reply, self.machine, self.size, self._proposer = reply, machine, len(reply.pieces), proposer
        self.now, self.passes = 0.0, 0
        self._vocabulary, self._random = DraftVocabulary(common_tokens(reply.pieces)), Random(reply.options["seed"])
        self.seconds, self.prefill_seconds = machine.draft_model_seconds, 0.0  # as a draft model has them
        self.drafter = drafting.Drafter(SimpleNamespace(pieces=reply.pieces), machine.prefill_chunk)
        self.drafter.draft_model = self if with_draft_model else None

    def run(self):
        """Return the tokens that were decoded, the passes, and the time in passes of one token."""
        text, given = self.reply.tokens, self.reply.given + 1
        unconstrained = SimpleNamespace(forced=list, allows=lambda _: True)
        job = SimpleNamespace(tokens=text[:given], speculates=True)
        job.proposer = self._proposer(job.tokens, unconstrained, sampler_for(self.reply, 0), self.drafter.sources)
        job.proposer.replay = self
        with patch.object(drafting, "time", SimpleNamespace(perf_counter=lambda: self.now)):
            while (length := len(job.tokens)) < len(text):
                job.room = len(text) - length
                [draft] = self.drafter.draft([job])
                seconds = self.machine.pass_seconds * self.machine.cost(len(draft.tokens))
                self.now, self.passes = self.now + seconds, self.passes + 1
                path = draft.path(text[length - 1 :])
                job.tokens += text[length : length + len(path)]
                job.proposer.note_logits(dense(self.reply.rows[len(job.tokens) - 2], self.size))
                self.drafter.note_path(job, path, None)
                self.drafter.note_pass(len(draft.tokens), seconds * self._timing_error())
        return len(text) - given, self.passes, self.now / self.machine.pass_seconds

    def _timing_error(self):
        """Return how far off a measured pass seems to the drafter: a little, and threefold once in 30 times."""
        return self._random.lognormvariate(0, 0.05) * (3 if self._random.random() < 1 / 30 else 1)

    def predict(self, leaves):
        """Return the draft model's logits. After a wrong token, those after the right one have to do."""
        lookahead = [child for leaf in leaves for child in leaf.lookahead_children()]
        taken = self.machine.draft_model_seconds * self.machine.cost(len(leaves) + len(lookahead))
        self.now, self.seconds = self.now + taken, 0.9 * self.seconds + 0.1 * taken

        def row(node):
            logits = dense(self.reply.draft_rows[len(node.proposer.tokens) - 1 + node.depth], self.size)
            return DraftLogits(logits[self._vocabulary.tokens], self._vocabulary)

        for child in lookahead:
            child.parent.lookahead[child.token] = row(child)
        return {leaf: row(leaf) for leaf in leaves}
