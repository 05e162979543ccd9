"""Opening model files, and saying what is wrong with one that is not what it should be."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.nesting import is_deeper_than

MAX_TENSORS = 65_536
MAX_JSON_BYTES = 16 * 2**20
MAX_JSON_DEPTH = 32
UNITS = {"GB": 10**9, "MB": 10**6, "kB": 10**3}
ELSEWHERE = ("Choose another model, or use ", OptionName("server"), ".")
# Such weights have the usual names and shapes, but give nonsense unless each product's input is rotated to match.
ROTATED = "a Hadamard rotation of its activations"

SNIFFED = 256  # bytes
IMPOSTORS = {  # how a file starts, in lower case -> what it is, and the fix
    (b"version https://git-lfs",): "a Git LFS pointer, not the model. Run `git lfs pull` in its folder",
    (b"<!doctype", b"<html", b"<?xml"): "a saved web page, not the model. Use the page's download link",
    (b"lmgg", b"fmgg", b"tjgg", b"algg"): "in the old GGML format. Get a GGUF version of the model",
    (b"pk\x03\x04",): "a zip archive or a PyTorch checkpoint. Get a GGUF or safetensors version of the model",
    (bytes(SNIFFED),): "blank, like a download that is still under way. Let it finish, or download it again",
}


class DamagedFileError(LlmchatError):
    """A fault that downloading the file again would mend."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} is {problem}. Download it again.")


def size_text(size: int) -> str:
    """Format a size, such as 1.5 GB or 271 MB."""
    name = next((name for name, unit in UNITS.items() if size >= unit), "kB")
    amount = size / UNITS[name]
    return f"{amount:.1f} {name}" if amount < 100 else f"{amount:.0f} {name}"


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def damaged(path: Path, cause: str) -> LlmchatError:
    return DamagedFileError(path, f"damaged: {cause}")


def cut_short(path: Path) -> LlmchatError:
    return DamagedFileError(path, "incomplete or damaged: it ends too early")


def unsupported(path: Path | str, what: str) -> LlmchatError:
    return LlmchatError(f"{path} needs {what}, which llmchat lacks. ", *ELSEWHERE)


def only_embeds(path: Path | str) -> LlmchatError:
    return LlmchatError(f"{path} is an embedding model, which cannot write text. Choose another model.")


def unreadable(path: Path, error: OSError) -> LlmchatError:
    return LlmchatError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


class FileBytes:
    """Slices of a file, read on demand. A memory map would kill the process if the file shrank meanwhile."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(0, stop - start))


@contextmanager
def opened(path: Path) -> Iterator[FileBytes]:
    """Open a model file to read its header. Files that are commonly mistaken for a model are refused by name."""
    try:
        if not path.stat().st_size:  # pipes and devices too, which opening could wait on
            raise DamagedFileError(path, "empty")
        with path.open("rb") as file:
            data = FileBytes(file)
            start = data[:SNIFFED].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
            for starts, problem in IMPOSTORS.items():
                if start.startswith(starts):
                    raise LlmchatError(f"{path} is {problem}.")
            yield data
    except OSError as error:
        raise unreadable(path, error) from None


def parse_object(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise damaged(path, "it does not hold a JSON object")
    return value


def read_object(path: Path) -> dict[str, Any]:
    """Read one of the JSON files that describe a model."""
    with opened(path) as data:
        if len(data) > MAX_JSON_BYTES:
            raise damaged(path, f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
        document = parse_object(data[:], path)
    if is_deeper_than(document, MAX_JSON_DEPTH):
        raise damaged(path, f"it is nested more than {MAX_JSON_DEPTH} deep")
    return document


def read_optional(path: Path) -> dict[str, Any]:
    """Read a JSON file that a model need not have. One that is absent counts as empty."""
    return read_object(path) if os.path.isfile(path) else {}
