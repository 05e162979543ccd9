"""Which turns go into the prompt."""

import random
from itertools import pairwise

import pytest

from llmchat.core.backends.truncation import kept, truncate
from llmchat.core.errors import PromptTooLongError
from llmchat.core.values.messages import Image, Message, Reasoning, ToolCall, ToolResult


def count(messages):
    return 3 + sum(4 + len(message.text) for message in messages)


def conversation(*sizes, system=10):
    turns = [Message.of(("user", "assistant")[index % 2], "x" * size) for index, size in enumerate(sizes)]
    return [Message.of("system", "s" * system), *turns] if system else turns


def test_nothing_leaves_while_a_reply_has_room():
    messages = conversation(30, 30, 7)
    assert count(messages) == 96
    assert (truncate(messages, count, context=128).dropped, truncate(messages, count, context=128).tokens) == (0, 96)
    assert truncate(conversation(30, 30, 8), count, context=128).dropped == 2
    assert truncate(conversation(30, 30, 8), count, context=128, max_tokens=8).dropped == 0


def test_the_system_prompt_and_the_newest_turn_stay_and_only_whole_turns_leave():
    dice = random.Random(0)
    for _ in range(500):
        messages = conversation(
            *(dice.randrange(1, 40) for _ in range(dice.randrange(1, 60))), system=dice.choice([0, 9])
        )
        context, earlier = dice.randrange(128, 600), dice.choice([0, dice.randrange(70)])
        found = truncate(messages, count, context=context, max_tokens=dice.choice([None, 1, 50, 9999]), dropped=earlier)
        stay = kept(messages, found.dropped)
        turns = [message for message in stay if message.role != "system"]
        assert found.tokens == count(stay) < context
        assert turns[0].role == "user" and turns == messages[-len(turns) :]
        assert (stay[0].role == "system") == (messages[0].role == "system")
        assert found.dropped >= earlier or len(turns) <= 2


def test_so_much_leaves_at_once_that_the_next_turns_reuse_the_cache():
    drops = [0]
    for turns in range(200):
        drops.append(truncate(conversation(*[21] * (2 * turns + 1)), count, context=2048, dropped=drops[-1]).dropped)
    changes = [turn for turn, (before, after) in enumerate(pairwise(drops)) if before != after]
    assert len(changes) > 5 and min(later - earlier for earlier, later in pairwise(changes)) >= 14


def test_a_caller_that_remembers_nothing_gets_the_same_cuts():
    dice = random.Random(0)
    for _ in range(20):
        sizes, dropped = [dice.randrange(1, dice.choice([20, 150])) for _ in range(81)], 0
        for end in range(1, len(sizes), 2):
            dropped = truncate(conversation(*sizes[:end]), count, context=900, dropped=dropped).dropped
            assert truncate(conversation(*sizes[:end]), count, context=900).dropped == dropped


def test_a_long_history_is_not_counted_whole():
    counted = []
    truncate(conversation(*[21] * 20_001), lambda some: counted.append(len(some)) or count(some), context=2048)
    assert sum(counted) < 1000


def test_a_message_that_cannot_fit_is_refused_with_both_counts():
    with pytest.raises(PromptTooLongError, match=r"needs 321 tokens.*holds 96"):
        truncate(conversation(5, 5, 300), count, context=96)
    assert truncate(conversation(5, 5, 59), count, context=96).tokens == 80
    with pytest.raises(PromptTooLongError):
        truncate(conversation(5, 5, 60), count, context=96)


def test_a_tools_picture_belongs_to_the_turn_of_its_call():
    calling = Message("assistant", (Reasoning("hm"), call := ToolCall("f", {})))
    result = Message("tool", (ToolResult(call.id, "f", "r"),))
    messages = [*conversation(80), calling, result, Message("user", (Image("", "image/png", b""),))]
    assert kept(messages, 0) == messages
    with pytest.raises(PromptTooLongError):
        truncate(messages, count, context=96)
