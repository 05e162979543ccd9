"""From options to a backend. It is light to import: numpy and the engine come in only when a model is opened."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.catalog.names import DEFAULT_MODEL
from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.events import Notice, Report, ignore
from llmchat.core.base.options import ModelOptions

if TYPE_CHECKING:
    from llmchat.core.backends.local import LocalModel
    from llmchat.core.formats.tokenizers.tokenizer import Tokenizer
    from llmchat.core.weights.spec import Network

PADDING = 1024  # makers round a model's rows up, or add a few tokens that it never got


def open_backend(
    options: ModelOptions,
    report: Report = ignore,
    *,
    chat: bool = True,
    download: bool = True,
    resume_cache_gb: float = 0,
) -> Backend:
    """With `chat`, a model that has no chat format is refused before its weights load."""
    if options.server:
        from llmchat.core.backends.remote.model import RemoteModel

        return RemoteModel(options, report)
    from llmchat.core.backends.catalog.resolve import find_here

    name = options.model or DEFAULT_MODEL
    if not download and not find_here(name):
        raise LlmchatError(f"{name} is not on this computer. Get it with `llmchat models pull`, or choose another.")
    return open_model(options, report, chat=chat, resume_cache_gb=resume_cache_gb)


def open_model(
    options: ModelOptions, report: Report = ignore, *, chat: bool = False, resume_cache_gb: float = 0
) -> "LocalModel":
    """The weights load last, so that any other mistake is told before that. `chat` has the format chosen meanwhile."""
    from llmchat.core.backends.catalog.resolve import locate
    from llmchat.core.backends.local import LocalModel
    from llmchat.core.formats.load import choose_format, load_format
    from llmchat.core.formats.tokenizers.load import load_tokenizer
    from llmchat.core.weights.load import generation_defaults, load_network

    name = options.model or DEFAULT_MODEL
    format = load_format(options.format) if options.format else None
    path = locate(name, report)
    network = load_network(path, quant=options.quant, context=options.context, report=report)
    tokenizer = (
        load_tokenizer(Path(os.path.expanduser(options.tokenizer)), model=path)
        if options.tokenizer
        else load_tokenizer(path)
    )
    _check_sizes(tokenizer, network.output.rows, path if options.tokenizer else None)
    defaults = generation_defaults(path)
    small = (
        _draft_network(options.draft_model, tokenizer, network.output.rows, report)
        if options.draft_model not in (None, "none")
        else None
    )
    if options.context and options.context > network.context:
        report(Notice(f"This model was trained for {network.context:,} tokens; past that, its replies fall apart."))

    with ThreadPoolExecutor(1) as pool:  # choosing mostly waits for the process that runs the model's template
        chosen = pool.submit(choose_format, tokenizer) if chat and not format else None
        from llmchat.core.engine.engine import BATCH, Engine

        format = chosen.result() if chosen else format
    engine = Engine(network, context=options.context or network.context, threads=options.threads, report=report)
    draft_engine = Engine(small, context=engine.context, threads=options.threads, report=report) if small else None
    shown = Path(os.path.abspath(name)).name if os.path.exists(name) else name
    return LocalModel(
        shown,
        engine,
        tokenizer,
        format=format,
        defaults=defaults,
        batch=BATCH,
        draft_engine=draft_engine,
        resume_cache_gb=resume_cache_gb,
    )


def open_tokenizer(name: str, report: Report = ignore) -> "Tokenizer":
    """Of anything that -z or -m takes."""
    from llmchat.core.backends.catalog.resolve import locate
    from llmchat.core.formats.tokenizers.from_folder import TOKENIZER_NAMES
    from llmchat.core.formats.tokenizers.load import load_tokenizer

    path = Path(os.path.expanduser(name))
    direct = os.path.isfile(path) and path.suffix != ".safetensors"
    direct = direct or any(os.path.exists(path / file) for file in TOKENIZER_NAMES)
    return load_tokenizer(path if direct else locate(name, report))


def _draft_network(name: str, tokenizer: "Tokenizer", rows: int, report: Report) -> "Network":
    """It is never downloaded here, since a conversation or the last start may name it."""
    from llmchat.core.backends.catalog.resolve import find_here
    from llmchat.core.formats.tokenizers.load import load_tokenizer
    from llmchat.core.weights.load import load_network

    if not (path := find_here(name)):
        raise LlmchatError(f"The draft model {name} is not on this computer. Get it with `llmchat models pull`.")
    network, other = load_network(path, report=report), load_tokenizer(path)
    differing = sum(ours != theirs for ours, theirs in zip(tokenizer.pieces, other.pieces, strict=False))
    if network.output.rows > rows or differing + abs(tokenizer.size - other.size) > min(PADDING, rows // 100):
        raise LlmchatError(f"The draft model {name} has other tokens than the model. Choose one of the same family.")
    return network


def _check_sizes(tokenizer: "Tokenizer", rows: int, replaces: Path | None) -> None:
    """Only the model's own tokenizer, or one of the same size, may differ a little from its rows of logits."""
    from llmchat.core.formats.tokenizers.load import load_tokenizer

    if tokenizer.size == rows:
        return
    with suppress(LlmchatError):  # a model without a tokenizer of its own
        near = abs(tokenizer.size - rows) <= PADDING
        if near and (not replaces or load_tokenizer(replaces).size == tokenizer.size):
            return
    raise LlmchatError(
        f"The tokenizer has {tokenizer.size:,} tokens, but the model has {rows:,}. Give the model's own with ",
        OptionName("tokenizer"),
        ".",
    )
