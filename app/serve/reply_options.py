"""A request's options, under the names that any of the APIs gives them."""

import json
import math
import re
from typing import Any

from llmchat.core.backends.remote.dialects import LLMCHAT
from llmchat.core.config.options import SEEDS, ReplyOptions
from llmchat.core.text import GivenText
from llmchat.serve.fields import Fields

MAX_TEXTS, MAX_TEXT = 64, 1000  # stop strings or sequence breakers, and the characters of one
MAX_BIASES = 10_000
MAX_COUNT = 2**63  # of tokens, in a limit or a budget
MAX_TOP_LOGPROBS = 20
BAN = -100  # OpenAI's lowest bias
EFFORTS = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "xhigh",
    "max": "xhigh",
}

_READ_APART = ("max_tokens", "logit_bias", "grammar", "json_schema")
_LIMITS = ("max_completion_tokens", "max_output_tokens", "n_predict", "num_predict", "max_tokens")  # the first wins
# llama-server's samplers in the order in which ours run, each with the options that switch it off.
_SAMPLERS: dict[str, dict[str, float]] = {
    "penalties": {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0},
    "dry": {"dry_multiplier": 0},
    "top_k": {"top_k": 0},
    "tfs_z": {"tfs": 1},
    "typ_p": {"typical": 1},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "temperature": {"temp": 1, "dynatemp_range": 0},
}
# Fields for what we lack, each with the values that switch it off.
_SWITCHED_OFF = {
    "xtc_probability": (0,),
    "top_n_sigma": (-1, 0),
    "min_keep": (0, 1),
    "min_tokens": (0,),
    "post_sampling_probs": (False,),
    "n_cmpl": (1,),
}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}  # of a duration, in seconds
_DURATION_PART = r"(\d{1,12}(?:\.\d{1,12})?)(ms|s|m|h|$)"


def wire_name(option: str) -> str:
    """Return an option's name as a request has it. This is the server's `Spelling`."""
    return "thinking" if option == "think" else LLMCHAT.fields.get(option, option)


def take_options(body: Fields, **own: Any) -> ReplyOptions:
    """Take the samplers and constraints. Their names are those that `--server` sends, so one table serves both."""
    values = {name: body.take_any(field) for name, field in LLMCHAT.fields.items() if name not in _READ_APART}
    if (schema := body.take("json_schema", dict)) is not None:
        values["json_schema"] = json.dumps(schema)
    own["repeat_penalty"] = body.take_any("repetition_penalty")
    for name, value in own.items():
        if value not in (None, []):
            if values.get(name) not in (None, [], value):
                raise body.wrong(wire_name(name), "is given under two names, with different values. Leave one out")
            values[name] = value
    if type(values["seed"]) is int:  # OpenAI's have 64 bits and a sign; to llama-server, -1 is a random one
        values["seed"] = None if values["seed"] == -1 else values["seed"] % SEEDS
    if values["top_k"] == -1:  # vLLM's way to keep all
        values["top_k"] = 0
    for name in ("stop", "dry_sequence_breaker"):
        texts = values[name] if isinstance(values[name], list) else [values[name]]
        if len(texts) > MAX_TEXTS or any(isinstance(text, str) and len(text) > MAX_TEXT for text in texts):
            raise body.wrong(wire_name(name), f"may hold {MAX_TEXTS} strings of up to {MAX_TEXT} characters")
        values[name] = [text for text in texts if text not in (None, "")] or None
    if grammar := body.take("grammar", str):
        values["grammar"] = GivenText("the grammar", grammar)  # never a file's name
    for name, off in _SWITCHED_OFF.items():
        body.choice(name, *off)
    return ReplyOptions(**values | _take_samplers(body), logit_bias=_take_biases(body))


def take_max_tokens(body: Fields) -> int | None:
    """Take the limit on a reply. 0 asks only for the prompt to be cached, and -1 sets no limit."""
    limits = [body.number(name, -2, MAX_COUNT) for name in _LIMITS]  # to ollama, -2 fills the context
    return next((max(limit, -1) for limit in limits if limit is not None), None)


def take_think(body: Fields, effort: str | None = None) -> int | str | None:
    """Take how much to think, from OpenAI's effort and the fields of ollama, llama-server and vLLM."""
    variables = body.inner("chat_template_kwargs")
    enabled = variables.take("enable_thinking", bool)
    effort = variables.choice("reasoning_effort", *EFFORTS) or effort
    variables.finish()
    think = body.choice("think", True, False, *EFFORTS)
    if isinstance(think, str):
        effort = think
    elif think is not None:
        enabled = bool(think)
    budget = body.number("thinking_budget_tokens", -1, MAX_COUNT)
    if enabled is False or effort == "none":
        return "off"
    if budget not in (None, -1):
        return budget
    if effort:
        return EFFORTS[effort]
    return "on" if enabled else None


def take_top_logprobs(body: Fields) -> int | None:
    """Take a chat's `logprobs` and `top_logprobs`, and return None unless logprobs are wanted."""
    wanted, top_logprobs = body.take("logprobs", bool), body.number("top_logprobs", 0, MAX_TOP_LOGPROBS)
    if top_logprobs and not wanted:
        raise body.wrong("top_logprobs", "needs logprobs to be true")
    return (top_logprobs or 0) if wanted else None


def take_keep_alive(body: Fields) -> float:
    """Take the seconds for which the model stays loaded after this request. Without a limit, that is infinity."""
    given = body.take_any("keep_alive")
    if isinstance(given, str) and re.fullmatch(f"-?({_DURATION_PART}){{1,4}}", given):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, given))
        given = -seconds if given.startswith("-") else seconds
    if given is not None and type(given) not in (int, float):
        raise body.wrong("keep_alive", 'must be a number of seconds, or a duration such as "5m"')
    longest = 30 * 24 * _UNITS["h"]  # Windows cannot wait much longer
    return float(given) if given is not None and 0 <= given <= longest else math.inf


def schema_option(format: Fields, *, nested: bool = False) -> str | None:
    """Return the JSON Schema of a response format. `nested` has it one level down, as the chat API does."""
    kind = format.choice("type", "text", "json_object", "json_schema")
    described = format.inner("json_schema") if nested and kind == "json_schema" else format
    schema = described.need("schema", dict) if kind == "json_schema" else described.take("schema", dict)
    described.finish("name", "description", "strict")
    format.finish("name", "description", "strict")
    if kind in (None, "text"):
        return None
    return json.dumps({"type": "object"} if schema is None else schema)  # which begins with a brace, so names no file


def _take_samplers(body: Fields) -> dict[str, Any]:
    """Take llama-server's list of samplers, and return the options that switch off those that it leaves out."""
    listed = body.take("samplers", list)
    if listed is None:
        return {}
    ours = [name for name in listed if name not in ("xtc", "top_n_sigma", "infill")]  # the first two are off
    if ours != [name for name in _SAMPLERS if name in ours]:
        raise body.wrong("samplers", f"must be some of {', '.join(_SAMPLERS)}, in this order")
    off = {option: value for name in _SAMPLERS if name not in ours for option, value in _SAMPLERS[name].items()}
    return off | ({"temp": 0} if "infill" in listed else {})  # that sampler keeps only the likeliest tokens


def _take_biases(body: Fields) -> tuple[str, ...] | None:
    given = body.take_any("logit_bias") or {}
    if isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given):  # llama-server's
        given = {str(token): bias for token, bias in given}
    well_formed = isinstance(given, dict) and all(
        type(bias) in (int, float) or bias is False for bias in given.values()
    )
    if not well_formed or len(given) > MAX_BIASES:
        raise body.wrong("logit_bias", f"must map up to {MAX_BIASES:,} token ids to numbers")
    amounts = {token: -math.inf if bias is False or bias == BAN else bias for token, bias in given.items()}
    return tuple(f"{token}{amount:+}" for token, amount in amounts.items()) or None
