"""Fuzz the tokenizer readers: python -m tests.long.fuzz_tokenizers [libFuzzer options]. Needs atheris.

An input is one tokenizer file of any kind, or one of the JSON files that stand beside it.

It found no crash or hang in 92,990 files, in 15 minutes with 1 GiB and `-timeout=30`.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmchat.core.tokenizers"]):
    from llmchat.core.tokenizers import bpe, merges, spm  # noqa: F401  (the tokenizer imports them late)
    from tests.tokenizers.samples import mutated_json, probe, samples

LIMITS = ["-max_total_time=600", "-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]


def mutate(data, size, seed):
    """Changing bytes alone would rarely leave valid JSON."""
    dice = random.Random(seed)
    try:
        if dice.random() < 0.8:
            return json.dumps(mutated_json(json.loads(data), dice)).encode()[:size]
    except (ValueError, RecursionError):
        pass
    return atheris.Mutate(data, size)


def main(folder):
    corpus = folder / "corpus"
    corpus.mkdir()
    for name, data in samples(folder).items():
        (corpus / name).write_bytes(data)
    arguments = [sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)]
    atheris.Setup(arguments, lambda data: probe(data, folder / "model"), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
