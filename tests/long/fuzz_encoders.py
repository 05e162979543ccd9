"""Fuzz the readers of encoders of pictures: python -m tests.long.fuzz_encoders [libFuzzer options]. Needs atheris.

An input is a byte that picks the family; then either a GGUF header, or config.json, the preprocessor's config and the
header of model.safetensors, a line each. The same tensor data follow each. The seeds have every family in every form.
"""

import json
import random
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

import llmchat.core.engine.cpu.encoder  # noqa: F401 (before the tracing starts: numba cannot compile traced code)

with atheris.instrument_imports(include=["llmchat"]):
    from llmchat.core.backends.local import tiling
    from llmchat.core.errors import LlmchatError
    from llmchat.core.weights.gguf_file import _parse, read_header
    from llmchat.core.weights.vision.families import FAMILIES
    from llmchat.core.weights.vision.find import EncoderSource, find_vision
    from llmchat.core.weights.vision.load import StoredVision
    from tests.pictures import files
    from tests.pictures.families import CASES, preprocessing, write_family_folder
    from tests.pictures.looking import encode
    from tests.pictures.tiny_vision import WIDTH, write_mmproj, write_seeing_folder
    from tests.tokenizers.samples import mutated_json

LIMITS = ["-max_total_time=600", "-timeout=60", "-rss_limit_mb=1024", "-max_len=32768"]
DATA = b"\x11\x3c" * 2**22  # a small, finite number in every float type
NAMES = list(FAMILIES)
NARROW = (9000, 1)  # a picture that reaches the ends of the tables of positions


def runs(data, folder):
    family, rest = NAMES[data[0] % len(NAMES)], data[1:]
    if rest.startswith(b"GGUF"):
        (path := folder / "encoder.gguf").write_bytes(rest + DATA)
        _parse.cache_clear()  # the file changes faster than its time stamp
    else:
        path, (config, steps, header) = folder, (rest + b"\n\n").split(b"\n")[:3]
        (folder / "config.json").write_bytes(config)
        (folder / "preprocessor_config.json").write_bytes(steps)
        (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + DATA)
    with warnings.catch_warnings(action="error"):
        try:
            net = StoredVision(EncoderSource(path, family), WIDTH).runnable(quantised=False)
            width, height = tiling.tile_size(net, *NARROW)
            tokens = (width // net.token_side) * (height // net.token_side)
            embeddings = encode(net, np.zeros((height, width, 3), np.uint8))
            assert embeddings.shape == (tokens, WIDTH * (1 + len(net.deepstack)))
        except LlmchatError as error:
            assert "\n" not in str(error) and len(str(error)) < 2000
            return False
    return True


def mutate(data, size, seed):
    """Changing bytes alone would rarely leave valid JSON."""
    dice, lines = random.Random(seed), data[1:].split(b"\n")
    index = dice.randrange(len(lines))
    with suppress(ValueError, RecursionError):
        document = json.loads(lines[index])
        if isinstance(document, dict) and "vision_config" in document:
            document["vision_config"] = mutated_json(document["vision_config"], dice)
        else:
            document = mutated_json(document, dice)
        lines[index] = json.dumps(document).encode()
        return (data[:1] + b"\n".join(lines))[:size]
    return atheris.Mutate(data, size)


def seeds(folder):
    sources = [
        find_vision(write_seeing_folder(folder / "smol"), WIDTH),
        EncoderSource(write_mmproj(folder / "smol.gguf"), NAMES[0]),
    ]
    for name in (name for name in CASES if "moe" not in name):
        for write in (write_family_folder, files.write_with_mmproj, files.write_as_ollama):
            sources.append(find_vision(write(folder / name / write.__name__, name), WIDTH))
        (folder / name / "write_family_folder" / "preprocessor_config.json").write_text(json.dumps(preprocessing(name)))
    for source in sources:
        if source.path.is_dir():
            tensors = (source.path / "model.safetensors").read_bytes()
            configs = [(source.path / name).read_bytes() for name in ("config.json", "preprocessor_config.json")]
            body = b"\n".join([*configs, tensors[8 : 8 + int.from_bytes(tensors[:8], "little")]])
        else:
            body = source.path.read_bytes()[: read_header(source.path).entries[0].offset]
        yield bytes([NAMES.index(source.family)]) + body


def main(folder):
    model, corpus = folder / "model", folder / "corpus"
    model.mkdir()
    corpus.mkdir()
    for number, data in enumerate(seeds(folder)):
        assert runs(data, model), f"seed {number} does not reach the kernels"
        (corpus / str(number)).write_bytes(data)

    def target(data):  # libFuzzer takes a result as a verdict on the input
        runs(data or b"\0", model)

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
