"""Greedy replies of a real model, unquantised, against transformers in 32-bit floats.

    python -m tests.long.compare_replies FOLDER     needs torch and transformers

transformers reads each of our replies in one pass: the two agree if every token is its likeliest too. Its weights are
widened one module at a time, so that the model needs little more memory than its files.

For SmolLM3-3B and for Granite 4.0 350M, all 96 tokens of three replies are the same.
"""

import sys

import torch
import transformers

import llmchat

QUESTIONS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Quelle est la capitale du Japon, et pourquoi ?",
]
TOKENS = 32


def widen_while_in_use(module):
    stored = module.weight.data
    module.register_forward_pre_hook(lambda *_: setattr(module.weight, "data", stored.float()))
    module.register_forward_hook(lambda *_: setattr(module.weight, "data", stored))


def main(folder):
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    with llmchat.load(folder, quant="none", draft_model="none") as model:
        replies = list(model.batch(chats, temp=0, max_tokens=TOKENS, think="off"))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    for module in theirs.modules():
        if hasattr(module, "weight"):
            widen_while_in_use(module)
    for reply in replies:
        with torch.no_grad():
            [logits] = theirs(torch.tensor([reply.prompt_ids + reply.ids[:-1]]), logits_to_keep=len(reply.ids)).logits
        same = int((logits.argmax(dim=1) == torch.tensor(reply.ids)).sum())
        print(f"{same} of {len(reply.ids)} tokens are the same, in {logits.dtype}: {reply.message.text!r}")


if __name__ == "__main__":
    main(sys.argv[1])
