"""Record a model's replies with their highest logits, so that the drafter can be replayed without the model.

    python benchmarks/draft_recording.py MODEL PROMPTS.toml records.pickle [--draft-model MODEL]

For each token of a reply it keeps the model's logits and the draft model's. All replies share their passes.
"""

import argparse
import pickle
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from llmchat.core.backends.open import NO_DRAFT_MODEL, open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode.sampling.filters import top_k
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.engine.sequences import Span
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request

KEPT_LOGITS = 2048  # of a row


def sparse(row):
    ids = top_k(row, KEPT_LOGITS)
    return ids.astype(np.int32), row[ids].astype(np.float16)


def dense(row, size):
    ids, highest = row
    logits = np.full(size, highest[-1] - 1, np.float32)
    logits[ids] = highest
    return logits


def sampler_for(reply, length, **options):
    options = ReplyOptions(**reply.options | options)
    return Sampler(options, options.seed, reply.tokens[:length], reply.pieces.__getitem__, len(reply.pieces))


def record(model, tasks, max_tokens):
    """Return a reply to the first turn of each conversation."""
    engine, pieces, replies, running = model.engine, model.tokenizer.pieces, [], {}
    for task, conversations in tasks.items():
        for turns in conversations:
            ids = model.prompt(Request((Message.of("user", turns if isinstance(turns, str) else turns[0]),))).ids
            options = model.defaults.given() | {"seed": len(replies)}
            reply = SimpleNamespace(task=task, tokens=ids, given=len(ids), pieces=pieces, options=options)
            reply.rows, reply.draft_rows = {}, {}  # each by position
            sequence = engine.sequence()
            engine.run([Span(sequence, ids[sequence.rewind(ids) : -1], rows=0)])
            running[sequence] = reply, sampler_for(reply, len(ids))
            replies.append(reply)
    while running:
        spans = [Span(sequence, reply.tokens[-1:]) for sequence, (reply, _) in running.items()]
        for span, (row,) in zip(spans, engine.run(spans), strict=True):
            reply, sampler = running[span.sequence]
            reply.rows[len(reply.tokens) - 1] = sparse(row)
            reply.tokens.append(sampler.pick(row))
            if reply.tokens[-1] in model.tokenizer.end_ids or len(reply.rows) == max_tokens:
                del running[span.sequence]
                span.sequence.close()
    return replies


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("records", type=Path)
    parser.add_argument("--draft-model")
    parser.add_argument("--max-tokens", type=int, default=160)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    model = open_model(ModelOptions(model=args.model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
    replies = record(model, tomllib.loads(args.prompts.read_text("utf-8")), args.max_tokens)
    model.close()
    if args.draft_model:
        small = open_model(ModelOptions(model=args.draft_model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
        for reply in replies:
            rows = small.logits(reply.tokens)
            reply.draft_rows = {position: sparse(rows[position]) for position in reply.rows}
    args.records.write_bytes(pickle.dumps(replies))


if __name__ == "__main__":
    main()
