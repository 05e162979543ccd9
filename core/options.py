"""The options, declared once for the command line, the settings file, the app and the Python API."""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Any, Self

from llmchat.core.errors import UsageError
from llmchat.core.text import check_text


@dataclass(frozen=True)
class Option:
    """What one option takes, and what `--help` says of it."""

    kind: type
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    short: str = ""
    repeatable: bool = False
    default: object = None  # what applies when nobody gives a value, not even the model

    def check(self, name: str, value: object) -> object:
        """The value in its proper type; it may come typed as text."""
        if self.repeatable:
            return tuple(self._one(name, v) for v in (value if isinstance(value, list | tuple) else [value]))
        return self._one(name, value)

    def _one(self, name: str, value: object) -> object:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.kind in (int, float):
            try:
                number = self.kind(str(value))
            except ValueError:
                number = math.nan
            if self.low <= number <= self.high and abs(number) != math.inf:
                return number
            wanted = "a whole number" if self.kind is int else "a number"
            wanted += f" from {self.low}" * (self.low > -math.inf) + f" to {self.high}" * (self.high < math.inf)
        elif isinstance(value, self.kind) and (not self.choices or value in self.choices):
            return value
        else:
            wanted = " or ".join(self.choices) or ("true or false" if self.kind is bool else "text")
        raise UsageError(f"--{name.replace('_', '-')} takes {wanted}, not {value!r}.")


def nearest(name: str, known: Collection[str]) -> str:
    begun = [one for one in known if name.lower().startswith(one)]  # as "temperature" is by "temp"
    return difflib.get_close_matches(name[:100].lower(), begun or known, n=1, cutoff=0)[0]


def option(kind: type, help: str, **details: Any) -> Any:
    return field(default=None, metadata={"option": Option(kind, help, **details)})


@dataclass(frozen=True)
class OptionSet:
    """None means not given, so that sets can be laid over one another: model, settings file, command line."""

    def __post_init__(self) -> None:
        table = self.table()
        for name, value in self.given().items():
            if "" in (value if isinstance(value, list | tuple) else [value]):  # often a shell variable that is not set
                raise UsageError(f"--{name.replace('_', '-')} is empty. Give it a value, or leave it out.")
            object.__setattr__(self, name, table[name].check(name, value))

    @classmethod
    def table(cls) -> dict[str, Option]:
        return {f.name: f.metadata["option"] for f in fields(cls)}

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        table = cls.table()
        for name in sorted(values.keys() - table.keys()):
            raise UsageError(f"There is no option {name!r}; the nearest is {nearest(name, table)!r}.")
        return cls(**values)

    def given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def over(self, base: Self) -> Self:
        return replace(base, **self.given())

    def filled(self) -> SimpleNamespace:
        """Every option, with its default where it is not given."""
        return SimpleNamespace(**{name: option.default for name, option in self.table().items()} | self.given())


@dataclass(frozen=True)
class ModelOptions(OptionSet):
    """Which model, and how it is loaded."""

    model: str | None = option(str, "a GGUF file, a model folder, owner/repo[:QUANT] or a short name", short="-m")
    tokenizer: str | None = option(str, "a tokenizer file to use instead of the model's own", short="-z")
    format: str | None = option(str, "a prompt format's name or file (default: from the model)")
    quant: str | None = option(str, "precision for safetensors (default: q8_0)", choices=("q8_0", "q4_0", "none"))
    context: int | None = option(int, "most tokens in prompt and reply together", low=8, high=2**24, short="-c")
    threads: int | None = option(int, "default: the physical cores that are ours", low=1, high=256, short="-t")
    draft_model: str | None = option(str, "a much smaller model with the same tokens, to guess ahead; same reply")
    server: str | None = option(str, "use the OpenAI-compatible server at this URL")


@dataclass(frozen=True)
class ReplyOptions(OptionSet):
    """How one reply is made."""

    max_tokens: int | None = option(int, "most tokens in the reply", low=1, short="-n")
    seed: int | None = option(int, "the same seed gives the same reply", low=0, high=2**32 - 1)
    stop: tuple[str, ...] | None = option(str, "end the reply before this text", repeatable=True)
    temp: float | None = option(float, "temperature; 0 is greedy", low=0, high=1000, default=0.8)
    top_k: int | None = option(int, "keep this many likeliest tokens; 0 keeps all", low=0, default=40)
    top_p: float | None = option(float, "keep the likeliest up to this probability", low=0, high=1, default=0.95)
    min_p: float | None = option(float, "drop tokens below this share of the likeliest", low=0, high=1, default=0.05)
    typical: float | None = option(float, "locally typical sampling; 1 is off", low=0, high=1, default=1)
    tfs: float | None = option(float, "tail-free sampling; 1 is off", low=0, high=1, default=1)
    dynatemp_range: float | None = option(float, "let entropy move --temp by this much", low=0, high=1000, default=0)
    dynatemp_exp: float | None = option(float, "exponent of that entropy", low=0, high=100, default=1)
    mirostat: int | None = option(int, "Mirostat 1 or 2, in place of the filters; 0 is off", low=0, high=2, default=0)
    mirostat_ent: float | None = option(float, "its target surprise in bits, tau", low=0, high=100, default=5)
    mirostat_lr: float | None = option(float, "its learning rate, eta", low=0, high=100, default=0.1)
    repeat_penalty: float | None = option(float, "scale down recent tokens; 1 is off", low=0.01, high=100, default=1)
    frequency_penalty: float | None = option(float, "taken off for each recent use", low=-100, high=100, default=0)
    presence_penalty: float | None = option(float, "taken off for any recent use", low=-100, high=100, default=0)
    repeat_last_n: int | None = option(int, "tokens that those three look back on; -1 is all", low=-1, default=64)
    dry_multiplier: float | None = option(float, "DRY penalty on repeated runs; 0 is off", low=0, high=100, default=0)
    dry_base: float | None = option(float, "its growth with each token of the run", low=1, high=100, default=1.75)
    dry_allowed_length: int | None = option(int, "runs shorter than this are free", low=1, default=2)
    dry_penalty_last_n: int | None = option(int, "tokens that DRY looks back on; -1 is all", low=-1, default=64)
    dry_sequence_breaker: tuple[str, ...] | None = option(
        str, "text that ends a run, or none", repeatable=True, default=("\n", ":", '"', "*")
    )
    logit_bias: tuple[str, ...] | None = option(
        str, "add to a token's logit: 15043+1.5, or 15043-inf to ban it", short="-l", repeatable=True, default=()
    )
    grammar: str | None = option(str, "a GBNF file that the reply must follow")
    json_schema: str | None = option(str, "a JSON Schema that the reply must follow: a file, or the JSON itself")
    no_speculate: bool | None = option(bool, "turn drafting off; the reply is the same")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.biases()
        for text in (self.stop or ()) + (self.dry_sequence_breaker or ()):
            check_text(text, "A stop string or sequence breaker")
        if self.grammar and self.json_schema:
            raise UsageError("Give --grammar or --json-schema, not both.")

    def over(self, base: Self) -> Self:
        if self.grammar or self.json_schema:  # either one takes the other's place
            base = replace(base, grammar=None, json_schema=None)
        return super().over(base)

    def biases(self) -> dict[int, float]:
        """`logit_bias`, by token id."""
        biases: dict[int, float] = {}
        for text in self.logit_bias or ():
            parts = re.fullmatch(
                r"([0-9]{1,9})(-inf|[+-](?:[0-9]{1,9}\.?[0-9]*|\.[0-9]+)(?:e-[0-9]+|e\+?[0-2]?[0-9])?)", text
            )
            if not parts:
                raise UsageError(f"--logit-bias takes a token id and an amount, as in 42+1.5 or 42-inf, not {text!r}.")
            biases[int(parts[1])] = min(biases.get(int(parts[1]), 0) + float(parts[2]), 1e30)
        return biases
