"""Good requests for each API, and ways to spoil them."""

import copy

TOOL = {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {"n": {"enum": [1, 2]}}}}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}
SCHEMA = {"type": "json_schema", "name": "s", "schema": {"type": "boolean"}}
GOOD = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "hm"},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
        ],
        "tools": [{"type": "function", "function": TOOL}],
        "tool_choice": "auto",
        "max_tokens": 3,
        "n": 2,
        "stop": ["zz"],
        "seed": 1,
        "temperature": 0.5,
        "logit_bias": {"5": -100},
        "logprobs": True,
        "top_logprobs": 1,
        "reasoning_effort": "none",
        "stream_options": {"include_usage": True},
    },
    "/v1/completions": {"prompt": ["One"], "max_tokens": 3, "logprobs": 1, "grammar": 'root ::= "a"+', "suffix": ""},
    "/v1/responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "r"},
        ],
        "instructions": "Rules",
        "text": {"format": SCHEMA},
        "include": ["message.output_text.logprobs"],
        "max_output_tokens": 3,
    },
    "/v1/messages": {
        "system": "Rules",
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]},
        ],
        "tools": [{"name": "f", "input_schema": TOOL["parameters"]}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 2},
        "stop_sequences": ["zz"],
        "max_tokens": 3,
    },
    "/tokenize": {"messages": [{"role": "user", "content": "Hi"}]},
    "/detokenize": {"tokens": [72, 105]},
    "/completions": {"prompt": [[72, 105]], "max_tokens": 1, "logprobs": 1, "echo": True},
    "/responses": {
        "input": [
            {"role": "user", "content": "Hi"},
            {"type": "custom_tool_call", "call_id": "c", "name": "g", "namespace": "n", "input": "t"},
            {"type": "custom_tool_call_output", "call_id": "c", "output": "r"},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", **TOOL}]},
            {"type": "custom", "name": "g", "format": {"type": "grammar", "definition": "start: /t/"}},
            {"type": "web_search"},
        ],
        "truncation": "auto",
        "max_output_tokens": 3,
    },
    "/api/chat": {
        "messages": [
            {"role": "user", "content": "Hi", "images": []},
            {"role": "assistant", "thinking": "hm", "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1}}}]},
            {"role": "tool", "tool_name": "f", "content": "r"},
        ],
        "tools": [{"type": "function", "function": TOOL}],
        "options": {"num_ctx": 2048, "top_k": 5, "stop": ["zz"]},
        "think": False,
        "keep_alive": "1h30m",
        "logprobs": True,
        "max_tokens": 3,
    },
    "/api/generate": {"prompt": "Hi", "system": "Rules", "context": [72], "format": "json", "max_tokens": 3},
    "/api/show": {"model": "default"},
    "/completion": {
        "prompt": [72, 105],
        "samplers": ["top_k", "temperature"],
        "logit_bias": [[5, False]],
        "n_indent": 2,
        "t_max_predict_ms": 1,
        "n_probs": 1,
        "ignore_eos": True,
        "response_fields": ["content", "stop"],
        "max_tokens": 3,
    },
}
EMBEDDING = {
    "/v1/embeddings": {"input": ["Hi", "a"], "encoding_format": "base64", "dimensions": 8, "input_type": "query"},
    "/v1/rerank": {"query": "Hi", "documents": ["a", {"text": "b"}], "top_n": 1, "return_documents": True},
    "/api/embed": {"input": "Hi", "truncate": False, "keep_alive": 60, "options": {"num_ctx": 512}},
    "/api/embeddings": {"prompt": "Hi"},
}
NEVER_STREAMS = ("/tokenize", "/detokenize", "/api/show", *EMBEDDING)
ODD = [
    None,
    True,
    False,
    -1,
    0,
    2**70,
    1e308,
    0.5,
    "",
    "x",
    "\ud800",
    "\0",
    "/etc/passwd",
    [],
    [[]],
    [None],
    {},
    {"type": []},
]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def good(rng, bodies=GOOD):
    path = rng.choice(list(bodies))
    return path, copy.deepcopy(bodies[path]) | ({} if path in NEVER_STREAMS else {"stream": rng.random() < 0.5})


def spoiled(rng, bodies=GOOD):
    path, body = good(rng, bodies)
    for _ in range(rng.randint(1, 2)):
        # The limits stay, or a reply would go on to the end of the context.
        holder, key = rng.choice([place for place in places(body) if not str(place[1]).startswith("max_")])
        holder[key] = copy.deepcopy(rng.choice(ODD))
    return path, body
