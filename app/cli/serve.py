"""llmchat serve: answer editors and other programs over HTTP."""

import argparse
from contextlib import closing

from llmchat.cli.arguments import read_options
from llmchat.cli.status import Status
from llmchat.cli.streams import say
from llmchat.core.config.address import api_key, is_loopback
from llmchat.core.config.model_choice import choose_local_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import UsageError
from llmchat.core.values.request import Request
from llmchat.serve.models import Models
from llmchat.serve.routes import Service
from llmchat.serve.server import Server, listen


def run(args: argparse.Namespace) -> None:
    settings = load_settings()
    options = choose_local_model(settings, read_options(args, ModelOptions))
    # Of the settings file only the samplers count: its tools, grammar and stop strings were meant for chats.
    from_file = settings.reply.without(ReplyOptions.table().keys() - ReplyOptions.having("sampler"))
    defaults = read_options(args, ReplyOptions).over(from_file)
    prompt_cache_gb = settings.resume_cache_gb if args.prompt_cache else 0
    if args.prompt_cache and not prompt_cache_gb:
        raise UsageError("--prompt-cache has no room on the disk. Raise resume_cache_gb in the settings file.")
    embedder = defaults.embedder or settings.reply.embedder
    with listen(args.host, args.port) as listener:
        with Status() as status:
            models = Models(options, status, embedder=embedder, prompt_cache_gb=prompt_cache_gb)
        with closing(models):
            with models.using("default") as model:
                model.check(Request(options=defaults))
            host = f"[{args.host}]" if ":" in args.host else args.host
            say(f"Serving {model.name} at http://{host}:{listener.getsockname()[1]}/v1. Ctrl-C stops it.")
            service = Service(models, defaults, key=api_key(), loopback=is_loopback(args.host), hosts=args.allow_host)
            Server(service).serve_on(listener)
