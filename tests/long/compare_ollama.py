"""Record the keys and types of a real ollama's answers, to which tests/serve/test_ollama.py holds ours.

    python -m tests.long.compare_ollama URL MODEL

The record is of ollama 0.24.0, with a model that `ollama create` made of SmolLM2-135M-Instruct.
"""

import json
import sys

import httpx2

from tests.serve.ollama_shapes import RECORDED, shapes


def main(url, model):
    with httpx2.Client(base_url=url, trust_env=False, timeout=600) as http:
        lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in shapes(http, model).items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
