"""Qwen's multi-token prediction (MTP) block: one more layer, which predicts the token after next.

It takes a token with the hidden state from which the model picked it, and gives logits and a state as the model would.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.checkpoint import Tensors
from llmchat.core.weights.convert import conversions, substitute
from llmchat.core.weights.layer_kinds import FULL
from llmchat.core.weights.load import applied_quant, read_checkpoint
from llmchat.core.weights.rows import slice_rows
from llmchat.core.weights.spec import Floats, Linear, Network

# It scores only the first tokens, which are the commonest: the whole output matrix is four times the layer's size.
SCORED = 2**15


@dataclass(frozen=True)
class MtpBlock:
    network: Network  # of the one layer
    norms: Floats  # two rows: for the token's embedding, and for the state

    def input(self, token: int, state: Floats) -> Floats:
        """Return the vector that `network.input_projection` takes for a token and a hidden state."""
        with np.errstate(all="ignore"):  # damage is reported from the logits
            both = np.stack([self.network.embedding.floats(token, token + 1)[0], state])
            mean_squares = (both * both).mean(axis=1, keepdims=True) + self.network.output_norm.epsilon
            joined: Floats = (both / np.sqrt(mean_squares) * self.norms).reshape(-1)
        return joined


def mtp_block(path: Path, model: Network) -> MtpBlock | None:
    """Return the MTP block of the model that was loaded from `path`, if it has one."""
    checkpoint, width = read_checkpoint(path), model.embedding.columns
    if not checkpoint.mtp:
        return None
    tensors = Tensors(replace(checkpoint, tensors=checkpoint.mtp))
    tensors.prefix = "blk.0.nextn."
    norms = np.stack([tensors.norm_weight(name, width) for name in ("enorm.weight", "hnorm.weight")])
    projection = tensors.matrix("eh_proj.weight", width, 2 * width)
    outer = {
        "token_embd.weight": tensors.left.pop("blk.0.nextn.embed_tokens.weight", model.embedding),
        "output.weight": tensors.left.pop("blk.0.nextn.shared_head_head.weight", model.output),
        "output_norm.weight": tensors.left.pop(
            "blk.0.nextn.shared_head_norm.weight", checkpoint.tensors["output_norm.weight"]
        ),
    }
    kv_heads = checkpoint.config.get("num_key_value_heads")
    layer = {"num_hidden_layers": 1, "layer_types": [FULL]}
    if isinstance(kv_heads, list):
        layer["num_key_value_heads"] = max(kv_heads)
    network = assemble(replace(checkpoint, config=checkpoint.config.updated(layer), tensors=tensors.left | outer), None)
    output = slice_rows(network.output, 0, min(SCORED, network.output.rows))
    network = replace(network, output=output, input_projection=Linear(projection))
    return MtpBlock(substitute(network, conversions(network, applied_quant(path))), norms)
