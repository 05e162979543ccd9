"""Requests to ollama's API, and the keys and types of an answer. tests/long/compare_ollama.py records a real one's."""

import json
from pathlib import Path

RECORDED = Path(__file__).with_name("ollama_shapes.json")

_SHORT = {"options": {"num_predict": 2, "temperature": 0}}
_CHAT = {"messages": [{"role": "user", "content": "Hi"}], **_SHORT}
REQUESTS = {
    "version": ("/api/version", None),
    "tags": ("/api/tags", None),
    "show": ("/api/show", {}),
    "load by chat": ("/api/chat", {}),
    "ps": ("/api/ps", None),
    "chat": ("/api/chat", _CHAT | {"stream": False}),
    "streamed chat": ("/api/chat", _CHAT | {"logprobs": True, "top_logprobs": 1}),
    "generate": ("/api/generate", {"prompt": "Hi", "stream": False, "logprobs": True, "top_logprobs": 1, **_SHORT}),
    "streamed generate": ("/api/generate", {"prompt": "Hi", **_SHORT}),
    "raw": ("/api/generate", {"prompt": "One, two,", "raw": True, "stream": False, **_SHORT}),
    "no such model": ("/api/chat", _CHAT | {"model": "absent"}),
    "bad option": ("/api/chat", _CHAT | {"top_logprobs": 99}),
    "unload": ("/api/generate", {"keep_alive": 0}),
}


def shape(value):
    """Return a JSON value with each scalar replaced by the name of its type, and each array by its first item."""
    if isinstance(value, dict):
        return {key: shape(inner) for key, inner in value.items()}
    return [shape(value[0])] if isinstance(value, list) and value else type(value).__name__


def shapes(http, model):
    """Return, for each request, its status, its media type and the shapes of its first and last line."""
    found = {}
    for name, (path, body) in REQUESTS.items():
        response = http.get(path) if body is None else http.post(path, json={"model": model} | body)
        lines = [json.loads(line) for line in response.text.splitlines()]
        if name == "show":  # we leave out the list of tensors, and most of the file's metadata
            info = lines[0].pop("model_info")
            keys = ("general.architecture", "general.parameter_count", "llama.context_length", "llama.embedding_length")
            lines[0] |= {"model_info": {key: info[key] for key in keys}, "tensors": None}
        media_type = response.headers["content-type"].partition(";")[0]
        found[name] = [response.status_code, media_type, shape(lines[0]), shape(lines[-1])]
    return found
