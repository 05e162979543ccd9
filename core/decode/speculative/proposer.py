"""Guessing one reply's next tokens: gather the evidence for some, and have a judge say how likely each is."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.noise import gumbel
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.features import Clue, Evidence
from llmchat.core.decode.speculative.logit_hints import Hints, Row
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.prompt_lookup import LONGEST_MATCH, Predictions, Text
from llmchat.core.decode.speculative.scorer import Judge, Verdict
from llmchat.core.decode.speculative.tree import Tree
from llmchat.core.weights.spec import Floats

BRANCHES = 4  # the most guesses after one node
LEAST_CHANCE = 0.02  # no pass is so cheap that a less likely guess pays
SUREST = 0.92  # however well a text has matched so far, a model that copies it is there to change something
RIDER_CHANCE = 0.1  # about what one more token adds to the time of a companion's pass
FORCED_CHANCE = SUREST  # the text is certain, but the model may spell it in other tokens
DEEP, HOTTEST = 2, 1.5  # the judges tell no greater depth or temperature apart


@dataclass(frozen=True)
class Knowledge:
    """What the guessers of all replies share."""

    phrases: Phrases
    predictions: Predictions
    judge: Judge
    companion_judge: Judge  # for evidence with a companion's logits


@dataclass(eq=False)
class Guess:
    """A node of a growing draft. The root is the reply's last token."""

    guesser: "Guesser"
    parent: "Guess | None"
    tail: list[int]  # the last tokens, down to this one
    depth: int = 0
    step: float = 1.0  # the chance that it follows its parent
    chance: float = 1.0  # that all the way down to it is right
    children: list["Guess"] = field(default_factory=list)  # the likeliest first
    expanded: bool = False
    evidence: Evidence | None = None  # for its children
    verdict: Verdict | None = None  # on that
    foreseen: dict[int, Floats] = field(default_factory=dict)  # a companion's logits after tokens that may follow it

    @property
    def token(self) -> int:
        return self.tail[-1]

    @property
    def best_step(self) -> float:
        return self.children[0].step if self.children else 0.0

    @property
    def open(self) -> bool:
        """It could have children, but has not been expanded."""
        return not self.expanded and self.depth < self.guesser.deepest

    @property
    def companion_row(self) -> Floats | None:
        """The logits after it, if the companion read it along with its parent."""
        return self.parent.foreseen.get(self.token) if self.parent else None

    @property
    def path(self) -> tuple[int, ...]:
        return (*self.parent.path, self.token) if self.parent else ()

    def riders(self) -> list["Guess"]:
        """Children that a companion reads in the same pass as this node. One that it agrees with saves it a pass."""
        return [child for child in self.children if child.open and child.chance >= RIDER_CHANCE]

    def ancestors(self) -> list["Guess"]:
        """From the root down."""
        return [*self.parent.ancestors(), self.parent] if self.parent else []


class Guesser:
    def __init__(self, tokens: list[int], reply: Reply, sampler: Sampler, knowledge: Knowledge) -> None:
        """`tokens` is the list that the reply grows in."""
        self.tokens, self._given = tokens, len(tokens)
        self.root: Guess | None = None
        self.deepest = 0  # the depth of the last guess that the reply has room for
        self.sampler = sampler
        self._reply, self._knowledge = reply, knowledge
        self._text = Text(tokens)
        self._forced: list[int] = []
        self._last_pass: tuple[Tree, Floats, list[int]] | None = None
        self._hints = Hints()

    @property
    def made(self) -> int:
        return len(self.tokens) - self._given

    def learn(self, draft: Tree, rows: Floats, path: list[int]) -> None:
        """After each pass. It is only looked at when a draft follows, so plain decoding pays nothing."""
        self._last_pass = draft, rows[:, : self.sampler.size], path

    def start(self, room: int) -> Guess:
        """The root of the next draft, for a reply that has room for so many more tokens."""
        self._score_last_draft()
        self.drop_draft()
        self._text.catch_up()
        if self._last_pass:
            self._digest(*self._last_pass)
        self._last_pass, self._forced, self.deepest = None, self._reply.forced(), room - 1
        self.root = Guess(self, None, self.tokens[-LONGEST_MATCH:])
        return self.root

    def drop_draft(self) -> None:
        """Its nodes refer to each other, so their logits would stay in memory until the garbage collector came."""
        nodes, self.root = [self.root] if self.root else [], None
        while nodes:
            node = nodes.pop()
            nodes += node.children
            node.children = []

    def expand(self, node: Guess, companion_row: Floats | None = None) -> None:
        """Give it children. It may be expanded again, with what a companion predicts after it."""
        node.expanded = True
        if node.depth < len(self._forced) and (node.parent is None or node.token == self._forced[node.depth - 1]):
            node.children = [_child(node, self._forced[node.depth], FORCED_CHANCE)]
            return
        companion = None if companion_row is None else Row(companion_row[: self.sampler.size])
        tokens, clues = self.clues(node, companion)
        if not tokens:
            return
        judge = self._knowledge.companion_judge if companion else self._knowledge.judge
        node.verdict, node.children = judge.weigh(tokens, clues), []
        chances = node.verdict.chances
        for best in (-chances).argsort()[:BRANCHES].tolist():
            token, step = tokens[best], chances.item(best)
            if node.chance * step >= LEAST_CHANCE and (node.parent or self._reply.allows(token)):
                node.children.append(_child(node, token, step))

    def _gather(self, node: Guess) -> Evidence:
        evidence = Evidence()
        for source in (self._text, self._knowledge.predictions, self._knowledge.phrases):
            source.suggest(node.tail, evidence)
        self._hints.suggest(node.depth, evidence)
        evidence.shared[Clue.DEPTH] = min(node.depth, DEEP)
        evidence.shared[Clue.TEMPERATURE] = min(self.sampler.temp, HOTTEST)
        return evidence

    def clues(self, node: Guess, companion: Row | None) -> tuple[list[int], Floats]:
        """The tokens in question, and a row of clues for each."""
        evidence = node.evidence = node.evidence or self._gather(node)
        if companion:
            evidence.add(companion.likely)
        self._text.comment(evidence)
        tokens = np.array(list(evidence.tokens), np.intp)
        clues = np.fromiter(chain.from_iterable(evidence.tokens.values()), np.float32).reshape(-1, len(Clue))
        clues += np.array(evidence.shared, np.float32)
        clues[:, Clue.FREQUENCY] = self._knowledge.phrases.frequencies[tokens]
        for clue, row in self._hints.rows.items():
            clues[:, clue] = row.heights(tokens)
        if temp := evidence.shared[Clue.TEMPERATURE]:
            clues[:, Clue.NOISE] = temp * gumbel(self.sampler.seed, len(self.tokens) + node.depth, tokens)
        if companion:
            clues[:, Clue.COMPANION_LOGIT] = companion.heights(tokens)
            noisy = clues[:, Clue.COMPANION_LOGIT] + clues[:, Clue.NOISE]
            clues[:, Clue.COMPANION_LEAD] = noisy - noisy.max()
        return tokens.tolist(), clues

    def _score_last_draft(self) -> None:
        """Tell the judges how their verdicts turned out."""
        node = self.root
        for token in self.tokens[self._text.length :]:
            if node is None:
                return
            if node.verdict:
                node.verdict.judge.learn(node.verdict, token)
            node = next((child for child in node.children if child.token == token), None)

    def _digest(self, draft: Tree, logits: Floats, path: list[int]) -> None:
        """Take what the last pass predicted, after right guesses and wrong ones."""
        rows = [Row(row) for row in logits]
        before_root = self.tokens[-len(path) - 2 : -len(path) - 1]
        for token, parent, row in zip(draft.tokens, draft.parents, rows, strict=True):
            before = before_root if parent < 0 else [draft.tokens[parent]]
            self._knowledge.predictions.learn((*before, token), row.likely)
        self._hints.take(draft, rows, path, self.tokens[-1])


def _child(parent: Guess, token: int, step: float) -> Guess:
    tail = [*parent.tail, token][-LONGEST_MATCH:]
    return Guess(parent.guesser, parent, tail, parent.depth + 1, step, parent.chance * min(step, SUREST))
