"""llmchat perplexity: how well a model predicts a text, measured as llama-perplexity does it."""

import argparse
from contextlib import closing
from dataclasses import replace
from typing import Any

from llmchat.cli.arguments import add_options, read_options
from llmchat.cli.status import Status
from llmchat.core.base.options import ModelOptions
from llmchat.core.base.text import read_text

CHUNK = 512


def add_parsers(subparsers: Any) -> None:
    about = "measure how well a model predicts a text"
    details = f"The text is cut into chunks of --context tokens ({CHUNK}), and the second half of each is scored."
    parser = subparsers.add_parser("perplexity", help=about, description=f"{about.capitalize()}. {details}")
    parser.add_argument("text", metavar="TEXT_FILE", help="at least one chunk long")
    add_options(parser, ModelOptions, ["model", "tokenizer", "quant", "context", "threads"])
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from llmchat.core.backends.measure import perplexity
    from llmchat.core.backends.open import NO_COMPANION, open_model
    from llmchat.core.base.choosing import choose_local_model
    from llmchat.core.base.settings import load_settings

    given, text = read_options(args, ModelOptions), read_text(args.text)
    options = replace(
        choose_local_model(load_settings(), given), draft_model=NO_COMPANION, context=given.context or CHUNK
    )
    with Status() as status, closing(open_model(options, status)) as model:
        start = model.tokenizer.start_ids
        value, scored = perplexity(model.engine, [*start, *model.tokenizer.encode(text)], start, status)
    print(f"Perplexity {value:.4f} over {scored:,} tokens")
