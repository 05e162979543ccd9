"""What the fuzzers and the mutation tests ask of any model file: it runs, or is refused in one line."""

import warnings
from contextlib import closing
from functools import partial

import numpy as np

from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.load import generation_defaults, load_network
from llmchat.core.weights.mtp import mtp_block
from tests.tiny_models import MODELS
from tests.weights.families import FAMILIES

SMALLEST = {"vocab_size": 8, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
SEEDS = {name: config | SMALLEST for name, config in MODELS.items() if name not in ("llama2", "llama3")}
SEEDS["phi4-mini"] |= {"num_attention_heads": 2}
SEEDS["gemma3"] |= {"num_hidden_layers": 2, "sliding_window_pattern": 2}
for name, config in FAMILIES.items():  # their layers differ, so they keep them all
    narrow = {key: 32 for key in ("moe_intermediate_size", "shared_intermediate_size", "head_dim") if key in config}
    SEEDS[name] |= narrow | {"num_hidden_layers": config["num_hidden_layers"], "intermediate_size": 32}
SEEDS["gemma4-e2b"] |= {"vocab_size_per_layer_input": 8}
del SEEDS["gemma4-unified"]


def draft(block):
    state = np.ones(block.network.embedding.columns, np.float32)
    with closing(Engine(block.network, context=64, threads=1)) as engine:
        engine.run([Span(engine.sequence(), [Embedded("0", partial(block.input, 0, state))])])


def probe(path):
    """Whether it ran."""
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    with warnings.catch_warnings(action="error"):
        try:
            network = load_network(path, quant="none")
            generation_defaults(path)
            assert sum(matrix.rows * matrix.columns for matrix in matrices(network)) <= 8 * size
            with closing(Engine(network, context=network.context, threads=1)) as engine:
                assert np.isfinite(engine.run([Span(engine.sequence(), [0, network.output.rows - 1, 0])])).all()
            if block := mtp_block(path, network):
                draft(block)
        except LlmchatError as error:
            assert "\n" not in str(error) and len(str(error)) < 2000
            return False
    return True
