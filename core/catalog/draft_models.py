"""The models on this machine that are small enough to draft for a larger one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from llmchat.core.catalog.stores import FoundModel, find_models
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import weights_per_token
from llmchat.core.weights.load import read_checkpoint, size_on_disk
from llmchat.core.weights.spec import PADDING, Network

LARGEST_SHARE = 1 / 4  # of the weights that the model reads for a token; a larger draft model costs more than it saves


def draft_models(path: Path, network: Network) -> Iterator[FoundModel]:
    """Yield the models that may share the vocabulary, the smallest first. The caller compares tokenizers.

    A header is read only when its turn comes, and only if the file is smaller than the model's.
    """
    most_bytes, most_weights = size_on_disk(path), weights_per_token(network) * LARGEST_SHARE
    sizes = {}
    for model in find_models():
        with suppress(LlmchatError):
            sizes[model] = size_on_disk(model.path)
    for model in sorted(sizes, key=sizes.__getitem__):
        if sizes[model] >= most_bytes:
            return
        try:
            small = assemble(read_checkpoint(model.path), context=None)
        except LlmchatError:
            continue
        if abs(small.output.rows - network.output.rows) <= PADDING and weights_per_token(small) <= most_weights:
            yield model
