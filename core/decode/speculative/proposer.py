"""Proposing one reply's next tokens: gather candidates, and have a scorer say how likely each is."""

from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.noise import gumbel
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.draft_vocabulary import DraftLogits
from llmchat.core.decode.speculative.features import Candidates, Feature, heights
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.prompt_lookup import LONGEST_MATCH, PromptLookup
from llmchat.core.decode.speculative.scorer import Scorer
from llmchat.core.weights.spec import Floats

MAX_CHILDREN = 12  # of one node
MIN_CHANCE = 0.01  # no pass is so cheap that a less likely draft token pays
MAX_STEP = 0.92  # however well a text has matched so far, a model that copies it is there to change something
FORCED_STEP = MAX_STEP  # forced text is certain, but the model may spell it in other tokens
LOOKAHEAD_CHANCE = 0.1  # about what one more token adds to the time of a draft model's pass
MAX_DEPTH_FEATURE, MAX_TEMP_FEATURE = 2, 1.5  # the scorers do not tell greater values apart


class SharedSources(NamedTuple):
    """What the proposers of all replies share."""

    phrases: Phrases
    scorer: Scorer
    draft_model_scorer: Scorer  # for features that include a draft model's logits


@dataclass(eq=False, slots=True)
class DraftNode:
    """A node of a draft tree that is growing. The root is the reply's last token."""

    proposer: "Proposer"
    parent: "DraftNode | None"
    tail: list[int]  # the last tokens of the text, down to this one
    depth: int = 0
    step: float = 1.0  # the chance that it follows its parent
    chance: float = 1.0  # that it is accepted, which needs all its ancestors to be
    children: list["DraftNode"] = field(default_factory=list)  # the likeliest first
    candidates: Candidates | None = None  # for its children
    expanded: bool = False
    lookahead: dict[int, DraftLogits] = field(default_factory=dict)  # the draft model's logits after likely children

    @property
    def token(self) -> int:
        return self.tail[-1]

    @property
    def best_step(self) -> float:
        return self.children[0].step if self.children else 0.0

    @property
    def expandable(self) -> bool:
        return not self.expanded and self.depth < self.proposer.max_depth

    @property
    def draft_logits(self) -> DraftLogits | None:
        """The draft model's logits after this token, if it read the token along with its parent."""
        return self.parent.lookahead.get(self.token) if self.parent else None

    @property
    def path(self) -> tuple[int, ...]:
        """The draft tokens from below the root down to this one."""
        return (*self.parent.path, self.token) if self.parent else ()

    def lookahead_children(self) -> list["DraftNode"]:
        """Return the children that a draft model should read along with this node, to save a pass if it agrees."""
        return [child for child in self.children if child.expandable and child.chance >= LOOKAHEAD_CHANCE]

    def ancestors(self) -> list["DraftNode"]:
        """Return the nodes above this one, from the root down."""
        return [*self.parent.ancestors(), self.parent] if self.parent else []


class Proposer:
    """Finds the children of the nodes in one reply's drafts. `tokens` is the list in which the reply grows."""

    def __init__(self, tokens: list[int], reply: Reply, sampler: Sampler, sources: SharedSources) -> None:
        self.tokens, self.sampler = tokens, sampler
        self.root: DraftNode | None = None
        self.max_depth = 0  # of a draft token that the reply has room for
        self._given, self._reply, self._sources = len(tokens), reply, sources
        self._lookup = PromptLookup(tokens)
        self._forced: list[int] = []
        self._last_logits: Floats | None = None  # from which the reply's last token was sampled

    @property
    def made(self) -> int:
        """The number of tokens that the reply has gained since its first draft."""
        return len(self.tokens) - self._given

    def note_logits(self, row: Floats) -> None:
        self._last_logits = row

    def start(self, room: int) -> DraftNode:
        """Return the root of the next draft, for a reply that has room for so many more tokens."""
        self.drop_draft()
        self._lookup.catch_up()
        self._forced, self.max_depth = self._reply.forced(), room - 1
        self.root = DraftNode(self, None, self.tokens[-LONGEST_MATCH:])
        return self.root

    def drop_draft(self) -> None:
        """Unlink the last draft's nodes, whose logits would otherwise wait for the garbage collector."""
        nodes, self.root = [self.root] if self.root else [], None
        while nodes:
            node = nodes.pop()
            nodes += node.children
            node.children = []

    def expand(self, node: DraftNode, draft_logits: DraftLogits | None = None) -> None:
        """Give a node its children. It may be expanded again, with a draft model's logits after it."""
        node.expanded = True
        if node.depth < len(self._forced) and (node.parent is None or node.token == self._forced[node.depth - 1]):
            node.children = [_child(node, self._forced[node.depth], FORCED_STEP)]
            return
        tokens, features = self.features(node, draft_logits)
        scorer = self._sources.draft_model_scorer if draft_logits else self._sources.scorer
        node.children = []
        for step, token in sorted(zip(scorer.chances(features).tolist(), tokens, strict=True), reverse=True):
            if node.chance * step < MIN_CHANCE or len(node.children) == MAX_CHILDREN:
                break
            if node.parent or self._reply.allows(token):
                node.children.append(_child(node, token, step))

    def features(self, node: DraftNode, draft_logits: DraftLogits | None) -> tuple[list[int], Floats]:
        """Return the candidates for the token after a node, and a row of features for each."""
        candidates = node.candidates = node.candidates or self._gather(node)
        if draft_logits:
            candidates.add([token for token in draft_logits.likeliest() if token < self.sampler.size])
        self._lookup.mark_seen(candidates)
        temp = candidates.shared[Feature.TEMPERATURE] = min(self.sampler.temp, MAX_TEMP_FEATURE)
        tokens = np.array(list(candidates.tokens), np.intp)
        features = np.fromiter(chain.from_iterable(candidates.tokens.values()), np.float32).reshape(-1, len(Feature))
        features += np.array(candidates.shared, np.float32)
        features[:, Feature.FREQUENCY] = self._sources.phrases.frequencies[tokens]
        if (last := self._last_logits) is not None:
            features[:, Feature.LAST_LOGIT] = heights(last[tokens], last.item(self.tokens[-1]))
        if temp:
            features[:, Feature.NOISE] = temp * gumbel(self.sampler.seed, len(self.tokens) + node.depth, tokens)
        if draft_logits:
            features[:, Feature.DRAFT_MODEL_LOGIT], unscored = draft_logits.heights(tokens)
            features[unscored, Feature.DRAFT_MODEL_UNSCORED] = 1
            noisy = features[:, Feature.DRAFT_MODEL_LOGIT] + features[:, Feature.NOISE]
            features[:, Feature.DRAFT_MODEL_LEAD] = noisy - noisy.max()
        return tokens.tolist(), features

    def _gather(self, node: DraftNode) -> Candidates:
        candidates = Candidates()
        self._lookup.suggest(node.tail, candidates)
        self._sources.phrases.suggest(node.tail, candidates)
        self._sources.phrases.fill_in(candidates)
        candidates.shared[Feature.DEPTH] = min(node.depth, MAX_DEPTH_FEATURE)
        return candidates


def _child(parent: DraftNode, token: int, step: float) -> DraftNode:
    tail = [*parent.tail[1 - LONGEST_MATCH :], token]
    return DraftNode(parent.proposer, parent, tail, parent.depth + 1, step, parent.chance * min(step, MAX_STEP))
