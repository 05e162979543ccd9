"""Writing files that only their owner can read, and that are whole or absent."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, as NAME.*.part, and move that into place if all went well."""
    handle, part = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name[:50]}.", suffix=".part")
    try:
        with open(handle, "wb") as file:
            yield file
        os.replace(part, path)
    finally:
        Path(part).unlink(missing_ok=True)
