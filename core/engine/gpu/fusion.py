"""The calls of a pass, in order. Steps on rows wait here, so that as many as possible become one kernel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from llmchat.core.engine.gpu.kernels import rows
from llmchat.core.engine.gpu.kernels.calls import Buffer, Call, Section
from llmchat.core.engine.gpu.kernels.rounded import BLOCK
from llmchat.core.engine.gpu.kernels.rows import Geometry, Strided


@dataclass
class Chain:
    """Steps on rows of one width, which a thread can do one after the other."""

    width: int
    piece: int | None  # what its steps must see whole, if anything
    steps: list[tuple[Any, ...]] = field(default_factory=list)
    reads: set[Buffer] = field(default_factory=set)
    writes: set[Buffer] = field(default_factory=set)

    def depends_on(self, earlier: "Chain") -> bool:
        return bool(self.writes & (earlier.reads | earlier.writes) or self.reads & earlier.writes)


class CallList:
    def __init__(self, table: Buffer, tokens: int, count_at: int) -> None:
        self._table, self._calls = table, list[Call]()
        self._chains: list[Chain] = []  # none depends on another, so they can be sections of one kernel
        self.tokens, self.count_at = tokens, count_at  # the most tokens, and where the table has their number

    @property
    def count(self) -> tuple[Buffer, int]:
        """The arguments by which a kernel finds how many tokens there are."""
        return self._table, self.count_at

    def row_step(
        self,
        function: Callable[..., None],
        *arguments: Any,
        width: int,
        writes: Iterable[Strided],
        piece: int | None = None,
    ) -> None:
        """Add `function(row, *arguments)` of kernels/rows.py."""
        reads = {each.start for each in arguments if isinstance(each, Strided)}
        new = Chain(width, piece, [(function, *arguments)], reads, {each.start for each in writes})
        needed = [chain for chain in self._chains if new.depends_on(chain)]
        pieces = {chain.piece for chain in (*needed, new)} - {None}
        splits_blocks = function is rows.round_to_bytes and any(piece % BLOCK for piece in pieces if piece)
        if len(pieces) > 1 or splits_blocks or any(chain.width != width for chain in needed):
            self._flush()
            needed = []
        for chain in reversed(needed):
            self._chains.remove(chain)
            steps = chain.steps + new.steps
            new = Chain(width, new.piece or chain.piece, steps, chain.reads | new.reads, chain.writes | new.writes)
        self._chains.append(new)

    def add(self, threads: int, width: int, *sections: Section) -> None:
        """Add a kernel that needs all that comes before it."""
        self._flush()
        self._calls.append(Call.of(threads, width, *sections))

    def narrow(self, tokens: int, count_at: int) -> None:
        """Go on with only the first tokens."""
        self._flush()
        self.tokens, self.count_at = tokens, count_at

    def finished(self) -> list[Call]:
        self._flush()
        return [call for call in self._calls if call.grid[0]]

    def _flush(self) -> None:
        sections = []
        for chain in self._chains:
            geometry = Geometry(chain.width, chain.piece or math.gcd(chain.width, BLOCK))
            sections.append(Section(rows.chain, geometry.workgroups, (*self.count, geometry, tuple(chain.steps))))
        if sections:
            self._calls.append(Call.of(rows.THREADS, self.tokens, *sections))
        self._chains = []
