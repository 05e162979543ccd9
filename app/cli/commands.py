"""The commands and their arguments. A command's own module is imported only when it runs, so that help is quick."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial

from llmchat.cli.arguments import add_options, add_reply_options
from llmchat.core.config.options import PARALLEL, ModelOptions, Option, ReplyOptions

BATCH_LINE = 'a JSON string, {"prompt": "..."} or {"messages": [...]}'
EMBED_LINE = 'a JSON string or {"text": "...", "id": ...}'
PERPLEXITY_CHUNK = 512  # tokens
PORT = Option(int, "0 takes a free one", low=0, high=65535, default=8080)
BENCH_COUNTS = {
    "prompt": Option(int, "tokens to read as a prompt", low=1, high=2**20, default=512),
    "tokens": Option(int, "tokens to decode one by one", low=1, high=2**20, default=64),
    "depth": Option(int, "tokens that are in the context already", low=0, high=2**20, default=0),
    "parallel": Option(int, "sequences that decode at once; their speeds are added up", low=1, high=256, default=1),
    "repeats": Option(int, "runs to take the median of", low=1, high=1000, default=3),
}


def set_up_command(parser: ArgumentParser, name: str) -> None:
    """Make the parser that of a command."""
    runner, help, add_arguments = COMMANDS[name]
    _describe(parser, runner, help)
    add_arguments(parser)


def _describe(parser: ArgumentParser, runner: str, help: str) -> None:
    parser.description = f"{help[0].upper()}{help[1:]}."
    parser.set_defaults(runner=runner)


def _add_number(parser: ArgumentParser, name: str, option: Option) -> None:
    help = f"{option.help} (default: {option.default})"
    parser.add_argument(f"--{name}", type=partial(option.check, name), default=option.default, metavar="N", help=help)


def _serve(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="any other needs LLMCHAT_API_KEY (default: %(default)s)")
    _add_number(parser, "port", PORT)
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="also answer to this name of the machine"
    )
    parser.add_argument(
        "--prompt-cache", action="store_true", help="keep the KV cache of long prompts on the disk, across restarts"
    )
    local = [name for name in ModelOptions.table() if name != "server"]
    add_options(parser.add_argument_group("model"), ModelOptions, local)
    defaults = ["max_tokens", "seed", "stop", "think", "no_speculate", "embedder", *ReplyOptions.having("sampler")]
    add_options(parser.add_argument_group("for requests that leave them out"), ReplyOptions, defaults)


def _batch(parser: ArgumentParser) -> None:
    parser.epilog = f"Each line of FILE is {BATCH_LINE}. Each line of the output is what --generate --json prints."
    parser.add_argument("input", metavar="FILE", help="JSON Lines; - is standard input")
    parser.add_argument("-s", "--system", metavar="TEXT", help="the system prompt of lines that have none")
    parser.add_argument("--encoding", metavar="NAME", help="of a FILE that is neither UTF-8 nor marked")
    _add_number(parser, "parallel", PARALLEL)
    add_options(parser.add_argument_group("model"), ModelOptions)
    add_reply_options(parser)


def _embed(parser: ArgumentParser) -> None:
    parser.epilog = f'Each line of FILE is {EMBED_LINE}. Each line of the output has "embedding" and "id".'
    parser.add_argument("input", metavar="FILE", nargs="?", default="-", help="JSON Lines (default: standard input)")
    parser.add_argument("-m", "--model", metavar="MODEL", help="an embedding model (default: granite-embedding)")
    parser.add_argument("--query", action="store_true", help="give the texts the model's prefix for questions")
    parser.add_argument("--truncate", action="store_true", help="cut a text that is longer than the model reads")
    parser.add_argument("--encoding", metavar="NAME", help="of a FILE that is neither UTF-8 nor marked")
    add_options(parser, ModelOptions, ["threads"])


def _list(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list of objects")


def _search(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="WORDS", help='words or their beginnings; "in quotes" for a phrase')
    _list(parser)


def _export(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("id", nargs="?", type=int, metavar="ID", help="default: the newest")
    which.add_argument("--all", action="store_true", help="every conversation, as a JSON backup that `import` restores")
    formats = ("md", "json", "html", "txt")
    parser.add_argument("--as", dest="kind", choices=formats, help="default: by the file's ending, else md")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument("--force", action="store_true", help="replace the file if it is there")


def _import(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="JSON, JSON Lines, or an export's zip file or folder; - is stdin")


def _delete(parser: ArgumentParser) -> None:
    parser.add_argument("id", type=int, metavar="ID")


def _models(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    help = "show the models on this machine, and some to download (the default)"
    _describe(actions.add_parser("list", help=help), "models.show", help)
    for name, help, takes in (
        ("pull", "download a model, or the rest of it", "owner/repo[:QUANT] or a short name"),
        ("info", "show a model's metadata and the prompt format chosen", "anything that --model takes"),
        ("remove", "delete what llmchat fetched or made for a model", "a name from the list, or a path"),
    ):
        _describe(action := actions.add_parser(name, help=help), f"models.{name}", help)
        action.add_argument("name", metavar="NAME", help=takes)


def _tokenize(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", nargs="*", help="the text, or ids with --decode (default: piped input)")
    add_options(parser, ModelOptions, ["model", "tokenizer"])
    parser.add_argument("--decode", action="store_true", help="turn ids, separated by spaces or commas, into text")
    parser.add_argument("--json", action="store_true", help="print a list of ids, or with --decode a string")


def _grammar(parser: ArgumentParser) -> None:
    parser.add_argument("grammar", metavar="GRAMMAR_FILE", help="GBNF, or a JSON Schema if its name ends in .json")
    parser.add_argument("text", metavar="TEXT_FILE", nargs="?", help="must match as a whole; - is standard input")


def _bench(parser: ArgumentParser) -> None:
    add_options(parser, ModelOptions, ["model", "quant", "device", "threads", "kv_bits"])
    for name, count in BENCH_COUNTS.items():
        _add_number(parser, name, count)
    parser.add_argument("--json", action="store_true", help="print prompt_tps and generate_tps as an object")


def _perplexity(parser: ArgumentParser) -> None:
    parser.epilog = (
        f"The text is cut into chunks of --context tokens ({PERPLEXITY_CHUNK}), and the second half of each is scored."
    )
    parser.add_argument("text", metavar="TEXT_FILE", help="at least one chunk long")
    add_options(
        parser, ModelOptions, ["model", "tokenizer", "lora", "quant", "context", "device", "threads", "kv_bits"]
    )


def _completion(parser: ArgumentParser) -> None:
    parser.epilog = 'For bash, add this to ~/.bashrc: eval "$(llmchat completion bash)"'
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh", "powershell"))


# For each: the function in this package that runs it, its help, and what adds its arguments.
COMMANDS: dict[str, tuple[str, str, Callable[[ArgumentParser], None]]] = {
    "serve": ("serve.run", "serve the APIs of OpenAI, Anthropic, ollama and llama-server", _serve),
    "batch": ("batch.run", "answer many prompts together", _batch),
    "embed": ("embed.run", "turn texts into vectors", _embed),
    "list": ("history.show", "list the saved conversations, newest first", _list),
    "search": ("history.search", "find conversations by words in their titles and messages", _search),
    "export": ("exporting.run", "write a conversation out, or back them all up", _export),
    "import": ("importing.run", "add conversations from a backup, or from another program's export", _import),
    "delete": ("history.delete", "delete a conversation for good", _delete),
    "models": ("models.show", "list, download, describe or remove models", _models),
    "devices": ("devices.run", "check the graphics cards, and show which device is used", _list),
    "tokenize": ("tokenize.run", "show the tokens of a text, or decode ids", _tokenize),
    "grammar": ("grammar.run", "check a grammar, and a text against it", _grammar),
    "bench": ("bench.run", "measure the speed of reading a prompt and of decoding", _bench),
    "perplexity": ("perplexity.run", "measure how well a model predicts a text", _perplexity),
    "completion": ("completion.run", "print a script for Tab completion in your shell", _completion),
}
