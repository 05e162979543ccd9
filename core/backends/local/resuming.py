"""Keeping resume files in step with the conversation that a model is working on."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from llmchat.core.engine.resume import Snapshots

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine


class Resumer:
    """Saves and restores resume files on the scheduler's thread. A file gets only its own conversation's tokens."""

    def __init__(self, engine: "Engine", cap_gb: float) -> None:
        self._engine, self._snapshots = engine, Snapshots(cap_gb)
        self._conversation: int | None = None  # the saved one that was worked on last
        self._tokens: Callable[[], Sequence[int]] = list

    def enter(self, conversation: int | None, tokens: Callable[[], Sequence[int]]) -> None:
        """Save the last conversation's KV cache, and restore this one's. `tokens` grow as the reply does."""
        if conversation != self._conversation:
            self.leave()
            if conversation is not None:
                self._snapshots.restore(conversation, self._engine, tokens())
        if conversation is not None:
            self._conversation, self._tokens = conversation, tokens

    def leave(self) -> None:
        conversation, self._conversation = self._conversation, None
        tokens, self._tokens = self._tokens, list  # they hold on to their job, and that to an encoder of pictures
        if conversation is not None:
            self._snapshots.save(conversation, self._engine, tokens())

    def forget(self, conversation: int) -> None:
        """Never save this conversation. Unlike the other methods, any thread may call this."""
        if self._conversation == conversation:
            self._conversation = None
