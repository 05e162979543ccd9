"""`serve --prompt-cache`: the KV caches of long prompts on the disk, so that their starts outlast a restart."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING

from llmchat.core.engine.prefix import shared_start
from llmchat.core.engine.resume import Snapshots

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine

FOLDER = "prompt-cache"
MIN_TOKENS = 1024  # that a file must add; fewer are quick to read again
MIN_SHARE = 1 / 8  # of a prompt, that a file must add. So a conversation that grows is written only a few times
MIN_GAIN = 256  # tokens that a file must save, to be worth loading whole


class PromptCache:
    """Saves and restores prompts on the scheduler's thread. A file serves any prompt for as far as the two agree."""

    def __init__(self, engine: "Engine", cap_gb: float) -> None:
        self._engine, self._snapshots = engine, Snapshots(cap_gb, FOLDER)

    def restore(self, prompt: Sequence[int]) -> None:
        """Load the file that shares most with the prompt, unless about as much is in memory already."""
        if len(prompt) >= MIN_GAIN and (files := self._snapshots.contents(self._engine)):
            best = max(files, key=lambda name: shared_start(files[name], prompt))
            self._snapshots.restore(best, self._engine, prompt, MIN_GAIN)

    def save(self, tokens: Sequence[int]) -> None:
        """Write a prompt and its reply unless a file has most of them, and remove the files that this replaces."""
        if len(tokens) < MIN_TOKENS:
            return
        files = self._snapshots.contents(self._engine)
        worthwhile = all(_adds_enough(tokens, saved) for saved in files.values())
        if worthwhile and self._snapshots.save(secrets.token_hex(8), self._engine, tokens):
            for name, saved in files.items():
                if saved and not _adds_enough(saved, tokens):
                    self._snapshots.remove(name)


def _adds_enough(tokens: Sequence[int], other: Sequence[int]) -> bool:
    """Return whether so much of `tokens` is missing from `other` that they are worth a file of their own."""
    return len(tokens) - shared_start(other, tokens) >= max(MIN_TOKENS, MIN_SHARE * len(tokens))
