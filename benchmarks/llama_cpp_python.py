"""llama.cpp's side of the benchmarks, through llama-cpp-python. It may run in another environment than llmchat's.

llama_cpp_python.py speed MODEL THREADS FLASH PROMPT TOKENS DEPTH    prints what `llmchat bench --json` does
llama_cpp_python.py reply MODEL THREADS                              prints the first token of a reply
llama_cpp_python.py logits MODEL THREADS IDS.npy OUT.npy             for the second half of each row of ids
"""

import json
import sys
import time

import llama_cpp
import numpy as np


def load(path: str, threads: int, **more: object) -> llama_cpp.Llama:
    return llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, verbose=False, **more)


def speed(path: str, *numbers: str) -> None:
    threads, flash, prompt, tokens, depth = map(int, numbers)
    model = load(path, threads, n_ctx=depth + max(prompt, tokens) + 32, flash_attn=bool(flash))
    ids = list(range(100, 101 + depth + max(prompt, tokens)))
    model.eval(ids[: depth + 1])

    def rate(count: int, batch: int) -> float:
        model.n_tokens, start = depth, time.perf_counter()
        for first in range(depth, depth + count, batch):
            model.eval(ids[first : first + batch])
        return count / (time.perf_counter() - start)

    print(json.dumps({"prompt_tps": rate(prompt, prompt), "generate_tps": rate(tokens, 1)}))


def reply(path: str, threads: str) -> None:
    model, messages = load(path, int(threads), chat_format="llama-3"), [{"role": "user", "content": "Hello"}]
    print(model.create_chat_completion(messages, max_tokens=1)["choices"][0]["message"]["content"])


def logits(path: str, threads: str, source: str, target: str) -> None:
    chunks = np.load(source)
    size = chunks.shape[1]
    model, rows = load(path, int(threads), n_ctx=size, n_batch=size, logits_all=True), []
    for chunk in chunks:
        model.reset()
        model.eval(chunk.tolist())
        rows.append(model.scores[size // 2 : size].copy())
    np.save(target, np.concatenate(rows))


if __name__ == "__main__":
    {"speed": speed, "reply": reply, "logits": logits}[sys.argv[1]](*sys.argv[2:])
