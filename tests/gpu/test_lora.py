"""A LoRA adapter on a card, in a model with matrices of only a few rows: a delta net's gates, and a router."""

from contextlib import closing

import numpy as np

from llmchat.core.engine.engine import Engine
from llmchat.core.weights.load import load_network
from tests.engine.networks import read
from tests.tiny_models import MODELS, write_folder
from tests.weights.test_lora import merged, write_peft


def test_a_model_with_an_adapter_equals_the_merged_model(gpu, tmp_path):
    config, tokens = MODELS["qwen3.5-moe"], [5, 1, 7, 3]
    base, adapter = write_folder(tmp_path / "base", config, dtype="F32"), write_peft(tmp_path / "adapter", config)
    found = read(
        Engine(load_network(base, quant="none", adapters=[(adapter, 1.0)]), context=8, device=gpu), tokens, rows=4
    )
    whole = load_network(write_folder(tmp_path / "merged", config, tensors=merged(config), dtype="F32"), quant="none")
    with closing(Engine(whole, context=8, threads=1)) as cpu:
        np.testing.assert_allclose(found, read(cpu, tokens, rows=4), atol=0.02)
