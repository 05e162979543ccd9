"""Drafts from a second model: its use, its vocabulary, and the search for it. Times here are simulated."""

import gc
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from llmchat.core.backends.local import draft_model as opening
from llmchat.core.backends.open import open_model
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.options import ModelOptions
from llmchat.core.decode.speculative import draft_model, draft_model_search
from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.draft_vocabulary import (
    COMMON_TOKENS,
    TOKENS_OF_A_SCRIPT,
    DraftLogits,
    DraftVocabulary,
    common_tokens,
)
from llmchat.core.decode.speculative.proposer import Proposer
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError
from llmchat.core.system import memory
from llmchat.core.values.request import Signals
from tests.decode.babbling import asking, babble, finish
from tests.decode.speculative.timing import Clock, noise
from tests.scripted import ScriptedEngine, model_over
from tests.tiny_models import TINY, write_gguf

EVERY_TOKEN = DraftVocabulary(np.arange(ScriptedEngine.vocabulary))


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_draft_model_that_shares_the_noise_is_right_where_nothing_else_is(clock, temp):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, 0, EVERY_TOKEN))
    clock.charge(twin, lambda _: 0.05)
    assert clock.speedup(model, asking("abc" * 100, temp=temp, seed=0, max_tokens=200), 0.05) > 1.4
    assert not twin.sequences._open


def test_a_draft_model_tells_the_logits_after_each_leaf_of_each_reply(clock):
    model, twin, checked = model_over(babble), ScriptedEngine(babble, draft_model.CONTEXT), []
    model.drafter.adopt(DraftModel(twin, 0, EVERY_TOKEN))
    clock.charge(model.engine, lambda _: 1)
    predict = model.drafter.draft_model.predict

    def checking(leaves):
        for leaf, row in (rows := predict(leaves)).items():
            for more, logits in (((), row), *(((token,), ahead) for token, ahead in leaf.lookahead.items())):
                assert np.array_equal(logits.row, np.float32(babble([*leaf.proposer.tokens, *leaf.path, *more])))
                checked.append((leaf.depth > 1, bool(more)))
        return rows

    model.drafter.draft_model.predict = checking
    streams = [model.reply(asking("ab" * length, seed=0, max_tokens=60), Signals()) for length in (1, 50)]
    list(zip(*streams, strict=False))
    assert len(set(checked)) == 4


@pytest.mark.parametrize(("row", "cost"), [(noise(200), 1.5), (noise(20), 0.2)], ids=["slow", "wrong"])
def test_a_draft_model_that_does_not_pay_is_left_alone(clock, row, cost):
    model, small = model_over(noise(200)), ScriptedEngine(row, draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(small, 0, EVERY_TOKEN))
    clock.charge(small, lambda _: cost)
    assert clock.speedup(model, asking("a", temp=0, max_tokens=500), 0.1) > 0.97


@pytest.mark.parametrize(("share", "prompt", "length"), [(1, 1, 8), (1, 30, 8), (1, 30, 100), (0.1, 300, 8)])
def test_a_draft_model_costs_nothing_where_it_could_not_earn_it_back(clock, share, prompt, length):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, share, EVERY_TOKEN))
    passes = clock.charge(twin, lambda tokens: share * max(1, tokens / 10))
    clock.speedup(model, asking("abc" * prompt, temp=0, max_tokens=length), 0.05)
    assert not passes


def test_a_draft_model_starts_on_a_long_prompt_once_the_reply_is_long(clock):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, 0.05, EVERY_TOKEN))
    clock.charge(twin, lambda tokens: 0.05 * max(1, tokens / 10))
    assert clock.speedup(model, asking("abc" * 300, temp=0, max_tokens=150), 0.05) > 1.4


def test_a_draft_model_reads_only_the_end_of_a_long_text_and_its_failure_costs_only_its_drafts(clock):
    def row(tokens):
        return noise(200)(tokens[-3:])

    def ids(small):
        model = model_over(row)
        model.drafter.adopt(DraftModel(small, 0, EVERY_TOKEN))
        passes = clock.charge(model.engine, lambda _: 1)
        finished = finish(model.reply(asking("abc" * 750, seed=0, max_tokens=100), Signals()))
        return finished.ids, sum(span.rows > 0 for (span,) in passes)

    small, starved = ScriptedEngine(row, draft_model.CONTEXT), ScriptedEngine(row, draft_model.CONTEXT, most_pages=1)
    (helped, few), (unhelped, many) = ids(small), ids(starved)
    assert helped == unhelped and few < many / 2


def test_a_reply_ends_whole_even_if_the_draft_model_cannot_keep_its_cache(clock, monkeypatch):
    """Closing a sequence asks how much memory is free, which a card that has failed no longer tells."""
    model, twin, asked = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT), []
    model.drafter.adopt(DraftModel(twin, 0, EVERY_TOKEN))
    clock.charge(model.engine, lambda _: 1)
    close = twin.sequences.close

    def failing(sequence):
        asked.append(close(sequence))
        raise LlmchatError("The card has failed.")

    monkeypatch.setattr(twin.sequences, "close", failing)
    assert finish(model.reply(asking("abc", temp=0, max_tokens=30), Signals())).reply_tokens == 30
    assert asked


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_draft_model_saves_passes_and_changes_no_token(small_model_folder, clock, temp):
    model = open_model(ModelOptions(model=str(small_model_folder), draft_model=str(small_model_folder), threads=1))
    assert model.drafter.draft_model.share == pytest.approx(0.93, abs=0.01)  # less a third of the output matrix
    model.drafter.draft_model.share = 0  # on this clock, it takes no time
    passes, options = clock.charge(model.engine, lambda n: 1 + n / 10), {"temp": temp, "seed": 1, "max_tokens": 30}
    drafted = finish(model.reply(asking("Why is the sky blue?", **options), Signals()))
    assert len(passes) < 16
    plain = finish(model.reply(asking("Why is the sky blue?", **options, no_speculate=True), Signals()))
    assert drafted.ids == plain.ids and len(plain.ids) == 30


def test_a_draft_model_must_be_here_and_have_the_same_tokens(small_model_folder, tmp_path):
    for name, cause in ((write_gguf(tmp_path / "tiny.gguf"), "other tokens"), ("owner/absent", "models pull")):
        with pytest.raises(LlmchatError, match=cause):
            open_model(ModelOptions(model=str(small_model_folder), draft_model=name))


def test_a_draft_model_scores_only_common_tokens_as_the_whole_model_would_and_reads_rare_ones(tmp_path, monkeypatch):
    path, common = str(write_gguf(tmp_path / "tiny.gguf")), np.array([*range(3, 90), 101, 150, 200])
    monkeypatch.setattr(opening, "common_tokens", lambda pieces: common)
    with closing(open_model(ModelOptions(model=path, threads=1, draft_model=path))) as model:
        tokens, engine = [5, 250, 150, 230], model.drafter.draft_model._engine
        [rows] = engine.run([Span(engine.sequence(), tokens, rows=4)])
        assert np.array_equal(rows, model.logits(tokens)[:, common])


def test_the_common_tokens_include_the_first_of_each_script():
    later = [b" rarity", *[" да".encode()] * 2000, b" oddity", "篇".encode(), b"\x87"]
    tokens = common_tokens([b"a"] * COMMON_TOKENS + later) - COMMON_TOKENS
    assert [later[token].decode() for token in tokens[tokens >= 0]] == [" да"] * TOKENS_OF_A_SCRIPT + ["篇"]
    assert common_tokens([b"a", b"b"]).tolist() == [0, 1]


def test_tokens_that_the_draft_model_does_not_score_are_marked():
    logits = DraftLogits(np.float32([1, 3, 2]), DraftVocabulary(np.array([0, 4, 7])))
    heights, unscored = logits.heights(np.array([7, 5, 4, 8, 10**5]))
    assert logits.likeliest() == [4, 7, 0] and unscored.tolist() == [1, 3, 4]
    assert heights[2] > heights[0] > 0 and not heights[unscored].any()


@pytest.mark.parametrize("case", ["found", "no memory", "damaged"])
def test_a_draft_model_on_the_machine_is_used_unasked(tmp_path, monkeypatch, case):
    large = write_gguf(tmp_path / "large.gguf", TINY | {"num_hidden_layers": 24})
    small = write_gguf(tmp_path / "small.gguf")
    monkeypatch.setattr("llmchat.core.catalog.draft_models.find_models", lambda: [FoundModel("small", small, "")])
    monkeypatch.setattr(draft_model_search, "IDLE_SECONDS", 0.01)
    with closing(open_model(ModelOptions(model=str(large), format="chatml", threads=1))) as model:
        search = model.drafter.draft_model_search
        if case == "no memory":
            monkeypatch.setattr(memory, "free", lambda: opening.SPARE_MEMORY)
        if case == "damaged":
            small.write_bytes(small.read_bytes()[:-100])
        for _ in range(2):
            finish(model.reply(asking("a", seed=0, max_tokens=9), Signals()))
            search.finished.exception()
        assert (model.drafter.draft_model is not None) == (case == "found")


def test_no_draft_model_is_sought_if_the_user_wants_none(tmp_path):
    options = ModelOptions(model=str(write_gguf(tmp_path / "tiny.gguf")), threads=1, draft_model="none")
    with closing(open_model(options)) as model:
        assert model.drafter.draft_model_search is model.drafter.draft_model is None


@pytest.mark.parametrize(("passes", "begins_after"), [(5, range(5, 6)), (60, range(60, 61)), (500, range(61, 150))])
def test_the_search_waits_for_the_end_of_a_short_reply_but_not_of_a_long_one(monkeypatch, passes, begins_after):
    done, began = [], []

    def decode_meanwhile(seconds):
        """Stand in for the search's wait. A pass takes 20 ms."""
        for _ in range(min(round(seconds / 0.02), passes - len(done))):
            done.append(search.poll())

    closed = SimpleNamespace(wait=decode_meanwhile, is_set=lambda: False)
    monkeypatch.setattr(draft_model_search, "threading", SimpleNamespace(Event=lambda: closed))
    monkeypatch.setattr(draft_model_search, "time", SimpleNamespace(monotonic=lambda: 0.02 * len(done)))
    search = draft_model_search.DraftModelSearch(lambda report: began.append(len(done)))
    done.append(None)
    search.poll()
    search.finished.result()
    assert began[0] in begins_after


def test_a_finished_reply_is_freed_without_the_garbage_collector(clock):
    model = model_over(babble)
    model.drafter.adopt(DraftModel(ScriptedEngine(babble, draft_model.CONTEXT), 0, EVERY_TOKEN))
    gc.collect()
    gc.disable()
    try:
        assert clock.speedup(model, asking("abc, ", seed=0, max_tokens=40), 0.01) > 1.2
        model.logits([1])  # the scheduler has moved on
        assert not [one for one in gc.get_objects() if type(one) is Proposer and one._sources is model.drafter.sources]
    finally:
        gc.enable()
