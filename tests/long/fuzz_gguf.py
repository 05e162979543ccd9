"""Fuzz the GGUF reader and loader: python -m tests.long.fuzz_gguf [libFuzzer options]. Needs atheris.

An input is a header; the same tensor data follow each.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

import llmchat.core.engine.engine  # noqa: F401 (before the tracing starts: numba cannot compile traced code)

with atheris.instrument_imports(include=["llmchat"]):
    from llmchat.core.base.errors import LlmchatError
    from llmchat.core.weights.gguf_file import _parse, read_header, read_metadata
    from tests.tiny_models import Vocabulary, write_gguf
    from tests.weights.probe import SEEDS, probe

LIMITS = ["-max_total_time=600", "-timeout=30", "-rss_limit_mb=1024", "-max_len=16384"]


def main(folder):
    path, corpus = folder / "model.gguf", folder / "corpus"
    corpus.mkdir()
    vocabulary = Vocabulary({"ggml.tokens": ["a", "bc"], "ggml.scores": [0.5, 1.0]}, {})
    for name, config in SEEDS.items():
        seed = write_gguf(folder / name, config, vocabulary=vocabulary, metadata={"general.sampling.temp": 0.5})
        (corpus / name).write_bytes(seed.read_bytes()[: read_header(seed).entries[0].offset])

    def one(header):
        path.write_bytes(header + b"\x11\x3c" * 2**19)
        _parse.cache_clear()  # the file changes faster than its time stamp
        with suppress(LlmchatError):
            dict(read_metadata(path))
        probe(path)

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], one)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
