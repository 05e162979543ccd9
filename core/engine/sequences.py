"""The sequences that an engine runs, and the pool of memory that they share. Nothing here knows a device."""

import threading
import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.kernels import tables
from llmchat.core.engine.kernels.tables import NO_NODE, NOTES
from llmchat.core.engine.kv_cache import KVCache
from llmchat.core.engine.pages import Allocation, CacheMemory, pages_for
from llmchat.core.errors import BusyError, LlmchatError, OptionName, PromptTooLongError
from llmchat.core.system.memory import shortage

MAX_TREE = tables.MAX_TREE  # the drafter takes it from here
MOST_CLOSED = 16  # sequences that stay as a cache once they are closed
CACHE_SHARE = 1 / 8  # of the memory that we could have, for all closed sequences but the newest
CLOSED = "The model has been closed. Load it again."


def check_ids(tokens: Iterable[int], vocabulary: int) -> None:
    for token in tokens:
        is_known = isinstance(token, int | np.integer) and 0 <= token < vocabulary
        if not is_known and not isinstance(token, Embedded):
            raise LlmchatError(f"{token!r} is no token id of this model, which has 0 to {vocabulary - 1}.")


@dataclass(frozen=True)
class Span:
    """More tokens for a sequence. The logits after each of the last `rows` are wanted.

    With `parents` they are nodes of a tree, which stay pending until `TokenSequence.keep`. A parent is the number
    of an earlier pending node, of this span or of one before it, or -1 for the end of the sequence.
    """

    sequence: "TokenSequence"
    tokens: Sequence[int]
    parents: Sequence[int] | None = None
    rows: int = 1

    @property
    def nodes(self) -> range:
        """The node numbers of a tree's tokens. They are valid only while the span is being run."""
        return range(len(self.sequence.pending) - len(self.tokens), len(self.sequence.pending))


class TokenSequence:
    """A run of tokens that the network has read, and perhaps a tree of draft tokens at its end."""

    def __init__(self, pool: "Sequences") -> None:
        self._pool, self.cache = pool, KVCache(pool.memory, pool.context)
        self.pending: list[int] = []  # the tokens of the tree's nodes
        self.parents: list[int] = []
        self.notes: list[Allocation] = []  # their inputs to the recurrent layers
        self.reserved = 0

    @property
    def tokens(self) -> list[int]:
        """The tokens in its KV cache. The list must not be changed."""
        return self.cache.tokens

    def rewind(self, tokens: Sequence[int]) -> int:
        """Reuse the longest cached prefix of `tokens` that leaves a token to feed, and return its length."""
        self.drop_tree()
        kept = self._pool.reuse_prefix(self, tokens[:-1])
        self.cache.expect(len(tokens))
        return kept

    def reserve(self, tokens: int) -> None:
        """Set memory aside for this many tokens in all, or raise `BusyError`."""
        if tokens > self._pool.context:
            raise PromptTooLongError(tokens, self._pool.context)
        settled = max(self.reserved, len(self.tokens))
        if pages_for(tokens) > pages_for(settled):
            self._pool.make_room(settled, tokens)
        self.reserved = max(settled, tokens)

    def path_to(self, node: int) -> list[int]:
        """Return the pending nodes from a root down to this one."""
        path = []
        while node != NO_NODE:
            path.append(node)
            node = self.parents[node]
        return path[::-1]

    def keep(self, path: Sequence[int]) -> None:
        """Make these pending nodes, from a root down, the next tokens, and drop the others."""
        for parent, node in pairwise([NO_NODE, *path]):
            if not 0 <= node < len(self.parents) or self.parents[node] != parent:
                raise ValueError(f"{path} is no path from a root of the tree {self.parents}")
        if len(path):
            with self._pool.extending([Span(self, [self.pending[node] for node in path], rows=0)]) as (states,):
                self._pool.settle(self, path, states)
        self.drop_tree()

    def close(self) -> None:
        """Leave its KV cache to later sequences, until the memory is needed."""
        self.drop_tree()
        self.notes = []
        self._pool.close(self)

    def drop_tree(self) -> None:
        self.pending, self.parents = [], []


States = dict[int, Allocation]  # where a pass leaves the recurrent state, by position
Settle = Callable[[TokenSequence, Sequence[int], States], None]  # moves a path's results to their lasting places


class Sequences:
    """The open sequences of an engine, and the KV caches of closed ones, which are its prefix cache."""

    def __init__(self, context: int, memory: CacheMemory, settle: Settle = lambda *_: None) -> None:
        self.context, self.memory, self.sizes, self.settle = context, memory, memory.sizes, settle
        self._open: weakref.WeakSet[TokenSequence] = weakref.WeakSet()
        self._open_lock = threading.Lock()  # for the sake of `capacity`
        self._closed: list[KVCache] = []  # the one that was used last comes last

    def open(self) -> TokenSequence:
        sequence = TokenSequence(self)
        with self._open_lock:
            self._open.add(sequence)
        return sequence

    def close(self, sequence: TokenSequence) -> None:
        cache, sequence.cache = sequence.cache, KVCache(self.memory, 0)
        with self._open_lock:
            self._open.discard(sequence)
        if not cache.tokens:
            return
        cache.release_tree()
        # If a closed sequence has all of these tokens already, that one stays instead.
        longer = [other for other in self._closed if other.reusable(cache.tokens) == len(cache.tokens)]
        self._mark_used(longer[0] if longer else cache)
        if len(self._closed) > 1:
            bound = CACHE_SHARE * (self.memory.free() + self.memory.gaps().total() + self._held(self._closed))
            newest = self._held(self._closed[-1:])  # it stays whatever its size
            while len(self._closed) > MOST_CLOSED or self._held(self._closed) - newest > bound:
                del self._closed[0]

    def clear(self) -> None:
        """Forget everything. Open sequences stay open, and are empty."""
        self._closed.clear()
        for sequence in self._open:
            sequence.rewind([])

    def reuse_prefix(self, sequence: TokenSequence, tokens: Sequence[int]) -> int:
        """Give the sequence the longest cached prefix of `tokens`. It may take a closed sequence's cache over."""
        best, kept = sequence.cache, sequence.cache.reusable(tokens)
        for cache in (*reversed(self._closed), *(other.cache for other in self._open)):
            # One look at the next token rules most out, without comparing all that they share.
            promising = kept < min(len(cache.tokens), len(tokens)) and cache.tokens[kept] == tokens[kept]
            if promising and (length := cache.reusable(tokens)) > kept:
                best, kept = cache, length
        if best in self._closed and best.is_superseded_by(tokens, kept):
            self._closed.remove(best)
            sequence.cache = best
        if best is sequence.cache:
            best.cut(kept)
        else:
            sequence.cache.share(best, kept)
            if best in self._closed:
                self._mark_used(best)
        return kept

    def admit(self, spans: Sequence[Span]) -> None:
        """Raise, before anything has changed, unless all the spans can run."""
        if len({span.sequence for span in spans}) < len(spans):
            raise ValueError("a sequence has two spans")
        for span in spans:
            if span.sequence not in self._open:
                raise ValueError("the sequence is closed, or another engine's")
            if not 0 <= span.rows <= len(span.tokens):
                raise ValueError(f"{len(span.tokens)} tokens cannot give {span.rows} rows of logits")
            span.sequence.reserve(len(span.sequence.tokens) + _depth(span))

    @contextmanager
    def extending(self, spans: Sequence[Span]) -> Iterator[list[States]]:
        """Make room for the spans before the block runs them, and add them to their sequences after it."""
        self.admit(spans)
        try:
            prepared = [_prepare(span) for span in spans]
            yield prepared
            for span, states in zip(spans, prepared, strict=True):
                if span.parents is None:
                    span.sequence.drop_tree()
                    span.sequence.cache.extend(span.tokens, states)
        except BaseException:
            for span in spans:
                span.sequence.drop_tree()
                span.sequence.cache.abandon()
            raise

    def capacity(self) -> int:
        """Count the tokens that one sequence could hold, if it were alone. Any thread may ask."""
        room, gaps = self.memory.steady_share * self.memory.free() + self._held(self._closed), self.memory.gaps()
        # The lengths whose bytes fit are the first of all lengths, so their number is the longest of them.
        return bisect_right(range(1, self.context + 1), room, key=lambda n: (self.sizes.by_kind(n) - gaps).total())

    def make_room(self, tokens: int, wanted: int) -> None:
        """Find the memory for a sequence to grow from `tokens` to `wanted`. The oldest closed ones are evicted."""
        size = self.sizes.by_kind
        growth = size(wanted) - size(tokens)
        promised = sum((size(other.reserved) - size(len(other.tokens)) for other in self._open), Counter[int]())
        in_gaps = self.memory.gaps() & (growth + promised)  # for each kind, the lesser of the two
        needed, room = growth.total(), self.memory.free() + in_gaps.total() - promised.total()
        if needed <= room:
            return
        held = self._held(self._closed)
        most = room + held - self._held([])  # if all the closed ones went
        if needed > most:
            problem = shortage(needed, max(0, most), f"Growing the cache to {wanted:,} tokens")
            raise BusyError(f"{problem} Close other programs, or lower ", OptionName("context"), ".")
        while needed > room + held - self._held(self._closed):
            del self._closed[0]

    def _mark_used(self, cache: KVCache) -> None:
        self._closed = [*(other for other in self._closed if other is not cache), cache]

    def _held(self, closed: Iterable[KVCache]) -> int:
        """Count the bytes of the open sequences and of these closed ones, with what they share counted once."""
        with self._open_lock:
            caches = (*closed, *(sequence.cache for sequence in self._open))
        return sum(self.sizes.of(each.kind) for each in {each for cache in caches for each in cache.allocations()})


def _depth(span: Span) -> int:
    """Count how many positions the span reaches beyond the end of its sequence."""
    if span.parents is None:
        return len(span.tokens)
    parents = [*span.sequence.parents, *span.parents]
    if len(span.parents) != len(span.tokens) or len(parents) > MAX_TREE:
        raise ValueError(f"a tree has a parent for each token, and at most {MAX_TREE} of them")
    depths = {NO_NODE: 0}
    for node, parent in enumerate(parents):
        if parent not in depths:
            raise ValueError(f"a node comes before its parent in {parents}")
        depths[node] = depths[parent] + 1
    return max(depths.values())


def _prepare(span: Span) -> States:
    if span.parents is None:
        return span.sequence.cache.prepare(len(span.tokens))
    sequence = span.sequence
    sequence.cache.prepare_tree()
    sequence.pending += map(int, span.tokens)
    sequence.parents += map(int, span.parents)
    while sequence.cache.sizes.note and len(sequence.notes) < len(sequence.pending):
        sequence.notes.append(sequence.cache.memory.allocate(NOTES, sparse=True))
    return {}
