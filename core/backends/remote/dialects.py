"""What each kind of server takes. They all ignore a field that they do not know, so we refuse it for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llmchat.core.backends.remote.client import Client
from llmchat.core.base.errors import UsageError
from llmchat.core.base.options import ReplyOptions

Chat = dict[str, Any]  # the model and the messages of a request


@dataclass(frozen=True)
class Dialect:
    name: str
    fields: dict[str, str]  # each option that it honours, and its name in a request
    count: Callable[[Client, Chat], int] | None = None  # a prompt's exact length in tokens

    def check(self, options: ReplyOptions) -> None:
        for name in options.given().keys() - self.fields.keys() - {"no_speculate"}:  # which never changes a reply
            raise UsageError(f"{self.name} cannot honour --{name.replace('_', '-')}. Leave it out, also in settings.")
        if self is LLAMA_SERVER and options.seed == 2**32 - 1:
            raise UsageError(f"{self.name} takes --seed {options.seed} to mean a random one. Choose another.")

    def request(self, options: ReplyOptions, grammar: str | None, schema: dict[str, Any] | None) -> dict[str, Any]:
        values = options.given()
        if options.logit_bias:
            values["logit_bias"] = {token: self._bias(amount) for token, amount in options.biases().items()}
        if options.dry_sequence_breaker == ("none",):
            raise UsageError(f"{self.name} cannot honour --dry-sequence-breaker none. Name at least one.")
        values["grammar"] = {"grammar": grammar} if grammar and self is VLLM else grammar
        values["json_schema"] = schema is not None and {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": schema},
        }
        asked = [name for name in self.fields if getattr(options, name) not in (None, "", ())]
        return {self.fields[name]: values[name] for name in asked}

    def _bias(self, amount: float) -> float | bool:
        """JSON has no infinity. llama-server bans a token with `false`; OpenAI's range ends at -100, for a ban."""
        if amount == float("-inf"):
            return False if self is LLAMA_SERVER else -100
        if self is not LLAMA_SERVER and abs(amount) > 100:
            raise UsageError(f"{self.name} takes a --logit-bias from -100 to 100, or -inf.")
        return amount


def _count_on_llama_server(client: Client, chat: Chat) -> int:
    prompt = client.ask("/apply-template", chat)["prompt"]
    return len(client.ask("/tokenize", {"model": chat["model"], "content": prompt, "add_special": True})["tokens"])


def _count_on_vllm(client: Client, chat: Chat) -> int:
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
)

BY_OWNER = {"llamacpp": LLAMA_SERVER, "vllm": VLLM, "library": OLLAMA}  # `owned_by` in the list of models
