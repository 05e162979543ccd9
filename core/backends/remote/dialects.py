"""What each kind of server takes. They all ignore a field that they do not know, so we refuse it for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llmchat.core.backends.remote.client import Client
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import OptionName, UsageError

Body = dict[str, Any]  # of a request, or a part of one

# Options that need no field of their own: llmchat applies them itself, or they never change a reply.
_OURS = frozenset({"no_speculate", "tool", "long", "embedder", "project", "think"})
LARGEST_BIAS = 100  # in OpenAI's API, where its negative is a ban
RANDOM_SEED = 2**32 - 1  # as llama-server reads it


@dataclass(frozen=True)
class Dialect:
    name: str
    fields: dict[str, str]  # each option that it honours, and its name in a request
    count: Callable[[Client, Body], int] | None = None  # a prompt's exact length in tokens
    template_switch: bool = False  # thinking is switched in its chat template's variables, not by an effort
    budget: str | None = None  # the field for a thought's most tokens
    any_bias: bool = False  # it takes biases past 100, and `false` for a ban

    def check(self, options: ReplyOptions) -> None:
        if unknown := sorted(options.given().keys() - self.fields.keys() - _OURS):
            raise self._refusal(unknown[0], ". Leave it out, also in settings.")
        if self is LLAMA_SERVER and options.seed == RANDOM_SEED:
            raise self._refusal("seed", f" {options.seed}, which it takes to mean a random one. Choose another.")
        if self is LLAMA_SERVER and options.dry_sequence_breaker == ("none",):
            raise self._refusal("dry_sequence_breaker", " none. Name at least one.")

    def body(self, options: ReplyOptions, grammar: str | None, schema: dict[str, Any] | None) -> Body:
        values = options.given()
        if options.logit_bias:
            values["logit_bias"] = {token: self._bias(amount) for token, amount in options.biases().items()}
        values["grammar"] = {"grammar": grammar} if grammar and self is VLLM else grammar
        values["json_schema"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        asked = [name for name in self.fields if getattr(options, name) not in (None, "", ())]
        return {self.fields[name]: values[name] for name in asked} | self.thinking(options.think)

    def thinking(self, think: int | str | None) -> Body:
        if think is None:
            return {}
        fields: Body = {}
        on = think not in ("off", 0)
        if self.template_switch:
            fields["chat_template_kwargs"] = {"enable_thinking": on}
        elif think == "on" or not on:
            fields["reasoning_effort"] = "medium" if on else "none"
        if think in ("low", "medium", "high", "xhigh"):
            fields["reasoning_effort"] = think
        if isinstance(think, int) and on and self.budget:
            fields[self.budget] = think
        return fields

    def _bias(self, amount: float) -> float | bool:
        """Return a bias as this server takes it. A ban needs a spelling of its own, since JSON has no infinity."""
        if amount == float("-inf"):
            return False if self.any_bias else -LARGEST_BIAS
        if not self.any_bias and abs(amount) > LARGEST_BIAS:
            raise self._refusal("logit_bias", f" past {LARGEST_BIAS}. Give -{LARGEST_BIAS} to {LARGEST_BIAS}, or -inf.")
        return amount

    def _refusal(self, option: str, rest: str) -> UsageError:
        return UsageError(f"{self.name} cannot honour ", OptionName(option), rest)


def _count_on_llama_server(client: Client, chat: Body) -> int:
    prompt = client.ask("/apply-template", chat)["prompt"]
    return len(client.ask("/tokenize", {"model": chat["model"], "content": prompt, "add_special": True})["tokens"])


def _count_on_vllm(client: Client, chat: Body) -> int:
    return int(client.ask("/tokenize", chat)["count"])


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_COMMON = _same("max_tokens seed stop top_p frequency_penalty presence_penalty") | {
    "temp": "temperature",
    "json_schema": "response_format",
}

PLAIN = Dialect("This server", _COMMON)
OLLAMA = Dialect("ollama", _COMMON)
VLLM = Dialect(
    "vLLM",
    _COMMON
    | _same("top_k min_p logit_bias")
    | {"repeat_penalty": "repetition_penalty", "grammar": "structured_outputs"},
    _count_on_vllm,
    template_switch=True,
)
LLAMA_SERVER = Dialect(
    "llama-server",
    _COMMON
    | _same("top_k min_p logit_bias grammar repeat_penalty repeat_last_n dynatemp_range mirostat")
    | _same("dry_multiplier dry_base dry_allowed_length dry_penalty_last_n")
    | {
        "typical": "typical_p",
        "dynatemp_exp": "dynatemp_exponent",
        "mirostat_ent": "mirostat_tau",
        "mirostat_lr": "mirostat_eta",
        "dry_sequence_breaker": "dry_sequence_breakers",
    },
    _count_on_llama_server,
    template_switch=True,
    budget="thinking_budget_tokens",
    any_bias=True,
)
# `llmchat serve` reads its requests by this table too. It takes llama-server's names, which editors already know.
LLMCHAT = Dialect(
    "llmchat serve",
    LLAMA_SERVER.fields | {"tfs": "tfs_z"},
    _count_on_vllm,
    template_switch=True,
    budget="thinking_budget_tokens",
    any_bias=True,
)

BY_OWNER = {"llamacpp": LLAMA_SERVER, "vllm": VLLM, "library": OLLAMA, "llmchat": LLMCHAT}  # `owned_by` of a model
