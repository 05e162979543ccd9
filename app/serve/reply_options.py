"""A request's options. They have the names that `--server` sends, so one table serves both directions."""

import json
import math
from typing import Any

from llmchat.core.backends.remote.dialects import LLMCHAT
from llmchat.core.config.options import SEEDS, ReplyOptions
from llmchat.core.text import GivenText
from llmchat.serve.fields import Fields

MAX_TEXTS, MAX_TEXT = 64, 1000  # stop strings or sequence breakers, and the characters of one
MAX_BIASES = 10_000
MAX_BUDGET = 2**31  # tokens of thought
BAN = -100  # OpenAI's lowest bias
EFFORTS = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}

_READ_APART = ("logit_bias", "grammar", "json_schema")


def wire_name(option: str) -> str:
    """The server's `Spelling`."""
    return "thinking" if option == "think" else LLMCHAT.fields.get(option, option)


def take_options(body: Fields, defaults: ReplyOptions, **own: Any) -> ReplyOptions:
    """`own` has the options that this API writes in a way of its own."""
    values = {name: body.take_any(field) for name, field in LLMCHAT.fields.items() if name not in _READ_APART}
    values |= {name: value for name, value in own.items() if value is not None}
    if type(values["seed"]) is int:  # OpenAI's have 64 bits and a sign; to llama-server, -1 is a random one
        values["seed"] = None if values["seed"] == -1 else values["seed"] % SEEDS
    for name in ("stop", "dry_sequence_breaker"):
        texts = values[name] if isinstance(values[name], list) else [values[name]]
        if len(texts) > MAX_TEXTS or any(isinstance(text, str) and len(text) > MAX_TEXT for text in texts):
            raise body.wrong(wire_name(name), f"may hold {MAX_TEXTS} strings of up to {MAX_TEXT} characters")
        values[name] = [text for text in texts if text not in (None, "")] or None
    if grammar := body.take("grammar", str):
        values["grammar"] = GivenText("the grammar", grammar)  # never a file's name
    return ReplyOptions(**values, logit_bias=_biases(body)).over(defaults)


def take_think(body: Fields, effort: str | None) -> int | str | None:
    """From OpenAI's effort, and the fields of llama-server and vLLM."""
    variables = body.inner("chat_template_kwargs")
    enabled = variables.take("enable_thinking", bool)
    variables.finish()
    budget = body.number("thinking_budget_tokens", -1, MAX_BUDGET)
    if enabled is False or effort == "none":
        return "off"
    if budget not in (None, -1):
        return budget
    if effort:
        return EFFORTS[effort]
    return "on" if enabled else None


def schema_option(format: Fields, *, nested: bool = False) -> str | None:
    """From a response format. `nested` has the schema one level down, as the chat API does."""
    kind = format.choice("type", "text", "json_object", "json_schema")
    described = format.inner("json_schema") if nested and kind == "json_schema" else format
    schema = described.need("schema", dict) if kind == "json_schema" else described.take("schema", dict)
    described.finish("name", "description", "strict")
    format.finish("name", "description", "strict")
    if kind in (None, "text"):
        return None
    return json.dumps({"type": "object"} if schema is None else schema)  # which begins with a brace, so names no file


def _biases(body: Fields) -> tuple[str, ...] | None:
    given = body.take("logit_bias", dict) or {}
    if len(given) > MAX_BIASES or not all(type(bias) in (int, float) or bias is False for bias in given.values()):
        raise body.wrong("logit_bias", f"must map up to {MAX_BIASES:,} token ids to numbers")
    amounts = {token: -math.inf if bias is False or bias == BAN else bias for token, bias in given.items()}
    return tuple(f"{token}{amount:+}" for token, amount in amounts.items()) or None
