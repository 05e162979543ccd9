"""What is guessed, and how much of it is drafted. Times here are made up, not measured."""

import gc
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from llmchat.core.backends.local import draft_model as opening
from llmchat.core.backends.open import open_model
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode import scheduler
from llmchat.core.decode.speculative import draft_model, drafter, prompt_lookup
from llmchat.core.decode.speculative.costs import Costs
from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.draft_model_search import PATIENCE
from llmchat.core.decode.speculative.features import Candidates, Feature
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.decode.speculative.proposer import Proposer
from llmchat.core.errors import LlmchatError
from llmchat.core.system import memory
from llmchat.core.values.request import RawText, Request, Signals
from tests.decode.babbling import asking, babble, finish
from tests.scripted import ScriptedEngine, ScriptedModel, model_over
from tests.tiny_models import TINY, write_gguf


class Clock:
    """Only passes take time."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        for module in (scheduler, drafter, draft_model):
            monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: self.now, thread_time=float))

    def charge(self, engine, cost):
        """Returns the list that each pass's spans are added to."""
        run, passes = engine.run, []

        def timed(spans):
            self.now += cost(sum(len(span.tokens) for span in spans))
            passes.append(spans)
            return run(spans)

        engine.run = timed
        return passes

    def speedup(self, model, request, each):
        """Over plain decoding, when each guess adds that much to a pass."""
        passes = self.charge(model.engine, lambda tokens: 1 + each * (tokens - 1))
        finished = finish(model.reply(request, Signals()))
        prompt = [len(span.tokens) for (span,) in passes if not span.parents and len(span.tokens) > 1]
        return (finished.reply_tokens - 1) / (self.now - sum(1 + each * (tokens - 1) for tokens in prompt))


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def noise(variety):
    """Logits that favour any of the first tokens, as nothing but the whole text so far can tell."""

    def row(tokens):
        logits = np.full(ScriptedEngine.vocabulary, -20.0)
        logits[:variety] = 3 * np.random.default_rng(hash(tuple(tokens)) % 2**32).standard_normal(variety)
        return logits

    return row


def features(source, tail, feature):
    source.suggest(tail, candidates := Candidates())
    return {token: row[feature] for token, row in candidates.tokens.items() if row[feature]}


def test_each_earlier_place_votes_by_the_length_of_its_match():
    tokens = [1, 2, 3, 4, 5, 6, 9, 3, 7, 9, 3, 7]
    text = prompt_lookup.PromptLookup(tokens)
    text.catch_up()
    tokens += [1, 2, 3]
    text.catch_up()
    assert features(text, tokens, Feature.MATCH_SHARE) == pytest.approx({4: 9 / 11, 7: 2 / 11})
    assert features(text, tokens, Feature.MATCH_LENGTH) == pytest.approx({4: np.log(4), 7: np.log(2)})
    assert features(text, [1, 1, 1], Feature.MATCH_LENGTH) == pytest.approx(
        {2: np.log(2)}
    )  # nothing precedes the start


def test_old_predictions_make_way_for_new_ones(monkeypatch):
    monkeypatch.setattr(prompt_lookup, "MOST_CONTEXTS", 40)
    predictions = prompt_lookup.NgramCache()
    predictions.learn((1, 2), {500: 1.0})
    assert (
        features(predictions, [1, 2], Feature.PREDICTED_2)
        == features(predictions, [7, 2], Feature.PREDICTED_1)
        == {500: 1}
    )
    for token in range(3, 40):
        predictions.learn((token, token), {0: 1.0})
    assert not features(predictions, [1, 2], Feature.PREDICTED_2) and features(
        predictions, [39, 39], Feature.PREDICTED_2
    )


def test_common_phrases_serve_any_vocabulary_with_their_words():
    phrases = Phrases([b" as", b"", b" well", b" zebra", b"\xff\xfe", b" such"])
    assert (
        features(phrases, [4, 0, 2], Feature.PHRASE_2).keys() == features(phrases, [5], Feature.PHRASE_1).keys() == {0}
    )
    assert not features(phrases, [5, 4], Feature.PHRASE_1)


def test_costs_are_learned_through_noise_outliers_and_a_change_of_speed():
    costs, random = Costs(), np.random.default_rng(0)
    true = np.array([1, 1, 1.05, 1.1, 1.7, 1.7, 1.75, 1.8])
    for step in range(400):
        size, held_up = random.integers(8), 5 if random.random() < 0.03 else 1
        costs.note(size + 1, true[size] * (0.04 if step < 200 else 0.02) * held_up * random.lognormal(0, 0.04))
    assert costs.seconds()[:8] == pytest.approx(0.02 * true, rel=0.12)


@pytest.mark.parametrize("text", ["a", "aa"])
def test_the_shortest_texts(clock, text):
    model, request = model_over(babble), Request(raw=RawText(text), options=ReplyOptions(seed=0, max_tokens=20))
    assert clock.speedup(model, request, 0.01) > 1


def test_a_copied_text_gets_long_drafts(clock):
    text = bytes(np.random.default_rng(0).integers(33, 127, size=400).tolist()).decode()
    assert clock.speedup(ScriptedModel([text]), asking(text, temp=0), 0.1) > 4


@pytest.mark.parametrize(("each", "variety"), [(0.05, 250), (0.3, 5), (0.3, 30), (0.9, 5)])
def test_drafting_backs_off_where_it_does_not_pay(clock, each, variety):
    assert clock.speedup(model_over(noise(variety)), asking("a", temp=0, max_tokens=500), each) > 0.97


def test_a_slow_first_pass_does_not_make_long_drafts_look_free(clock):
    model, held_up = model_over(babble), iter([0, 1.5])  # after the prompt's
    clock.charge(model.engine, lambda tokens: max(1, tokens / 4) + next(held_up, 0))
    finish(model.reply(asking("a", seed=0, max_tokens=110), Signals()))
    assert np.take(model.drafter._costs.seconds(), [0, 3, 7]) == pytest.approx([1, 1, 2], rel=0.15)


def test_forced_tokens_need_no_guess(clock, tmp_path):
    (path := tmp_path / "g.gbnf").write_text('root ::= [a-c]{3} "The quick brown fox jumps over my lazy dog!"', "utf-8")
    assert clock.speedup(model_over(babble), asking("a", grammar=path, seed=0), 0.02) > 4


def test_a_crowded_pass_has_fewer_guesses_for_each_reply(clock):
    def guesses(count):
        model = model_over(babble)
        passes = clock.charge(model.engine, lambda tokens: max(1, tokens / 8))
        streams = [model.reply(asking("a", seed=seed, max_tokens=150), Signals()) for seed in range(count)]
        list(zip(*streams, strict=False))
        return np.mean([len(span.tokens) - 1 for spans in passes[10:] for span in spans if len(spans) == count])

    assert guesses(1) > 4 and guesses(8) < 0.5


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_draft_model_that_shares_the_noise_is_right_where_nothing_else_is(clock, temp):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, share=0))
    clock.charge(twin, lambda _: 0.05)
    assert clock.speedup(model, asking("abc" * 100, temp=temp, seed=0, max_tokens=200), 0.05) > 1.7
    assert not twin.sequences._open


def test_a_draft_model_tells_the_logits_after_each_leaf_of_each_reply(clock):
    model, twin, checked = model_over(babble), ScriptedEngine(babble, draft_model.CONTEXT), []
    model.drafter.adopt(DraftModel(twin, share=0))
    clock.charge(model.engine, lambda _: 1)
    predict = model.drafter.draft_model.predict

    def checking(leaves):
        for leaf, row in (rows := predict(leaves)).items():
            for more, logits in (((), row), *(((token,), ahead) for token, ahead in leaf.foreseen.items())):
                assert np.array_equal(logits, np.float32(babble([*leaf.proposer.tokens, *leaf.path, *more])))
                checked.append((leaf.depth > 1, bool(more)))
        return rows

    model.drafter.draft_model.predict = checking
    streams = [model.reply(asking("ab" * length, seed=0, max_tokens=60), Signals()) for length in (1, 50)]
    list(zip(*streams, strict=False))
    assert len(set(checked)) == 4


@pytest.mark.parametrize(("row", "cost"), [(noise(200), 1.5), (noise(20), 0.2)], ids=["slow", "wrong"])
def test_a_draft_model_that_does_not_pay_is_left_alone(clock, row, cost):
    model, small = model_over(noise(200)), ScriptedEngine(row, draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(small, share=0))
    clock.charge(small, lambda _: cost)
    assert clock.speedup(model, asking("a", temp=0, max_tokens=500), 0.1) > 0.97


@pytest.mark.parametrize(("share", "prompt", "length"), [(1, 1, 8), (1, 30, 8), (1, 30, 100), (0.1, 300, 8)])
def test_a_draft_model_costs_nothing_where_it_could_not_earn_it_back(clock, share, prompt, length):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, share))
    passes = clock.charge(twin, lambda tokens: share * max(1, tokens / 10))
    clock.speedup(model, asking("abc" * prompt, temp=0, max_tokens=length), 0.05)
    assert not passes


def test_a_draft_model_starts_on_a_long_prompt_once_the_reply_is_long(clock):
    model, twin = model_over(noise(200)), ScriptedEngine(noise(200), draft_model.CONTEXT)
    model.drafter.adopt(DraftModel(twin, 0.05))
    clock.charge(twin, lambda tokens: 0.05 * max(1, tokens / 10))
    assert clock.speedup(model, asking("abc" * 300, temp=0, max_tokens=150), 0.05) > 1.4


def test_a_draft_model_reads_only_the_end_of_a_long_text_and_its_failure_costs_only_its_guesses(clock):
    def row(tokens):
        return noise(200)(tokens[-3:])

    def ids(small):
        model = model_over(row)
        model.drafter.adopt(DraftModel(small, share=0))
        passes = clock.charge(model.engine, lambda _: 1)
        finished = finish(model.reply(asking("abc" * 750, seed=0, max_tokens=100), Signals()))
        return finished.ids, sum(span.rows > 0 for (span,) in passes)

    small, starved = ScriptedEngine(row, draft_model.CONTEXT), ScriptedEngine(row, draft_model.CONTEXT, most_pages=1)
    (helped, few), (unhelped, many) = ids(small), ids(starved)
    assert helped == unhelped and few < many / 2


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_draft_model_saves_passes_and_changes_no_token(small_model_folder, clock, temp):
    model = open_model(ModelOptions(model=str(small_model_folder), draft_model=str(small_model_folder), threads=1))
    assert model.drafter.draft_model.share == 1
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


@pytest.mark.parametrize("case", ["found", "none", "no memory", "damaged", "short reply"])
def test_a_draft_model_on_the_machine_is_used_unasked(tmp_path, monkeypatch, case):
    large = write_gguf(tmp_path / "large.gguf", TINY | {"num_hidden_layers": 24})
    small = write_gguf(tmp_path / "small.gguf")
    monkeypatch.setattr("llmchat.core.catalog.draft_models.find_models", lambda: [FoundModel("small", small, "")])
    options = ModelOptions(model=str(large), format="chatml", threads=1, draft_model="none" if case == "none" else None)
    with closing(open_model(options)) as model:
        if case == "no memory":
            monkeypatch.setattr(memory, "free", lambda: opening.SPARE_MEMORY)
        if case == "damaged":
            small.write_bytes(small.read_bytes()[:-100])
        for _ in range(2):
            length = PATIENCE // 3 if case == "short reply" else 8 * PATIENCE
            finish(model.reply(asking("a", seed=0, max_tokens=length), Signals()))
            for thread in threading.enumerate():
                if thread.name == "llmchat-draft-model":
                    thread.join()
        assert (model.drafter.draft_model is not None) == (case == "found")


def test_a_finished_reply_is_freed_without_the_garbage_collector(clock):
    model = model_over(babble)
    model.drafter.adopt(DraftModel(ScriptedEngine(babble, draft_model.CONTEXT), share=0))
    gc.collect()
    gc.disable()
    try:
        assert clock.speedup(model, asking("abc, ", seed=0, max_tokens=40), 0.01) > 1.2
        model.logits([1])  # the scheduler has moved on
        assert not [one for one in gc.get_objects() if type(one) is Proposer and one._sources is model.drafter.sources]
    finally:
        gc.enable()


def test_nothing_that_was_predicted_reaches_the_disk(clock, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCHAT_CACHE", str(tmp_path / "cache"))
    with closing(model_over(babble)) as model:
        assert clock.speedup(model, asking("abc, ", seed=0, max_tokens=99), 0.01) > 1.2
    assert not list(tmp_path.rglob("*"))
