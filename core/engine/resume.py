"""KV caches as files: those of recent conversations, for instant resume, and those of the server's prompt cache.

A file is a header (the engine's fingerprint, the token ids, and a checksum of both), the engine's state, and a
checksum of that state.
"""

import os
import shutil
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import xxhash

from llmchat.core.engine.prefix import shared_start
from llmchat.core.errors import BusyError
from llmchat.core.system.files import make_private_folder, replacing
from llmchat.core.system.folders import data_folder

if TYPE_CHECKING:  # the store imports this file, and must not wait for numpy
    from llmchat.core.engine.engine import Engine
    from llmchat.core.engine.sequences import TokenSequence

MIN_TOKENS = 64  # fewer are read again about as fast
ABANDONED = 3600  # seconds after which nobody is still writing a part file

_MAGIC = b"llmchat kv 2\n"
_HEAD = struct.Struct(f"<{len(_MAGIC)}s16sI")  # magic, hash of the fingerprint, number of tokens
_CHECKSUM_BYTES, _ID_BYTES = 8, 4


class Snapshots:
    """The resume files, for the engine's thread. A file's failure is never raised: the prompt is just read again."""

    def __init__(self, cap_gb: float, folder: str = "resume") -> None:
        self._folder = data_folder() / folder
        self._cap = int(cap_gb * 1e9)

    def save(self, name: int | str, engine: "Engine", tokens: Sequence[int]) -> bool:
        """Write as many of the tokens as the engine has cached. A conversation's id is the name of its file."""
        with closing(engine.sequence()) as sequence:
            _reuse_cache(sequence, tokens)
            return self._save(self._folder / f"{name}.kv", engine, sequence)

    def _save(self, path: Path, engine: "Engine", sequence: "TokenSequence") -> bool:
        tokens = sequence.tokens
        with suppress(OSError), open(path, "rb") as file:
            if shared_start(_read_head(file, engine), tokens) == len(tokens):
                return True  # the file has all of them already
        head = _HEAD.pack(_MAGIC, _key(engine), len(tokens)) + struct.pack(f"<{len(tokens)}I", *tokens)
        size = len(head) + engine.state_size(sequence) + 2 * _CHECKSUM_BYTES
        try:
            if len(tokens) < MIN_TOKENS or size > self._cap:
                self._make_room(0, None)  # the cap may have been lowered
                return False
            make_private_folder(self._folder.parent)
            make_private_folder(self._folder)
            self._make_room(size, path)
            if size > shutil.disk_usage(self._folder).free // 2:  # the conversations need the room more
                return False
            with replacing(path) as out:
                out.write(head + xxhash.xxh3_64_digest(head))
                hashing = _HashingFile(out)
                engine.save_state(sequence, cast(BinaryIO, hashing))
                out.write(hashing.hash.digest())
        except OSError:
            return False
        return True

    def restore(self, name: int | str, engine: "Engine", prompt: Sequence[int], gain: int = 1) -> bool:
        """Put the file in the engine's cache, if that then has at least `gain` more of the prompt's tokens."""
        path = self._folder / f"{name}.kv"
        try:
            with open(path, "rb") as file:
                tokens = _read_head(file, engine)
                with closing(engine.sequence()) as sequence:
                    cached = _reuse_cache(sequence, prompt)
                if len(tokens) > engine.context or shared_start(tokens, prompt) < cached + gain:
                    return False
                whole = _load(file, engine, tokens)
            if whole:
                os.utime(path)
            else:
                path.unlink()
        except (OSError, BusyError):
            return False
        return whole

    def contents(self, engine: "Engine") -> dict[str, Sequence[int]]:
        """Return each file's tokens by its name. A file that is damaged or another engine's has none."""
        found = {}
        for path in self._folder.glob("*.kv"):
            with suppress(OSError), open(path, "rb") as file:
                found[path.stem] = _read_head(file, engine)
        return found

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / f"{name}.kv").unlink()

    def _make_room(self, size: int, replaced: Path | None) -> None:
        """Remove the files used longest ago, until `size` more bytes fit under the cap."""
        files = []
        for path in self._folder.glob("*.kv*"):
            with suppress(OSError):  # another instance may be doing the same
                files.append((path.stat().st_mtime, path.stat().st_size, path))
        for _, length, path in sorted(files, reverse=True):
            if path != replaced:
                size += length
            if size > self._cap:
                path.unlink(missing_ok=True)


def sweep(data: Path, exists: Callable[[int], bool]) -> None:
    """Remove the files of conversations that are gone, and what killed writers left."""
    for path in (data / "resume").glob("*.kv*"):
        with suppress(OSError, ValueError):
            abandoned = path.suffix == ".part" and path.stat().st_mtime < time.time() - ABANDONED
            if abandoned or not exists(int(path.name.partition(".")[0])):
                path.unlink()


class _HashingFile:
    """A file that hashes what passes through it, while those bytes are still in the CPU's cache."""

    def __init__(self, file: Any) -> None:
        self._file, self.hash = file, xxhash.xxh3_64()

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return int(self._file.write(data))

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        count = int(self._file.readinto(view))
        self.hash.update(view[:count])
        return count


def _reuse_cache(sequence: "TokenSequence", tokens: Sequence[int]) -> int:
    """Give the sequence as many of the tokens as are cached, and count them. `rewind` leaves one out, hence the 0."""
    return sequence.rewind([*tokens, 0])


def _load(file: BinaryIO, engine: "Engine", tokens: Sequence[int]) -> bool:
    hashing, whole = _HashingFile(file), False
    with closing(engine.sequence()) as sequence:
        sequence.reserve(len(tokens))
        try:
            with suppress(Exception):  # whatever the engine makes of a short file
                engine.load_state(sequence, cast(BinaryIO, hashing), tokens)
                whole = file.read(_CHECKSUM_BYTES + 1) == hashing.hash.digest()
        finally:
            if not whole:
                sequence.rewind([])
    return whole


def _read_head(file: BinaryIO, engine: "Engine") -> Sequence[int]:
    """Return the file's tokens, or none if it is damaged or another engine's."""
    head = file.read(_HEAD.size)
    if len(head) < _HEAD.size:
        return ()
    magic, key, count = _HEAD.unpack(head)
    if (magic, key) != (_MAGIC, _key(engine)) or _ID_BYTES * count > os.fstat(file.fileno()).st_size:
        return ()
    ids = file.read(_ID_BYTES * count)
    return struct.unpack(f"<{count}I", ids) if file.read(_CHECKSUM_BYTES) == xxhash.xxh3_64_digest(head + ids) else ()


def _key(engine: "Engine") -> bytes:
    return xxhash.xxh3_128_digest(engine.fingerprint.encode())
