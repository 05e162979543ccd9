"""The header of a GGUF file: metadata and the table of tensors.

`gguf.GGUFReader` needs ten seconds for a large vocabulary and trusts every count, hence this reader.
"""

import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.files import MAX_TENSORS, cut_short, damaged, opened, unreadable

MAX_HEADER_BYTES = 128 * 2**20
MAX_KEYS = 65_536
MAX_PARTS = 999
MAX_RANK = 4
MAX_ITEMS = 2**22  # in all arrays together
READ_AHEAD = 2**20
USUAL_ALIGNMENT = 32

# GGUF's types of value: for the numbers, their letter in `struct`.
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
PROJECTOR_KEYS = ("clip.vision.projector_type", "clip.projector_type")  # the first, in an mmproj file that also hears
PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_length_at = struct.Struct("<Q").unpack_from


@dataclass(frozen=True)
class _Array:
    kind: int
    count: int
    data: bytes

    def decode(self) -> list[Any]:
        data = self.data
        if self.kind != STRING:
            return list(struct.unpack(f"<{self.count}{NUMBERS[self.kind]}", data))
        strings, end = [], 0
        for _ in range(self.count):
            start = end + 8
            end = start + _length_at(data, end)[0]
            strings.append(data[start:end].decode(errors="replace"))
        return strings


class Metadata(Mapping[str, Any]):
    """Numbers, booleans, strings and lists of them. A list is decoded each time that it is asked for."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return value.decode() if isinstance(value, _Array) else value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True)
class TensorEntry:
    """What a header claims of one tensor."""

    name: str
    shape: tuple[int, ...]  # outermost first, as in NumPy
    kind: int  # GGML's number for the type
    offset: int  # from the start of the file
    raw: bool = False  # bytes that only make sense together with another tensor


@dataclass(frozen=True)
class Header:
    metadata: Metadata
    entries: tuple[TensorEntry, ...]


class Sliceable(Protocol):
    """The bytes of a file, on the disk or on its way."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


class _Parser:
    def __init__(self, file: Sliceable, path: Path) -> None:
        self.file, self.path = file, path
        self.data = bytearray()  # as much of the file's start as was needed so far
        self.position = self.items = 0

    def header(self) -> Header:
        if self.file[:4] != b"GGUF":
            raise LlmchatError(f"{self.path} is not a GGUF file. Give a .gguf file, or a folder with safetensors.")
        _, version, tensors, keys = self.numbers("4sIQQ")
        if version not in (2, 3):
            kind = "a big-endian GGUF file" if version in (2 << 24, 3 << 24) else f"in GGUF version {version}"
            raise LlmchatError(f"{self.path} is {kind}. Get a little-endian file of version 2 or 3.")
        self.limit(tensors, MAX_TENSORS, "tensors")
        self.limit(keys, MAX_KEYS, "metadata keys")
        values = {self.string(): self.value() for _ in range(keys)}
        table = [TensorEntry(self.string(), self.shape(), *self.numbers("IQ")) for _ in range(tensors)]
        if len(values) < keys:
            raise damaged(self.path, "a metadata key appears twice")
        alignment = values.get("general.alignment", USUAL_ALIGNMENT)
        if type(alignment) is not int or alignment < 1:
            raise damaged(self.path, "general.alignment is not a positive whole number")
        start = self.position + -self.position % alignment
        return Header(Metadata(values), tuple(replace(entry, offset=start + entry.offset) for entry in table))

    def limit(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise damaged(self.path, f"it declares {count:,} {what}, and the limit is {most:,}")

    def read_to(self, end: int) -> None:
        if end <= len(self.file):
            self.limit(end, MAX_HEADER_BYTES, "bytes of metadata")
            self.data += self.file[len(self.data) : min(end + READ_AHEAD, MAX_HEADER_BYTES)]
        if end > len(self.data):
            raise cut_short(self.path)

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            self.read_to(self.position)
        return bytes(self.data[start : self.position])

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def string(self) -> str:
        return self.take(*self.numbers("Q")).decode(errors="replace")

    def shape(self) -> tuple[int, ...]:
        (rank,) = self.numbers("I")
        self.limit(rank, MAX_RANK, "dimensions in a tensor")
        return self.numbers(f"{rank}Q")[::-1]

    def value(self) -> Any:
        (kind,) = self.numbers("I")
        if kind == ARRAY:
            return self.array()
        return self.string() if kind == STRING else self.numbers(self.layout(kind))[0]

    def layout(self, kind: int) -> str:
        if kind not in NUMBERS:
            raise damaged(self.path, "its arrays are nested" if kind == ARRAY else f"{kind} is not a metadata type")
        return NUMBERS[kind]

    def array(self) -> _Array:
        kind, count = self.numbers("IQ")
        self.items += count
        self.limit(self.items, MAX_ITEMS, "array items")
        if kind != STRING:
            return _Array(kind, count, self.take(count * struct.calcsize("<" + self.layout(kind))))
        data, end = self.data, self.position
        for _ in range(count):  # most of the reading time, so the bounds are left to `struct`
            try:
                end += 8 + _length_at(data, end)[0]
            except (struct.error, OverflowError):
                self.read_to(end + 8)
                end += 8 + _length_at(data, end)[0]
        return _Array(kind, count, self.take(end - self.position))


def parse_header(file: Sliceable, path: Path) -> Header:
    return _Parser(file, path).header()


@lru_cache(maxsize=2)  # the tokenizer, the network and the sampling defaults all ask for the given part and the first
def _parse(path: Path, version: tuple[int, ...]) -> Header:
    with opened(path) as data:
        return parse_header(data, path)


def read_header(path: Path) -> Header:
    try:
        stat = path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    return _parse(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _leading_text(start: bytes, key: str) -> str | None:
    """Find the short text under a key in the first bytes of a file."""
    entry = struct.pack("<Q", len(key)) + key.encode() + struct.pack("<I", STRING)
    match = re.match(rb"(?s)GGUF.*?" + re.escape(entry) + rb"(.)\0{7}(.*)", start)
    return match[2][: ord(match[1])].decode(errors="replace") if match and len(match[2]) >= ord(match[1]) else None


def leading_projector(start: bytes) -> str | None:
    """Find the kind of a vision encoder in its file's first bytes."""
    return next(filter(None, (_leading_text(start, key) for key in PROJECTOR_KEYS)), None)


def part_names(name: str) -> list[str]:
    """Return the names of all the files of a split model, given any one of them."""
    match = PART.fullmatch(name)
    if not match or not 1 <= int(match[2]) <= int(match[3]) <= MAX_PARTS:
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}.gguf" for number in range(1, int(match[3]) + 1)]


def parts(path: Path) -> list[Path]:
    """Return the files of the model that `path` belongs to. The first has the metadata."""
    count = read_header(path).metadata.get("split.count", 0)
    if count in (0, 1):
        return [path]
    if isinstance(count, int) and count > MAX_PARTS:
        raise damaged(path, f"it claims to be in {count:,} parts, and the limit is {MAX_PARTS}")
    found = [path.with_name(name) for name in part_names(path.name)]
    if len(found) != count:
        raise LlmchatError(
            f"{path} is one part of a split model. Keep all parts in one folder, named like NAME-00001-of-00003.gguf."
        )
    for part in found:
        if not os.path.exists(part):
            raise LlmchatError(f"{part} is missing: the model has {count} parts. Download it into the same folder.")
    return found


def read_metadata(path: Path) -> Mapping[str, Any]:
    """Read a model's metadata, given any of its parts. The types of the values are unchecked."""
    return read_header(parts(path)[0]).metadata
