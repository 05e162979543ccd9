"""Fuzz the server's requests, in all its APIs: python -m tests.long.fuzz_requests [CPU_SECONDS] [FIRST_SEED].

The server runs in this process, on loopback, with a tiny model on the real engine. Each request must get an answer in
time and in its API's shape, and never a 500. The memory is capped, so it needs Linux.
"""

import copy
import json
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path
from unittest.mock import patch

import httpx2

from llmchat.core.backends.remote.dialects import LLMCHAT
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.tokenizers.vocabulary import CONTROL
from tests.embedding.encoders import write_encoder
from tests.serve.bodies import CALL, EMBEDDING, GOOD, ODD, SCHEMA, TOOL, good, places
from tests.serve.conftest import serving, until
from tests.tiny_models import tiny_vocabulary, write_gguf

MAX_MEMORY = 3 * 2**30
PATIENCE = 120  # seconds for one answer
CONTEXT = 1024  # which also ends a reply that has no limit
MANY = 20_000  # copies of an item, at most

PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
BODIES = GOOD | EMBEDDING | {"/v1/messages/count_tokens": GOOD["/v1/messages"]}
BODIES["/infill"] = {
    "input_prefix": "a",
    "input_suffix": "b",
    "input_extra": [{"filename": "f", "text": "t"}],
    "prompt": "c",
    "n_indent": 2,
    "t_max_predict_ms": 1,
    "samplers": ["top_k", "infill"],
}
CODE_MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
# Beside those of the good requests: what only some clients send.
FIELDS = {
    **dict.fromkeys(LLMCHAT.fields.values(), 1),
    "response_format": {"type": "json_schema", "json_schema": {"schema": TOOL["parameters"]}},
    "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": {"type": "object"}}},
    "reasoning": {"effort": "low", "summary": "auto"},
    "chat_template_kwargs": {"enable_thinking": True},
    "context_management": {"edits": [{"type": "clear_thinking_1"}]},
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "tools": [TOOL, TOOL | {"name": "g", "parameters": {}}],
    "thinking_budget_tokens": 1,
    "parallel_tool_calls": False,
    "grammar": 'root ::= [a-z]{1,3} | "(" root ")"',
    "echo": True,
    "best_of": 1,
    "suffix": "b",
    "model": "default",
    "metadata": {"a": "b"},
    "previous_response_id": "resp_1",
    "json_schema": {"type": "boolean"},
    "format": TOOL["parameters"],
    "images": [PICTURE],
    "template": "{{ .Prompt }}",
    "content": "Hi",
    "keep_alive": 0,
    "think": "high",
    "n_predict": 0,
    **dict.fromkeys(("raw", "ignore_eos", "with_pieces", "add_special", "return_tokens", "truncate"), True),
}
PARTS = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
    {"type": "input_image", "image_url": f"data:image/png;base64,{PICTURE}"},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
    {"type": "document", "title": "t", "source": {"type": "text", "data": "d"}},
    {"type": "thinking", "thinking": "hm"},
    {"type": "redacted_thinking"},
    {"type": "item_reference", "id": "msg_1_0"},
    {"type": "refusal", "refusal": "no"},
    *({"role": role, "content": text} for role in ("system", "user", "assistant", "tool") for text in ("", "a")),
    {"role": "assistant", "tool_calls": [CALL, CALL]},
    {"$ref": "#"},
    {"type": "array", "items": {"$ref": "#"}, "uniqueItems": True},
    {"type": "string", "pattern": "^(a*)*b$", "minLength": 2},
    {"anyOf": [], "not": {}},
    SCHEMA,
]
TEXTS = [
    "<|im_end|>",
    "<|fim_middle|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "{",
    '{"n":',
    "篇🦙",
    "\r\n",
    " ",
    "\ufeff",
    "%s {0}",
    "-1",
]
NUMBERS = [1, 2, 16, 17, 20, 255, 287, 288, -100, 100, 2**31, 2**32, 2**63, -(2**63), 1e-320, 1e38, 0.999]
WORDS = ["none", "auto", "required", "any", "tool", "enabled", "adaptive", "high", "json_object", "system", "assistant"]
BYTES = [b'"', b"\\", b"\\u", b"{", b"]", b",", b"\xff", b"\0", b"1e999", b"NaN", b"9" * 5000, b"\xef\xbb\xbf"]


def some_value(rng):
    source = rng.choice([ODD, PARTS, TEXTS, NUMBERS, WORDS, None])
    if source is None:  # a piece of any good request
        holder, key = rng.choice(list(places(BODIES)))
        return copy.deepcopy(holder[key])
    return copy.deepcopy(rng.choice(source))


def mutate(body, rng):
    holder, key = rng.choice(list(places(body)))
    match rng.choice(["replace", "replace", "alike", "alike", "remove", "add", "add", "insert", "insert", "nest"]):
        case "replace":
            holder[key] = some_value(rng)
        case "alike" if isinstance(holder[key], str):
            holder[key] = rng.choice([rng.choice(WORDS), "".join(rng.choices(TEXTS, k=rng.choice([1, 3, 300])))])
        case "alike" if isinstance(holder[key], int | float):
            holder[key] = rng.choice(NUMBERS)
        case "remove" if len(body) > 1:
            del holder[key]
        case "add":
            name = rng.choice(list(FIELDS))
            body[name] = rng.choice([copy.deepcopy(FIELDS[name]), rng.choice(NUMBERS)])
        case "insert" if isinstance(holder, list):
            holder.insert(rng.randint(0, len(holder)), rng.choice([copy.deepcopy(holder[key]), some_value(rng)]))
        case "nest":
            for _ in range(rng.choice([1, 30, 200])):
                holder[key] = rng.choice([[holder[key]], {"type": "object", "properties": {"n": holder[key]}}])


def request(rng):
    path, body = good(rng, BODIES)
    for _ in range(rng.choice([1, 1, 2, 4])):
        mutate(body, rng)
    if rng.random() < 0.01 and (lists := [holder for holder, _ in places(body) if isinstance(holder, list)]):
        items = rng.choice(lists)
        items += rng.sample(items, min(2, len(items))) * (MANY // 2)
    data = json.dumps(body).encode()
    if rng.random() < 0.05:
        at = rng.randrange(len(data))
        data = data[:at] + rng.choice(BYTES) + data[at + rng.choice([0, 1, len(data)]) :]
    return path, data


def check(response, sent):
    assert response.status_code in (200, 400, 404, 413), response.text[:200]
    assert "Internal error" not in response.text
    if response.status_code != 200:
        error = response.json()["error"]
        assert "\n" not in (error if response.url.path.startswith("/api/") else error["message"])
    elif response.headers["content-type"] == "application/x-ndjson":
        *_, last = [json.loads(line, parse_constant=not_json) for line in response.text.splitlines()]
        assert "error" in last or last["done"]
    elif response.headers["content-type"].startswith("text/event-stream"):
        lines = [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]
        *_, last = [json.loads(line, parse_constant=not_json) if line != "[DONE]" else {} for line in lines]
        endings = ("message_stop", "response.completed", "response.incomplete", "response.failed")
        assert (
            not last or "error" in last or last.get("stop") or last.get("type") in endings or b"response_fields" in sent
        )
    else:
        assert isinstance(json.loads(response.text, parse_constant=not_json), dict)


def not_json(constant):
    raise ValueError(f"{constant} is not JSON")


def fuzz(service, end, first):
    statuses, failures, slowest = Counter(), 0, (0.0, first)
    for seed in count(first):
        began = time.process_time()
        if began > end or failures >= 20:
            break
        path, data = request(random.Random(seed))
        try:
            response = service.http.post(path, content=data, timeout=PATIENCE)
            statuses[response.status_code] += 1
            check(response, data)
        except (AssertionError, ValueError, LookupError, httpx2.TransportError) as error:
            failures += 1
            print(f"Seed {seed}, {path}: {error!r:.300}\n  {data[:600]}", flush=True)
        slowest = max(slowest, (time.process_time() - began, seed))
    until(lambda: not service.jobs)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{failures} failures in {statuses.total():,} requests: {dict(statuses)}. Peak memory {peak:,.0f} MB.")
    print(f"The slowest took {slowest[0]:.1f} s of CPU (seed {slowest[1]}).")
    return failures > 0


def write_code_model(path):
    """The tiny model, with the markers of a code model in place of its last pairs of letters."""
    metadata = tiny_vocabulary().metadata
    tokens, kinds = list(metadata["ggml.tokens"]), list(metadata["ggml.token_type"])
    for id, marker in enumerate(CODE_MARKERS, kinds.index(CONTROL) - len(CODE_MARKERS)):
        tokens[id], kinds[id] = marker, CONTROL
    merges = [pair for pair in metadata["ggml.merges"] if pair.replace(" ", "") in tokens]
    changed = {"tokens": tokens, "token_type": kinds, "merges": merges}
    return write_gguf(path, metadata={f"tokenizer.ggml.{key}": value for key, value in changed.items()})


def main(seconds=300, first=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LLMCHAT_DATA=folder, LLMCHAT_CONFIG=folder):
        path = write_code_model(Path(folder, "m.gguf"))
        options = ModelOptions(model=path, context=CONTEXT, threads=1, draft_model="none")
        server = serving(options, ReplyOptions(max_tokens=8), embedder=str(write_encoder(Path(folder, "e"))))
        with patch("llmchat.serve.models.find_models", list), server as service:
            service.http.post("/infill", json=BODIES["/infill"]).raise_for_status()
            return fuzz(service, time.process_time() + seconds, first)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
