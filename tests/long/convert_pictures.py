"""Convert the small models that see with llama.cpp's own converter, and compare them with what transformers recorded.

    python -m tests.long.convert_pictures LLAMA_CPP_CHECKOUT     needs torch, torchvision and transformers

It also compares our prompts with those of transformers' processors, under the published templates in that checkout.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, sys.argv[1])
sys.path.insert(0, str(Path(sys.argv[1], "gguf-py")))  # the converter needs its own version of `gguf`

import gguf
from conversion import get_model_class
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from llmchat.core.values.request import Request
from tests.long.record_pictures import inputs_for
from tests.pictures.families import CASES, template, vocabulary, write_family_folder
from tests.pictures.looking import MESSAGES, TOLERANCES, differences, opened

TEMPLATES = {"gemma4": "google-gemma-4-31B-it.jinja", "qwen3.5": "Qwen3.5-4B.jinja"}


def convert(folder, name):
    config = json.loads((folder / "config.json").read_text())
    whole = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES[config["model_type"]]
    sound = {"audio_config": {"audio_embed_dim": 32}} if name == "gemma4-unified" else {}
    (folder / "config.json").write_text(json.dumps(config | sound | {"architectures": [whole]}))
    (target := folder / "converted").mkdir()

    kind = get_model_class(whole)
    kind.no_mtp = True
    text = kind(folder, gguf.LlamaFileType.ALL_F32, target / "model.gguf")

    def set_vocab():  # the converter knows only published tokenizers
        for key, value in vocabulary(template(name)).metadata.items():
            value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            text.gguf_writer.add_key_value(f"tokenizer.{key}", value, value_type)

    text.set_vocab = getattr(text, "impl", text).set_vocab = set_vocab
    text.write()
    get_model_class(whole, mmproj=True)(folder, gguf.LlamaFileType.ALL_F32, target / "mmproj-model.gguf").write()
    return target / "model.gguf"


def same_prompt(folder, name):
    source = Path(sys.argv[1], "models", "templates", TEMPLATES[name]).read_text()
    write_family_folder(folder, name, chat_template=source)
    with opened(folder) as model:
        return model.prompt(Request(MESSAGES)).ids == inputs_for(name, folder)["input_ids"][0].tolist()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name in CASES:
            found = differences(name, convert(write_family_folder(Path(scratch, name), name), name))
            verdict = "" if all(found[key] < most for key, most in TOLERANCES.items()) else "differs"
            print(f"{name:16} embeddings {found['embeddings']:.4f}, logits {found['logits']:.4f} {verdict}", flush=True)
        for name in TEMPLATES:
            print(f"{name:16} prompt", "same" if same_prompt(Path(scratch, f"{name} prompt"), name) else "differs")
