"""How a forward pass names its activations, without knowing where a device keeps them."""

from typing import NamedTuple

VECTOR = 32  # floats that the kernels of any device may work on at once


def padded(size: int) -> int:
    """Round a count of floats up to whole vectors."""
    return -(-size // VECTOR) * VECTOR


class Rows(NamedTuple):
    """A row of floats for each token of a pass. All rows with the same name and stride are the same memory."""

    name: str
    width: int
    stride: int  # floats from one token's row to the next
    start: int = 0  # the first column

    @classmethod
    def named(cls, name: str, width: int) -> "Rows":
        return cls(name, width, width)

    @classmethod
    def with_padding(cls, name: str, width: int) -> "Rows":
        """Make rows of any width that kernels can still read in whole vectors."""
        return cls(name, width, padded(width))

    def columns(self, start: int, width: int) -> "Rows":
        return self._replace(start=self.start + start, width=width)
