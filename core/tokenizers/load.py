"""Opening a tokenizer: a model folder, or any file that holds one, told apart by its content."""

import codecs
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import decode
from llmchat.core.tokenizers import from_vendor
from llmchat.core.tokenizers.from_folder import TOKENIZER_NAMES, add_folder_settings, folder_chat_settings
from llmchat.core.tokenizers.from_gguf import gguf_chat_settings, read_gguf
from llmchat.core.tokenizers.from_json import Json, read_tokenizer_json
from llmchat.core.tokenizers.from_sentencepiece import is_sentencepiece, read_sentencepiece
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import DamagedError, UnsupportedError, Vocabulary
from llmchat.core.weights.files import damaged, opened, parse_object
from llmchat.core.weights.gguf_file import read_metadata

MAX_FILE_BYTES = 64 * 2**20  # Gemma 3's tokenizer.json has 32 MiB
_JSON_START = re.compile(rb"\s*\{[^\0]")  # a tokenizer.bin may start with that byte too, but as a small number


def load_tokenizer(path: Path, *, model: Path | None = None) -> Tokenizer:
    """Load a tokenizer. If it replaces that of `model`, the model still gives the chat template and the end tokens."""
    if path.is_dir():
        found = next((path / name for name in TOKENIZER_NAMES if (path / name).exists()), None)
        if found is None:
            raise LlmchatError(
                f"{path} has no tokenizer.json or tokenizer.model. Add one, or name a ", OptionName("tokenizer"), "."
            )
        path = found
    with _explained(path):
        vocabulary = _read(path)
        if model is not None:
            template, ends = chat_settings(model)
            vocabulary.chat_template = template or vocabulary.chat_template
            vocabulary.end_ids |= {token for token in ends if 0 <= token < len(vocabulary.tokens)}
        return Tokenizer(vocabulary)


def check_gguf_tokenizer(metadata: Mapping[str, Any], path: Path) -> None:
    """Raise unless llmchat can run the tokenizer that a GGUF header describes."""
    with _explained(path):
        read_gguf(metadata)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise damaged(path, str(error)) from None
    except UnicodeEncodeError:
        raise damaged(path, "a token is not valid Unicode") from None
    except UnsupportedError as error:
        raise LlmchatError(
            f"The tokenizer in {path} needs {error}, which llmchat lacks. Name another ",
            OptionName("tokenizer"),
            ", or use a ",
            OptionName("server"),
            ".",
        ) from None


def _read(path: Path) -> Vocabulary:
    with opened(path) as file:
        if file[:4] == b"GGUF":
            return read_gguf(read_metadata(path))
        if len(file) > MAX_FILE_BYTES:
            raise LlmchatError(
                f"{path} is not a GGUF file, and is past the {MAX_FILE_BYTES >> 20} MiB limit for a tokenizer file. "
                "Give a .gguf file or a model folder."
            )
        data = file[:]
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = decode(data, str(path)).encode()
    document = parse_object(data, path) if _JSON_START.match(data) else None
    is_tokenizer_json = document is not None and "model" in document
    vocabulary = _from_bytes(data, path) if document is None else _from_document(document, path)
    if path.name in TOKENIZER_NAMES:
        add_folder_settings(vocabulary, path.parent, is_json=is_tokenizer_json)
    return vocabulary


def _from_document(document: Json, path: Path) -> Vocabulary:
    if "model" in document:
        return read_tokenizer_json(document)
    if "config" in document and "vocab" in document:
        return from_vendor.read_tekken(document)
    raise LlmchatError(f"{path} is JSON, but not a tokenizer. Give the model's tokenizer.json.")


def _from_bytes(data: bytes, path: Path) -> Vocabulary:
    if is_sentencepiece(data):
        return read_sentencepiece(data)
    if from_vendor.is_bin(data):
        return from_vendor.read_bin(data)
    if from_vendor.is_tiktoken(data):
        return from_vendor.read_tiktoken(data)
    raise LlmchatError(
        f"{path} is not a GGUF file or a tokenizer. Give a .gguf file, a model folder, "
        "a tokenizer.json, tokenizer.model or tokenizer.bin."
    )


def chat_settings(model: Path) -> tuple[str | None, set[int]]:
    """Return a model's chat template and the ids that end a reply, without loading its vocabulary."""
    with _explained(model):
        return folder_chat_settings(model) if model.is_dir() else gguf_chat_settings(read_metadata(model))
