"""What each part of the drafter gains, on prompts that nothing was fitted to.

    python benchmarks/draft_recording.py MODEL benchmarks/prompts.toml held_out.pickle --draft-model MODEL
    python benchmarks/draft_ablation.py held_out.pickle [--refit training.pickle]

Each cell is the speed over plain decoding, for chat and for editing, on the simulated machines of draft_replay.py.
With --refit, the scorers are fitted anew without each source, so that the other sources can make up for it.
"""

import argparse
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from draft_replay import MACHINES, Replay, load
from scorers import fit_scorers

from llmchat.core.decode.speculative import costs, drafter, phrases, prompt_lookup, proposer
from llmchat.core.decode.speculative.features import Feature
from llmchat.core.decode.speculative.scorer import Scorer

COLUMNS = [("slow memory", False), ("slow memory", True), ("fast memory", False), ("GPU", False), ("experts", False)]
FIXED_SIZE = 8  # tokens in a pass, which is the best single size with slow memory


def nothing(*_):
    return None


def written_rule(_, features):
    """Return chances by a weighted vote of the sources, as one would write it without a scorer."""
    match = features[:, Feature.MATCH_SHARE] * np.minimum(0.95, 0.33 * features[:, Feature.MATCH_LENGTH] ** 1.3)
    votes = 2 * match + features[:, Feature.PHRASE_1 : Feature.PHRASE_3 + 1] ** 2 @ [0.3, 0.4, 0.4]
    chances = votes / max(votes.sum() + 0.1, 0.6 * votes.sum() + 0.7)
    if not features[:, Feature.DRAFT_MODEL_LOGIT].any():
        return chances
    weights = np.exp(features[:, Feature.DRAFT_MODEL_LEAD])
    return 0.75 * weights / weights.sum() + 0.25 * chances


def fixed_size(pass_costs, seconds=costs.PassCosts.seconds):
    """Return costs under which draft tokens are nearly free up to one size, and never pay beyond it."""
    one = seconds(pass_costs)[0]
    return [one * (1 + 0.02 * extra if extra < FIXED_SIZE else 50) for extra in range(costs.MAX_PASS_TOKENS)]


SOURCES = {  # each with what to patch, to go without it
    "Prompt lookup": (prompt_lookup.PromptLookup, "suggest", nothing),
    "The phrase table": (phrases.Phrases, "suggest", nothing),
    "The commonest tokens": (phrases.Phrases, "fill_in", nothing),
    "The last token's logits": (proposer.Proposer, "note_logits", nothing),
    "The sampler's noise": (proposer, "gumbel", lambda seed, position, tokens: np.zeros(len(tokens))),
}
OTHER_PARTS = {
    "The scorer": (Scorer, "chances", written_rule),
    "Size control": (costs.PassCosts, "seconds", fixed_size),
    "Probing plain passes": (costs.PassCosts, "should_probe", nothing),
    "The draft model's lookahead": (proposer.DraftNode, "lookahead_children", lambda _: []),
}


def speedups(replies, machine, with_draft_model):
    by_task = {}
    for reply in replies:
        by_task.setdefault(reply.task, []).append(Replay(reply, MACHINES[machine], with_draft_model).run())
    totals = (np.sum(results, axis=0) for results in by_task.values())
    return " / ".join(f"{tokens / time:.2f}" for tokens, _, time in totals)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records")
    parser.add_argument("--refit", metavar="RECORDS")
    parser.add_argument("--parts", nargs="*", default=[*SOURCES, *OTHER_PARTS], help="default: all")
    args = parser.parse_args()
    replies = load(args.records)
    headings = [f"{machine}{', draft model' * with_draft_model}" for machine, with_draft_model in COLUMNS]
    print(f"| Without | {' | '.join(headings)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for part in ["Nothing", *args.parts]:
        with ExitStack() as patches:
            if part != "Nothing":
                patches.enter_context(patch.object(*(SOURCES | OTHER_PARTS)[part]))
            if args.refit and part in SOURCES:
                patches.enter_context(patch.object(drafter, "shipped", fit_scorers(load(args.refit)).get))
            print(f"| {part} | {' | '.join(speedups(replies, *column) for column in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
