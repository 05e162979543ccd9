"""Fuzz the readers of a model folder: python -m tests.long.fuzz_safetensors [libFuzzer options]. Needs atheris.

An input is config.json, a newline, and the JSON header of model.safetensors; the same tensor data follow each.
The seeds have every family, Qwen's prediction block, MXFP4 and FP8.
"""

import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

import llmchat.core.engine.engine  # noqa: F401 (before the tracing starts: numba cannot compile traced code)

with atheris.instrument_imports(include=["llmchat"]):
    from tests.decode.speculative.test_mtp_head import as_folder
    from tests.tiny_models import write_folder
    from tests.tokenizers.samples import mutated_json
    from tests.weights.probe import SEEDS, probe
    from tests.weights.test_dialects import write_fp8, write_mxfp4

LIMITS = ["-max_total_time=600", "-timeout=30", "-rss_limit_mb=1024", "-max_len=16384"]
DATA = b"\x11\x3c" * 2**20  # a small, finite number in every float type


def mutate(data, size, seed):
    """Changing bytes alone would rarely leave valid JSON."""
    dice, parts = random.Random(seed), data.split(b"\n", 1)
    if dice.random() < 0.5:
        index = dice.randrange(len(parts))
        with suppress(ValueError, RecursionError):
            parts[index] = json.dumps(mutated_json(json.loads(parts[index]), dice)).encode()
            return b"\n".join(parts)[:size]
    return atheris.Mutate(data, size)


def write_seeds(folder):
    for name, config in SEEDS.items():
        write_folder(folder / name, config)
    as_folder(folder / "prediction", "qwen3.5")
    write_mxfp4(folder / "mxfp4")
    write_fp8(folder / "fp8", SEEDS["ministral3"], [32, 32], shards=1)
    return list(folder.iterdir())


def main(folder):
    model, corpus = folder / "model", folder / "corpus"
    model.mkdir()
    corpus.mkdir()

    def runs(data):
        config, _, header = data.partition(b"\n")
        (model / "config.json").write_bytes(config)
        (model / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + DATA)
        return probe(model)

    def target(data):  # libFuzzer takes a result as a verdict on the input
        runs(data)

    for seed in write_seeds(folder / "seeds"):
        file = (seed / "model.safetensors").read_bytes()
        data = (seed / "config.json").read_bytes() + b"\n" + file[8 : 8 + int.from_bytes(file[:8], "little")]
        assert runs(data), f"{seed.name} does not reach the engine"
        (corpus / seed.name).write_bytes(data)

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
