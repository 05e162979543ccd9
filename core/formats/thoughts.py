"""How a family marks the thought in a reply. The families are in prompts/replies/thoughts.toml."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, Literal

from llmchat.core.tokenizers.tokenizer import Tokenizer

CONTENT = "{content}"

# Where a reply stands. At the "start" of a message, a thought, a call or the answer may begin.
ReplyPlace = Literal["start", "thought", "answer", "call"]


@dataclass(frozen=True)
class Thought:
    text: str  # a whole thought, with `CONTENT` in it
    signs: tuple[str, ...] = ()
    in_content: bool = False
    # Where a reply is a series of messages: what begins each but the first, and the headers of those that are shown.
    next_message: str = ""
    answer: str = ""
    preamble: str = ""

    @property
    def opening(self) -> str:
        return self.text.partition(CONTENT)[0]

    @property
    def closing(self) -> str:
        """The text between a thought's last word and the start of the next message."""
        return self.text.partition(CONTENT)[2] + self.next_message

    @property
    def open(self) -> str:
        return self.opening.strip()

    @property
    def close(self) -> str:
        return self.text.partition(CONTENT)[2].strip()

    @property
    def after_close(self) -> str:
        return self.closing.partition(self.close)[2]

    def write(self, place: ReplyPlace, reasoning: str, text: str, calls: str = "") -> str:
        """Return what a model would write from `place` on to say these. A thought stays open if nothing follows it."""
        written = ""
        if place == "start" and reasoning:
            written, place = self.opening, "thought"
        if place == "thought":
            written += reasoning + self.closing if text or calls else reasoning
        if text and place != "answer":
            written += self.preamble if calls else self.answer
        if self.next_message and calls and (text or place == "answer"):
            text += self.closing
        return written + text + calls


def read_table(name: str) -> dict[str, dict[str, Any]]:
    """Read a file of prompts/replies, with tuples for its lists."""
    text = resources.files("llmchat.prompts.replies").joinpath(name).read_text(encoding="utf-8")
    return {
        family: {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
        for family, values in tomllib.loads(text).items()
    }


@cache
def built_in_thoughts() -> dict[str, Thought]:
    return {name: Thought(**values) for name, values in read_table("thoughts.toml").items()}


def usual_thought() -> Thought:
    """Return the markers to look for in replies of a model not known to think, since many fine-tunes do think."""
    return built_in_thoughts()["think"]


def thought_of_template(source: str) -> Thought | None:
    return next((one for one in built_in_thoughts().values() if any(sign in source for sign in one.signs)), None)


def thought_of_vocabulary(tokenizer: Tokenizer) -> Thought | None:
    """Return the family whose thought markers are special tokens of this vocabulary."""
    for thought in built_in_thoughts().values():
        if thought.close in tokenizer.markers and isinstance(next(tokenizer.markup.split(thought.open)), int):
            return thought
    return None
