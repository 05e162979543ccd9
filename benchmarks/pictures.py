"""From a picture to the first token: `llmchat serve` beside llama-server, with the same model and mmproj files.

    python -m benchmarks.pictures MODEL.gguf MMPROJ.gguf path/to/llama-server [--rounds 2]

Each round starts both afresh, and they are asked in turns. Our first picture includes loading the encoder, which
llama-server has done before it is ready. Every picture is new, so no cache knows it.

For SmolVLM-256M in Q8_0 and a picture of five tiles (800 x 200), on two Zen 5 cores with AVX-512 and a llama-server
built for them, the medians of three rounds are 2.26 s against 6.32 s for the first picture, and 1.96 s against 6.15 s
for the next.
"""

import argparse
import base64
import io
import statistics
import sys
import time
from collections import defaultdict

import httpx2
import numpy as np
from PIL import Image

from benchmarks.serving import server

CONTEXT = 4096


def picture(seed: int, width: int, height: int) -> str:
    """Blurred patches of colour, as a JPEG in a data URL."""
    colours = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    Image.fromarray(colours).resize((width, height)).save(file := io.BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def first_token(http: httpx2.Client, url: str) -> tuple[float, int]:
    """The seconds until it, and the tokens of the prompt."""
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}]
    began = time.perf_counter()
    response = http.post(
        "/v1/chat/completions", json={"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    )
    return time.perf_counter() - began, response.raise_for_status().json()["usage"]["prompt_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("mmproj", help="in the model's folder, where llmchat finds it")
    parser.add_argument("llama_server")
    parser.add_argument("--size", type=int, nargs=2, default=(800, 200), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    shared = ["-m", args.model, "-t", str(args.threads), "-c", str(CONTEXT)]
    ours, theirs = (
        [sys.executable, "-m", "llmchat", "serve", *shared],
        [args.llama_server, *shared, "--mmproj", args.mmproj],
    )
    seconds, tokens = defaultdict(list), {}
    for round_number in range(args.rounds):
        with server(ours) as llmchat, server(theirs) as peer:
            for index, which in enumerate(("The first", "The next")):
                url = picture(2 * round_number + index, *args.size)
                for name, http in (("llmchat", llmchat), ("peer", peer)):
                    taken, tokens[name] = first_token(http, url)
                    seconds[which, name].append(taken)
    print(f"Tokens in the prompt: {tokens['llmchat']} for llmchat, {tokens['peer']} for llama-server\n")
    print("| Picture | llmchat | llama-server | Ratio |\n|---|--:|--:|--:|")
    for which in ("The first", "The next"):
        own, other = (statistics.median(seconds[which, name]) for name in ("llmchat", "peer"))
        print(f"| {which} | {own:.2f} s | {other:.2f} s | {other / own:.2f} |")


if __name__ == "__main__":
    main()
