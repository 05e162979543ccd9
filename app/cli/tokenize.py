"""`llmchat tokenize`: the pieces and ids of a text, or the text of some ids."""

import json
import os
import re
import sys
from argparse import Namespace
from itertools import cycle
from pathlib import Path

from llmchat.cli.arguments import read_options
from llmchat.cli.status import Status
from llmchat.core.backends.open import open_tokenizer
from llmchat.core.catalog.names import DEFAULT_MODEL
from llmchat.core.config.model_choice import choose_local_model
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import UsageError
from llmchat.core.text import one_line, printable, read_stream
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.tokenizer import Tokenizer

_STYLES = ("black on bright_cyan", "black on bright_yellow", "black on bright_green", "black on bright_magenta")


def run(args: Namespace) -> None:
    if not args.text and sys.stdin.isatty():
        raise UsageError("Give a text to tokenize, or pipe one in.")
    text = " ".join(args.text) if args.text else read_stream(sys.stdin.buffer, "The piped input")
    if args.decode:
        ids = _parse_ids(text)
        decoded = _tokenizer(args).decode(ids)
        print(json.dumps(decoded) if args.json else printable(decoded) if sys.stdout.isatty() else decoded)
        return
    tokenizer = _tokenizer(args)
    ids = tokenizer.encode(text)
    if args.json:
        print(json.dumps(ids))
        return
    labels = [_visible(tokenizer.label(token)) for token in ids]
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        _print_coloured(ids, labels)
    else:
        sys.stdout.writelines(f"{token:6} '{label}'\n" for token, label in zip(ids, labels, strict=True))


def _tokenizer(args: Namespace) -> Tokenizer:
    options = read_options(args, ModelOptions)
    if not (options.tokenizer or options.model):
        options = choose_local_model(load_settings(), options)
    if options.tokenizer:
        return load_tokenizer(Path(os.path.expanduser(options.tokenizer)))
    with Status() as report:
        return open_tokenizer(options.model or DEFAULT_MODEL, report)


def _parse_ids(text: str) -> list[int]:
    """Parse what --json prints, or any other list of numbers."""
    words = re.findall(r"[^\s,\[\]]+", text)
    for word in words:
        if not re.fullmatch(r"[0-9]{1,10}", word):
            raise UsageError(f"--decode takes token ids, such as 15043 3186, not {one_line(word, 40)!r}.")
    return list(map(int, words))


def _visible(label: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in label)


def _print_coloured(ids: list[int], labels: list[str]) -> None:
    """Print the pieces as running text, then the ids in the same colours."""
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    console.print(Text.assemble(*zip(labels, cycle(_STYLES))))
    console.print(Text(" ").join(map(Text, map(str, ids), cycle(_STYLES))))
    console.print(Text("1 token" if len(ids) == 1 else f"{len(ids):,} tokens", "dim"))
