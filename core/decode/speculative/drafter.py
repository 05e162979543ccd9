"""Which guesses go into a pass: those that are likely enough to pay for the time that they add.

Time has a price in tokens: the rate at which they have been coming. A guess is worth its chance of being kept. So
the tree grows from its likeliest leaves for as long as guessing pays, and is then cut to the most profitable size.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.costs import MOST_TOKENS, Costs, least_from_each
from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.draft_model_search import DraftModelSearch
from llmchat.core.decode.speculative.mtp_head import MtpHead
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.prompt_lookup import NgramCache
from llmchat.core.decode.speculative.proposer import DraftNode, Proposer, SharedSources
from llmchat.core.decode.speculative.scorer import Scorer, shipped
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Report
from llmchat.core.weights.spec import Floats

MEMORY, LONG_MEMORY = 0.1, 0.01  # the weight of the newest value in a running mean

# Whatever the estimates say, drafting pauses when it has lost more tokens than it has won. It starts with some credit,
# and gets a little more with each reply and each token, so that it tries again.
FIRST_CREDIT, MOST_CREDIT, REPLY_CREDIT, TOKEN_CREDIT = 3, 12, 1, 0.01
LONGEST_GUESSING = 3  # plain passes that are put down to guessing; more is another program's doing

PROBE = 3  # one draft in this many may be halved, to measure what a smaller pass costs
HOPE = 0.5  # the chance that we expect of the best guess after a leaf, unless the leaf itself was surer
SURE = 0.8  # a guess this likely needs no second opinion from the draft model
FOLLOW_UP = 1.6  # what a right guess is worth, in tokens, with the guesses that can then follow it
RUNNER_UP = 0.4  # how often a draft model's second guess is right when its first is wrong
LEAF_SHARE = 0.2  # of the likeliest leaf's chance; a leaf with less is not worth its place in the draft model's pass
DRAFT_MODEL_HOPE = 0.7  # how often a draft model is right, until that has been measured
FORGIVENESS = 0.003  # of what speaks against the draft model, with each draft that it sits out


class DraftedReply(Protocol):
    """What the drafter needs of a reply that is being written."""

    tokens: list[int]
    reply: Reply
    sampler: Sampler
    speculates: bool
    proposer: Proposer | None

    @property
    def room(self) -> int: ...


class Drafter:
    """For the scheduler's thread, once the model is open."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.draft_model: DraftModel | MtpHead | None = None
        self._tokenizer = tokenizer
        self._search: DraftModelSearch | None = None
        self._costs = Costs()
        self._speedup = 1.0  # over plain decoding, in recent passes
        self._drafts = 0
        self._credit: float = FIRST_CREDIT  # tokens
        self._guess_seconds = 0.0  # for one leaf, without the draft model
        self._draft_model_chance = DRAFT_MODEL_HOPE

    @cached_property
    def sources(self) -> SharedSources:
        """Loaded for the first draft, so it does not delay the first token."""
        scorers = Scorer(shipped("alone")), Scorer(shipped("with_draft_model"))
        return SharedSources(Phrases(self._tokenizer.pieces), NgramCache(), *scorers)

    def adopt(self, draft_model: DraftModel | MtpHead) -> None:
        self.draft_model, self._search = draft_model, None

    def search(self, find: Callable[[Report], DraftModel | MtpHead | None]) -> None:
        """Look for a draft model once replies are being written."""
        self._search = DraftModelSearch(find)

    def draft(self, replies: Sequence[DraftedReply]) -> list[DraftTree]:
        """One for each of the replies that share the next pass."""
        drafts = [DraftTree.bare(reply.tokens[-1]) for reply in replies]
        if len(replies) >= MOST_TOKENS or not self._costs.measured or not any(reply.speculates for reply in replies):
            return drafts
        if self._search and (found := self._search.poll()):
            self.adopt(found)
        for reply in replies:
            if reply.speculates and not reply.proposer:
                reply.proposer = Proposer(reply.tokens, reply.reply, reply.sampler, self.sources)
                self._credit += REPLY_CREDIT
        self._credit = min(self._credit + TOKEN_CREDIT * len(replies), MOST_CREDIT)
        if self._credit < 0:
            return drafts

        began = self._clock()
        seconds = self._costs.seconds()[len(replies) - 1 :]  # of the pass, by its number of guesses
        rate = max(self._speedup, 1) * len(replies) / seconds[0]  # tokens a second
        prices = [rate * (longer - seconds[0]) for longer in seconds]  # in tokens
        if self.draft_model and not self.draft_model.seconds:
            self.draft_model.seconds = self.draft_model.share * seconds[0]  # until it has been timed
        roots = [reply.proposer.start(reply.room) if reply.proposer else None for reply in replies]
        guesses = self._grow([root for root in roots if root and root.open], prices, rate)
        profits = _profits([guess.chance for guess in guesses], prices)
        chosen = guesses[: profits.index(max(profits))]
        self._drafts += 1
        half = chosen[: len(chosen) // 2]
        if self._drafts % PROBE == 0 and self._costs.doubts(len(replies) + len(half), len(replies) + len(chosen)):
            chosen = half  # or one slow pass of a small size would rule that size out for good

        guessing = min(self._clock() - began, LONGEST_GUESSING * seconds[0])
        spent = (seconds[len(chosen)] + guessing) / seconds[0]  # plain passes
        self._credit -= len(replies) * (spent - 1)
        expected = 1 + sum(guess.chance for guess in chosen) / len(replies)  # tokens for each reply
        self._speedup += MEMORY * (expected / spent - self._speedup)
        return [_tree(root, chosen) if root else bare for root, bare in zip(roots, drafts, strict=True)]

    def note_pass(self, tokens: int, seconds: float) -> None:
        self._costs.note(tokens, seconds)

    def note_path(self, reply: DraftedReply, path: list[int], hidden: Floats) -> None:
        """Take note of a pass, in which the reply got a token from each of these hidden states."""
        self._credit += len(path) - 1
        if isinstance(self.draft_model, MtpHead) and reply.proposer:
            self.draft_model.note_hidden(reply.proposer, hidden[path])

    def release(self, reply: DraftedReply) -> None:
        if reply.proposer:
            reply.proposer.drop_draft()
            if self.draft_model:
                self.draft_model.release(reply.proposer)

    def close(self) -> None:
        vars(self).pop("sources", None)  # which frees it, if it was ever loaded
        if self._search:
            self._search.close()
        if self.draft_model:
            self.draft_model.close()

    def _clock(self) -> float:
        """The time, without the draft model's prefill, which says nothing about what the next draft will cost."""
        return time.perf_counter() - (self.draft_model.reading_seconds if self.draft_model else 0)

    def _grow(self, roots: list[DraftNode], prices: list[float], rate: float) -> list[DraftNode]:
        """The likeliest guesses first, so that each comes after its parent."""
        # What a guess costs at the least, on average, in a draft that has more than so many.
        averages = least_from_each([price / count for count, price in enumerate(prices[1:], 1)])
        guessing = rate * self._guess_seconds
        leaves, guesses = roots, list[DraftNode]()
        while leaves:
            # Those that the draft model has read already come first, so that its next pass reaches further.
            leaves = [leaf for leaf in leaves if leaf.draft_model_row is not None] or leaves
            began = time.perf_counter()
            for leaf in leaves:
                leaf.proposer.expand(leaf, leaf.draft_model_row)
            self._guess_seconds += MEMORY * ((time.perf_counter() - began) / len(leaves) - self._guess_seconds)
            self._consult(leaves, guesses, prices, rate)
            guesses += (child for leaf in leaves for child in leaf.children)
            guesses = sorted(guesses, key=lambda guess: -guess.chance)[: len(averages)]
            leaves = [
                guess
                for guess, price in zip(guesses, averages[1:], strict=False)
                if guess.open and guess.chance * max(HOPE, guess.step) > price + guessing
            ]
        return guesses

    def _consult(self, leaves: list[DraftNode], guesses: list[DraftNode], prices: list[float], rate: float) -> None:
        """Have the draft model guess again after these leaves, if the draft should gain more than its pass costs."""
        if not self.draft_model:
            return
        usual = min(SURE, self._draft_model_chance)
        unsure = [leaf for leaf in leaves if leaf.best_step < usual and leaf.draft_model_row is None]
        if not unsure:
            return
        now = [guess.chance for guess in guesses] + [child.chance for leaf in leaves for child in leaf.children]
        hoped = [guess.chance for guess in guesses]
        for leaf in leaves:
            steps = [usual, (1 - usual) * RUNNER_UP] if leaf in unsure else [child.step for child in leaf.children]
            hoped += [leaf.chance * step for step in steps]
        gain = FOLLOW_UP * (max(_profits(hoped, prices)) - max(_profits(now, prices)))
        most_gain = usual * len({leaf.proposer for leaf in unsure})  # if a pass costs that much, its sequels do too
        if min(gain, most_gain) > rate * self.draft_model.seconds:
            likeliest = max(leaf.chance for leaf in unsure)
            asked = [leaf for leaf in unsure if leaf.chance >= LEAF_SHARE * likeliest]
            for leaf, row in self.draft_model.predict(asked).items():
                leaf.proposer.expand(leaf, row)
                self._draft_model_chance += LONG_MEMORY * (leaf.best_step - self._draft_model_chance)
        elif leaves[0].parent is None:  # it sits this draft out, but a bad spell must not end its use
            self.draft_model.seconds *= 1 - FORGIVENESS
            self._draft_model_chance += FORGIVENESS * (DRAFT_MODEL_HOPE - self._draft_model_chance)


def _profits(chances: Sequence[float], prices: list[float]) -> list[float]:
    """In tokens, of a draft with none of these guesses, with the likeliest, with the two likeliest, and so on."""
    worths = accumulate(sorted(chances, reverse=True), initial=0.0)
    return [worth - price for worth, price in zip(worths, prices, strict=False)]


def _tree(root: DraftNode, chosen: Sequence[DraftNode]) -> DraftTree:
    nodes = [root, *(guess for guess in chosen if guess.proposer is root.proposer)]
    return DraftTree(
        [node.token for node in nodes], [nodes.index(node.parent) if node.parent else -1 for node in nodes]
    )
