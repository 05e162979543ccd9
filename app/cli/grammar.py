"""llmchat grammar: check a grammar, and a text against it."""

import argparse
import sys

from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar.matcher import check_follows
from llmchat.core.grammar.source import MAX_BYTES, load_gbnf, load_schema, read_schema
from llmchat.core.grammar.validation import first_fault
from llmchat.core.text import one_line, printable, read_stream, read_text

_AROUND = 35  # characters of a long line, on each side of the place


def run(args: argparse.Namespace) -> None:
    is_schema = args.grammar.lower().endswith(".json")
    try:
        grammar = load_schema(args.grammar) if is_schema else load_gbnf(args.grammar)
        if args.text is None:
            print(f"{grammar.name} is a valid grammar.")
            return
        name = "Standard input" if args.text == "-" else one_line(args.text)
        text = read_stream(sys.stdin.buffer, name, MAX_BYTES) if args.text == "-" else read_text(args.text, MAX_BYTES)
        check_follows(grammar, text.rstrip(" \t\n") if is_schema else text, name)
        if is_schema and (fault := first_fault(read_schema(args.grammar), text)):
            raise LlmchatError(f"{name} does not satisfy {grammar.name}: {fault}.")
        print(f"{name} follows {grammar.name}.")
    except PlacedError as error:
        raise LlmchatError(f"{error}\n{_excerpt(error)}") from None


def _excerpt(error: PlacedError) -> str:
    """Return the line with a caret under the mistake, which holds also after tabs and wide characters."""
    from rich.cells import cell_len

    line, at = error.source_line.replace("\t", " "), error.column - 1
    before = printable(line[max(0, at - _AROUND) : at])
    return f"  {before}{printable(line[at : at + _AROUND])}\n  {' ' * cell_len(before)}^"
