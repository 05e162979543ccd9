"""The mean KL divergence of a quantised model from the unquantised one, on the CPU and on a graphics card.

    card_accuracy.py TEXT SAFETENSORS_MODEL --device NAME [--tokens N] [--gguf FILE ...]

The reference is the model with `--quant none` on the CPU. The second half of the tokens is scored.
"""

import argparse
from pathlib import Path

import numpy as np
from accuracy import log_softmax

import llmchat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("model")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--gguf", nargs="*", default=[], help="quantised files of the same model")
    args = parser.parse_args()
    ids = llmchat.load_tokenizer(args.model).encode(args.text.read_text(encoding="utf-8"))[: args.tokens]

    def logprobs(model: str, **options: object) -> np.ndarray:
        with llmchat.load(model, draft_model="none", **options) as loaded:
            return log_softmax(loaded.logits(ids)[len(ids) // 2 :])

    base = logprobs(args.model, quant="none", device="cpu")
    cases = [
        (args.model, {"quant": "q8_0"}),
        (args.model, {"quant": "q4_0"}),
        (args.model, {"quant": "q8_0", "kv_bits": 8}),
    ]
    print("| Model | CPU | Card | Ratio |\n|---|---|---|---|")
    for model, options in [*cases, *((path, {}) for path in args.gguf)]:
        found = (logprobs(model, device=device, **options) for device in ("cpu", args.device))
        cpu, card = ((np.exp(base) * (base - each)).sum(axis=1).mean() for each in found)
        print(f"| {Path(model).name} {options} | {cpu:.5f} | {card:.5f} | {card / cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
