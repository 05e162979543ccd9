"""llmchat bench: the engine's speed, measured as llama-bench does it: any tokens, no sampling, no drafting."""

import argparse
import json
from contextlib import closing
from dataclasses import replace
from typing import Any

from llmchat.cli.arguments import add_options, read_options
from llmchat.cli.status import Status
from llmchat.core.base.options import ModelOptions, Option

LEAST_CONTEXT = 8

_COUNTS = {
    "prompt": Option(int, "tokens to read as a prompt", low=1, high=2**20, default=512),
    "tokens": Option(int, "tokens to decode one by one", low=1, high=2**20, default=64),
    "depth": Option(int, "tokens that are in the context already", low=0, high=2**20, default=0),
    "parallel": Option(int, "sequences that decode at once; their speeds are added up", low=1, high=256, default=1),
    "repeats": Option(int, "runs to take the median of", low=1, high=1000, default=3),
}


def add_parsers(subparsers: Any) -> None:
    about = "measure the speed of reading a prompt and of decoding"
    parser = subparsers.add_parser("bench", help=about, description=f"{about.capitalize()}.")
    add_options(parser, ModelOptions, ["model", "quant", "threads"])
    for name, count in _COUNTS.items():
        parser.add_argument(
            f"--{name}", default=count.default, metavar="N", help=f"{count.help} (default: %(default)s)"
        )
    parser.add_argument("--json", action="store_true", help="print prompt_tps and generate_tps as an object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from llmchat.core.backends.measure import speed
    from llmchat.core.backends.open import NO_COMPANION, open_model
    from llmchat.core.base.choosing import choose_local_model
    from llmchat.core.base.settings import load_settings

    counts: dict[str, Any] = {name: count.check(name, getattr(args, name)) for name, count in _COUNTS.items()}
    context = max(LEAST_CONTEXT, counts["depth"] + max(counts["prompt"], counts["tokens"]))
    options = choose_local_model(load_settings(), read_options(args, ModelOptions))
    options = replace(options, draft_model=NO_COMPANION, context=context)
    with Status() as status, closing(open_model(options, status)) as model:
        prompt_tps, generate_tps = speed(model.engine, **counts, report=status)
    if args.json:
        print(json.dumps({"prompt_tps": round(prompt_tps, 2), "generate_tps": round(generate_tps, 2)}))
    else:
        print(f"Prompt    {prompt_tps:9,.1f} tokens a second\nDecoding  {generate_tps:9,.1f} tokens a second")
