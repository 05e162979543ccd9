"""Convert the small models with llama.cpp's own converter, and compare our logits for those files with transformers'.

    python -m tests.long.convert_architectures LLAMA_CPP_CHECKOUT     needs torch and transformers

The usual tests write their GGUF files themselves, so only this checks the names, keys and arrangement of real ones.
"""

import json
import logging
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, sys.argv[1])
sys.path.insert(0, str(Path(sys.argv[1], "gguf-py")))  # the converter needs its own version of `gguf`

import gguf
from conversion import get_model_class
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.tiny_models import write_folder
from tests.weights.cases import CASES
from tests.weights.test_architectures import TOLERANCE, error

WHOLE_MODELS = {"gemma4_unified_text": "Gemma4UnifiedForConditionalGeneration"}  # the converter knows only these


def convert(config, folder, fuse_qkv):
    name = WHOLE_MODELS.get(config["model_type"]) or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config["model_type"]]
    write_folder(folder, config | {"architectures": [name]})
    tokenizer = {"model": {"vocab": dict.fromkeys(range(config["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))  # only its size is used
    kind = get_model_class(name)
    kind.no_mtp = True  # these models have no block that guesses further tokens
    converter = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", fuse_qkv=fuse_qkv)
    converter.set_vocab = getattr(converter, "impl", converter).set_vocab = lambda: None
    converter.write()
    return folder / "model.gguf"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name, (config, _) in CASES.items():
        for fuse_qkv in (False, True):
            lost = {"window": config["sliding_window"]} if name == "mistral" else {}  # the converter leaves it out
            with tempfile.TemporaryDirectory() as scratch:
                difference = error(name, convert(config, Path(scratch), fuse_qkv), partial(replace, **lost))
            print(f"{name:16} {fuse_qkv=!s:5} {difference:.4f}", "" if difference < TOLERANCE else "differs")
