"""Instant resume: each recent conversation's key/value cache, as a file.

A file is a header (the engine's fingerprint, the token ids, and a checksum of both), the engine's state, and a
checksum of that state.
"""

import os
import shutil
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import xxhash

from llmchat.core.base.files import make_private_folder, replacing
from llmchat.core.base.folders import data_folder

MIN_TOKENS = 64  # fewer are read again about as fast
ABANDONED = 3600  # seconds after which nobody is still writing a part file

_MAGIC = b"llmchat kv 1\n"
_HEAD = struct.Struct(f"<{len(_MAGIC)}s16sI")  # magic, hash of the fingerprint, number of tokens
_SUM = 8


class Stateful(Protocol):
    """The part of an engine that snapshots use."""

    @property
    def fingerprint(self) -> str: ...
    @property
    def context(self) -> int: ...
    @property
    def tokens(self) -> Sequence[int]: ...
    @property
    def state_size(self) -> int: ...
    def rewind(self, tokens: Sequence[int]) -> int: ...
    def save_state(self, file: BinaryIO, /) -> None: ...
    def load_state(self, file: BinaryIO, tokens: Sequence[int], /) -> None: ...


class Snapshots:
    """Call it on the engine's thread. It never raises over a file: without one, the prompt is simply read again."""

    def __init__(self, cap_gb: float) -> None:
        self._folder = data_folder() / "resume"
        self._cap = int(cap_gb * 1e9)

    def save(self, conversation: int, engine: Stateful) -> bool:
        """Keep what the engine holds, which must be this conversation and no other. Never for a temporary chat."""
        path, tokens = self._folder / f"{conversation}.kv", list(engine.tokens)
        with suppress(OSError), open(path, "rb") as file:
            if _shared(_read_head(file, engine), tokens) == len(tokens):
                return True
        head = _HEAD.pack(_MAGIC, _key(engine), len(tokens)) + struct.pack(f"<{len(tokens)}I", *tokens)
        size = len(head) + engine.state_size + 2 * _SUM
        try:
            if len(tokens) < MIN_TOKENS or size > self._cap:
                self._make_room(0, None)
                return False
            make_private_folder(self._folder.parent)
            make_private_folder(self._folder)
            self._make_room(size, path)
            if size > shutil.disk_usage(self._folder).free // 2:  # the conversations need the room more
                return False
            with replacing(path) as out:
                out.write(head + xxhash.xxh3_64_digest(head))
                summed = _Summed(out)
                engine.save_state(cast(BinaryIO, summed))
                out.write(summed.hash.digest())
        except OSError:
            return False
        return True

    def restore(self, conversation: int, engine: Stateful, prompt: Sequence[int] | None = None) -> bool:
        """Load the conversation's cache, unless the engine already holds about as much of it, or of `prompt`."""
        path = self._folder / f"{conversation}.kv"
        try:
            with open(path, "rb") as file:
                tokens = _read_head(file, engine)
                wanted = tokens if prompt is None else prompt
                if len(tokens) > engine.context or _shared(tokens, wanted) <= _shared(engine.tokens, wanted):
                    return False
                whole = _load(file, engine, tokens)
            if whole:
                os.utime(path)
            else:
                path.unlink()
        except OSError:
            return False
        return whole

    def _make_room(self, size: int, replaced: Path | None) -> None:
        """Remove the files used longest ago, until `size` more bytes fit under the cap."""
        files = []
        for path in self._folder.glob("*.kv*"):
            with suppress(OSError):  # another instance may be doing the same
                files.append((path.stat().st_mtime, path.stat().st_size, path))
        for _, length, path in sorted(files, reverse=True):
            size += 0 if path == replaced else length
            if size > self._cap:
                path.unlink(missing_ok=True)


def sweep(data: Path, exists: Callable[[int], bool]) -> None:
    """Remove the files of conversations that are gone, and what killed writers left."""
    for path in (data / "resume").glob("*.kv*"):
        with suppress(OSError, ValueError):
            abandoned = path.suffix == ".part" and path.stat().st_mtime < time.time() - ABANDONED
            if abandoned or not exists(int(path.name.partition(".")[0])):
                path.unlink()


class _Summed:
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


def _load(file: BinaryIO, engine: Stateful, tokens: Sequence[int]) -> bool:
    summed, whole = _Summed(file), False
    try:
        with suppress(Exception):  # whatever the engine makes of a short file
            engine.load_state(cast(BinaryIO, summed), tokens)
            whole = file.read(_SUM + 1) == summed.hash.digest()
    finally:
        if not whole:
            engine.rewind(tokens[:1])  # one token is always left to feed, so this keeps nothing
    return whole


def _read_head(file: BinaryIO, engine: Stateful) -> Sequence[int]:
    """The file's tokens, or none if it is damaged or another engine's."""
    head = file.read(_HEAD.size)
    if len(head) < _HEAD.size:
        return ()
    magic, key, count = _HEAD.unpack(head)
    if (magic, key) != (_MAGIC, _key(engine)) or 4 * count > os.fstat(file.fileno()).st_size:
        return ()
    ids = file.read(4 * count)
    return struct.unpack(f"<{count}I", ids) if file.read(_SUM) == xxhash.xxh3_64_digest(head + ids) else ()


def _key(engine: Stateful) -> bytes:
    return xxhash.xxh3_128_digest(engine.fingerprint.encode())


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
