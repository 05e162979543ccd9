"""The options, declared once for the command line, the settings file, the app and the Python API."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from llmchat.core.errors import UsageError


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

    def check(self, name: str, value: object) -> object:
        """The value in its proper type; it may come typed as text."""
        if self.repeatable:
            return tuple(self._one(name, v) for v in (value if isinstance(value, list | tuple) else [value]))
        return self._one(name, value)

    def _one(self, name: str, value: object) -> object:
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


def option(kind: type, help: str, **details: Any) -> Any:
    return field(default=None, metadata={"option": Option(kind, help, **details)})


@dataclass(frozen=True)
class OptionSet:
    """None means not given, so that sets can be laid over one another: model, settings file, command line."""

    def __post_init__(self) -> None:
        table = self.table()
        for name, value in self.given().items():
            object.__setattr__(self, name, table[name].check(name, value))

    @classmethod
    def table(cls) -> dict[str, Option]:
        return {f.name: f.metadata["option"] for f in fields(cls)}

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        table = cls.table()
        for name in sorted(values.keys() - table.keys()):
            nearest = difflib.get_close_matches(name, table, n=1, cutoff=0)[0]
            raise UsageError(f"There is no option {name!r}; the nearest is {nearest!r}.")
        return cls(**values)

    def given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def over(self, base: Self) -> Self:
        return replace(base, **self.given())


@dataclass(frozen=True)
class ModelOptions(OptionSet):
    """Which model, and how it is loaded."""

    model: str | None = option(str, "a GGUF file, a model folder, owner/repo[:QUANT] or a short name", short="-m")
    tokenizer: str | None = option(str, "a tokenizer file to use instead of the model's own", short="-z")
    format: str | None = option(str, "a prompt format's name or file (default: from the model)")
    quant: str | None = option(str, "precision for safetensors (default: q8_0)", choices=("q8_0", "q4_0", "none"))
    context: int | None = option(int, "most tokens in prompt and reply together", low=8, high=2**24, short="-c")
    threads: int | None = option(int, "default: the physical cores that are ours", low=1, high=256, short="-t")
    server: str | None = option(str, "use the OpenAI-compatible server at this URL")


@dataclass(frozen=True)
class ReplyOptions(OptionSet):
    """How one reply is made."""

    max_tokens: int | None = option(int, "most tokens in the reply", low=1, short="-n")
    seed: int | None = option(int, "the same seed gives the same reply", low=0, high=2**32 - 1)
    stop: tuple[str, ...] | None = option(str, "end the reply before this text", repeatable=True)
    temp: float | None = option(float, "temperature; 0 is greedy", low=0)
    top_k: int | None = option(int, "keep this many likeliest tokens; 0 keeps all", low=0)
    top_p: float | None = option(float, "keep the likeliest tokens up to this probability", low=0, high=1)
    min_p: float | None = option(float, "drop tokens below this share of the likeliest", low=0, high=1)
    repeat_penalty: float | None = option(float, "1 is none", low=0.01, high=100)
    repeat_last_n: int | None = option(int, "tokens that the penalties look back on; -1 is all", low=-1)
    grammar: str | None = option(str, "a GBNF file that the reply must follow")
    json_schema: str | None = option(str, "a JSON Schema file that the reply must follow")
    no_speculate: bool | None = option(bool, "turn drafting off; the reply is the same")
