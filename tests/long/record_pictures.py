"""Record what transformers makes of pictures with the small models, in tests/vectors/pictures.jsonl.

    python -m tests.long.record_pictures     needs torch, torchvision, transformers, gguf and pytest

Its own processors scale the pictures and write the prompt.
"""

import io
import json
import tempfile
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import PIL.Image
import torch
import transformers
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from tests.pictures import families
from tests.pictures.families import CASES, CHAT, family, picture, sample, write_family_folder
from tests.support import ROOT

ROWS = 3
SIZES = [(1, 1), (48, 80), (640, 480), (1080, 1920), (4032, 3024), (1040, 1008), (5000, 30), (16, 3000), (333, 777)]


def processor_for(name, folder):
    named = {
        "gemma3": {"boi_token": "<start_of_image>", "image_token": "<image_soft_token>", "eoi_token": "<end_of_image>"},
        "gemma4": {"boi_token": "<|image>", "image_token": "<|image|>", "eoi_token": "<image|>"},
    }
    named["gemma4"] |= {"boa_token": "<|audio>", "audio_token": "<|audio|>", "eoa_token": "<audio|>"}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
        folder, pad_token="<pad>", extra_special_tokens=named.get(family(name), {})
    )
    steps, parts = families.preprocessing(name), {"tokenizer": tokenizer, "chat_template": tokenizer.chat_template}
    if family(name) == "gemma3":
        return transformers.Gemma3Processor(transformers.Gemma3ImageProcessorPil(**steps), **parts)
    if family(name) == "qwen3.5":
        images, films = transformers.Qwen2VLImageProcessorPil(**steps), transformers.Qwen3VLVideoProcessor()
        return transformers.Qwen3VLProcessor(images, video_processor=films, **parts)
    prefix = "Gemma4Unified" if name == "gemma4-unified" else "Gemma4"
    images = getattr(
        transformers, "Gemma4UnifiedImageProcessor" if name == "gemma4-unified" else "Gemma4ImageProcessorPil"
    )
    sounds, films = (getattr(transformers, prefix + kind)() for kind in ("AudioFeatureExtractor", "VideoProcessor"))
    return getattr(transformers, f"{prefix}Processor")(sounds, images(**steps), video_processor=films, **parts)


def inputs_for(name, folder):
    processor, chat = processor_for(name, folder), []
    for role, shown, text in CHAT:
        chat.append(
            {"role": role, "content": [*[{"type": "image"}] * (shown is not None), {"type": "text", "text": text}]}
        )
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    pictures = [PIL.Image.open(io.BytesIO(picture(shown))) for _, shown, _ in CHAT if shown is not None]
    with patch("torchvision.transforms.v2.functional.resize", resize_with_pillow):
        return processor(text=[prompt], images=[pictures], return_tensors="pt", add_special_tokens=False)


def resize_with_pillow(pixels, size, **options):
    """The unified model has only a processor on torchvision, whose pixels can differ from Pillow's by one step."""
    return pil_to_tensor(to_pil_image(pixels).resize(size[::-1], PIL.Image.Resampling.BICUBIC))


def record(name, folder):
    model, loading = transformers.AutoModelForImageTextToText.from_pretrained(
        write_family_folder(folder, name), dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    inputs = inputs_for(name, folder)
    ids = inputs["input_ids"]
    if name == "gemma4-unified":
        # Its `forward` alone would let the global layers look both ways too. This mask, which it makes for `generate`
        # with a static cache, keeps that to the sliding ones, as the other sizes and llama.cpp do.
        embeddings = torch.zeros(*ids.shape, 1)
        inputs["attention_mask"] = model.create_masks_for_generate(
            model.config, embeddings, None, None, None, inputs["mm_token_type_ids"]
        )
    seen, encode = [], model.model.get_image_features

    def noting(*arguments, **options):
        seen.append(encode(*arguments, **options))
        return seen[-1]

    with torch.no_grad(), patch.object(model.model, "get_image_features", noting):
        logits = model(**inputs).logits[0, -ROWS:]
    return {
        "name": name,
        "transformers": transformers.__version__,
        "ids": runs(ids[0].tolist()),
        "embeddings": sample(seen[0].pooler_output[0].double().numpy()).round(4).tolist(),
        "logits": sample(logits.double().numpy()).round(4).tolist(),
    }


def runs(ids):
    """Each id, with how often it comes in a row."""
    return [[token, len(list(run))] for token, run in groupby(ids)]


def sizes():
    """Of the published models' tiles; but Qwen's with our limit of 1,024 tokens."""
    for width, height in SIZES:
        gemma, qwen = (
            get_aspect_ratio_preserving_size(height, width, 16, 280 * 9, 3),
            smart_resize(height, width, 32, 2**16, 2**20),
        )
        yield {"picture": [width, height], "gemma4": gemma[::-1], "qwen3.5": qwen[::-1]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [record(name, Path(scratch, name)) for name in CASES]
    for file, found in (("pictures", lines), ("picture_sizes", sizes())):
        (ROOT / "tests" / "vectors" / f"{file}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in found))
