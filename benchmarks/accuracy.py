"""How far quantised files are from the F16 one, in llmchat and in llama.cpp: the mean KL divergence of each.

Both are compared with the same thing, llama.cpp's logits for the F16 file, on the second half of 512-token chunks.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import llmchat

CHUNK = 512


def log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True, dtype=float))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("f16", type=Path)
    parser.add_argument("quantised", type=Path, nargs="+")
    parser.add_argument("--chunks", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--python", default=sys.executable, help="one that has llama-cpp-python")
    args = parser.parse_args()
    ids = llmchat.load_tokenizer(args.f16).encode(args.text.read_text(encoding="utf-8"))
    chunks = np.reshape(ids[: args.chunks * CHUNK], (args.chunks, CHUNK))

    def peer(model: Path) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "ids.npy"), Path(folder, "logits.npy")
            np.save(source, chunks)
            script = Path(__file__).with_name("llama_cpp_python.py")
            subprocess.run([args.python, script, model, str(args.threads), source, target], check=True)
            return log_softmax(np.load(target))

    base = peer(args.f16)
    print("| File | llmchat | llama.cpp | Ratio |\n|---|---|---|---|")
    for path in args.quantised:
        model = llmchat.load(path, threads=args.threads)
        logits = log_softmax(np.concatenate([model.logits(chunk.tolist())[CHUNK // 2 :] for chunk in chunks]))
        ours, theirs = ((np.exp(base) * (base - other)).sum(axis=1).mean() for other in (logits, peer(path)))
        print(f"| {path.stem} | {ours:.5f} | {theirs:.5f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
