"""Fuzz the GGUF reader and loader: python -m tests.long.fuzz_gguf [libFuzzer options]. Needs atheris.

An input is a header; the same tensor data follow each. The seeds have every family, and both forms of Qwen's
prediction block.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

import llmchat.core.engine.engine  # noqa: F401 (before the tracing starts: numba cannot compile traced code)

with atheris.instrument_imports(include=["llmchat"]):
    from llmchat.core.errors import LlmchatError
    from llmchat.core.weights.gguf_file import _parse, read_header, read_metadata
    from tests.decode.speculative.test_mtp_head import as_gguf, as_ollamas_early_file
    from tests.tiny_models import Vocabulary, write_gguf
    from tests.weights.probe import SEEDS, probe

LIMITS = ["-max_total_time=600", "-timeout=30", "-rss_limit_mb=1024", "-max_len=16384"]
DATA = b"\x11\x3c" * 2**20  # a small, finite number in every float type


def main(folder):
    path, corpus = folder / "model.gguf", folder / "corpus"
    corpus.mkdir()
    vocabulary = Vocabulary({"ggml.tokens": ["a", "bc"], "ggml.scores": [0.5, 1.0]}, {})
    sampling = {"general.sampling.temp": 0.5}
    seeds = [write_gguf(folder / name, one, vocabulary=vocabulary, metadata=sampling) for name, one in SEEDS.items()]
    seeds += [write(folder / write.__name__, "qwen3.5") for write in (as_gguf, as_ollamas_early_file)]

    def runs(header):
        path.write_bytes(header + DATA)
        _parse.cache_clear()  # the file changes faster than its time stamp
        with suppress(LlmchatError):
            dict(read_metadata(path))
        return probe(path)

    def target(header):  # libFuzzer takes a result as a verdict on the input
        runs(header)

    for seed in seeds:
        header = seed.read_bytes()[: read_header(seed).entries[0].offset]
        assert runs(header), f"{seed.name} does not reach the engine"
        (corpus / seed.name).write_bytes(header)

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], target)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
