"""Make assets/scorers.npz: the two small networks that turn a draft token's features into its chance.

    python benchmarks/draft_recording.py MODEL benchmarks/scorers.toml training.pickle --draft-model MODEL
    python benchmarks/scorers.py training.pickle

Fit them again after any change to the phrases or the features. The present scorers choose the positions that are
learned from, so a second run refines the first. The shipped ones come from SmolLM2-1.7B and the 135M.
"""

import argparse
import random
from functools import partial
from pathlib import Path

import numpy as np
from draft_recording import dense, sampler_for
from draft_replay import MACHINES, Replay, TimedProposer, load

from llmchat.core.decode.speculative.features import Feature
from llmchat.core.decode.speculative.prompt_lookup import LONGEST_MATCH
from llmchat.core.decode.speculative.scorer import Scorer

TEMPS = (0, 0.6, 0.8, 1.0)  # each position is labelled once at each, with new noise
HIDDEN, EPOCHS, BATCH, STEP, DECAY = 24, 6, 256, 0.01, 0.02


class LabellingProposer(TimedProposer):
    """Where the draft is right so far, it keeps the features, and the token that the sampler picks under new noise."""

    def __init__(self, samples, *arguments):
        super().__init__(*arguments)
        self._samples = samples

    def features(self, node, draft_logits):
        replay, own, length = self.replay, self.sampler, len(self.tokens) + node.depth
        is_for_this_scorer = bool(draft_logits) == bool(replay.drafter.draft_model)
        if is_for_this_scorer and node.tail == replay.reply.tokens[:length][-LONGEST_MATCH:]:
            row, now = dense(replay.reply.rows[length - 1], replay.size), replay.now
            for temp in TEMPS:
                self.sampler = sampler_for(replay.reply, length, temp=temp, seed=random.getrandbits(31))
                tokens, features = super().features(node, draft_logits)
                self._samples.append((features, np.equal(tokens, self.sampler.pick(row))))
            self.sampler, replay.now = own, now
        return super().features(node, draft_logits)


def fit_scorer(samples):
    """Fit a softmax over each position's candidates and "none of these", by AdamW."""
    generator = np.random.default_rng(0)
    some = np.concatenate([features for features, _ in samples[::7]])
    mean, scale = some.mean(axis=0), np.where(some.any(axis=0), 1 / np.maximum(some.std(axis=0), 0.1), 0)
    weights = [np.float32(generator.normal(0, 0.2, shape)) for shape in ((len(Feature), HIDDEN), HIDDEN, HIDDEN)]
    moments, steps = [[0, 0] for _ in weights], EPOCHS * len(samples) // BATCH
    for step in range(steps):
        batch = [samples[index] for index in generator.integers(len(samples), size=BATCH)]
        x, picked = (np.concatenate(part) for part in zip(*batch, strict=True))
        x, place = np.float32((x - mean) * scale), np.repeat(np.arange(BATCH), [len(features) for features, _ in batch])
        hidden = np.maximum(x @ weights[0] + weights[1], 0)
        exps = np.exp(np.minimum(hidden @ weights[2], 30))
        error = np.float32(exps / (1 + np.bincount(place, exps))[place] - picked) / BATCH
        back = np.outer(error, weights[2]) * (hidden > 0)
        for weight, moment, slope in zip(weights, moments, (x.T @ back, back.sum(0), error @ hidden), strict=True):
            moment[:] = 0.9 * moment[0] + 0.1 * slope, 0.99 * moment[1] + 0.01 * slope**2
            weight -= 2 * STEP * (1 - step / steps) * (moment[0] / (np.sqrt(moment[1]) + 1e-8) + DECAY * weight)
    inner = np.float32(weights[0] * scale[:, None])
    return Scorer(inner, np.float32(weights[1] - mean @ inner), weights[2])


def fit_scorers(replies):
    """Return both scorers' weights, by the names that `scorer.shipped` takes."""
    random.seed(0)
    scorers = {}
    for name, with_draft_model in (("alone", False), ("with_draft_model", True)):
        samples = []
        for reply in replies:
            Replay(reply, MACHINES["slow memory"], with_draft_model, partial(LabellingProposer, samples)).run()
        scorers[name] = fit_scorer(samples)
    return scorers


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records")
    scorers = fit_scorers(load(parser.parse_args().records))
    arrays = {f"{name}_{part}": array for name in scorers for part, array in scorers[name]._asdict().items()}
    np.savez(Path(__file__).parent.parent / "assets" / "scorers.npz", **arrays)


if __name__ == "__main__":
    main()
