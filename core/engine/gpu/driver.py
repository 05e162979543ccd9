"""What the GPU back end needs of a card's driver."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from llmchat.core.engine.gpu.kernels.calls import Buffer, Call
from llmchat.core.engine.gpu.kernels.target import Target
from llmchat.core.errors import LlmchatError, OptionName, OutOfMemoryError
from llmchat.core.weights.spec import Bytes


class Region(NamedTuple):
    """Some bytes of a buffer. Both numbers are multiples of 4."""

    buffer: Buffer
    start: int
    size: int


class Driver(Protocol):
    """The card does things in the order in which they are asked for. Only `read` waits for it."""

    name: str  # the card's
    identity: str  # changes with the card, the driver and its version
    language: str  # changes with anything that changes the source which `target` makes
    tensor_cores: bool
    largest_buffer: int

    def free(self) -> int:
        """Return the bytes of memory that the card has left. Any thread may ask."""

    def allocate(self, size: int, *, constant: bool = False) -> Buffer:
        """Make a buffer of zeros. Its memory goes back with the last reference to it."""

    def write(self, buffer: Buffer, start: int, data: NDArray[Any]) -> None:
        """Copy a contiguous array, which may change as soon as this returns. Several threads may write at once."""

    def copy(self, source: Region, target: Buffer, start: int) -> None: ...

    def read(self, regions: Sequence[Region]) -> list[Bytes]: ...

    def target(self, threads: int) -> Target: ...

    def compile(self, source: str) -> Any: ...

    def record(self, calls: Sequence[tuple[Call, Any]], *, long: bool) -> Callable[[], None]:
        """Return a function that starts these calls of compiled kernels. `long` ones may take a slow card seconds."""


def out_of_memory(card: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"{card} is out of memory. Close other programs, use a smaller model, or set ", OptionName("device"), " to cpu."
    )


def failure(card: str, cause: str) -> LlmchatError:
    return LlmchatError(f"{card} has failed: {cause}. Start llmchat again, or set ", OptionName("device"), " to cpu.")
