"""Many replies at once. Whatever else goes on, each is the reply that it would be alone."""

import errno
import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import islice
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode import generation, scheduler_thread
from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.scheduler import Scheduler
from llmchat.core.decode.scheduler_thread import MAX_UNREAD_PASSES
from llmchat.core.engine.kernels.tables import PAGE
from llmchat.core.errors import BusyError, LlmchatError
from llmchat.core.system.folders import data_folder
from llmchat.core.values.events import Finished, Piece, Progress
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from tests.decode.babbling import SAMPLING, asking, babble, finish
from tests.scripted import ScriptedModel, model_over
from tests.tiny_models import write_gguf

PLAIN = {"seed": 0, "no_speculate": True}


def alone(request, model=None):
    plain = replace(request, options=replace(request.options, no_speculate=True))
    return finish((model or model_over(babble)).reply(plain, Signals()))


def together(model, requests):
    """Step a scheduler on this thread, with all the requests there from the start. Return each result or error."""
    unscheduled = copy(model)
    unscheduled.scheduler = SimpleNamespace(run=lambda job, first: job)
    jobs = [unscheduled.reply(request, Signals()) for request in requests]
    scheduler, running = Scheduler(model.engine, model.drafter), list(jobs)
    for job in jobs:
        scheduler.add(job)
    while running:
        scheduler.step(running)
        for job in [job for job in running if job.done]:
            job.end()
            scheduler.remove(job)
            running.remove(job)
    return [job.error or finish(job.events) for job in jobs]


def in_turns(model, requests):
    """Yield the last event of each reply, again and again, while one thread reads them in turns."""
    streams, lasts = [model.reply(request, Signals()) for request in requests], [None] * len(requests)
    while not all(isinstance(last, Finished) for last in lasts):
        yield (lasts := [next(stream, last) for stream, last in zip(streams, lasts, strict=True)])


def open_sequences(model):
    model.logits([1])  # it queues behind whatever the scheduler has been told
    return len(model.engine.sequences._open)


def random_requests(random, longest):
    start = "".join(random.choices("abcde, ", k=random.randint(0, longest)))
    for seed in range(random.randint(2, 6)):
        text = start[: random.randint(0, longest)] + "".join(random.choices("abc", k=random.randint(1, longest // 2)))
        options = random.choice(SAMPLING) | {"no_speculate": random.random() < 0.3}
        yield asking(text, seed=seed, max_tokens=random.randint(1, 50), **options)


def read_at_random(model, request, random):
    """Returns the reply if it was read to its end, which may come by a cancel."""
    signals, (how, when) = Signals(), (random.choice(["read", "read", "cancel", "close"]), random.randint(0, 20))
    events = model.reply(request, signals)
    for count, event in enumerate(events):
        if count == when and how == "close":
            return events.close()
        if count == when and how == "cancel":
            signals.cancel.set()
        if isinstance(event, Finished):
            return event


def check_random_mix(model, reference, seed, longest):
    requests = list(random_requests(Random(seed), longest))
    with ThreadPoolExecutor(Random(seed).randint(2, 6)) as pool:
        replies = list(pool.map(lambda one: read_at_random(model, one, Random(f"{seed} {one.seed}")), requests))
    for request, got in zip(requests, replies, strict=True):
        expected = alone(request, reference)
        if got and got.stop_reason == "cancelled":
            assert got.ids == expected.ids[: len(got.ids)]
        elif got:
            assert (got.ids, got.text, got.stop_reason) == (expected.ids, expected.text, expected.stop_reason)


@pytest.mark.parametrize("most_pages", [None, -(-400 // PAGE)])
def test_any_mix_of_threads_cancels_and_shortages_gives_the_same_replies(most_pages):
    model, reference = model_over(babble, most_pages=most_pages), model_over(babble)
    for seed in range(8):
        check_random_mix(model, reference, seed, 200)
    assert open_sequences(model) == 0


def test_any_mix_gives_the_same_replies_on_the_real_engine_with_a_draft_model(tmp_path):
    path = str(write_gguf(tmp_path / "tiny.gguf"))
    options = ModelOptions(model=path, format="chatml", context=512, threads=2, draft_model=path)
    model, reference = open_model(options), open_model(replace(options, threads=1, draft_model="none"))
    # So small a model is not worth drafting for, unless draft tokens are said to be free.
    model.drafter.note_pass = lambda tokens, seconds, note=model.drafter.note_pass: note(tokens, 1000)
    model.drafter.draft_model.share = 0
    forward, spans = model.engine.forward, []
    model.engine.forward = lambda some: spans.extend(some) or forward(some)
    for seed in range(5):
        check_random_mix(model, reference, seed, 150)
    assert any(span.parents and len(set(span.parents)) < len(span.parents) for span in spans)


def test_replies_share_passes_and_a_common_prefix_is_prefilled_once():
    model = model_over(babble)
    requests = [asking("abc, " * 100 + ending, max_tokens=4, **PLAIN) for ending in "abcdefgh"]
    replies = together(model, requests)
    assert [one.ids for one in replies] == [alone(request).ids for request in requests]
    shared = len("<user\n" + "abc, " * 100)
    assert model.engine.fed == shared + sum(one.prompt_tokens - shared + 3 for one in replies)
    assert sum(one.prompt_tokens - one.cached_tokens for one in replies) == model.engine.fed - 8 * 3
    assert model.engine.passes < shared / 64 + 16


def test_replies_that_are_read_in_turns_cost_only_their_own_tokens():
    model = model_over(babble)
    requests = [asking(letter * 100, max_tokens=50, **PLAIN) for letter in "ab"]
    *_, lasts = in_turns(model, requests)
    assert [last.ids for last in lasts] == [alone(request).ids for request in requests]
    assert model.engine.fed <= sum(last.prompt_tokens + last.reply_tokens for last in lasts)


def test_a_reply_that_nobody_reads_stops_and_can_go_on():
    model, request = model_over(babble), asking("a", max_tokens=100, **PLAIN)
    unread = model.reply(request, Signals())
    first = next(unread)
    other = finish(model.reply(asking("b", max_tokens=100, **PLAIN), Signals()))
    unread_fed = model.engine.fed - (other.prompt_tokens - other.cached_tokens + 99)
    assert unread_fed == len(model.prompt(request).ids) + MAX_UNREAD_PASSES
    assert finish([first, *unread]).ids == alone(request).ids


def test_the_next_pass_does_not_wait_for_the_reader():
    model, third = model_over(babble), threading.Event()
    run, events = model.engine.run, model.reply(asking("a", **PLAIN), Signals())
    model.engine.run = lambda spans: (model.engine.passes == 2 and third.set()) or run(spans)
    list(islice(events, 2))
    third.wait()
    assert open_sequences(model) == 1 and model.engine.passes == 3 + 1  # the last is that function's own


@pytest.mark.parametrize(("chunk", "beside_a_reply"), [(192, 32), (512, 85)])
def test_a_long_prompt_is_prefilled_in_the_devices_chunks_and_a_short_one_overtakes_it(chunk, beside_a_reply):
    model, sizes = model_over(babble), []
    model.engine.device = SimpleNamespace(prefill_chunk=chunk)
    run = model.engine.run
    model.engine.run = lambda spans: sizes.append([len(span.tokens) for span in spans]) or run(spans)
    long, short = asking("abcde" * 300, max_tokens=1, **PLAIN), asking("b", max_tokens=4, **PLAIN)
    together(model, [long, short])
    assert sizes[1:5] == [[1, beside_a_reply]] * 3 + [[chunk]]


@pytest.mark.parametrize("during", [Progress, Piece])
def test_closing_or_dropping_a_reply_frees_its_work(during):
    model = model_over(babble)
    closed, dropped = (model.reply(asking(letter * 500, **PLAIN), Signals()) for letter in "ab")
    for events in (closed, dropped):
        next(event for event in events if isinstance(event, during))
    assert open_sequences(model) == 2
    closed.close()
    del dropped, events
    assert open_sequences(model) == 0


def test_ctrl_c_in_one_reader_leaves_the_others_whole():
    model, request = model_over(babble), asking("a", max_tokens=40, seed=1)
    other, run, interrupted = model.reply(request, Signals()), model.engine.run, threading.Event()
    first = list(islice(other, 3))

    def interrupting(spans):
        model.engine.run = run
        signal.raise_signal(signal.SIGINT)
        interrupted.set()
        return run(spans)

    model.engine.run = interrupting
    with pytest.raises(KeyboardInterrupt):
        finish(model.reply(asking("b"), Signals()))
    assert interrupted.is_set() and finish([*first, *other]).ids == alone(request).ids
    assert open_sequences(model) == 0


def test_one_requests_error_is_its_own():
    model, request = model_over(babble), asking("a", max_tokens=20, seed=0)
    good = model.reply(request, Signals())
    first = next(good)
    with pytest.raises(LlmchatError, match="No token is left"):
        finish(model.reply(asking("b", logit_bias=[f"{token}-inf" for token in range(259)]), Signals()))
    assert finish([first, *good]).ids == alone(request).ids


def test_a_pass_that_fails_ends_its_replies_and_the_next_reply_works():
    model, request = model_over(babble), asking("a", max_tokens=9, seed=0)
    run, model.engine.run = model.engine.run, lambda spans: 1 / 0
    with pytest.raises(ZeroDivisionError):
        finish(model.reply(request, Signals()))
    model.engine.run = run
    assert finish(model.reply(request, Signals())).ids == alone(request).ids and open_sequences(model) == 0


def test_an_error_at_the_end_of_a_cancelled_reply_is_its_own(monkeypatch):
    model, request, signals = model_over(babble), asking("a", max_tokens=20, seed=0), Signals()
    other = model.reply(request, Signals())
    first = next(other)
    signals.cancel.set()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Reply, "finish", lambda _: 1 / 0)
        finish(model.reply(asking("b"), signals))
    assert finish([first, *other]).ids == alone(request).ids


def test_a_reply_ends_whole_even_if_the_free_memory_can_no_longer_be_asked_for(monkeypatch):
    """Linux tells it in a file, and a busy server may have no more files to open."""

    def out_of_files():
        raise OSError(errno.EMFILE, "Too many open files")

    model, request = model_over(babble), asking("b" * 50, max_tokens=9, **PLAIN)
    expected = alone(request).ids
    finish(model.reply(asking("a" * 50, max_tokens=50, **PLAIN), Signals()))
    read, dropped = model.reply(request, Signals()), model.reply(asking("c" * 50, **PLAIN), Signals())
    first = next(event for event in read if isinstance(event, Piece))
    next(event for event in dropped if isinstance(event, Piece))
    monkeypatch.setattr("llmchat.core.system.memory.free", out_of_files)
    dropped.close()
    assert finish([first, *read]).ids == expected


def test_when_pages_run_out_requests_wait_or_are_refused_with_the_sizes():
    requests = [asking(letter * (PAGE + 10), max_tokens=PAGE, **PLAIN) for letter in "abc"]
    refused, *replies = together(model_over(babble, most_pages=4), [asking("d" * 4 * PAGE), *requests])
    assert isinstance(refused, BusyError) and f"{4 * PAGE + 19:,} tokens" in str(refused)
    assert [one.ids for one in replies] == [alone(request).ids for request in requests]


def test_a_paused_reply_gives_its_memory_up_and_still_goes_on():
    model = model_over(babble, most_pages=2)
    requests = [asking(letter * PAGE, max_tokens=20, **PLAIN) for letter in "ab"]
    paused = model.reply(requests[0], Signals())
    first = next(event for event in paused if isinstance(event, Piece))
    assert finish(model.reply(requests[1], Signals())).ids == alone(requests[1]).ids
    assert finish([first, *paused]).ids == alone(requests[0]).ids


def test_two_long_prompts_that_do_not_fit_together_are_read_at_most_twice_when_read_in_turns():
    model = model_over(babble, most_pages=-(-1000 // PAGE))
    requests = [asking(letter * 700, max_tokens=20, **PLAIN) for letter in "ab"]
    for lasts in in_turns(model, requests):  # noqa: B007
        assert model.engine.fed < 2 * 2 * 750
    assert [last.ids for last in lasts] == [alone(request).ids for request in requests]


def test_a_reply_whose_tokens_are_slow_to_pick_leaves_most_of_the_time_to_the_others(monkeypatch):
    clock, picked, pick = SimpleNamespace(now=0.0), [], Sampler.pick
    fake_time = SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: clock.now)
    for module in (generation, scheduler_thread):
        monkeypatch.setattr(module, "time", fake_time)

    def slow_with_seed_1(sampler, row):
        clock.now += 0.2 if sampler.seed == 1 else 0.02
        picked.append(sampler.seed)
        return pick(sampler, row)

    monkeypatch.setattr(Sampler, "pick", slow_with_seed_1)
    monkeypatch.setattr(scheduler_thread, "MAX_UNREAD_PASSES", 10**6)  # the slow reply is read last, but never pauses
    model = model_over(babble)
    slow = model.reply(asking("a", max_tokens=20, seed=1, no_speculate=True), Signals())
    first = next(slow)
    assert finish(model.reply(asking("a", max_tokens=200, **PLAIN), Signals())).reply_tokens == 200
    assert finish([first, *slow]).reply_tokens == 20
    beside_the_quick_one = picked[picked.index(0) : len(picked) - picked[::-1].index(0)]
    assert 1 <= beside_the_quick_one.count(1) <= 4


def test_a_request_that_waits_for_memory_can_be_cancelled():
    model, signals = model_over(babble, most_pages=2), Signals()
    running, run = model.reply(asking("a" * PAGE, **PLAIN), Signals()), model.engine.run
    next(event for event in running if isinstance(event, Piece))
    model.engine.run = lambda spans: signals.cancel.set() or run(spans)
    waiting = finish(model.reply(asking("b" * PAGE, **PLAIN), signals))
    assert (waiting.stop_reason, waiting.ids) == ("cancelled", []) and isinstance(next(running), Piece)


def test_too_little_memory_acts_as_a_full_context():
    model = model_over(babble, most_pages=3)
    turns = tuple(Message.of(role, "abc" * 10) for role in ["user", "assistant"] * 20 + ["user"])
    fit = model.fit(Request(turns))
    assert fit.dropped > 0 and fit.tokens < 3 * PAGE and model_over(babble).fit(Request(turns)).dropped == 0
    cut = finish(model.reply(Request(turns[fit.dropped :], ReplyOptions(seed=0)), Signals()))
    assert (cut.stop_reason, cut.prompt_tokens + cut.reply_tokens) == ("context", 3 * PAGE + 1)
    with pytest.raises(BusyError, match=f"free memory holds {3 * PAGE:,}"):
        model.fit(asking("a" * 3 * PAGE))


def test_logits_come_for_every_position_and_a_wrong_id_is_refused():
    model, ids = model_over(babble), list(b"abc, " * 20)
    assert np.array_equal(model.logits(ids), np.float32([babble(ids[:end]) for end in range(1, 101)]))
    with pytest.raises(LlmchatError, match="259 is no token id"):
        model.logits([1, 259])


def test_closing_the_model_ends_its_replies():
    model = model_over(babble)
    begun, later = (model.reply(asking("a"), Signals()) for _ in range(2))
    next(begun)
    model.close()
    model.close()
    for events in (begun, later):
        with pytest.raises(LlmchatError, match="has been closed"):
            list(events)


def test_a_model_that_is_dropped_is_freed_and_its_thread_ends():
    model, before = model_over(babble), set(threading.enumerate())
    finish(model.reply(asking("a", max_tokens=9), Signals()))
    [thread], engine = set(threading.enumerate()) - before, weakref.ref(model.engine)
    del model
    while thread.is_alive():
        gc.collect()
        thread.join(0.01)
    assert engine() is None


def test_a_resume_file_holds_only_its_own_conversation():
    def talk(model, text, conversation):
        return finish(model.reply(replace(asking(text * 100, temp=0), conversation=conversation), Signals()))

    model = ScriptedModel(resume_cache_gb=1)
    for text, conversation in (("a", 1), ("t", None), ("b", 2), ("d", 3)):
        talk(model, text, conversation)
    model.forget(3)
    talk(model, "c", 4)
    model.close()
    files = {path.name: path.read_bytes() for path in (data_folder() / "resume").iterdir()}
    found = {name: [text for text in "abcdt" if f"{text}\0\0\0".encode() * 9 in data] for name, data in files.items()}
    assert found == {"1.kv": ["a"], "2.kv": ["b"], "4.kv": ["c"]}
    resumed = talk(ScriptedModel(resume_cache_gb=1), "b", 2)
    assert resumed.cached_tokens == resumed.prompt_tokens - 1
