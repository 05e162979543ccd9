"""Make assets/phrases.npz, the drafter's table of common phrases, from replies to the prompts of phrases.toml.

    python benchmarks/phrases.py write MODEL replies.jsonl --first 0 --count 1000
    python benchmarks/phrases.py table replies.jsonl ... --tokenizer MODEL

Each place in a reply counts for all the tokens that were likely there, which is worth several times the text alone.
phrases.txt adds a few model-written samples of thoughts and of Markdown, which small models do not write.
The shipped table is from 550 replies of SmolLM2-135M, 106,000 tokens in all, with --tokenizer HuggingFaceTB/SmolLM3-3B.
"""

import argparse
import json
import math
import random
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from llmchat.core.backends.open import NO_DRAFT_MODEL, open_model, open_tokenizer
from llmchat.core.config.options import ModelOptions
from llmchat.core.decode.sampling.filters import softmax, top_k
from llmchat.core.decode.speculative.phrases import FULL, ORDERS, WORD_BITS, PhraseTable
from llmchat.core.engine.sequences import Span
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request

HERE = Path(__file__).parent
TOGETHER = 24  # replies in a pass
LIKELY, TEMP = 8, 0.8
FOLLOWERS = (24, 10, 6)  # that are kept after one word, two and three
LEAST_COUNTS = (1, 1, 2)  # of those contexts
SAMPLE_WEIGHT = 2  # of phrases.txt
LEAST_SHARE, LEAST_WEIGHT = 0.04, 0.5  # a follower needs that share of its context, or that many sightings


def prompts() -> list[str]:
    parts = tomllib.loads((HERE / "phrases.toml").read_text("utf-8"))
    texts = [
        form.format(topic)
        for kind in ("", "code_")
        for form in parts[f"{kind}forms"]
        for topic in parts[f"{kind}topics"]
    ]
    random.Random(0).shuffle(texts)
    return texts


def write(args: argparse.Namespace) -> None:
    """A line for each reply: for each place, its word and the likely ones with their probabilities."""
    model = open_model(ModelOptions(model=args.model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
    words = [piece.decode("latin-1") for piece in model.tokenizer.pieces]
    waiting, running, draw = prompts()[args.first :][: args.count], {}, random.Random(args.first)
    with open(args.replies, "a", encoding="utf-8") as file:
        while waiting or running:
            while waiting and len(running) < TOGETHER:
                question = Message.of("user", waiting.pop(0))
                ids = model.prompt(Request((question,))).ids
                sequence = model.engine.sequence()
                running[sequence] = ids[sequence.rewind(ids) :], []
            spans = [Span(sequence, unread) for sequence, (unread, _) in running.items()]
            for span, (row,) in zip(spans, model.engine.run(spans), strict=True):
                best, places = top_k(row, LIKELY).tolist(), running[span.sequence][1]
                chances = softmax(row[best], TEMP).round(3).tolist()
                [token] = draw.choices(best, chances)
                places.append((words[token], {words[one]: p for one, p in zip(best, chances, strict=True) if p}))
                running[span.sequence] = [token], places
                if token in model.tokenizer.end_ids or len(places) == args.tokens:
                    print(json.dumps(places), file=file, flush=True)
                    del running[span.sequence]
                    span.sequence.close()


def make_table(replies: list[list]) -> PhraseTable:
    frequencies, counts, followers = Counter(), Counter(), defaultdict(Counter)
    for places in replies:
        text = ()
        for word, likely in places:
            frequencies.update(likely)
            for length in range(1, min(len(text), len(ORDERS)) + 1):
                counts[text[-length:]] += 1
                followers[text[-length:]].update(likely)
            text = (*text[-len(ORDERS) :], word)
    words = ["", *(word for word, _ in frequencies.most_common(2**WORD_BITS - 1) if word and "\0" not in word)]
    numbers = {word: number for number, word in enumerate(words) if word}

    entries = {}
    for context, count in counts.items():
        if count >= LEAST_COUNTS[len(context) - 1] and all(word in numbers for word in context):
            key = sum(numbers[word] << WORD_BITS * back for back, word in enumerate(reversed(context)))
            shares = [(word, p / count) for word, p in followers[context].most_common(FOLLOWERS[len(context) - 1])]
            least = min(LEAST_SHARE, LEAST_WEIGHT / count)
            entries[key] = count, [(numbers[word], p) for word, p in shares if p >= least and word in numbers]
    keys, total = sorted(entries), frequencies.total()
    kept = [entry for key in keys for entry in entries[key][1]]
    return PhraseTable(
        words=np.frombuffer("".join(f"{word}\0" for word in words).encode("latin-1"), np.uint8),
        frequencies=np.float16([0, *(math.log1p(1e5 * frequencies[word] / total) for word in words[1:])]),
        keys=np.int64(keys),
        counts=np.uint8([min(entries[key][0], FULL) for key in keys]),
        starts=np.uint32(np.cumsum([0, *(len(entries[key][1]) for key in keys)])),
        followers=np.uint16([number for number, _ in kept]),
        roots=np.uint8([round(FULL * math.sqrt(min(p, 1))) for _, p in kept]),
    )


def samples(name: str) -> list[list]:
    """In the words of another tokenizer, which joins punctuation and line ends as most newer ones do."""
    tokenizer, texts = open_tokenizer(name), (HERE / "phrases.txt").read_text("utf-8").split("\n====\n")
    replies = [[tokenizer.piece(token).decode("latin-1") for token in tokenizer.encode(text)] for text in texts]
    return [[(word, {word: 1}) for word in reply] for reply in replies]


def table(args: argparse.Namespace) -> None:
    replies = [json.loads(line) for path in args.replies for line in Path(path).read_text("utf-8").splitlines()]
    made = make_table(replies + SAMPLE_WEIGHT * samples(args.tokenizer))
    np.savez(HERE.parent / "assets" / "phrases.npz", **made._asdict())  # uncompressed, to load in a millisecond
    print(f"{sum(map(len, replies)):,} tokens gave {len(made.keys):,} contexts and {len(made.followers):,} followers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    writing = commands.add_parser("write")
    writing.add_argument("model")
    writing.add_argument("replies")
    writing.add_argument("--first", type=int, default=0)
    writing.add_argument("--count", type=int, default=1000)
    writing.add_argument("--tokens", type=int, default=200)
    writing.add_argument("--threads", type=int)
    writing.set_defaults(run=write)
    tabling = commands.add_parser("table")
    tabling.add_argument("replies", nargs="+")
    tabling.add_argument("--tokenizer", required=True)
    tabling.set_defaults(run=table)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
