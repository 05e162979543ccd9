"""Decoding with drafts against plain decoding, on a real model's replies to prompts.toml, in alternating runs.

Each conversation is a user's first: its drafter has seen no other reply, and has measured no costs yet.
"""

import argparse
import tomllib
from pathlib import Path

from llmchat.core.backends.local.draft_model import named_draft_model
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.backends.open import NO_DRAFT_MODEL, open_model
from llmchat.core.catalog.resolve import locate
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.values.events import Finished, ignore
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from llmchat.core.weights.load import load_network


def afresh(model: LocalModel, draft_model: DraftModel | None = None) -> LocalModel:
    """The same weights, behind a drafter that knows nothing."""
    drafter = Drafter(model.tokenizer, model.engine.device.prefill_chunk)
    if draft_model:
        draft_model.seconds = 0
        drafter.adopt(draft_model)
    parts = {"format": model.format, "defaults": model.defaults, "drafter": drafter}
    return LocalModel(model.name, model.engine, model.tokenizer, **parts)


def reply(model: LocalModel, messages: list[Message], **options: object) -> Finished:
    *_, finished = model.reply(Request(tuple(messages), ReplyOptions(**options)), Signals())
    assert isinstance(finished, Finished)
    return finished


def speed(replies: list[Finished]) -> float:
    return sum(len(one.ids) - 1 for one in replies) / sum((len(one.ids) - 1) / one.generate_tps for one in replies)


def main() -> None:
    tasks = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--draft-model", help="also time the replies with this one")
    parser.add_argument("--session", action="store_true", help="also with one drafter for all the replies")
    parser.add_argument("--tasks", nargs="*", choices=list(tasks), default=list(tasks))
    parser.add_argument("--first", type=int, default=0, help="skip this many conversations of each task")
    parser.add_argument("--count", type=int, help="of the conversations of each task")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--temp", type=float, help="default: the default samplers")
    parser.add_argument("--think")
    parser.add_argument("--max-tokens", type=int, default=200)
    args = parser.parse_args()
    model = open_model(ModelOptions(model=args.model, threads=args.threads, draft_model=NO_DRAFT_MODEL))
    draft_model = None
    if args.draft_model:
        network = load_network(locate(args.model))
        draft_model = named_draft_model(args.draft_model, network, model.tokenizer, model.engine.device, ignore)
    options = {"seed": 1, "temp": args.temp, "think": args.think, "max_tokens": args.max_tokens}

    print("| Task | Drafts | Replies | Plain | Drafted | Ratio | Worst reply | Best reply |\n" + "|---" * 8 + "|")
    for task in args.tasks:
        plain: list[Finished] = []
        drafted: dict[str, list[Finished]] = {}
        for turns in tasks[task][args.first :][: args.count]:
            ways = {"No second model": afresh(model)}
            if args.session:
                ways["The same, after the earlier replies"] = model
            if draft_model:
                ways["With the draft model"] = afresh(model, draft_model)
            messages = []
            for turn in [turns] if isinstance(turns, str) else turns:
                messages.append(Message.of("user", turn))
                plain.append(reply(model, messages, **options, no_speculate=True))
                for way, drafting in ways.items():
                    drafted.setdefault(way, []).append(reply(drafting, messages, **options))
                    assert drafted[way][-1].ids == plain[-1].ids, "drafting changed a reply"
                messages.append(Message.of("assistant", plain[-1].text))
        for way, replies in drafted.items():
            ratios = [one.generate_tps / other.generate_tps for one, other in zip(replies, plain, strict=True)]
            speeds = f"{speed(plain):.1f} | {speed(replies):.1f} | {speed(replies) / speed(plain):.2f}x"
            print(f"| {task} | {way} | {len(plain)} | {speeds} | {min(ratios):.2f}x | {max(ratios):.2f}x |", flush=True)


if __name__ == "__main__":
    main()
