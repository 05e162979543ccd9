"""Truncation: which of a conversation's turns go into the prompt when the context cannot hold them all."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise, takewhile

from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.errors import PromptTooLongError
from llmchat.core.values.messages import File, Image, Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

USUAL_ROOM = 1024  # tokens kept free for a reply of unknown length, if that is at most a quarter of the context
LEAST_ROOM = 16  # with less than this, even the newest turn alone is refused
ROOM_TO_CONTINUE = 64
NOT_RUN = "The call was stopped, so there is no result."
MARKER_BYTES = 16  # what the markers around a message are worth
BYTES_IN_A_TOKEN = 3  # where no tokenizer is at hand: right for code and Chinese, and on the safe side for English
MOST_BYTES_IN_A_TOKEN = 5  # of usual text. A history with more than that for each free token is unlikely to fit

TokenCounter = Callable[[Sequence[Message]], int]


def count_tokens(backend: Backend, text: str) -> int:
    """Return the text's length in tokens, or an estimate if the backend has no tokenizer."""
    tokens = backend.count(text)
    return len(text.encode()) // BYTES_IN_A_TOKEN if tokens is None else tokens


def _system_count(messages: Sequence[Message]) -> int:
    return next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))


def kept(messages: Sequence[Message], dropped: int) -> list[Message]:
    """Return what the model reads: the system prompt, and the messages that follow the `dropped` oldest.

    Earlier thoughts stay out, and what a stop or a crash left half done is made well-formed.
    """
    system = _system_count(messages)
    prompt = list(messages[:system])
    if system > 1:  # many templates read only the first
        prompt = [Message.of("system", "\n\n".join(message.text_with_files for message in prompt))]
    for message in _without_old_thoughts(messages[system + dropped :]):
        if prompt and (calls := prompt[-1].all(ToolCall)):
            if message.role == "tool":
                message = _with_every_result(calls, message)
            else:
                prompt.append(_with_every_result(calls, Message("tool")))
        prompt.append(message)
    return prompt


def _without_old_thoughts(turns: Sequence[Message]) -> list[Message]:
    """Drop the thoughts of earlier turns.

    If that empties a reply, the questions around it are joined, since most formats need the roles to alternate.
    """
    question = _turn_starts(turns)[-1]
    left: list[tuple[Role, list[Part]]] = []
    unanswered = False
    for index, message in enumerate(turns):
        parts = list(message.parts)
        if index < question and message.role == "assistant":
            parts = [part for part in parts if not isinstance(part, Reasoning)]
            if not parts:
                unanswered = True
                continue
        if unanswered and left and left[-1][0] == message.role == "user":
            left[-1][1].extend([Text("\n\n"), *parts])
        else:
            left.append((message.role, parts))
        unanswered = False
    return [Message(role, tuple(parts)) for role, parts in left]


def _with_every_result(calls: Sequence[ToolCall], results: Message) -> Message:
    given = results.all(ToolResult)
    by_id = {result.call_id: result for result in given}
    if len(by_id) == len(given) and by_id.keys() <= {call.id for call in calls}:
        # In the order of the calls, since most formats have nothing else to pair them by.
        return Message("tool", tuple(by_id.get(call.id) or _not_run(call) for call in calls))
    return Message("tool", (*given, *map(_not_run, calls[len(given) :])))


def _not_run(call: ToolCall) -> ToolResult:
    return ToolResult(call.id, call.name, NOT_RUN, failed=True)


def truncate(
    messages: Sequence[Message],
    count: TokenCounter,
    *,
    context: int,
    max_tokens: int | None = None,
    dropped: int = 0,
    begun: int = 0,
) -> Fit:
    """Leave out at least `dropped` messages, and whole turns only. `count` gives a prompt's length in tokens.

    `begun` tokens of the reply are there already, and count as a part of the result.
    """
    turns = messages[_system_count(messages) :]
    starts = _turn_starts(turns)
    cuts = [start for start in reversed(starts) if start >= dropped] or starts[-1:]  # the shortest prompt first
    longest = len(cuts) - 1

    @cache
    def tokens(choice: int) -> int:
        return count(kept(messages, cuts[choice]))

    room = min(max_tokens, context // 2) if max_tokens else min(USUAL_ROOM, context // 4)
    least_room = min(room, LEAST_ROOM, context // 4)
    if begun:
        room = max(room, begun + ROOM_TO_CONTINUE)
    budget = context - room

    def fits(choice: int) -> bool:
        return tokens(choice) <= budget

    # Mostly all of it fits, and one count shows that.
    if sum(map(_size, turns[cuts[longest] :])) <= MOST_BYTES_IN_A_TOKEN * budget and fits(longest):
        return Fit(cuts[longest], tokens(longest) + begun)
    if tokens(0) + least_room > context:
        raise PromptTooLongError(tokens(0), context)

    # From the shortest prompt up, so that a long history costs little more than what fits of it.
    stable = _stable_cuts(messages, starts, count, budget)
    preferred = [choice for choice in range(longest) if cuts[choice] in stable] + [longest]
    if fitting := list(takewhile(fits, preferred)):
        choice = fitting[-1]
    else:
        first_too_long = bisect_left(range(preferred[0]), True, key=lambda choice: not fits(choice))
        choice = max(first_too_long - 1, 0)
    return Fit(cuts[choice], tokens(choice) + begun)


def shortest(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Return the system prompt and the newest turn."""
    return tuple(kept(messages, _turn_starts(messages[_system_count(messages) :])[-1]))


def without_oldest_turn(messages: Sequence[Message]) -> tuple[Message, ...] | None:
    """Return the messages without their oldest turn, or None if there is only one turn."""
    starts = _turn_starts(messages[_system_count(messages) :])
    return tuple(kept(messages, starts[1])) if len(starts) > 1 else None


def _turn_starts(turns: Sequence[Message]) -> list[int]:
    """Return the indices of the user's messages, but for those that only carry the pictures of a tool's result."""
    starts = [0]
    for index, (before, message) in enumerate(pairwise(turns), 1):
        of_a_tool = before.role == "tool" and message.all(Image) and not message.text_with_files
        if message.role == "user" and not of_a_tool:
            starts.append(index)
    return starts


def _stable_cuts(messages: Sequence[Message], starts: list[int], count: TokenCounter, budget: int) -> set[int]:
    """Return the turns' starts at which to cut by preference. They are about half a budget apart.

    Dropping a turn changes the start of the prompt, so all of it is read again. Cutting only at these places frees
    much at once, and the turns that follow reuse the cache. They depend only on what came before them, so a caller
    that remembers nothing finds the same ones each time.
    """
    system = _system_count(messages)
    offsets = list(accumulate(map(_size, messages[system:]), initial=0))
    # The opening turns tell how many bytes make a token, without counting all of a long history.
    opening = next((start for start in starts if offsets[start] >= budget // 2), None)
    if not opening:
        return set()
    nothing = Message.of("user", "")
    bare, tokens = count([*messages[:system], nothing]), count(kept([*messages[: system + opening], nothing], 0))
    apart = (budget - bare) / 2 * offsets[opening] / max(tokens - bare, 1)
    places = [0]
    for start in starts:
        if offsets[start] - offsets[places[-1]] >= apart:
            places.append(start)
    return set(places)


def _size(message: Message) -> int:
    """Estimate the bytes that a message takes in a prompt."""
    texts = [message.text, *(part.text for part in message.parts if isinstance(part, File | ToolResult))]
    return MARKER_BYTES + sum(len(text.encode(errors="replace")) for text in texts)
