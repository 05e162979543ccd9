"""llmchat perplexity: how well a model predicts a text, measured as llama-perplexity does it."""

import argparse
from contextlib import closing

from llmchat.cli.arguments import read_options
from llmchat.cli.commands import PERPLEXITY_CHUNK
from llmchat.cli.status import Status
from llmchat.core.backends.local.measure import perplexity
from llmchat.core.backends.open import open_to_measure
from llmchat.core.config.model_choice import choose_local_model
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.text import read_text


def run(args: argparse.Namespace) -> None:
    given, text = read_options(args, ModelOptions), read_text(args.text)
    options, context = choose_local_model(load_settings(), given), given.context or PERPLEXITY_CHUNK
    with Status() as status, closing(open_to_measure(options, context, status)) as model:
        start = model.tokenizer.start_ids
        value, scored = perplexity(model.engine, [*start, *model.tokenizer.encode(text)], start, status)
    print(f"Perplexity {value:.4f} over {scored:,} tokens")
