"""Make assets/scorers.npz: the two small networks that turn the drafter's evidence into chances.

    python benchmarks/scorers.py record MODEL records.pickle [--draft-model MODEL]
    python benchmarks/scorers.py fit records.pickle ...
    python benchmarks/scorers.py replay records.pickle ...

`record` keeps a model's replies to scorers.toml with their highest logits. The other two replay them through the real
drafter, with a made-up clock and no model. `fit` leaves every fourth reply out, and `replay` reports on those.
"""

import argparse
import pickle
import random
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from llmchat.core.backends.open import NO_DRAFT_MODEL, open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode.sampling.filters import top_k
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative import drafter as drafting
from llmchat.core.decode.speculative.features import Candidates, Feature
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.prompt_lookup import LONGEST_MATCH, PromptLookup
from llmchat.core.decode.speculative.proposer import Proposer
from llmchat.core.decode.speculative.scorer import ScorerWeights, shipped
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.sequences import Span
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request

HERE = Path(__file__).parent
KEPT = 4096  # logits of a row
TEMPS = (0, 0.6, 0.8, 1.0)  # each place is labelled once at each, with new noise
HIDDEN, EPOCHS, BATCH, STEP, DECAY = 24, 6, 256, 0.01, 0.02

# The made-up clock, in seconds.
PASS, GUESS, DRAFT_MODEL_PASS = 0.05, 0.0002, 0.0065
DRAFT_MODEL_SLOPE = 0.08  # what each further token adds to its pass
CPUS = {  # a pass of n tokens, in passes of one
    "narrow": lambda n: 1 + 0.04 * (n - 1) if n <= 4 else 0.4 + 0.19 * (n + n % 2),
    "wide": lambda n: max(1 + 0.02 * (n - 1), 0.5 + 0.09 * n),
}


def sparse(row):
    ids = top_k(row, KEPT)
    return ids.astype(np.int32), row[ids].astype(np.float16)


def dense(row, size):
    logits = np.full(size, row[1][-1] - 1, np.float32)
    logits[row[0]] = row[1]
    return logits


def sampler_for(reply, length, **options):
    options = ReplyOptions(**reply.options | options)
    return Sampler(options, options.seed, reply.tokens[:length], reply.pieces.__getitem__, len(reply.pieces))


def wrong_guess(tokens, phrases):
    """What a drafter might have put in the last token's place."""
    text, candidates = PromptLookup(tokens[:-1]), Candidates()
    text.catch_up()
    for source in (text, phrases):
        source.suggest(tokens[:-1][-LONGEST_MATCH:], candidates)
    scores = {token: sum(features) for token, features in candidates.tokens.items() if token != tokens[-1]}
    return max(scores, key=scores.get, default=tokens[-2])


def record(args):
    """For each token of a reply: the logits after it, after a wrong guess in its place, and the draft model's."""
    model = open_model(ModelOptions(model=args.model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
    engine, pieces, replies, running = model.engine, model.tokenizer.pieces, [], {}
    phrases = Phrases(pieces)
    for seed, text in enumerate(tomllib.loads((HERE / "scorers.toml").read_text("utf-8"))["prompts"][: args.count]):
        think = args.think[seed % len(args.think)] if args.think else None
        ids = model.prompt(Request((Message.of("user", text),), ReplyOptions(think=think))).ids
        options = model.defaults.given() | {"seed": seed}
        reply = SimpleNamespace(tokens=ids, given=len(ids), pieces=pieces, options=options, rows={}, wrong={}, small={})
        sequence = engine.sequence()
        engine.run([Span(sequence, ids[sequence.rewind(ids) : -1], rows=0)])
        running[sequence] = reply, sampler_for(reply, len(ids))
        replies.append(reply)
    while running:
        spans = [
            Span(sequence, [reply.tokens[-1], wrong_guess(reply.tokens, phrases)], [-1, -1], rows=2)
            for sequence, (reply, _) in running.items()
        ]
        for span, (row, wrong_row) in zip(spans, engine.run(spans), strict=True):
            reply, sampler = running[span.sequence]
            span.sequence.keep([0])
            place = len(reply.tokens) - 1
            reply.rows[place], reply.wrong[place] = sparse(row), (span.tokens[1], sparse(wrong_row))
            reply.tokens.append(sampler.pick(row))
            if reply.tokens[-1] in model.tokenizer.end_ids or len(reply.rows) == args.tokens:
                del running[span.sequence]
                span.sequence.close()
    model.close()
    if args.draft_model:
        small = open_model(ModelOptions(model=args.draft_model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
        for reply in replies:
            rows = small.logits(reply.tokens)
            reply.small = {place: sparse(rows[place]) for place in reply.rows}
    Path(args.records).write_bytes(pickle.dumps(replies))


class Replay:
    """One reply in a new process. It stands in for the scheduler, the draft model and the clock."""

    def __init__(self, reply, cpu, with_draft_model, samples=None):
        self.reply, self.cost, self.samples, self.size = reply, CPUS[cpu], samples, len(reply.pieces)
        self.now, self.passes, self.seconds, self.reading_seconds = 0.0, 0, DRAFT_MODEL_PASS, 0.0
        self.drafter = drafting.Drafter(SimpleNamespace(pieces=reply.pieces))
        self.drafter.draft_model = self if with_draft_model else None

    def run(self):
        text, given = self.reply.tokens, self.reply.given + 1
        unconstrained = SimpleNamespace(forced=list, allows=lambda _: True)
        job = SimpleNamespace(tokens=text[:given], speculates=True)
        job.proposer = Watched(job.tokens, unconstrained, sampler_for(self.reply, 0), self.drafter.sources)
        job.proposer.replay = self
        with patch.object(drafting, "time", SimpleNamespace(perf_counter=lambda: self.now)):
            while (length := len(job.tokens)) < len(text):
                job.room = len(text) - length
                [draft] = self.drafter.draft([job])
                self.drafter.note_pass(len(draft.tokens), seconds := PASS * self.cost(len(draft.tokens)))
                self.now, self.passes = self.now + seconds, self.passes + 1
                path = draft.path(text[length - 1 :])
                self.drafter.note_path(job, path, None)
                job.tokens += text[length : length + len(path)]
                # Of the wrong guesses, only the recorded one has logits.
                tokens, parents = text[length - 1 : length - 1 + len(path)], list(range(-1, len(path) - 1))
                rows = [self.reply.rows[length - 1 + node] for node in range(len(path))]
                if draft.children(path[-1]) and (wrong := self.reply.wrong.get(len(job.tokens) - 1)):
                    tokens, parents, rows = [*tokens, wrong[0]], [*parents, len(path) - 1], [*rows, wrong[1]]
                logits = np.array([dense(row, self.size) for row in rows])
                job.proposer.learn(DraftTree(tokens, parents), logits, list(range(len(path))))
        return len(text) - given, self.passes, self.now / PASS

    def predict(self, leaves):
        """After a wrong guess, the logits after the right one have to do."""
        riders = [rider for leaf in leaves for rider in leaf.riders()]
        taken = DRAFT_MODEL_PASS * (1 + DRAFT_MODEL_SLOPE * (len(leaves) + len(riders) - (leaves[0].depth > 0)))
        self.now, self.seconds = self.now + taken, 0.9 * self.seconds + 0.1 * taken

        def row(node):
            return dense(self.reply.small[len(node.proposer.tokens) - 1 + node.depth], self.size)

        for rider in riders:
            rider.parent.foreseen[rider.token] = row(rider)
        return {leaf: row(leaf) for leaf in leaves}


class Watched(Proposer):
    def features(self, node, draft_logits):
        """Where the guesses so far are right, keep the features and what the sampler picks under other noise."""
        replay, own, length = self.replay, self.sampler, len(self.tokens) + node.depth
        replay.now += GUESS
        wanted = replay.samples is not None and bool(draft_logits) == bool(replay.drafter.draft_model)
        if wanted and node.tail == replay.reply.tokens[:length][-LONGEST_MATCH:]:
            row = dense(replay.reply.rows[length - 1], replay.size)
            for temp in TEMPS:
                self.sampler = sampler_for(replay.reply, length, temp=temp, seed=random.getrandbits(31))
                tokens, features = super().features(node, draft_logits)
                picked = np.equal(tokens, self.sampler.pick(row))
                replay.samples.append((features, picked))
            self.sampler = own
        return super().features(node, draft_logits)


def fit_scorer(samples):
    """A softmax over each place's tokens and "none of these", by AdamW."""
    generator = np.random.default_rng(0)
    some = np.concatenate([features for features, _ in samples[::10]])
    mean, scale = some.mean(axis=0), np.where(some.any(axis=0), 1 / np.maximum(some.std(axis=0), 0.1), 0)
    weights = [np.float32(generator.normal(0, 0.2, shape)) for shape in ((len(Feature), HIDDEN), HIDDEN, HIDDEN)]
    moments, steps = [[0, 0] for _ in weights], EPOCHS * len(samples) // BATCH
    for step in range(steps):
        batch = [samples[index] for index in generator.integers(len(samples), size=BATCH)]
        x, picked = (np.concatenate(part) for part in zip(*batch, strict=True))
        x, place = np.float32((x - mean) * scale), np.repeat(np.arange(BATCH), [len(features) for features, _ in batch])
        hidden = np.maximum(x @ weights[0] + weights[1], 0)
        odds = np.exp(np.minimum(hidden @ weights[2], 30))
        error = np.float32(odds / (1 + np.bincount(place, odds))[place] - picked) / BATCH
        back = np.outer(error, weights[2]) * (hidden > 0)
        for weight, moment, slope in zip(weights, moments, (x.T @ back, back.sum(0), error @ hidden), strict=True):
            moment[:] = 0.9 * moment[0] + 0.1 * slope, 0.99 * moment[1] + 0.01 * slope**2
            weight -= 2 * STEP * (1 - step / steps) * (moment[0] / (np.sqrt(moment[1]) + 1e-8) + DECAY * weight)
    inner = np.float32(weights[0] * scale[:, None])
    return ScorerWeights(inner, np.float32(weights[1] - mean @ inner), weights[2])


def load(path):
    return pickle.loads(Path(path).read_bytes())


def fit(args):
    """The present scorers choose the places, so a second run refines the first."""
    samples = {"alone": [], "with_draft_model": []}
    random.seed(0)
    for path in args.records:
        for reply in (reply for index, reply in enumerate(load(path)) if index % 4 != 3):
            Replay(reply, "wide", False, samples["alone"]).run()
            if reply.small:
                Replay(reply, "wide", True, samples["with_draft_model"]).run()
    arrays = {
        f"{name}_{part}": array for name in samples for part, array in fit_scorer(samples[name])._asdict().items()
    }
    np.savez(HERE.parent / "assets" / "scorers.npz", **arrays)
    shipped.cache_clear()
    replay(args)


def replay(args):
    print("| Records | CPU | Draft model | Tokens a pass | Over plain |\n|---|---|---|---|---|")
    for path in args.records:
        replies = load(path)[3::4]
        for cpu in args.cpus:
            for with_draft_model in (False, True) if replies[0].small else (False,):
                tokens, passes, time = np.sum([Replay(reply, cpu, with_draft_model).run() for reply in replies], axis=0)
                print(
                    f"| {Path(path).stem} | {cpu} | {with_draft_model} | {tokens / passes:.2f} | {tokens / time:.2f}x |"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    recording = commands.add_parser("record")
    recording.add_argument("model")
    recording.add_argument("records")
    recording.add_argument("--draft-model")
    recording.add_argument("--count", type=int, default=24)
    recording.add_argument("--tokens", type=int, default=256)
    recording.add_argument("--think", nargs="*", help="values that the replies take in turn")
    recording.add_argument("--threads", type=int)
    recording.set_defaults(run=record)
    for run in (fit, replay):
        command = commands.add_parser(run.__name__)
        command.add_argument("records", nargs="+")
        command.add_argument("--cpus", nargs="+", choices=list(CPUS), default=list(CPUS))
        command.set_defaults(run=run)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
