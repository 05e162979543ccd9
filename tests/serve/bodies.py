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
}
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


def spoiled(rng):
    path = rng.choice(list(GOOD))
    body = copy.deepcopy(GOOD[path]) | ({} if path == "/tokenize" else {"stream": rng.random() < 0.5})
    for _ in range(rng.randint(1, 2)):
        # The limits stay, or a reply would go on to the end of the context.
        holder, key = rng.choice([place for place in places(body) if not str(place[1]).startswith("max_")])
        holder[key] = copy.deepcopy(rng.choice(ODD))
    return path, body
