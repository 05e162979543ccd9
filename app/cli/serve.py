"""llmchat serve: answer editors and other programs over HTTP."""

import argparse
from contextlib import closing
from typing import Any

from llmchat.cli.arguments import add_options, read_options
from llmchat.cli.status import Status, say
from llmchat.core.base.options import ModelOptions, Option, ReplyOptions

PORT = Option(int, "0 takes a free one (default: %(default)s)", low=0, high=65535, default=8080)
_DEFAULTS = ["max_tokens", "seed", "stop", "think", "no_speculate", *ReplyOptions.having("sampler")]


def add_parsers(subparsers: Any) -> None:
    about = "serve the APIs of OpenAI and Anthropic"
    parser = subparsers.add_parser("serve", help=about, description=f"S{about[1:]}.")
    parser.add_argument("--host", default="127.0.0.1", help="any other needs LLMCHAT_API_KEY (default: %(default)s)")
    parser.add_argument("--port", default=PORT.default, metavar="N", help=PORT.help)
    add_options(parser.add_argument_group("model"), ModelOptions, [n for n in ModelOptions.table() if n != "server"])
    add_options(parser.add_argument_group("for requests that leave them out"), ReplyOptions, _DEFAULTS)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from llmchat.core.base.address import api_key, is_loopback
    from llmchat.core.base.choosing import choose_local_model
    from llmchat.core.base.request import Request
    from llmchat.core.base.settings import load_settings
    from llmchat.serve.models import Models
    from llmchat.serve.routes import Service
    from llmchat.serve.server import Server, listen

    settings = load_settings()
    options = choose_local_model(settings, read_options(args, ModelOptions))
    # Of the settings file only the samplers count: its tools, grammar and stop strings were meant for chats.
    from_file = settings.reply.without(ReplyOptions.table().keys() - ReplyOptions.having("sampler"))
    defaults = read_options(args, ReplyOptions).over(from_file)
    port: Any = PORT.check("port", args.port)
    with listen(args.host, port) as listener:
        with Status() as status:
            models = Models(options, status)
        with closing(models):
            with models.using("") as model:
                model.check(Request(options=defaults))
            host = f"[{args.host}]" if ":" in args.host else args.host
            say(f"Serving {model.name} at http://{host}:{listener.getsockname()[1]}/v1. Ctrl-C stops it.")
            Server(Service(models, defaults, key=api_key(), loopback=is_loopback(args.host))).serve_on(listener)
