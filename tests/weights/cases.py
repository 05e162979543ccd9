"""The inputs of the comparison with transformers, shared by the test and by the script that records the answers."""

import numpy as np

from tests.tiny_models import MODELS

# name -> the model, and how many tokens it reads. Windows are 24 wide; LongRoPE changes its factors past 256.
CASES = {name: (config, 60) for name, config in MODELS.items()} | {
    "llama3.2": (MODELS["llama3.2"], 9001),
    "qwen3-yarn": (MODELS["qwen3-yarn"], 700),
    "phi4-mini-long": (MODELS["phi4-mini"], 300),
}
ROWS = 3  # the last positions, whose logits are compared


def tokens(name):
    config, length = CASES[name]
    return np.random.RandomState(1).randint(0, config["vocab_size"], length, np.int32).tolist()


def sample(logits):
    """Of each row, 48 logits from all over the vocabulary."""
    return logits[-ROWS:, np.linspace(0, logits.shape[1] - 1, 48).astype(int)]
