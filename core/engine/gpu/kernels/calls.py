"""A kernel call as a value, so that all layers with the same shapes share one compiled kernel."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels.target import Target

LINES = 1 << 16  # more than a grid has


class Buffer:
    """Memory on a card. A kernel that is called with it gets a `Pointer` to its start."""

    def __init__(self, size: int, handle: Any, *, constant: bool) -> None:
        self.size, self.handle = size, handle  # the handle is its driver's
        self.constant = constant  # whether only the host writes it


class Parameter(NamedTuple):
    """Stands for a buffer in a kernel's description."""

    number: int
    constant: bool


class Section(NamedTuple):
    """Work for `height` lines of a grid of workgroups. Each runs `function(g, line, *arguments)`."""

    function: Callable[..., None]
    height: int
    arguments: tuple[Any, ...]


class Program(NamedTuple):
    """All that a kernel's code depends on. Its sections do not wait for each other."""

    threads: int
    sections: tuple[Section, ...]

    def trace(self, g: Target) -> str:
        """Return the kernel's source for a target."""
        parameters = sorted({leaf for leaf in _leaves(self.sections) if isinstance(leaf, Parameter)})
        pointers = {parameter: g.buffer(constant=parameter.constant) for parameter in parameters}
        line, first = g.workgroup(1), 0
        for function, height, arguments in _replaced(self.sections, Parameter, pointers.__getitem__):
            with g.when(line.compare(">=", first) & line.compare("<", first + height if height else LINES)):
                function(g, line - first, *arguments)
            first += height
        return g.source()

    @property
    def functions(self) -> list[Callable[..., None]]:
        return [leaf for leaf in _leaves(self.sections) if callable(leaf)]

    @property
    def description(self) -> str:
        """A text that is the same in every process."""
        return repr([leaf.__qualname__ if callable(leaf) else leaf for leaf in _leaves(self)])


class Call(NamedTuple):
    program: Program
    grid: tuple[int, int]
    buffers: list[Buffer]

    @classmethod
    def of(cls, threads: int, width: int, *sections: Section) -> "Call":
        """Make a call whose grid is `width` workgroups wide. Its arguments are numbers, buffers and tuples of them."""
        numbers: dict[Buffer, int] = {}

        def parameter(buffer: Buffer) -> Parameter:
            return Parameter(numbers.setdefault(buffer, len(numbers)), buffer.constant)

        # The last section has the rest of the grid, so that one kernel serves for any height of it.
        program = Program(threads, _replaced((*sections[:-1], sections[-1]._replace(height=0)), Buffer, parameter))
        return cls(program, (width, sum(section.height for section in sections)), list(numbers))


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return replace(value)
    if not isinstance(value, tuple):
        return value
    return getattr(value, "_make", tuple)([_replaced(part, kind, replace) for part in value])


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple) and not isinstance(value, Parameter):
        yield len(value)
        for part in value:
            yield from _leaves(part)
    else:
        yield value
