"""Embedding models that were made from language models, such as Qwen3-Embedding and EmbeddingGemma."""

from dataclasses import replace

from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.encoder.spec import Dense, EncoderLayer, TextEncoder
from llmchat.core.weights.files import unsupported
from llmchat.core.weights.spec import Attention, FeedForward

DECODERS = ("qwen3", "qwen2", "llama", "mistral", "gemma3", "gemma-embedding")
_HEAD = ("dense_2.weight", "dense_3.weight", "dense.0.weight", "dense.1.weight")  # llama.cpp's names, then ollama's


def assemble_decoder(checkpoint: Checkpoint, *, two_way: bool) -> TextEncoder:
    """Take the layers of the language model, which needs no output matrix here."""
    tensors = dict(checkpoint.tensors)
    head = [tensors.pop(name) for name in _HEAD if name in tensors]
    config = checkpoint.config.updated({"tie_word_embeddings": True, "use_bidirectional_attention": None})
    net = assemble(replace(checkpoint, config=config, tensors=tensors), context=None)
    layers = []
    for layer in net.layers:
        if not isinstance(layer.mixer, Attention) or not isinstance(layer.ffn, FeedForward):
            raise unsupported(checkpoint.path, "experts in an embedding model")
        # A two-way model states the window's whole width, half of which lies on either side of a token.
        window = layer.mixer.window // 2 + 1 if two_way and layer.mixer.window else layer.mixer.window
        norms = (layer.mixer_norm, layer.ffn_norm, layer.post_mixer_norm, layer.post_ffn_norm)
        layers.append(EncoderLayer(replace(layer.mixer, two_way=two_way, window=window), layer.ffn, *norms))
    return TextEncoder(
        embedding=net.embedding,
        layers=tuple(layers),
        activation=net.activation,
        max_tokens=net.context,
        embedding_scale=net.embedding_scale,
        output_norm=net.output_norm,
        head=tuple(Dense(matrix.floats(0, matrix.rows)) for matrix in head),
    )
