"""The options, declared once for the command line, the settings file, the app and the Python API."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Any, Self

from llmchat.core.errors import OptionName, UsageError
from llmchat.core.text import check_unicode

LIKENESS = 0.7  # below this, a hint at another name is more misleading than none
MOST_WORDS_OF_A_NAME = 3
LONGEST_NAME = 100  # characters of a wrong name that are compared
SEEDS = 2**32
MAX_BIAS = 1e30  # so that a logit stays finite as a float32

# A token id, then -inf or a signed number whose exponent is below 30.
_BIAS = r"([0-9]{1,9})(-inf|[+-](?:[0-9]{1,9}\.?[0-9]*|\.[0-9]+)(?:e-[0-9]+|e\+?[0-2]?[0-9])?)"


@dataclass(frozen=True)
class Option:
    """What one option takes, and every trait that code elsewhere asks about."""

    kind: type
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()  # the words that it takes beside a range of numbers; without a range, all it takes
    repeatable: bool = False
    default: Any = None  # what applies when nobody gives a value, not even the model
    short: str = ""
    aliases: tuple[str, ...] = ()  # llama.cpp's names
    placeholder: str = ""  # for its value, in --help
    file: bool = False  # it may name a file, which must be found again from another folder
    of_model: bool = False  # it only makes sense with the model that it was given for
    remembered: bool = False  # the next start takes it from the last one
    local: bool = False  # a server has its own
    sampler: bool = False  # the model may recommend a value
    common: bool = False  # the app shows it before the others
    imported: bool = True  # a file from anyone may set it

    def check(self, name: str, value: object) -> Any:
        """Return the value in its proper type, or raise. It may have been typed as text."""
        if self.repeatable:
            return tuple(self._one(name, v) for v in (value if isinstance(value, list | tuple) else [value]))
        return self._one(name, value)

    def _one(self, name: str, value: object) -> object:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, bool) and "on" in self.choices:
            value = "on" if value else "off"
        if (word := str(value)) in self.choices:
            return int(word) if word.isdigit() else word
        if self.kind in (int, float) and not self._only_choices:
            try:
                number = self.kind(str(value))
            except ValueError:
                number = math.nan
            if self.low <= number <= self.high and abs(number) != math.inf:
                return number
        elif isinstance(value, self.kind) and not self.choices:
            return value
        raise UsageError(OptionName(name), f" takes {self._wanted()}, not {value!r}.")

    @property
    def _only_choices(self) -> bool:
        return bool(self.choices) and self.low == -math.inf

    def _wanted(self) -> str:
        if self.kind is bool:
            return "true or false"
        if self.kind is str or self._only_choices:
            return " or ".join(self.choices) or "text"
        number = "a whole number" if self.kind is int else "a number"
        if self.low > -math.inf:
            number += f" from {self.low}"
        if self.high < math.inf:
            number += f" to {self.high}"
        return f"{', '.join(self.choices)} or {number}" if self.choices else number


# Past the default, a CPU's passes grow in step with their tokens.
PARALLEL = Option(int, "replies that are made together", low=1, high=256, default=16)


def may_be_a_name(text: str) -> bool:
    """Return whether a text is short enough to be meant as the name of a system prompt, and not as the prompt."""
    return 0 < len(text.split()) <= MOST_WORDS_OF_A_NAME


def nearest(name: str, known: Collection[str]) -> str | None:
    """Return the known name that was probably meant, if any is close."""
    import difflib  # only after a mistake

    name, spellings = name[:LONGEST_NAME].lower(), {one.lower(): one for one in known}
    prefixes = [one for one in spellings if name.startswith(one)]  # as "context" is of "contexts"
    close = difflib.get_close_matches(name, prefixes or spellings, n=1, cutoff=0 if prefixes else LIKENESS)
    return spellings[close[0]] if close else None


def option(kind: type, help: str, **details: Any) -> Any:
    return field(default=None, metadata={"option": Option(kind, help, **details)})


def sampler(kind: type, help: str, **details: Any) -> Any:
    return option(kind, help, sampler=True, **details)


@dataclass(frozen=True)
class OptionSet:
    """Options in which None means not given, so that one set can be laid over another."""

    def __post_init__(self) -> None:
        table = self.table()
        for name, value in self.given().items():
            if "" in (value if isinstance(value, list | tuple) else [value]):  # often a shell variable that is not set
                raise UsageError(OptionName(name), " is empty. Give it a value, or leave it out.")
            object.__setattr__(self, name, table[name].check(name, value))

    @classmethod
    def table(cls) -> dict[str, Option]:
        return {f.name: f.metadata["option"] for f in fields(cls)}

    @classmethod
    def having(cls, trait: str) -> list[str]:
        """Return the names of the options that have that field of `Option` set."""
        return [name for name, option in cls.table().items() if getattr(option, trait)]

    @classmethod
    def spellings(cls) -> dict[str, str]:
        """Return each name and alias, with the name that it stands for."""
        return {word: name for name, option in cls.table().items() for word in (name, *option.aliases)}

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        names = cls.spellings()
        if unknown := sorted(values.keys() - names.keys()):
            meant = nearest(unknown[0], cls.table())
            hint = ["; the nearest is ", OptionName(meant)] if meant else []
            raise UsageError(f"There is no option {unknown[0]!r}", *hint, ".")
        return cls(**{names[word]: value for word, value in values.items()})

    def given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def over(self, base: Self) -> Self:
        given = self.given()
        return replace(base, **given) if given else base

    def without(self, names: Iterable[str]) -> Self:
        return replace(self, **dict.fromkeys(names))

    def anchored(self, folder: str | os.PathLike[str] = ".") -> Self:
        """Return the options with absolute paths for their files. Relative paths start at `folder`."""
        values = self.given()
        if "server" in values:
            values.pop("model", None)  # the server's name for it
        names = [name for name in self.having("file") if name in values]
        paths = {name: os.path.join(folder, os.path.expanduser(values[name])) for name in names}
        return replace(self, **{name: os.path.abspath(path) for name, path in paths.items() if os.path.exists(path)})

    def filled(self) -> SimpleNamespace:
        """Return every option, with its default where it is not given."""
        return SimpleNamespace(**{name: option.default for name, option in self.table().items()} | self.given())


@dataclass(frozen=True)
class ModelOptions(OptionSet):
    """Which model, and how it is loaded."""

    model: str | None = option(
        str, "a GGUF file, a model folder, owner/repo[:QUANT] or a short name",
        short="-m", placeholder="MODEL", file=True, remembered=True,
    )  # fmt: skip
    tokenizer: str | None = option(
        str, "a tokenizer file to use instead of the model's own",
        short="-z", placeholder="FILE", file=True, of_model=True, local=True, imported=False,
    )  # fmt: skip
    format: str | None = option(
        str, "a prompt format's name or file (default: from the model)",
        placeholder="FORMAT", file=True, of_model=True, local=True,
    )  # fmt: skip
    quant: str | None = option(
        str, "precision for safetensors (default: q8_0)", choices=("q8_0", "q4_0", "none"), remembered=True, local=True
    )
    context: int | None = option(
        int,
        "most tokens in prompt and reply together",
        common=True,
        low=8,
        high=2**24,
        short="-c",
        aliases=("ctx_size",),
    )
    device: str | None = option(
        str, "auto, cpu, gpu, or part of a name that `llmchat devices` lists (default: auto)",
        placeholder="DEVICE", local=True, imported=False,
    )  # fmt: skip
    threads: int | None = option(
        int, "default: the physical cores that llmchat may use", low=1, high=256, short="-t", local=True, imported=False
    )
    kv_bits: int | None = option(
        int, "the KV cache's precision; 8 halves its memory and is faster on long prompts (default: 16)",
        choices=("16", "8"), local=True, imported=False,
    )  # fmt: skip
    lora: str | None = option(
        str, "a LoRA adapter: a PEFT folder or repository, or a GGUF file",
        placeholder="PATH[:SCALE]", file=True, of_model=True, local=True, imported=False,
    )  # fmt: skip
    draft_model: str | None = option(
        str, "a much smaller model for speculative decoding, or none (default: one that is here and helps)",
        placeholder="MODEL", file=True, of_model=True, local=True, imported=False,
    )  # fmt: skip
    server: str | None = option(str, "use the OpenAI-compatible server at this URL", placeholder="URL", imported=False)

    def adapter(self) -> tuple[str, float]:
        """Return the name and the scale that `lora` gives."""
        scaled = re.fullmatch(r"(.+):([-+]?[0-9]*\.?[0-9]+)", self.lora or "")
        return (scaled[1], float(scaled[2])) if scaled else (self.lora or "", 1.0)

    def anchored(self, folder: str | os.PathLike[str] = ".") -> Self:
        name = self.adapter()[0]
        found = OptionSet.anchored(replace(self, lora=name or None), folder)
        return replace(found, lora=self.lora and self.lora.replace(name, str(found.lora), 1))


@dataclass(frozen=True)
class ReplyOptions(OptionSet):
    """How one reply is made."""

    max_tokens: int | None = option(
        int, "most tokens in the reply", common=True, low=1, short="-n", aliases=("n_predict",)
    )
    seed: int | None = option(int, "the same seed gives the same reply", common=True, low=0, high=SEEDS - 1)
    stop: tuple[str, ...] | None = option(str, "end the reply before this text", common=True, repeatable=True)
    think: int | str | None = option(
        int, "whether the model thinks first, how hard, or for at most N tokens (default: the model's own)",
        low=0, choices=("on", "off", "low", "medium", "high", "xhigh"), placeholder="on|off|N", common=True,
    )  # fmt: skip
    tool: tuple[str, ...] | None = option(
        str, "offer a built-in tool, or an MCP server of the settings file",
        repeatable=True, placeholder="NAME", imported=False,
    )  # fmt: skip
    long: str | None = option(
        str, "for files: answer from the passages that match, read all of it in parts, or give them whole",
        choices=("search", "read", "whole"),
    )  # fmt: skip
    embedder: str | None = option(
        str, "the embedding model for search by meaning, or none (default: granite-embedding, if it is here)",
        placeholder="MODEL", file=True, imported=False,
    )  # fmt: skip
    project: str | None = option(
        str, "a table [project.NAME] of the settings file: its model, settings and files",
        placeholder="NAME", imported=False,
    )  # fmt: skip
    temp: float | None = sampler(
        float, "temperature; 0 is greedy", common=True, low=0, high=1000, default=0.8, aliases=("temperature",)
    )
    top_k: int | None = sampler(int, "keep this many likeliest tokens; 0 keeps all", common=True, low=0, default=40)
    top_p: float | None = sampler(
        float, "keep the likeliest up to this probability", common=True, low=0, high=1, default=0.95
    )
    min_p: float | None = sampler(
        float, "drop tokens below this share of the likeliest", common=True, low=0, high=1, default=0.05
    )
    typical: float | None = sampler(
        float, "locally typical sampling; 1 is off", low=0, high=1, default=1, aliases=("typical_p",)
    )
    tfs: float | None = sampler(float, "tail-free sampling; 1 is off", low=0, high=1, default=1)
    dynatemp_range: float | None = sampler(
        float, "let entropy move the temperature by this much", low=0, high=1000, default=0
    )
    dynatemp_exp: float | None = sampler(float, "exponent of that entropy", low=0, high=100, default=1)
    mirostat: int | None = sampler(int, "Mirostat 1 or 2, in place of the filters; 0 is off", low=0, high=2, default=0)
    mirostat_ent: float | None = sampler(float, "its target surprise in bits, tau", low=0, high=100, default=5)
    mirostat_lr: float | None = sampler(float, "its learning rate, eta", low=0, high=100, default=0.1)
    repeat_penalty: float | None = sampler(
        float, "scale down recent tokens; 1 is off", common=True, low=0.01, high=100, default=1
    )
    frequency_penalty: float | None = sampler(float, "taken off for each recent use", low=-100, high=100, default=0)
    presence_penalty: float | None = sampler(float, "taken off for any recent use", low=-100, high=100, default=0)
    repeat_last_n: int | None = sampler(int, "tokens that those three look back on; -1 is all", low=-1, default=64)
    dry_multiplier: float | None = sampler(float, "DRY penalty on repeated runs; 0 is off", low=0, high=100, default=0)
    dry_base: float | None = sampler(float, "its growth with each token of the run", low=1, high=100, default=1.75)
    dry_allowed_length: int | None = sampler(int, "runs shorter than this are free", low=1, default=2)
    dry_penalty_last_n: int | None = sampler(int, "tokens that DRY looks back on; -1 is all", low=-1, default=64)
    dry_sequence_breaker: tuple[str, ...] | None = sampler(
        str, "text that ends a run, or none", repeatable=True, default=("\n", ":", '"', "*")
    )
    logit_bias: tuple[str, ...] | None = sampler(
        str,
        "add to a token's logit: 15043+1.5, or 15043-inf to ban it",
        short="-l",
        placeholder="ID+X",
        repeatable=True,
        default=(),
    )
    grammar: str | None = option(
        str,
        "a GBNF file that the reply must follow",
        common=True,
        aliases=("grammar_file",),
        placeholder="FILE",
        file=True,
        imported=False,
    )
    json_schema: str | None = option(
        str,
        "a JSON Schema that the reply must follow: a file, or the JSON itself",
        common=True,
        aliases=("json_schema_file",),
        placeholder="FILE",
        file=True,
    )
    no_speculate: bool | None = option(bool, "turn speculative decoding off; the reply is the same")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.biases()
        for text in (self.stop or ()) + (self.dry_sequence_breaker or ()):
            check_unicode(text, "A stop string or sequence breaker")
        if self.grammar and self.json_schema:
            raise UsageError("Give ", OptionName("grammar"), " or ", OptionName("json_schema"), ", not both.")

    def over(self, base: Self) -> Self:
        if self.grammar or self.json_schema:  # either one takes the other's place
            base = replace(base, grammar=None, json_schema=None)
        return super().over(base)

    def biases(self) -> dict[int, float]:
        """Return `logit_bias` by token id."""
        biases: dict[int, float] = {}
        for text in self.logit_bias or ():
            parts = re.fullmatch(_BIAS, text)
            if not parts:
                wanted = "a token id and an amount, as in 42+1.5 or 42-inf"
                raise UsageError(OptionName("logit_bias"), f" takes {wanted}, not {text!r}.")
            biases[int(parts[1])] = min(biases.get(int(parts[1]), 0) + float(parts[2]), MAX_BIAS)
        return biases
