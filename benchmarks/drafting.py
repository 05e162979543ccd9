"""Decoding with drafts against plain decoding, on a real model's replies to prompts.toml, in alternating runs."""

import argparse
import tomllib
from pathlib import Path

from llmchat.core.backends.open import open_model
from llmchat.core.base.events import Finished
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ModelOptions, ReplyOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--draft-model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--max-tokens", type=int, default=256)
    args = parser.parse_args()
    model = open_model(ModelOptions(model=args.model, threads=args.threads, draft_model=args.draft_model))

    def reply(messages: list[Message], plain: bool) -> Finished:
        options = ReplyOptions(temp=args.temp, seed=1, max_tokens=args.max_tokens, no_speculate=plain)
        *_, finished = model.reply(messages, options)
        assert isinstance(finished, Finished)
        return finished

    print("| Task | Replies | Plain | Drafted | Ratio | Worst reply | Best reply |\n" + "|---" * 7 + "|")
    for task, conversations in tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8")).items():
        pairs = []
        for turns in conversations:
            messages = []
            for turn in [turns] if isinstance(turns, str) else turns:
                messages.append(Message("user", turn))
                pairs.append((plain := reply(messages, True), drafted := reply(messages, False)))
                assert drafted.ids == plain.ids, "drafting changed a reply"
                messages.append(Message("assistant", plain.text))
        plain_tps, drafted_tps = (
            sum(len(one.ids) for one in side) / sum(len(one.ids) / one.generate_tps for one in side)
            for side in zip(*pairs, strict=True)
        )
        ratios = [drafted.generate_tps / plain.generate_tps for plain, drafted in pairs]
        figures = f"{plain_tps:.1f} | {drafted_tps:.1f} | {drafted_tps / plain_tps:.2f}x"
        print(f"| {task} | {len(pairs)} | {figures} | {min(ratios):.2f}x | {max(ratios):.2f}x |", flush=True)


if __name__ == "__main__":
    main()
