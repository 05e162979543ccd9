"""What sequences share, keep and give up. No kernel runs here."""

import random

import pytest

from llmchat.core.engine import checkpoints
from llmchat.core.engine.pages import CacheSizes
from llmchat.core.engine.prefix import shared_start
from llmchat.core.engine.sequences import MAX_TREE, MOST_CLOSED, Sequences, Span
from llmchat.core.errors import BusyError, PromptTooLongError
from llmchat.core.system import memory
from tests.scripted import CountedMemory

PLAIN = CacheSizes(full_page=1000)
SLIDING = CacheSizes(full_page=1000, sliding_page=5000, window=200)
RECURRENT = CacheSizes(full_page=1000, state=9000, note=64)


def text(seed, length):
    return random.Random(seed).choices(range(50_000), k=length)


def feed(pool, sequence, tokens):
    for start in range(0, len(tokens), 192):
        with pool.extending([Span(sequence, tokens[start : start + 192])]):
            pass


def turn(pool, prompt, reply=()):
    """Returns how many tokens of the prompt had to be read."""
    sequence = pool.open()
    kept = sequence.rewind(prompt)
    feed(pool, sequence, prompt[kept:])
    for start in range(0, len(reply), 20):
        feed(pool, sequence, reply[start : start + 20])
    sequence.close()
    return len(prompt) - kept


def held(pool):
    return pool._held(pool._closed)


def test_the_shared_start_is_found_wherever_it_ends():
    tokens = list(range(40))
    for length in range(41):
        assert shared_start(tokens, (*tokens[:length], -1, *tokens[length + 1 :])) == length
        assert shared_start(tokens[:length], tokens) == length


def test_whole_pages_are_shared_and_a_part_page_is_copied_when_it_is_written():
    pool, start = Sequences(4096, CountedMemory(PLAIN)), text(0, 300)
    sequences = [pool.open() for _ in range(8)]
    feed(pool, sequences[0], start)
    assert [sequence.rewind([*start, 1]) for sequence in sequences[1:]] == [300] * 7
    assert held(pool) == 3 * 1000
    for number, sequence in enumerate(sequences[1:]):
        feed(pool, sequence, [number])
    assert held(pool) == (2 + 8) * 1000


def test_conversations_that_take_turns_read_only_what_is_new():
    pool, chats = Sequences(8192, CountedMemory(PLAIN)), [text(0, 500) + text(seed, 2000) for seed in (1, 2)]
    costs = [turn(pool, chat[:end]) for end in range(700, 2500, 100) for chat in chats]
    assert costs == [700, 200] + [100] * 34


@pytest.mark.parametrize("sizes", [PLAIN, SLIDING, RECURRENT])
def test_a_server_has_flat_memory(sizes):
    pool = Sequences(4096, CountedMemory(sizes))
    for request in range(100):
        turn(pool, text(0, 100) + text(request + 1, 300))
        assert held(pool) <= MOST_CLOSED * sizes.sequence(400)


def test_a_chat_holds_one_copy_of_itself_through_retries_and_thoughts():
    pool, chat = Sequences(8192, CountedMemory(PLAIN)), []
    for number in range(10):
        chat += text(number, 200)
        for attempt in range(3):
            turn(pool, chat, reply=text(f"{number} {attempt}", 300))
            assert held(pool) == PLAIN.sequence(len(chat) + 300)
        del chat[-3:]  # what opened the thought


def test_the_cache_takes_only_a_share_of_the_memory_but_always_keeps_the_newest(monkeypatch):
    monkeypatch.setattr(memory, "free", lambda: 10_000)
    pool = Sequences(4096, CountedMemory(PLAIN))
    for request in range(5):
        turn(pool, text(request, 1000))
    assert held(pool) == 8000 and turn(pool, text(4, 1001)) == 1


def test_closed_sequences_give_way_and_open_ones_do_not():
    pool = Sequences(4096, CountedMemory(PLAIN, most_pages=6))
    for seed in (0, 1):
        turn(pool, text(seed, 200))
    first, second = pool.open(), pool.open()
    first.reserve(400)
    assert held(pool) == 2000
    with pytest.raises(BusyError, match=r"300 tokens needs .* MB"):
        second.reserve(300)
    assert second.rewind(text(1, 201)) == 200  # a refusal has cost the cache nothing
    assert pool.capacity() == 6 * 128
    first.close()
    second.reserve(6 * 128)
    with pytest.raises(PromptTooLongError):
        second.reserve(4097)


def test_sliding_layers_hold_little_of_a_long_sequence():
    pool = Sequences(32768, CountedMemory(SLIDING))
    feed(pool, sequence := pool.open(), text(0, 32768))
    assert len(sequence.cache.full.pages) == 256 and len(sequence.cache.sliding.pages) < 256 / 5
    assert held(pool) <= SLIDING.sequence(32768)


@pytest.mark.parametrize("sizes", [SLIDING, RECURRENT])
@pytest.mark.parametrize("seed", range(4))
def test_a_network_that_forgets_reads_little_again(sizes, seed):
    rng, pool, chat = random.Random(seed), Sequences(32768, CountedMemory(sizes)), []
    little = checkpoints.NEAR + checkpoints.MARGIN

    def words(most):
        return text(rng.random(), rng.randint(20, most))

    turn(pool, chat := words(3000), answer := words(100))
    chat += answer
    for _ in range(8):
        question, reply = words(300), words(900)
        assert turn(pool, chat + question, words(900)) == len(question)
        assert turn(pool, chat + question, words(900)) <= little  # a retry
        edited = words(300)
        assert turn(pool, chat + edited, words(900)) <= len(edited) + checkpoints.NEAR
        chat += edited[:-3]  # the thought is left out, with the tokens that opened it
        answer = words(100)
        assert turn(pool, chat + reply, answer) <= len(reply) + little
        chat += reply + answer
        assert held(pool) <= MOST_CLOSED * sizes.sequence(len(chat) + 900)
    for end in rng.sample(range(1, len(chat)), 10):  # branches
        assert turn(pool, chat[:end]) <= checkpoints.STRIDE


def test_reading_while_typing_costs_a_recurrent_network_little():
    pool, chat, typed = Sequences(8192, CountedMemory(RECURRENT)), text(0, 1000), text(1, 400)
    turn(pool, chat)
    half_words = [turn(pool, [*chat, *typed[:end], -1]) for end in range(5, 400, 5)]
    assert max(half_words) <= checkpoints.NEAR + checkpoints.MARGIN


@pytest.mark.parametrize(
    ("tokens", "parents", "rows"),
    [
        ([1], [0], 1),
        ([1, 2], [-1], 1),
        ([1], [-2], 1),
        ([1] * (MAX_TREE + 1), [-1] * (MAX_TREE + 1), 1),
        ([1], None, 2),
    ],
)
def test_a_span_that_makes_no_sense_never_reaches_a_kernel(tokens, parents, rows):
    pool = Sequences(4096, CountedMemory())
    with pytest.raises(ValueError):
        pool.admit([Span(pool.open(), tokens, parents, rows)])


@pytest.mark.parametrize("path", [[1], [0, 2, 1], [3], [-1]])
def test_only_a_path_from_a_root_can_be_kept(path):
    pool = Sequences(4096, CountedMemory())
    with pool.extending([span := Span(pool.open(), [7, 8, 9], [-1, 0, 0])]):
        assert span.sequence.path_to(span.nodes[2]) == [0, 2]
    with pytest.raises(ValueError):
        span.sequence.keep(path)
    span.sequence.keep([0, 2])
    assert span.sequence.tokens == [7, 9]
