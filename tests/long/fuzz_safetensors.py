"""Fuzz the readers of a model folder: python -m tests.long.fuzz_safetensors [libFuzzer options]. Needs atheris.

An input is config.json, a newline, and the JSON header of model.safetensors; the same tensor data follow each.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

import llmchat.core.engine.engine  # noqa: F401 (before the tracing starts: numba cannot compile traced code)

with atheris.instrument_imports(include=["llmchat"]):
    from tests.tiny_models import write_folder
    from tests.weights.probe import SEEDS, probe

LIMITS = ["-max_total_time=600", "-timeout=30", "-rss_limit_mb=1024", "-max_len=16384"]


def main(folder):
    model, corpus = folder / "model", folder / "corpus"
    model.mkdir()
    corpus.mkdir()
    for name, config in SEEDS.items():
        data = (write_folder(folder / name, config) / "model.safetensors").read_bytes()
        header = data[8 : 8 + int.from_bytes(data[:8], "little")]
        (corpus / name).write_bytes(json.dumps(config).encode() + b"\n" + header)

    def one(data):
        config, _, header = data.partition(b"\n")
        (model / "config.json").write_bytes(config)
        (model / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\x11\x3c" * 2**19)
        probe(model)

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], one)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
