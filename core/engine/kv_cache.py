"""One sequence's KV cache, with the state of any recurrent layers, and how far back it can be cut."""

from collections.abc import Iterator, Sequence

from llmchat.core.engine import checkpoints
from llmchat.core.engine.embedded import count_uncounted
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING, STATES, TREE_PAGE
from llmchat.core.engine.pages import Allocation, CacheMemory, PageTable, pages_for
from llmchat.core.engine.prefix import shared_start


class KVCache:
    """A sequence's pages, states and checkpoints. They outlive it, as a prefix cache for later sequences."""

    def __init__(self, memory: CacheMemory, context: int) -> None:
        self.memory, self.sizes = memory, memory.sizes
        self.tokens: list[int] = []
        self.uncounted = 0  # how many of them RoPE's positions skip
        self.full, self.sliding = PageTable(memory, FULL, context), PageTable(memory, SLIDING, context)
        self.state = memory.empty_state  # the recurrent layers', after all the tokens
        self.checkpoints = {0: self.state}  # by position; these are never written again, so they can be shared
        self._prompt = checkpoints.LastPrompt()

    def table(self, kind: int) -> PageTable:
        return self.full if kind == FULL else self.sliding

    def new_state(self) -> Allocation:
        return self.memory.allocate(STATES) if self.sizes.state else self.memory.empty_state

    def allocations(self) -> Iterator[Allocation]:
        """Yield the memory that it holds, alone or not. The tree's page and the empty state are too little to count."""
        for table in self.tables():
            yield from (page for index, page in table.pages.copy().items() if index != TREE_PAGE)
        states = self.checkpoints | {len(self.tokens): self.state}
        yield from (state for position, state in states.items() if position)

    def reusable(self, tokens: Sequence[int]) -> int:
        """Return the longest prefix of `tokens` that the cache can be cut back to."""
        shared = shared_start(self.tokens, tokens)
        has_state = not self.sizes.state or shared == len(self.tokens)
        if has_state and all(index in self.sliding.pages for index in self.sizes.window_pages(shared)):
            return shared
        return max(position for position in self.checkpoints if position <= shared)

    def is_superseded_by(self, tokens: Sequence[int], kept: int) -> bool:
        """Return whether cutting back to `kept` loses little, or only a reply that `tokens` retry or leave out."""
        if len(self.tokens) - kept <= min(checkpoints.NEAR, kept):
            return True
        before_reply = self._prompt.end - checkpoints.MARGIN
        return self._prompt.answered and 0 < before_reply <= shared_start(self.tokens, tokens)

    def cut(self, length: int) -> None:
        """Go back to a length that `reusable` gave."""
        self.state = self.checkpoints.get(length, self.state)
        self.checkpoints = {position: state for position, state in self.checkpoints.items() if position <= length}
        self.uncounted -= count_uncounted(self.tokens[length:])
        del self.tokens[length:]
        self.full.cut(length)
        self.sliding.cut(length)

    def share(self, other: "KVCache", length: int) -> None:
        """Become a prefix of another cache, to a length that its `reusable` gave."""
        if self.sizes.state and length == len(other.tokens):
            other.checkpoints[length] = other.state
        self.tokens, self.checkpoints, self._prompt = other.tokens[:length], dict(other.checkpoints), other._prompt
        self.uncounted = count_uncounted(self.tokens) if other.uncounted else 0
        self.full.share(other.full, length)
        self.sliding.share(other.sliding, length)
        self.cut(length)

    def expect(self, prompt_end: int) -> None:
        """Note that a prompt is about to be read, and keep a checkpoint here for an edit of its new part."""
        self._prompt = self._prompt.followed_by(len(self.tokens), prompt_end)
        if self.sizes.forgets and len(self.tokens) - max(self.checkpoints) >= checkpoints.NEAR:
            self.checkpoints[len(self.tokens)] = self.state

    def prepare_tree(self) -> None:
        for table in self.tables():
            table.writable(TREE_PAGE)

    def release_tree(self) -> None:
        for table in self.tables():
            table.pages.pop(TREE_PAGE, None)

    def prepare(self, count: int) -> dict[int, Allocation]:
        """Make room for more tokens. Returns where the recurrent state is to be left, by position and in order."""
        start, end = len(self.tokens), len(self.tokens) + count
        for table in self.tables():
            for index in range(start // PAGE, pages_for(end)):
                table.writable(index)
        if not self.sizes.forgets:
            return {}
        stops = checkpoints.due(start, end, self._prompt)
        states = {position: self.new_state() for position in stops if position < end}
        # The state moves on in place, unless it is a checkpoint's.
        return states | {end: self.new_state() if start in self.checkpoints else self.state}

    def extend(self, tokens: Sequence[int], states: dict[int, Allocation]) -> None:
        """Add the tokens, once the kernels have filled in what `prepare` made room for."""
        start, end = len(self.tokens), len(self.tokens) + len(tokens)
        self.tokens.extend(map(int, tokens))
        self.uncounted += count_uncounted(tokens)
        if end > self._prompt.end and not self._prompt.answered:
            self._prompt = self._prompt._replace(answered=True)
        if self.sizes.forgets:
            self.state = states[end]
            self.checkpoints |= {position: states[position] for position in checkpoints.due(start, end, self._prompt)}
            self._forget()

    def abandon(self) -> None:
        """Go back to the last checkpoint after an interrupted pass, which may have moved the state on."""
        if self.sizes.state:
            self.cut(max(self.checkpoints))

    def _forget(self) -> None:
        """Let go of spare checkpoints, and of the sliding pages that nothing can go back to."""
        window, end = self.sizes.window, len(self.tokens)
        while position := checkpoints.least_useful(self.checkpoints, window, self._prompt, end):
            del self.checkpoints[position]
        places = (*self.checkpoints, max(0, end - checkpoints.NEAR), end)
        self.sliding.retain({index for place in places for index in self.sizes.window_pages(place)})

    def tables(self) -> tuple[PageTable, ...]:
        return (self.full, self.sliding) if self.sizes.window else (self.full,)
