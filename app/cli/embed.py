"""llmchat embed: texts to vectors. JSON Lines in, JSON Lines out."""

import argparse
import json
from contextlib import closing
from itertools import islice
from typing import Any

from llmchat.cli.arguments import as_flag, read_options
from llmchat.cli.commands import EMBED_LINE
from llmchat.cli.lines import TextLines, parse_json_line, raise_if_lines_failed
from llmchat.cli.status import Status
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.embedding.open import NO_EMBEDDER, open_embedder
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress

TOGETHER = 32  # lines that are embedded before any of them is printed


def run(args: argparse.Namespace) -> None:
    settings, done, failed = load_settings(), 0, 0
    threads = read_options(args, ModelOptions).threads or settings.model.threads
    name = args.model or (settings.reply.embedder if settings.reply.embedder != NO_EMBEDDER else None)
    with (
        closing(TextLines(args.input, args.encoding)) as lines,
        Status() as status,
        open_embedder(name, status, threads=threads) as embedder,
    ):
        total, numbered = lines.count() if status.visible else 0, iter(lines)
        # From a pipe, the next line may wait for this one's result.
        while some := list(islice(numbered, TOGETHER if lines.seekable else 1)):
            records, texts = list[dict[str, Any]](), []
            for number, line in some:
                records.append({"id": None})
                try:
                    text, records[-1]["id"] = _entry(line)
                    texts += embedder.tokenize(text, query=args.query, truncate=args.truncate)
                except LlmchatError as error:
                    records[-1]["error"], failed = f"Line {number}: {error.spelled(as_flag)}", failed + 1
            vectors = iter(embedder.embed_tokens(texts))
            status.clear()
            for record in records:
                # As text, a float32 has the fewest digits that give its bits back.
                result = {} if "error" in record else {"embedding": next(vectors).astype(str).astype(float).tolist()}
                print(json.dumps(result | record), flush=True)
            done += len(some)
            status(Progress("embed", done, total))
    raise_if_lines_failed(failed, done)


def _entry(line: str | LlmchatError) -> tuple[str, object]:
    """Return a line's text, and its id if it has one."""
    match parse_json_line(line, EMBED_LINE):
        case str(text):
            return text, None
        case {"text": str(text), **others}:
            return text, others.get("id")
    raise LlmchatError(f"It holds no text. Give {EMBED_LINE}.")
