"""From a GGUF file or a Hugging Face folder to the text encoder that the engine runs."""

from dataclasses import replace
from pathlib import Path

from gguf import GGMLQuantizationType, PoolingType

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Report, ignore
from llmchat.core.weights.architectures import BERTS
from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.convert import BLOCK, FLOATS, KERNEL_TYPES, converted, matrices
from llmchat.core.weights.encoder.bert import assemble_bert, read_bert_folder, read_bert_gguf
from llmchat.core.weights.encoder.decoders import DECODERS, assemble_decoder
from llmchat.core.weights.encoder.modules import with_modules
from llmchat.core.weights.encoder.spec import Pooling, TextEncoder
from llmchat.core.weights.files import damaged, digest, unsupported
from llmchat.core.weights.from_gguf import gguf_embeds, read_gguf
from llmchat.core.weights.from_safetensors import folder_embeds, read_config, read_safetensors
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.quant_cache import with_copies

COPY = "encoder"  # what the cache calls the converted matrices
_POOLINGS: dict[int, Pooling] = {PoolingType.CLS: "first", PoolingType.MEAN: "mean", PoolingType.LAST: "last"}


def is_encoder(path: Path) -> bool:
    """Return whether the model's files say that it embeds or reranks, rather than writes."""
    return folder_embeds(read_config(path)) if path.is_dir() else gguf_embeds(read_metadata(path))


class StoredEncoder:
    """An encoder whose sizes have been checked. Its matrices are still on the disk."""

    def __init__(self, path: Path) -> None:
        self._checkpoint, self.net = _from_folder(path) if path.is_dir() else _from_gguf(path)
        _check_sizes(self.net, path)
        settings = (
            self.net.pooling,
            self.net.max_tokens,
            self.net.document_prefix,
            self.net.lower_case,
            len(self.net.head),
        )
        self.version = digest(self._checkpoint.version, settings)  # changes with anything that changes a vector

    def runnable(self, *, quantised: bool = True, report: Report = ignore) -> TextEncoder:
        """Return it with a kernel for each matrix. If `quantised`, floats become Q8_0, also those of a GGUF file."""
        new = {
            matrix: converted(matrix, GGMLQuantizationType.Q8_0)
            for matrix in matrices(self.net.layers)
            if matrix.kind.name not in KERNEL_TYPES or (quantised and matrix.kind.name in FLOATS)
        }
        return replace(self.net, layers=with_copies(self.net.layers, new, self._checkpoint, COPY, report))


def check_encoder_family(name: object, path: Path | str) -> None:
    if name not in (*BERTS, *DECODERS):
        families = "BERT, RoBERTa, XLM-RoBERTa, nomic-bert, Qwen, Llama, Mistral and Gemma 3"
        problem = f"{path} has the architecture {str(name)[:80]!r}, and llmchat embeds with {families}."
        raise LlmchatError(f"{problem} Choose another model, such as granite-embedding.")


def _from_folder(folder: Path) -> tuple[Checkpoint, TextEncoder]:
    config = read_config(folder)
    check_encoder_family(config.get("model_type"), folder)
    if config.get("model_type") in BERTS:
        checkpoint = read_bert_folder(folder, config)
        return checkpoint, with_modules(assemble_bert(checkpoint), folder)
    checkpoint = read_safetensors(folder, embedding=True)
    two_way = config.get("use_bidirectional_attention") is True or config.get("is_causal") is False
    return checkpoint, with_modules(assemble_decoder(checkpoint, two_way=two_way), folder)


def _from_gguf(path: Path) -> tuple[Checkpoint, TextEncoder]:
    metadata = read_metadata(path)
    check_encoder_family(name := metadata.get("general.architecture"), path)
    if name in BERTS:
        checkpoint = read_bert_gguf(path, metadata)
        encoder = assemble_bert(checkpoint)
    else:
        checkpoint = read_gguf(path, embedding=True)
        # ollama's EmbeddingGemma is called gemma3, and neither its file nor llama.cpp's says that it looks ahead.
        two_way = str(name).startswith("gemma") or metadata.get(f"{name}.attention.causal") is False
        encoder = assemble_decoder(checkpoint, two_way=two_way)
    if encoder.is_reranker:
        return checkpoint, encoder
    if not isinstance(pooling := metadata.get(f"{name}.pooling_type"), int) or pooling == PoolingType.NONE:
        raise LlmchatError(f"{path} names no pooling, so it is not an embedding model. Try granite-embedding.")
    if pooling not in _POOLINGS:
        raise unsupported(path, "reranking with a language model")
    return checkpoint, replace(encoder, pooling=_POOLINGS[pooling])


def _check_sizes(net: TextEncoder, path: Path) -> None:
    """Raise unless the kernels can work on these sizes, and each layer of the head fits the one before."""
    if any(matrix.columns % BLOCK for matrix in matrices(net.layers)):
        raise unsupported(path, f"a width that is not a multiple of {BLOCK}")
    if any(layer.attention.head_size % 8 for layer in net.layers):
        raise unsupported(path, "a head size that is not a multiple of 8")
    width = net.embedding.columns
    for dense in net.head:
        if dense.weight.shape[1] != width:
            raise damaged(path, f"a dense layer takes {dense.weight.shape[1]} numbers, but is given {width}")
        width = len(dense.weight)
