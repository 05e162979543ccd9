"""Random mixes of sequences, trees, rewinds and interruptions give the bits of each sequence read alone."""

import io
import random
from contextlib import closing

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.engine import checkpoints
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import MAX_TREE, Span
from tests.engine.hybrids import hybrid_network
from tests.engine.networks import random_network, read

NETWORKS = {
    "llama": lambda: random_network(kinds=(Type.Q8_0,)),
    "every option": lambda: random_network(kinds=(Type.Q8_0,), extras=True),
    "recurrent, with experts": lambda: hybrid_network(kinds=(Type.Q8_0,)),
}
CONTEXT, LONGEST = 1000, 450


class User:
    """Has one sequence, and its own account of what should be in it."""

    def __init__(self, engine, rng):
        self.engine, self.rng = engine, rng
        self.sequence, self.tokens, self.nodes = engine.sequence(), [], []  # a node is the list of nodes down to it
        self.drafted = []

    def words(self, count):
        return [self.rng.randrange(101) for _ in range(count)]

    def span(self):
        """The next span, and all that each of its tokens sees."""
        rng = self.rng
        if self.nodes or rng.random() < 0.5:
            return self.tree(min(rng.choice([1, 2, 5, 9, 40]), MAX_TREE - len(self.nodes)))
        just_before_an_edge = (-len(self.tokens) - rng.randrange(4)) % 128
        new, start = (
            self.words(rng.choice([1, 1, 3, 50, 200, just_before_an_edge, just_before_an_edge])),
            len(self.tokens),
        )
        self.tokens = self.tokens + new
        rows = rng.choice([0, min(1, len(new)), len(new)])
        return Span(self.sequence, new, rows=rows), [self.tokens[: start + i + 1] for i in range(len(new))]

    def tree(self, count):
        new, parents = self.words(count), []
        self.drafted += new
        for node in range(len(self.nodes), len(self.nodes) + count):
            parents.append(self.rng.choice([node - 1, self.rng.randrange(-1, node)]))
            self.nodes.append([*(self.nodes[parents[-1]] if parents[-1] >= 0 else []), node])
        seen = [self.tokens + [self.drafted[node] for node in path] for path in self.nodes[len(self.nodes) - count :]]
        return Span(self.sequence, new, parents, rows=self.rng.choice([count, count // 2])), seen

    def keep(self):
        path = self.rng.choice([[], *self.nodes])
        self.sequence.keep(path)
        self.tokens, self.nodes, self.drafted = self.tokens + [self.drafted[node] for node in path], [], []

    def go_to(self, tokens):
        wanted = tokens[: self.rng.choice([len(tokens), self.rng.randint(0, len(tokens))])][:LONGEST]
        kept = self.sequence.rewind([*wanted, *self.words(self.rng.choice([1, 30]))])
        self.tokens, self.nodes, self.drafted = self.sequence.tokens.copy(), [], []
        assert self.tokens[: len(wanted)] == wanted[:kept]

    def through_a_file(self):
        self.engine.save_state(self.sequence, file := io.BytesIO())
        self.engine.load_state(self.sequence, io.BytesIO(file.getvalue()), self.tokens)

    def between_passes(self, others):
        choice = self.rng.random()
        if self.nodes and (choice < 0.7 or len(self.nodes) == MAX_TREE):
            self.keep()
        choice = self.rng.random()
        if choice < 0.1:
            self.sequence.close()
            self.sequence = self.engine.sequence()
        if choice < 0.25 or len(self.tokens) > LONGEST:
            self.go_to(self.rng.choice(others).tokens)
        elif choice < 0.3 and self.tokens and not self.nodes:
            self.through_a_file()
        assert self.sequence.tokens == self.tokens


def interrupt_the_next_pass(engine, patch):
    def interrupted():
        run()
        raise KeyboardInterrupt

    run = engine._runner.run
    patch.setattr(engine._runner, "run", interrupted)


def compare_a_mix(engine, alone, rng, passes, monkeypatch):
    """Returns how many rows of logits were compared."""
    monkeypatch.setattr(checkpoints, "STEP", 64)  # so that short sequences have to give some up
    users, compared = [User(engine, rng) for _ in range(4)], 0
    for _ in range(passes):
        running = rng.sample(users, rng.randint(1, len(users)))
        spans, seen = zip(*(user.span() for user in running), strict=True)
        if rng.random() < 0.1 and any(span.tokens for span in spans):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                interrupt_the_next_pass(engine, patch)
                engine.run(spans)
            for user in running:
                user.go_to(user.tokens)
            continue
        for span, histories, logits in zip(spans, seen, engine.run(spans), strict=True):
            assert len(logits) == span.rows
            for row in rng.sample(range(-span.rows, 0), min(2, span.rows)):
                np.testing.assert_array_equal(logits[row], read(alone, histories[row])[0])
                compared += 1
        for user in running:
            user.between_passes(users)
    return compared


@pytest.mark.parametrize(("threads", "kv_bits"), [(1, 16), (3, 16), (1, 8), (3, 8)])
@pytest.mark.parametrize("name", NETWORKS)
def test_any_mix_gives_the_bits_of_a_sequence_alone(name, threads, kv_bits, monkeypatch):
    net, rng = NETWORKS[name](), random.Random(f"{name} {threads}")
    with (
        closing(Engine(net, context=CONTEXT, kv_bits=kv_bits, threads=threads)) as engine,
        closing(Engine(net, context=CONTEXT, kv_bits=kv_bits, threads=1)) as alone,
    ):
        assert compare_a_mix(engine, alone, rng, 40, monkeypatch) > 60
