"""Which draft tokens go into a pass: those that are likely enough to pay for the time that they add.

Time has a price in tokens: the rate at which they have been coming. A draft token is worth its chance of being
accepted. So the tree grows from its likeliest leaves for as long as that pays, and is then cut to the most profitable
size. Where a pass costs the same for many tokens, as on a GPU, that makes the tree wide.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.costs import MAX_PASS_TOKENS, PassCosts, suffix_minima
from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.draft_model_search import DraftModelSearch, Finder
from llmchat.core.decode.speculative.mtp_head import MtpHead
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.proposer import DraftNode, Proposer, SharedSources
from llmchat.core.decode.speculative.scorer import shipped
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.weights.spec import Floats

FAST_MEAN, SLOW_MEAN = 0.1, 0.01  # the weight of the newest value in a running mean
MAX_DRAFTING_PASSES = 3  # a draft that seems to take longer was held up by another program
PROBE_LOSS = 0.5  # the most tokens that a draft may be expected to gain, and still give way to timing a plain pass
CALIBRATION_PRIOR = 2  # tokens that count as both expected and accepted, so that a few misses change little
MAX_BACK_OFF = 4  # doublings of the distance between drafts; each pass's worth of time drafted in vain adds one

CHILD_STEP = 0.5  # the chance that we expect of a leaf's best child, unless the leaf's own step was higher
SURE_STEP = 0.8  # a child this likely needs no second opinion from the draft model
FOLLOW_UP = 1.6  # what an accepted token is worth, with the draft tokens that can then follow it
RUNNER_UP = 0.4  # how often a draft model's second choice is right when its first is wrong
LEAF_SHARE = 0.2  # of the likeliest leaf's chance; a leaf with less is not worth its place in the draft model's pass
DRAFT_MODEL_STEP = 0.7  # how often a draft model is right, until that has been measured
RETRY_DRIFT = 0.003  # how far an unused draft model's time and accuracy drift back towards hopeful, with each draft


class DraftedReply(Protocol):
    """What the drafter needs of a reply that is being decoded."""

    tokens: list[int]
    reply: Reply
    sampler: Sampler
    speculates: bool
    proposer: Proposer | None

    @property
    def room(self) -> int: ...


class Drafter:
    """Makes the drafts of all a model's replies. Only the scheduler's thread may use it, once the model is open."""

    def __init__(self, tokenizer: Tokenizer, prefill_chunk: int) -> None:
        self.draft_model: DraftModel | MtpHead | None = None
        self.draft_model_search: DraftModelSearch | None = None
        self._tokenizer = tokenizer
        self._costs = PassCosts(prefill_chunk)
        self._speedup = 1.0  # over plain decoding, in recent passes
        self._expected = self._accepted = 0.0  # draft tokens, in recent passes
        self._expansion_seconds = 0.0  # for one leaf, without the draft model
        self._draft_model_step = DRAFT_MODEL_STEP
        self._wasted = 0.0  # plain passes' worth of drafting, since a draft token was last accepted
        self._skipped = 0  # passes since the last draft

    @cached_property
    def sources(self) -> SharedSources:
        """The tables, which are loaded for the first draft so that they do not delay the first token."""
        return SharedSources(Phrases(self._tokenizer.pieces), shipped("alone"), shipped("with_draft_model"))

    def adopt(self, draft_model: DraftModel | MtpHead) -> None:
        self.draft_model, self.draft_model_search = draft_model, None

    def search(self, find: Finder) -> None:
        """Look for a draft model once replies are being decoded."""
        self.draft_model_search = DraftModelSearch(find)

    def draft(self, replies: Sequence[DraftedReply]) -> list[DraftTree]:
        """Return a tree for each of the replies that share the next pass."""
        bare = [DraftTree.bare(reply.tokens[-1]) for reply in replies]
        if len(replies) >= MAX_PASS_TOKENS or not any(reply.speculates for reply in replies):
            return bare
        if self.draft_model_search and (found := self.draft_model_search.poll()):
            self.adopt(found)
        for reply in replies:
            if reply.speculates and not reply.proposer:
                reply.proposer = Proposer(reply.tokens, reply.reply, reply.sampler, self.sources)
                self._wasted = 0
        # Where a pass is as short as on a GPU, even a draft that comes out empty costs a tenth of it.
        self._skipped = (self._skipped + 1) % 2 ** min(int(self._wasted), MAX_BACK_OFF)
        if self._skipped:
            return bare

        began = self._clock()
        seconds = self._costs.seconds()[len(replies) - 1 :]  # of the pass, by its number of draft tokens
        rate = max(self._speedup, 1) * len(replies) / seconds[0] / self._calibration  # scored tokens a second
        prices = [rate * (longer - seconds[0]) for longer in seconds]  # in tokens
        if self.draft_model and self._costs.measured and not self.draft_model.seconds:
            self.draft_model.seconds = self.draft_model.share * seconds[0]  # until it has been timed
        roots = [reply.proposer.start(reply.room) if reply.proposer else None for reply in replies]
        nodes = self._grow([root for root in roots if root and root.expandable], prices, rate)
        profits = _profits([node.chance for node in nodes], prices)
        chosen = nodes[: profits.index(max(profits))]
        little_is_lost = sum(node.chance for node in chosen) < PROBE_LOSS
        if little_is_lost and self._costs.should_probe(len(replies), len(replies) + len(chosen)):
            chosen = []

        expected = sum(node.chance for node in chosen)
        drafting = min(self._clock() - began, MAX_DRAFTING_PASSES * seconds[0])
        plain_passes = (seconds[len(chosen)] + drafting) / seconds[0]
        self._wasted += drafting / seconds[0]
        self._speedup += FAST_MEAN * ((1 + self._calibration * expected / len(replies)) / plain_passes - self._speedup)
        self._expected = (1 - SLOW_MEAN) * self._expected + expected
        self._accepted *= 1 - SLOW_MEAN
        return [_tree(root, chosen) if root else tree for root, tree in zip(roots, bare, strict=True)]

    def note_pass(self, tokens: int, seconds: float) -> None:
        """Learn what a pass of so many tokens takes."""
        self._costs.note(tokens, seconds)

    def note_path(self, reply: DraftedReply, path: list[int], hidden: Floats) -> None:
        """Learn which nodes of a reply's draft were accepted. `hidden` has the model's state after each node."""
        self._accepted += len(path) - 1
        if len(path) > 1:
            self._wasted = 0
        if isinstance(self.draft_model, MtpHead) and reply.proposer:
            self.draft_model.note_hidden(reply.proposer, hidden[path])

    def release(self, reply: DraftedReply) -> None:
        if reply.proposer:
            reply.proposer.drop_draft()
            if self.draft_model:
                self.draft_model.release(reply.proposer)

    def close(self) -> None:
        vars(self).pop("sources", None)  # which frees them, if they were ever loaded
        if self.draft_model_search:
            self.draft_model_search.close()
        if self.draft_model:
            self.draft_model.close()

    @property
    def _calibration(self) -> float:
        """The share of the scorers' chances that has come true. It is low for text unlike what they were fitted to."""
        return min((self._accepted + CALIBRATION_PRIOR) / (self._expected + CALIBRATION_PRIOR), 1)

    def _clock(self) -> float:
        """Return the time less the draft model's prefill, which says nothing about what the next draft will cost."""
        return time.perf_counter() - (self.draft_model.prefill_seconds if self.draft_model else 0)

    def _grow(self, roots: list[DraftNode], prices: list[float], rate: float) -> list[DraftNode]:
        """Expand the trees for as long as that pays. Return their nodes, the likeliest first, so parents come first."""
        # The least that a token costs on average, in a draft that has more than so many.
        averages = suffix_minima([price / count for count, price in enumerate(prices[1:], 1)])
        expansion_price = rate * self._expansion_seconds
        leaves, nodes = roots, list[DraftNode]()
        while leaves:
            # Those that the draft model has read already come first, so that its next pass reaches further.
            leaves = [leaf for leaf in leaves if leaf.draft_logits] or leaves
            began = time.perf_counter()
            for leaf in leaves:
                leaf.proposer.expand(leaf, leaf.draft_logits)
            taken = (time.perf_counter() - began) / len(leaves)
            self._expansion_seconds += FAST_MEAN * (taken - self._expansion_seconds)
            self._ask_draft_model(leaves, nodes, prices, rate)
            nodes += (child for leaf in leaves for child in leaf.children)
            nodes = sorted(nodes, key=lambda node: -node.chance)[: len(averages)]
            leaves = [
                node
                for node, price in zip(nodes, averages[1:], strict=False)
                if node.chance * max(CHILD_STEP, node.step) > price + expansion_price and node.expandable
            ]
        return nodes

    def _ask_draft_model(
        self, leaves: list[DraftNode], nodes: list[DraftNode], prices: list[float], rate: float
    ) -> None:
        """Expand these leaves again with the draft model's logits, if that should gain more than its pass costs."""
        if not (self.draft_model and self._costs.measured):
            return
        usual = min(SURE_STEP, self._draft_model_step)
        unsure = [leaf for leaf in leaves if leaf.best_step < usual and not leaf.draft_logits]
        if not unsure:
            return
        now = [node.chance for node in nodes] + [child.chance for leaf in leaves for child in leaf.children]
        hoped = [node.chance for node in nodes]
        for leaf in leaves:
            steps = [usual, (1 - usual) * RUNNER_UP] if leaf in unsure else [child.step for child in leaf.children]
            hoped += [leaf.chance * step for step in steps]
        gain = FOLLOW_UP * (max(_profits(hoped, prices)) - max(_profits(now, prices)))
        most_gain = usual * len({leaf.proposer for leaf in unsure})  # if a pass costs that much, the next ones do too
        if min(gain, most_gain) > rate * self.draft_model.seconds:
            likeliest = max(leaf.chance for leaf in unsure)
            asked = [leaf for leaf in unsure if leaf.chance >= LEAF_SHARE * likeliest]
            for leaf, logits in self.draft_model.predict(asked).items():
                leaf.proposer.expand(leaf, logits)
                self._draft_model_step += SLOW_MEAN * (leaf.best_step - self._draft_model_step)
        elif leaves[0].parent is None:  # it is left out of this draft, but a bad spell must not end its use
            self.draft_model.seconds *= 1 - RETRY_DRIFT
            self._draft_model_step += RETRY_DRIFT * (DRAFT_MODEL_STEP - self._draft_model_step)


def _profits(chances: Sequence[float], prices: list[float]) -> list[float]:
    """Return the profit in tokens of a draft with none of these, with the likeliest, with two, and so on."""
    worths = accumulate(sorted(chances, reverse=True), initial=0.0)
    return [worth - price for worth, price in zip(worths, prices, strict=False)]


def _tree(root: DraftNode, chosen: Sequence[DraftNode]) -> DraftTree:
    nodes = [root, *(node for node in chosen if node.proposer is root.proposer)]
    parents = [nodes.index(node.parent) if node.parent else -1 for node in nodes]
    return DraftTree([node.token for node in nodes], parents)
