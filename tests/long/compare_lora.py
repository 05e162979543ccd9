"""A real model with a LoRA adapter, against the same model merged by PEFT: python -m tests.long.compare_lora LLAMA_CPP.

It needs torch, transformers and peft. PEFT trains an adapter for a few steps, and llama.cpp's converters make GGUF
files of it and of the model. Each adapter then runs on each kind of model.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

import llmchat
from llmchat.core.catalog.resolve import locate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [
    {"role": "user", "content": "Who are you?"},
    {"role": "assistant", "content": "Arr, I be a pirate of the deep!"},
]
STEPS = 6


def train(base, folder):
    """Save an adapter and the merged model, and return the chat's ids with transformers' logits for them."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    ids = tokenizer.apply_chat_template(CHAT, return_tensors="pt", return_dict=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(STEPS):
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    model.save_pretrained(folder / "peft")
    with torch.no_grad():
        return ids[0].tolist(), model.merge_and_unload()(ids).logits[0].numpy()


def main(llama_cpp, folder):
    base = locate(MODEL)
    ids, expected = train(base, folder)
    for script, *arguments in [
        ("convert_hf_to_gguf.py", base, "--outfile", folder / "model.gguf"),
        ("convert_lora_to_gguf.py", folder / "peft", "--base", base, "--outfile", folder / "adapter.gguf"),
    ]:
        subprocess.run(
            [sys.executable, llama_cpp / script, *arguments, "--outtype", "f16"], check=True, capture_output=True
        )
    for model, quant in [(base, "none"), (folder / "model.gguf", "none"), (base, "q8_0")]:
        for adapter in None, folder / "peft", folder / "adapter.gguf":
            with llmchat.load(model, lora=adapter, quant=quant, draft_model="none") as loaded:
                difference = np.abs(loaded.logits(ids) - expected).max()
                reply = "".join(loaded.chat(CHAT[:1], temp=0, max_tokens=14))
            print(model.suffix or "folder", quant, adapter and adapter.name, f"{difference:.3f}", repr(reply), sep="\t")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
