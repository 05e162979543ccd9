"""llmchat bench: the engine's speed, measured as llama-bench does it: any tokens, no sampling, no drafting."""

import argparse
import json
from contextlib import closing

from llmchat.cli.arguments import read_options
from llmchat.cli.commands import BENCH_COUNTS
from llmchat.cli.status import Status
from llmchat.core.backends.local.measure import speed
from llmchat.core.backends.open import open_to_measure
from llmchat.core.config.model_choice import choose_local_model
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import load_settings

LEAST_CONTEXT = 8


def run(args: argparse.Namespace) -> None:
    counts = {name: getattr(args, name) for name in BENCH_COUNTS}
    context = max(LEAST_CONTEXT, args.depth + max(args.prompt, args.tokens))
    options = choose_local_model(load_settings(), read_options(args, ModelOptions))
    with Status() as status, closing(open_to_measure(options, context, status)) as model:
        prompt_tps, generate_tps = speed(model.engine, **counts, report=status)
    if args.json:
        speeds = {"prompt_tps": round(prompt_tps, 2), "generate_tps": round(generate_tps, 2)}
        print(json.dumps(speeds | {"device": model.engine.device.name}))
    else:
        print(f"Device    {model.engine.device.name}")
        print(f"Prompt    {prompt_tps:9,.1f} tokens a second\nDecoding  {generate_tps:9,.1f} tokens a second")
