"""Record transformers' logits for the small models in tests/vectors/architectures.jsonl.

    python -m tests.long.record_architectures             needs torch, transformers, gguf and pytest
    python -m tests.long.record_architectures llama.cpp   needs llama-cpp-python instead of the first two

The second form records nothing. It shows that llama.cpp reads the GGUF files of tests/tiny_models.py as the same
models, but for `mistral` and `phi3`, whose sliding windows it ignores.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support import ROOT, vectors
from tests.tiny_models import Type, Vocabulary, gguf_architecture, write_folder, write_gguf
from tests.weights.cases import CASES, ROWS, sample, tokens


def record(folder):
    import torch
    import transformers

    lines = []
    for name, (config, _) in CASES.items():
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            write_folder(folder / name, config), dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values()), loading
        with torch.no_grad():
            logits = model(torch.tensor([tokens(name)]), logits_to_keep=ROWS).logits[0].double().numpy()
        line = {"name": name, "transformers": transformers.__version__, "logits": sample(logits).round(4).tolist()}
        lines.append(json.dumps(line) + "\n")
    (ROOT / "tests" / "vectors" / "architectures.jsonl").write_text("".join(lines))


def compare(folder):
    import llama_cpp

    for line in vectors("architectures"):
        name = line["name"]
        config, length = CASES[name]
        size = {f"{gguf_architecture(config)}.vocab_size": config["vocab_size"]}
        none = Vocabulary({"ggml.model": "none"}, {})
        path = write_gguf(folder / f"{name}.gguf", config, kind=Type.F32, vocabulary=none, metadata=size)
        model = llama_cpp.Llama(str(path), n_ctx=length, n_batch=64, n_threads=1, n_threads_batch=1, verbose=False)
        model.eval(tokens(name))
        last = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (1, config["vocab_size"]))
        print(f"{name:16} largest difference {np.abs(sample(last)[0] - line['logits'][-1]).max():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (compare if sys.argv[1:] == ["llama.cpp"] else record)(Path(scratch))
