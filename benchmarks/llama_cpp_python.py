"""llama.cpp's logits for accuracy.py, through llama-cpp-python. It may run in another environment than llmchat's.

llama_cpp_python.py MODEL THREADS IDS.npy OUT.npy    for the second half of each row of ids
"""

import sys

import llama_cpp
import numpy as np


def main(path: str, threads: str, source: str, target: str) -> None:
    chunks, rows = np.load(source), []
    size, team = chunks.shape[1], {"n_threads": int(threads), "n_threads_batch": int(threads)}
    model = llama_cpp.Llama(path, n_ctx=size, n_batch=size, logits_all=True, verbose=False, **team)
    for chunk in chunks:
        model.reset()
        model.eval(chunk.tolist())
        rows.append(model.scores[size // 2 : size].copy())
    np.save(target, np.concatenate(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
