"""Which of a conversation's turns go into the prompt."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from llmchat.core.backends.backend import Fit
from llmchat.core.base.errors import PromptTooLongError
from llmchat.core.base.messages import Message

USUAL_ROOM = 1024  # tokens kept free for a reply of unknown length, if that is at most a quarter of the context
LEAST_ROOM = 16  # with less than this, even the newest turn alone is refused


def _system_count(messages: Sequence[Message]) -> int:
    return next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))


def kept(messages: Sequence[Message], dropped: int) -> list[Message]:
    """The system prompt, and the messages that follow the `dropped` oldest."""
    system = _system_count(messages)
    return [*messages[:system], *messages[system + dropped :]]


def fit(
    messages: Sequence[Message],
    count: Callable[[Sequence[Message]], int],
    *,
    context: int,
    max_tokens: int | None = None,
    dropped: int = 0,
) -> Fit:
    """Leave out at least `dropped` messages, and whole turns only. `count` gives a prompt's length in tokens.

    Dropping a turn changes the start of the prompt, so all of it is read again. When the context is full, half of
    it is therefore freed at once, and the turns that follow reuse the cache.
    """
    turns = messages[_system_count(messages) :]
    starts = [0, *(index for index, message in enumerate(turns) if index and message.role == "user")]
    cuts = [start for start in reversed(starts) if start >= dropped] or starts[-1:]  # the shortest prompt first

    @cache
    def tokens(choice: int) -> int:
        return count(kept(messages, cuts[choice]))

    room = min(max_tokens, context // 2) if max_tokens else min(USUAL_ROOM, context // 4)
    if tokens(0) + min(room, LEAST_ROOM, context // 4) > context:
        raise PromptTooLongError(tokens(0), context)

    # The prompt grows by steps, so that a long history costs little more than what fits of it.
    budget, choice = context - room, 0
    while tokens(choice) <= budget and choice < len(cuts) - 1:
        choice = min(4 * choice + 4, len(cuts) - 1)
    if tokens(choice) > budget:
        target = (tokens(0) + budget) // 2
        choice = max(bisect_left(range(choice), True, key=lambda fewer: tokens(fewer) > target) - 1, 0)
    return Fit(cuts[choice], tokens(choice))
