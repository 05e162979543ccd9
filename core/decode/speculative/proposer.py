"""Proposing one reply's next tokens: gather candidates, and have a scorer say how likely each is."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.noise import gumbel
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.features import Candidates, Feature
from llmchat.core.decode.speculative.logit_hints import LogitHints, LogitsRow
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.prompt_lookup import LONGEST_MATCH, NgramCache, PromptLookup
from llmchat.core.decode.speculative.scorer import CandidateScores, Scorer
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.weights.spec import Floats

BRANCHES = 4  # the most guesses after one node
LEAST_CHANCE = 0.02  # no pass is so cheap that a less likely guess pays
SUREST = 0.92  # however well a text has matched so far, a model that copies it is there to change something
RIDER_CHANCE = 0.1  # about what one more token adds to the time of a draft model's pass
FORCED_CHANCE = SUREST  # the text is certain, but the model may spell it in other tokens
DEEP, HOTTEST = 2, 1.5  # the scorers tell no greater depth or temperature apart


@dataclass(frozen=True)
class SharedSources:
    """What the proposers of all replies share."""

    phrases: Phrases
    predictions: NgramCache
    scorer: Scorer
    draft_model_scorer: Scorer  # for evidence with a draft model's logits


@dataclass(eq=False)
class DraftNode:
    """A node of a growing draft. The root is the reply's last token."""

    proposer: "Proposer"
    parent: "DraftNode | None"
    tail: list[int]  # the last tokens, down to this one
    depth: int = 0
    step: float = 1.0  # the chance that it follows its parent
    chance: float = 1.0  # that all the way down to it is right
    children: list["DraftNode"] = field(default_factory=list)  # the likeliest first
    expanded: bool = False
    candidates: Candidates | None = None  # for its children
    scores: CandidateScores | None = None  # on that
    foreseen: dict[int, Floats] = field(default_factory=dict)  # a draft model's logits after tokens that may follow it

    @property
    def token(self) -> int:
        return self.tail[-1]

    @property
    def best_step(self) -> float:
        return self.children[0].step if self.children else 0.0

    @property
    def open(self) -> bool:
        """It could have children, but has not been expanded."""
        return not self.expanded and self.depth < self.proposer.deepest

    @property
    def draft_model_row(self) -> Floats | None:
        """The logits after it, if the draft model read it along with its parent."""
        return self.parent.foreseen.get(self.token) if self.parent else None

    @property
    def path(self) -> tuple[int, ...]:
        return (*self.parent.path, self.token) if self.parent else ()

    def riders(self) -> list["DraftNode"]:
        """Children that a draft model reads in the same pass as this node. One that it agrees with saves it a pass."""
        return [child for child in self.children if child.open and child.chance >= RIDER_CHANCE]

    def ancestors(self) -> list["DraftNode"]:
        """From the root down."""
        return [*self.parent.ancestors(), self.parent] if self.parent else []


class Proposer:
    def __init__(self, tokens: list[int], reply: Reply, sampler: Sampler, sources: SharedSources) -> None:
        """`tokens` is the list that the reply grows in."""
        self.tokens, self._given = tokens, len(tokens)
        self.root: DraftNode | None = None
        self.deepest = 0  # the depth of the last guess that the reply has room for
        self.sampler = sampler
        self._reply, self._sources = reply, sources
        self._lookup = PromptLookup(tokens)
        self._forced: list[int] = []
        self._last_pass: tuple[DraftTree, Floats, list[int]] | None = None
        self._hints = LogitHints()

    @property
    def made(self) -> int:
        return len(self.tokens) - self._given

    def learn(self, draft: DraftTree, rows: Floats, path: list[int]) -> None:
        """After each pass. It is only looked at when a draft follows, so plain decoding pays nothing."""
        self._last_pass = draft, rows[:, : self.sampler.size], path

    def start(self, room: int) -> DraftNode:
        """The root of the next draft, for a reply that has room for so many more tokens."""
        self._score_last_draft()
        self.drop_draft()
        self._lookup.catch_up()
        if self._last_pass:
            self._digest(*self._last_pass)
        self._last_pass, self._forced, self.deepest = None, self._reply.forced(), room - 1
        self.root = DraftNode(self, None, self.tokens[-LONGEST_MATCH:])
        return self.root

    def drop_draft(self) -> None:
        """Its nodes refer to each other, so their logits would stay in memory until the garbage collector came."""
        nodes, self.root = [self.root] if self.root else [], None
        while nodes:
            node = nodes.pop()
            nodes += node.children
            node.children = []

    def expand(self, node: DraftNode, draft_model_row: Floats | None = None) -> None:
        """Give it children. It may be expanded again, with what a draft model predicts after it."""
        node.expanded = True
        if node.depth < len(self._forced) and (node.parent is None or node.token == self._forced[node.depth - 1]):
            node.children = [_child(node, self._forced[node.depth], FORCED_CHANCE)]
            return
        draft_logits = None if draft_model_row is None else LogitsRow(draft_model_row[: self.sampler.size])
        tokens, features = self.features(node, draft_logits)
        if not tokens:
            return
        scorer = self._sources.draft_model_scorer if draft_logits else self._sources.scorer
        node.scores, node.children = scorer.score(tokens, features), []
        chances = node.scores.chances
        for best in (-chances).argsort()[:BRANCHES].tolist():
            token, step = tokens[best], chances.item(best)
            if node.chance * step >= LEAST_CHANCE and (node.parent or self._reply.allows(token)):
                node.children.append(_child(node, token, step))

    def _gather(self, node: DraftNode) -> Candidates:
        candidates = Candidates()
        for source in (self._lookup, self._sources.predictions, self._sources.phrases):
            source.suggest(node.tail, candidates)
        self._hints.suggest(node.depth, candidates)
        candidates.shared[Feature.DEPTH] = min(node.depth, DEEP)
        candidates.shared[Feature.TEMPERATURE] = min(self.sampler.temp, HOTTEST)
        return candidates

    def features(self, node: DraftNode, draft_logits: LogitsRow | None) -> tuple[list[int], Floats]:
        """The tokens in question, and a row of features for each."""
        candidates = node.candidates = node.candidates or self._gather(node)
        if draft_logits:
            candidates.add(draft_logits.likely)
        self._lookup.comment(candidates)
        tokens = np.array(list(candidates.tokens), np.intp)
        features = np.fromiter(chain.from_iterable(candidates.tokens.values()), np.float32).reshape(-1, len(Feature))
        features += np.array(candidates.shared, np.float32)
        features[:, Feature.FREQUENCY] = self._sources.phrases.frequencies[tokens]
        for feature, row in self._hints.rows.items():
            features[:, feature] = row.heights(tokens)
        if temp := candidates.shared[Feature.TEMPERATURE]:
            features[:, Feature.NOISE] = temp * gumbel(self.sampler.seed, len(self.tokens) + node.depth, tokens)
        if draft_logits:
            features[:, Feature.DRAFT_MODEL_LOGIT] = draft_logits.heights(tokens)
            noisy = features[:, Feature.DRAFT_MODEL_LOGIT] + features[:, Feature.NOISE]
            features[:, Feature.DRAFT_MODEL_LEAD] = noisy - noisy.max()
        return tokens.tolist(), features

    def _score_last_draft(self) -> None:
        """Tell the scorers how their verdicts turned out."""
        node = self.root
        for token in self.tokens[self._lookup.length :]:
            if node is None:
                return
            if node.scores:
                node.scores.scorer.learn(node.scores, token)
            node = next((child for child in node.children if child.token == token), None)

    def _digest(self, draft: DraftTree, logits: Floats, path: list[int]) -> None:
        """Take what the last pass predicted, after right guesses and wrong ones."""
        rows = [LogitsRow(row) for row in logits]
        before_root = self.tokens[-len(path) - 2 : -len(path) - 1]
        for token, parent, row in zip(draft.tokens, draft.parents, rows, strict=True):
            before = before_root if parent < 0 else [draft.tokens[parent]]
            self._sources.predictions.learn((*before, token), row.likely)
        self._hints.take(draft, rows, path, self.tokens[-1])


def _child(parent: DraftNode, token: int, step: float) -> DraftNode:
    tail = [*parent.tail, token][-LONGEST_MATCH:]
    return DraftNode(parent.proposer, parent, tail, parent.depth + 1, step, parent.chance * min(step, SUREST))
