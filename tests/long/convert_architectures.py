"""Convert the small models with llama.cpp's own converter, and compare our logits for those files with transformers'.

    python -m tests.long.convert_architectures LLAMA_CPP_CHECKOUT     needs torch and transformers

The usual tests write their GGUF files themselves, so only this checks the names, keys and arrangement of real ones.

The largest difference is 0.011, on logits that spread about 1.5.
"""

import json
import logging
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, sys.argv[1])
sys.path.insert(0, str(Path(sys.argv[1], "gguf-py")))  # the converter needs its own version of `gguf`

import gguf
import numpy as np
from conversion import get_model_class
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from llmchat.core.weights import mtp
from llmchat.core.weights.load import load_network
from tests.decode.speculative.test_mtp_head import as_folder
from tests.reference import reference_logits, times
from tests.tiny_models import write_folder
from tests.weights.cases import CASES
from tests.weights.test_architectures import TOLERANCE, error
from tests.weights.test_dialects import write_mxfp4

WHOLE_MODELS = {"gemma4_unified_text": "Gemma4UnifiedForConditionalGeneration"}  # the converter knows only these


def convert(folder, *, fuse_qkv=False, with_block=False):
    config = json.loads((folder / "config.json").read_text())
    name = WHOLE_MODELS.get(config["model_type"]) or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config["model_type"]]
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [name]}))
    tokenizer = {"model": {"vocab": dict.fromkeys(range(config["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))  # only its size is used
    kind = get_model_class(name)
    kind.no_mtp = not with_block
    converter = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", fuse_qkv=fuse_qkv)
    converter.set_vocab = getattr(converter, "impl", converter).set_vocab = lambda: None
    converter.write()
    return folder / "model.gguf"


def differences(scratch):
    for name, (config, _) in CASES.items():
        for fuse_qkv in (False, True):
            lost = {"window": config["sliding_window"]} if name == "mistral" else {}  # the converter leaves it out
            path = convert(write_folder(scratch / f"{name} {fuse_qkv}", config), fuse_qkv=fuse_qkv)
            yield f"{name}, fused" if fuse_qkv else name, error(name, path, partial(replace, **lost))

    # transformers runs neither of these here, so our reading of the folder is compared with that of its conversion.
    write_mxfp4(folder := scratch / "mxfp4")
    both = (reference_logits(load_network(path, quant="none"), [1, 2, 3]) for path in (folder, convert(folder)))
    yield "gpt-oss in MXFP4", np.abs(np.subtract(*both)).max()
    as_folder(folder := scratch / "prediction", "qwen3.5")
    both = (predicted(path) for path in (folder, convert(folder, with_block=True)))
    yield "the prediction block", np.abs(np.subtract(*both)).max()


def predicted(path):
    with patch.object(mtp, "applied_quant", return_value="none"):
        block = mtp.mtp_block(path, load_network(path, quant="none"))
    projected = times(block.input(7, np.arange(128, dtype=np.float32)), block.network.input_projection)
    return np.append(projected, reference_logits(block.network, [1, 2, 3]))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name, difference in differences(Path(scratch)):
            print(f"{name:24} {difference:.4f}", "" if difference < TOLERANCE else "differs")
