"""The time that a token takes outside the kernels, with a vocabulary of 128,000 tokens.

    python benchmarks/token_overhead.py MODEL

The model should be real, so that drafts are accepted as usual; SmolLM2-135M will do. Its vocabulary is filled up with
tokens whose logits are 0. Times are the scheduler thread's CPU time between two kernels, which no core can share.
"""

import argparse
import time
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.catalog.resolve import locate
from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode import scheduler
from llmchat.core.decode.generation import Generation
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative import drafter
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.engine.cpu import thread_pool
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import TokenSequence
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from llmchat.core.weights.load import load_network

VOCABULARY = 128_000
PARTS = ENGINE, SAMPLER, DRAFTER, SCHEDULER = "Engine", "Sampler", "Drafter", "Scheduler and reply"


def filled_up(matrix):
    def read(start, stop):
        real = matrix.read(min(start, matrix.rows - 1), min(stop, matrix.rows))[: max(0, matrix.rows - start)]
        return np.pad(real, ((0, stop - start - len(real)), (0, 0))) if stop > matrix.rows else real

    return replace(matrix, rows=VOCABULARY, read=read)


def open_filled_up(name):
    network, tokenizer = load_network(path := locate(name)), load_tokenizer(path)
    network = replace(network, embedding=filled_up(network.embedding), output=filled_up(network.output))
    tokenizer.pieces, tokenizer.size = tokenizer.pieces + [b""] * (VOCABULARY - tokenizer.size), VOCABULARY
    return LocalModel(name, Engine(network, context=2048, threads=1), tokenizer, format=None, defaults=ReplyOptions())


class Stopwatch:
    """Charges the scheduler thread's CPU time to the innermost wrapped function, from a reply's first draft on."""

    def __init__(self):
        self.seconds, self.running = Counter(), False
        self._parts, self._since = [SCHEDULER], 0.0

    def wrap(self, owner, name, part):
        setattr(owner, name, self.timed(getattr(owner, name), part))

    def timed(self, function, part):
        def timed(*arguments):
            self._charge()
            self._parts.append(part)
            result = function(*arguments)
            self._charge()
            self._parts.pop()
            return result

        return timed

    def _charge(self):
        now = time.thread_time()
        if self.running:
            self.seconds[self._parts[-1]] += now - self._since
        self._since = now


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=4, help="of each task's prompts")
    parser.add_argument("--max-tokens", type=int, default=100)
    args = parser.parse_args()
    tasks = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8"))
    model, watch, entry, passes = open_filled_up(args.model), Stopwatch(), thread_pool.Entry, []
    thread_pool.Entry = lambda address: watch.timed(entry(address), "kernels")
    scheduler.time = drafter.time = SimpleNamespace(perf_counter=time.thread_time)  # unmoved by other programs
    watch.wrap(Engine, "forward", ENGINE)
    watch.wrap(TokenSequence, "keep", ENGINE)
    watch.wrap(Sampler, "pick", SAMPLER)
    watch.wrap(Drafter, "note_pass", DRAFTER)
    draft, end = watch.timed(Drafter.draft, DRAFTER), Generation.end

    def start_and_draft(*arguments):
        drafts, watch.running = draft(*arguments), True
        passes.append(drafts)
        return drafts

    def stop_and_end(reply):
        watch.running = False
        end(reply)

    Drafter.draft, Generation.end = start_and_draft, stop_and_end
    print(f"| Task | Tokens a pass | ms a token | {' | '.join(PARTS)} |\n{'|---' * (len(PARTS) + 3)}|")
    for name, task, plain in (("Plain", "chat", True), ("Chat", "chat", None), ("Editing", "editing", None)):
        watch.seconds, passes[:], tokens = Counter(), [], 0
        for prompt in tasks[task][: args.count]:
            options = ReplyOptions(seed=1, max_tokens=args.max_tokens, no_speculate=plain)
            *_, finished = model.reply(Request((Message.of("user", prompt),), options), Signals())
            tokens += len(finished.ids) - 1
        times = [1000 * watch.seconds[part] / tokens for part in PARTS]
        print(
            f"| {name} | " + " | ".join(f"{value:.2f}" for value in (tokens / len(passes), sum(times), *times)) + " |"
        )


if __name__ == "__main__":
    main()
