"""Fuzz the GBNF reader and llguidance: python -m tests.long.fuzz_gbnf [libFuzzer options]. Needs atheris."""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmchat.core.grammar"]):
    from llmchat.core.errors import LlmchatError
    from llmchat.core.grammar import gbnf
    from llmchat.core.grammar.source import from_gbnf
    from llmchat.core.text import decode, printable
    from tests.grammar.reference import LETTERS, accepts, random_grammar, recognises

LIMITS = ["-max_total_time=600", "-timeout=20", "-rss_limit_mb=1024"]
SYNTAX = r"""# all of the syntax
root ::= (item ",")+ <[3,5-7]>? !<think>*
  | "\x41\u00e9\U0001F642\t\\\"" [^\]\-a-z]{2,30}
item ::= .{3} | item item{1,} |
"""


def check(data):
    """A grammar is refused in one line, or it judges short texts as the slow recogniser does."""
    try:
        text = decode(data, "file")
        grammar = from_gbnf(text, "file")
        samples = ["".join(random.Random(data).choices(LETTERS[:size], k=size)) for size in range(6)]
        verdicts = [accepts(grammar, sample) for sample in samples]
    except LlmchatError as error:
        assert str(error) == printable(str(error)) and "\n" not in str(error) and "panic" not in str(error), error
        return
    rules = gbnf.parse(text, "file")
    items = [item for rule in rules for items in rule for item in items]
    if len(rules) < 30 and not any(
        isinstance(item, gbnf.Token) or (isinstance(item, gbnf.Repeat) and (item.most or item.least) > 9)
        for item in items
    ):
        assert verdicts == [recognises(rules, sample) for sample in samples], samples


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for seed, text in enumerate([SYNTAX, *(random_grammar(random.Random(seed)) for seed in range(200))]):
            Path(corpus, str(seed)).write_bytes(text.encode())
        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], corpus], check)
        atheris.Fuzz()
