"""What clients are told of a model. It is read from the files' headers, so that no model has to load for it."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path

from llmchat.core.catalog.listing import describe
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.errors import LlmchatError
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.prompt_format import PromptFormat
from llmchat.core.formats.raw import infill_prompt
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.encoder.load import StoredEncoder, is_encoder
from llmchat.core.weights.from_safetensors import read_config
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import read_checkpoint, size_on_disk
from llmchat.core.weights.vision.find import find_vision

ARCHITECTURE = "general.architecture"
EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    context: int
    vision: bool = False
    embeds: bool = False  # or reranks, and so writes no text
    format: str = "gguf"  # or "safetensors"
    family: str = "llama"
    parameters: int = 0
    width: int = 0  # of an embedding
    quantization: str = ""
    size: int = 0  # bytes on the disk
    memory: int = 0  # bytes that running it takes
    modified: datetime = EPOCH

    @property
    def digest(self) -> str:
        """A stand-in for the hash of its files, which changes whenever they do."""
        return hashlib.sha256(f"{self.name} {self.size} {self.modified}".encode()).hexdigest()


def read_info(found: FoundModel) -> ModelInfo | None:
    """Describe a model, or return None if it cannot run."""
    with suppress(LlmchatError, OSError):
        return _read_info(found, os.path.getmtime(found.path))
    return None


@cache
def _read_info(found: FoundModel, modified: float) -> ModelInfo:
    path, size = found.path, size_on_disk(found.path)
    info = ModelInfo(
        found.name,
        context=0,
        format="safetensors" if path.is_dir() else "gguf",
        family=str(read_config(path).get("model_type") if path.is_dir() else read_metadata(path).get(ARCHITECTURE)),
        size=size,
        memory=size,
        modified=datetime.fromtimestamp(modified, UTC),
    )
    if is_encoder(path):
        encoder = StoredEncoder(path).net
        weights = [encoder.embedding, *matrices(encoder.layers)]
        info = replace(info, embeds=True, context=encoder.max_tokens, width=encoder.dimensions)
        info = replace(info, quantization=weights[-1].kind.name)
    else:
        offer, network = describe(found, found.name), assemble(read_checkpoint(path), context=None)
        weights, width = list(matrices(network)), network.embedding.columns
        vision = find_vision(path, width, modelfile(found.name, path).projector) is not None
        info = replace(info, name=offer.name, context=network.context, vision=vision, width=width)
        info = replace(info, quantization=offer.type, memory=offer.memory)
    return replace(info, parameters=sum(matrix.rows * matrix.columns for matrix in weights))


def text_capabilities(tokenizer: Tokenizer, chat_format: Callable[[], PromptFormat]) -> list[str]:
    """Return what a model can do with text, in ollama's words. A format without tool calls is taught ours."""
    found = ["completion"]
    with suppress(LlmchatError):  # a base model has no chat format
        found += ["tools", "thinking"] if chat_format().own_thought(tokenizer) else ["tools"]
    with suppress(LlmchatError):
        infill_prompt("", "", tokenizer)
        found.append("insert")
    return found


@lru_cache(maxsize=256)
def capabilities_of_file(path: Path, modified: datetime) -> list[str]:
    """Return what a model that is not loaded can do with text. That takes its tokenizer, so the answer is cached."""
    tokenizer = load_tokenizer(path)
    return text_capabilities(tokenizer, lambda: choose_format(tokenizer))
