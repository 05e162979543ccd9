"""Kernel calls, written down once and then run for every pass, without Python between them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine.cpu.kernels.jit import Kernel, address_of
from llmchat.core.engine.cpu.kernels.schedule import ARGUMENTS, CALLS, KERNEL, ROW, UNITS, WAITS


@dataclass(frozen=True)
class Count:
    """Stands in a plan for a number that differs from one pass to the next, or for a multiple of it."""

    name: str
    times: int = 1

    def __mul__(self, factor: int) -> "Count":
        return Count(self.name, self.times * factor)


CountValues = Mapping[str, int]  # what they are in one pass, by name
Words = NDArray[np.int64]
KEPT_TABLES = 16  # of a plan; decoding goes back and forth between a few sizes of pass


class Table(NamedTuple):
    """A plan with its counts filled in, as the kernel `work` reads it."""

    words: Words
    address: int


class Plan:
    """A list of steps. Each has units of work that any thread may take, and starts when the one before is done."""

    def __init__(self) -> None:
        self._rows: list[list[int]] = []
        self._addresses: list[tuple[int, Kernel]] = []  # with their places in the table; a kernel may take another
        self._blanks: list[tuple[int, Count]] = []  # with their places in the table
        self._alive: list[object] = []  # the rows hold only addresses
        self._open_step: tuple[list[int], int | Count] | None = None  # what `fuse` may join, and its units
        self._together_since: int | None = None
        self._ending: tuple[int, Count] | None = None
        self._tables: dict[tuple[int, ...], Table] = {}  # by the values of `_shaping_names`

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for _, kernel in self._addresses]

    def add(self, kernel: Kernel, units: int | Count, *arguments: Any) -> None:
        known = (0 if isinstance(value, Count | Kernel) else value for value in arguments)
        words = [0] * ARGUMENTS + kernel.words(*known)
        words[UNITS] = 0 if isinstance(units, Count) else units
        words[CALLS] = 1
        words[WAITS] = self._together_since in (None, len(self._rows))  # of those that go together, only the first
        for column, value in ((KERNEL, kernel), (UNITS, units), *enumerate(arguments, ARGUMENTS)):
            if isinstance(value, Count):
                self._blanks.append((len(self._rows) * ROW + column, value))
            elif isinstance(value, Kernel):
                self._addresses.append((len(self._rows) * ROW + column, value))
        self._rows.append(words)
        self._alive.append(arguments)
        self._open_step = None

    def fuse(self, kernel: Kernel, units: int | Count, *arguments: Any) -> None:
        """Add a kernel each of whose units needs only the same unit of the fused calls just before it.

        Such calls with equal units make one step, so the threads do not have to meet between them.
        """
        step = self._open_step
        self.add(kernel, units, *arguments)
        if step and step[1] == units:
            step[0][CALLS] += 1
            self._open_step = step
        else:
            self._open_step = (self._rows[-1], units)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Let the steps that are added in this block run without waiting for each other."""
        self._together_since = len(self._rows)
        yield
        self._together_since = None

    def end_unless(self, count: Count) -> None:
        """Make a pass stop here if the count is 0."""
        self._ending, self._open_step = (len(self._rows), count), None

    def table(self, counts: CountValues) -> Table:
        """Return the table for a pass.

        A late thread may still be reading the units of an earlier pass, so other units get another table. It finds
        no unit left to take, so the arguments can change in place.
        """
        shape = tuple([counts[name] for name in self._shaping_names])
        if shape not in self._tables:
            if len(self._tables) == KEPT_TABLES:
                self._tables.clear()
            words = self._filled(counts)
            self._tables[shape] = Table(words, address_of(words))
        table = self._tables[shape]
        for row, column, count in self._other_blanks:
            if row < len(table.words):
                table.words[row, column] = counts[count.name] * count.times
        return table

    @cached_property
    def _shaping_names(self) -> list[str]:
        """The counts that decide a step's units, or where a pass ends."""
        names = {count.name for place, count in self._blanks if place % ROW == UNITS}
        return list(names | {self._ending[1].name} if self._ending else names)

    @cached_property
    def _other_blanks(self) -> list[tuple[int, int, Count]]:
        """The row, the column and the count of each blank that those leave open."""
        return [(*divmod(place, ROW), count) for place, count in self._blanks if count.name not in self._shaping_names]

    def _filled(self, counts: CountValues) -> Words:
        table = self._template.copy()
        names, (places, which, times) = self._blanks_by_name
        table.ravel()[places] = np.array([counts[name] for name in names], np.int64)[which] * times
        if self._ending and not counts[self._ending[1].name]:
            table = table[: self._ending[0] + 1]
            table[-1] = self._template[-1]
        return table

    @cached_property
    def _template(self) -> Words:
        table = np.zeros((len(self._rows) + 1, ROW), np.int64)
        for row, words in zip(table, self._rows, strict=False):
            row[: len(words)] = words
        for place, kernel in self._addresses:
            table.flat[place] = kernel.address
        table[-1, [WAITS, CALLS]] = 1  # an empty step, which waits for all the others
        return table

    @cached_property
    def _blanks_by_name(self) -> tuple[list[str], tuple[Words, ...]]:
        """The names of the counts; then each blank's place, the index of its name, and its factor."""
        names = list({count.name for _, count in self._blanks})
        blanks = [(place, names.index(count.name), count.times) for place, count in self._blanks]
        return names, tuple(np.array(blanks, np.int64).reshape(-1, 3).T.copy())
