"""What each step of a chat costs a model that cannot cut its cache short, with a published vocabulary and template.

    python -m tests.long.hybrid_chat MODEL VOCABULARY.gguf TEMPLATE.jinja [THINK]

MODEL is one of tests/tiny_models.py, such as qwen3.5, lfm2 or gemma4-e2b; llama.cpp has the two files. THINK is a value
of --think. A token is new if the step before had not read it. Every reply must equal that of a fresh start.

llama.cpp's ggml-vocab-qwen35.gguf holds Qwen2's 151,936 tokens with Qwen3.5's pre-tokenizer, not Qwen3.5's 248,320.
"""

import os
import random
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from llmchat.core.backends.open import open_model
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.engine.checkpoints import MARGIN, NEAR, STRIDE
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.prefix import shared_start
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request
from llmchat.core.weights.gguf_file import read_metadata
from tests.tiny_models import MODELS, Vocabulary, write_gguf

WORDS = ["the", "old", "river", "town", "market", "bridge", "stone", "winter", "light", "road", "house", "garden"]
# Random weights would write tokens that no tokenizer makes of their text, so they get a grammar and favour its words.
ANSWER_WORDS = "It is the old river town bridge, market,"
ANSWER = 'root ::= "It is" (" the old river town" (" bridge" | " market") ","){12}'
DICE = random.Random(0)


def question(words):
    return Message.of("user", " ".join(DICE.choices(WORDS, k=words)))


def write_model(path, name, vocabulary, template):
    metadata = read_metadata(vocabulary)
    own = {key.removeprefix("tokenizer."): metadata[key] for key in metadata if key.startswith("tokenizer.ggml.")}
    size = len(own["ggml.tokens"])
    config = MODELS[name] | {"vocab_size": size, "vocab_size_per_layer_input": size, "max_position_embeddings": 8192}
    return write_gguf(path, config, vocabulary=Vocabulary(own | {"chat_template": template.read_text()}, {}))


class Steps:
    def __init__(self, path, options):
        self.path, self.options, self.model = path, options, None
        self.known, self.replies, self.failures = [], [], 0

    def open(self):
        self.model = open_model(ModelOptions(model=str(self.path), threads=1, context=8192), resume_cache_gb=1)
        return closing(self.model)

    def turn(self, messages):
        return Turn(Request(tuple(messages), replace(self.options, seed=len(self.replies)), conversation=1))

    def type(self, messages):
        turn = self.turn(messages)
        fit = turn.measure(self.model)
        turn.prefill(self.model, fit)
        self.known = fit.prompt.ids

    def ask(self, step, messages, bound):
        turn, starts, drafts, run = self.turn(messages), [], [], Engine.forward

        def spy(engine, spans):
            starts.extend(len(span.sequence.tokens) for span in spans)
            drafts.extend(len(span.tokens) - 1 for span in spans if span.parents)
            return run(engine, spans)

        with patch.object(Engine, "forward", spy):
            *_, done = turn.run(self.model)
        again = shared_start(self.known, done.prompt_ids) - starts[0]
        fine = again <= bound and starts == sorted(set(starts))  # a rejected draft never sends it back
        self.failures += not fine
        counts = f"{done.prompt_tokens - starts[0] - again:5} new, {again:4} again, {sum(drafts):4} drafts"
        print(f"{step:34} {done.prompt_tokens:5} in the prompt: {counts}", "" if fine else "TOO MANY", flush=True)
        self.known = done.prompt_ids + done.ids
        self.replies.append((turn, done.ids))
        return [*messages, done.message]


def chat(steps):
    with steps.open():
        first = steps.ask("the first turn", [question(2300)], 0)
        second = steps.ask("the next turn", [*first, question(300)], MARGIN)
        third = steps.ask("the next turn", [*second, question(300)], MARGIN)
        steps.ask("a retry", third[:-1], MARGIN)
        edited = Message.of("user", third[-2].text + " and more")
        # A template that leaves out a thought, even an empty one, makes the answer a part of what is new.
        answer = len(steps.replies[1][1]) if steps.model.format.own_thought(steps.model.tokenizer) else 0
        steps.ask("an edit of the last message", [*second, edited], NEAR + answer + 300)  # its old words may be read
        steps.ask("a new last message", [*second, question(200)], NEAR + answer)
        branch = steps.ask("a branch from the second turn", [*first, question(100)], STRIDE)
        draft = question(120)
        for typed in range(40, len(draft.text), 40):
            steps.type([*branch, Message.of("user", draft.text[:typed])])
        typed = steps.ask("sending after typing", [*branch, draft], NEAR + MARGIN)
    with steps.open():
        steps.ask("the next turn, from a resume file", [*typed, question(50)], MARGIN)


def main(folder, name, vocabulary, template, think=None):
    os.environ["LLMCHAT_DATA"] = str(folder)
    (grammar := folder / "answer.gbnf").write_text(ANSWER)
    path = write_model(folder / "model.gguf", name, Path(vocabulary), Path(template))
    favoured = [f"{token}+30" for token in set(load_tokenizer(path).encode(ANSWER_WORDS))]
    steps = Steps(path, ReplyOptions.parse({"grammar": str(grammar), "think": think, "logit_bias": favoured}))
    chat(steps)
    for turn, ids in steps.replies[1:]:
        with steps.open():
            fresh = replace(turn.request, conversation=None, options=replace(turn.request.options, no_speculate=True))
            *_, done = Turn(fresh).run(steps.model)
            assert (done.cached_tokens, done.ids) == (0, ids)
    print("Each reply equals that of a fresh start without drafts.")
    return steps.failures > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *sys.argv[1:]))
