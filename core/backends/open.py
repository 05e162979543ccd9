"""Opening the backend that the options name. numpy and the engine are imported only when a model is opened."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.backends.backend import Backend
from llmchat.core.catalog.names import DEFAULT_MODEL
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.values.events import Notice, Report, ignore

if TYPE_CHECKING:
    from llmchat.core.backends.local.model import LocalModel
    from llmchat.core.decode.speculative.drafter import Drafter
    from llmchat.core.engine.device import Device
    from llmchat.core.engine.engine import Engine
    from llmchat.core.tokenizers.tokenizer import Tokenizer
    from llmchat.core.weights.spec import Network

NO_DRAFT_MODEL = "none"


def open_backend(
    options: ModelOptions,
    report: Report = ignore,
    *,
    chat: bool = True,
    download: bool = True,
    resume_cache_gb: float = 0,
) -> Backend:
    """Open a server or a local model. With `chat`, a model without a chat format is refused before it loads."""
    if options.server:
        from llmchat.core.backends.remote.model import RemoteModel

        return RemoteModel(options, report)
    from llmchat.core.catalog.resolve import find_here

    name = options.model or DEFAULT_MODEL
    if not download and not find_here(name):
        raise LlmchatError(f"{name} is not on this computer. Get it with `llmchat models pull`, or choose another.")
    if not download and options.lora:
        from llmchat.core.catalog.adapters import find_adapter

        if not find_adapter(options.adapter()[0]):
            problem = f"The adapter {options.lora} is not on this computer."
            raise LlmchatError(f"{problem} Give it to ", OptionName("lora"), " again.")
    return open_model(options, report, chat=chat, resume_cache_gb=resume_cache_gb)


def open_model(
    options: ModelOptions, report: Report = ignore, *, chat: bool = False, resume_cache_gb: float = 0
) -> "LocalModel":
    """Open a local model. The weights load last, so that any other mistake is reported without that wait."""
    from llmchat.core.backends.local.devices import open_card, start_on
    from llmchat.core.catalog.defaults import default_sampling
    from llmchat.core.catalog.ollama import modelfile
    from llmchat.core.catalog.resolve import locate
    from llmchat.core.engine.cpu.device import Cpu
    from llmchat.core.formats.load import choose_format, load_format
    from llmchat.core.tokenizers.load import load_tokenizer
    from llmchat.core.weights.load import load_network
    from llmchat.core.weights.vision.find import find_vision

    name = options.model or DEFAULT_MODEL
    format = load_format(options.format) if options.format else None
    path = locate(
        name, report, use="writing", with_draft_model=options.draft_model is None, with_tokenizer=not options.tokenizer
    )
    own = modelfile(name, path)
    adapters = [(own.adapter, 1.0)] if own.adapter else []
    if options.lora:
        from llmchat.core.catalog.adapters import locate_adapter

        adapters.append((locate_adapter(options.adapter()[0], report), options.adapter()[1]))
    network = load_network(path, quant=options.quant, context=options.context, adapters=adapters, report=report)
    card = open_card(options.device, network, options.context or network.context, options.kv_bits or 16, report)
    cpu = Cpu(options.threads)  # a vision encoder runs there in any case
    if not card:
        cpu.prepare(network)  # its memory is paged in while the tokenizer loads
    if options.tokenizer:
        tokenizer = load_tokenizer(Path(os.path.expanduser(options.tokenizer)), model=path)
    else:
        tokenizer = load_tokenizer(path)
    _check_sizes(tokenizer, network.output.rows, path if options.tokenizer else None)
    defaults = default_sampling(name, path)
    if options.context and options.context > network.context:
        report(Notice(f"This model was trained for {network.context:,} tokens; past that, its replies fall apart."))
    if chat and not format and tokenizer.chat_template is None:
        format = choose_format(tokenizer)  # a base model is refused without the wait for its weights

    # Choosing mostly waits for the process that runs the model's template, so the weights load meanwhile.
    with ThreadPoolExecutor(1) as pool:
        choosing = pool.submit(choose_format, tokenizer) if chat and not format else None
        from llmchat.core.backends.local.model import LocalModel

        start = partial(_start_engine, options, path, network, tokenizer, report=report)
        engine, drafter = start_on(options.device, card, cpu, start, report)
        format = choosing.result() if choosing else format
    image_processor = None
    if encoder := find_vision(path, network.embedding.columns, own.projector):
        from llmchat.core.backends.local.image_processor import open_image_processor

        image_processor = open_image_processor(encoder, network, tokenizer, cpu.pool, quantised=options.quant != "none")
    return LocalModel(
        Path(os.path.abspath(name)).name if os.path.exists(name) else name,
        engine,
        tokenizer,
        format=format,
        defaults=defaults,
        system=own.system,
        drafter=drafter,
        image_processor=image_processor,
        resume_cache_gb=resume_cache_gb,
    )


def open_to_measure(options: ModelOptions, context: int, report: Report) -> "LocalModel":
    """Open a model for `bench` or `perplexity`, which need no draft model."""
    return open_model(replace(options, draft_model=NO_DRAFT_MODEL, context=context), report)


def open_tokenizer(name: str, report: Report = ignore) -> "Tokenizer":
    """Open the tokenizer of anything that -z or -m takes."""
    from llmchat.core.catalog.resolve import locate
    from llmchat.core.tokenizers.from_folder import TOKENIZER_NAMES
    from llmchat.core.tokenizers.load import load_tokenizer

    path = Path(os.path.expanduser(name))
    direct = os.path.isfile(path) and path.suffix != ".safetensors"
    direct = direct or any(os.path.exists(path / file) for file in TOKENIZER_NAMES)
    return load_tokenizer(path if direct else locate(name, report))


def _start_engine(
    options: ModelOptions, path: Path, network: "Network", tokenizer: "Tokenizer", device: "Device", report: Report
) -> tuple["Engine", "Drafter"]:
    from llmchat.core.backends.local import draft_model
    from llmchat.core.decode.speculative.drafter import Drafter
    from llmchat.core.engine.engine import Engine

    drafter = Drafter(tokenizer, device.prefill_chunk)
    if options.draft_model is None:
        drafter.search(partial(draft_model.find_draft_model, path, network, tokenizer, device))
    elif options.draft_model != NO_DRAFT_MODEL:
        drafter.adopt(draft_model.named_draft_model(options.draft_model, network, tokenizer, device, report))
    context, kv_bits = options.context or network.context, options.kv_bits or 16
    return Engine(network, context=context, kv_bits=kv_bits, device=device, report=report), drafter


def _check_sizes(tokenizer: "Tokenizer", rows: int, replaces: Path | None) -> None:
    """Raise unless the tokenizer suits the rows of logits. Only the model's own size may differ a little from them."""
    from llmchat.core.tokenizers.load import load_tokenizer
    from llmchat.core.weights.spec import PADDING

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
