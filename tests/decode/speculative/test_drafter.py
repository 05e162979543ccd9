"""What is drafted without a draft model, and how much. Times here are simulated."""

from contextlib import closing

import numpy as np
import pytest

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.speculative import prompt_lookup
from llmchat.core.decode.speculative.costs import PassCosts
from llmchat.core.decode.speculative.features import Candidates, Feature
from llmchat.core.decode.speculative.phrases import Phrases
from llmchat.core.values.request import RawText, Request, Signals
from tests.decode.babbling import asking, babble, finish
from tests.decode.speculative.timing import Clock, noise
from tests.scripted import ScriptedEngine, ScriptedModel, model_over


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def features(source, tail, feature):
    source.suggest(tail, candidates := Candidates())
    return {token: row[feature] for token, row in candidates.tokens.items() if row[feature]}


def test_prompt_lookup_prefers_what_followed_the_longest_match():
    tokens = [1, 2, 3, 4, 5, 6, 9, 3, 7, 8, 3, 7]
    lookup = prompt_lookup.PromptLookup(tokens)
    lookup.catch_up()
    tokens += [1, 2, 3]
    lookup.catch_up()
    shares = features(lookup, tokens, Feature.MATCH_SHARE)
    assert shares.keys() == {4, 7} and shares[4] > shares[7] and sum(shares.values()) == pytest.approx(1)
    at_the_start = features(lookup, [1, 1, 1], Feature.MATCH_LENGTH)  # nothing precedes the text's first token
    assert at_the_start == features(lookup, [9, 1], Feature.MATCH_LENGTH) and at_the_start.keys() == {2}


def test_common_phrases_serve_any_vocabulary_with_their_words():
    phrases = Phrases([b" as", b"", b" well", b" zebra", b"\xff\xfe", b" such"])
    assert (
        features(phrases, [4, 0, 2], Feature.PHRASE_2).keys() == features(phrases, [5], Feature.PHRASE_1).keys() == {0}
    )
    assert not features(phrases, [5, 4], Feature.PHRASE_1)


def test_costs_are_learned_through_noise_outliers_and_a_change_of_speed():
    costs, random = PassCosts(192), np.random.default_rng(0)
    true = np.array([1, 1, 1.05, 1.1, 1.7, 1.7, 1.75, 1.8])
    for step in range(400):
        size, held_up = random.integers(8), 5 if random.random() < 0.03 else 1
        costs.note(size + 1, true[size] * (0.04 if step < 200 else 0.02) * held_up * random.lognormal(0, 0.04))
    assert costs.seconds()[:8] == pytest.approx(0.02 * true, rel=0.12)


@pytest.mark.parametrize("text", ["a", "aa"])
def test_a_prompt_of_one_or_two_tokens_gets_drafts(clock, text):
    model, request = model_over(babble), Request(raw=RawText(text), options=ReplyOptions(seed=0, max_tokens=20))
    assert clock.speedup(model, request, 0.01) > 1


def test_a_copied_text_gets_long_drafts(clock):
    text = bytes(np.random.default_rng(0).integers(33, 127, size=400).tolist()).decode()
    assert clock.speedup(ScriptedModel([text]), asking(text, temp=0), 0.1) > 4


@pytest.mark.parametrize(("each", "variety"), [(0.05, 250), (0.3, 5), (0.3, 30), (0.9, 5)])
def test_drafting_backs_off_where_it_does_not_pay(clock, each, variety):
    assert clock.speedup(model_over(noise(variety)), asking("a", temp=0, max_tokens=500), each) > 0.97


@pytest.mark.parametrize("each", [0.4, 0.7])
def test_drafts_that_are_often_right_are_dropped_where_each_token_is_dear_as_with_experts(clock, each):
    assert clock.speedup(model_over(babble), asking("a", seed=0, max_tokens=300), each) > 0.95  # 0.72 without probes


def test_a_slow_first_pass_does_not_make_long_drafts_look_free(clock):
    model, held_up = model_over(babble), iter([0, 1.5])  # after the prompt's
    passes = clock.charge(model.engine, lambda tokens: max(1, tokens / 4) + next(held_up, 0))
    finish(model.reply(asking("a", seed=0, max_tokens=110), Signals()))
    assert 3 <= np.median([len(span.tokens) for (span,) in passes[20:]]) <= 5


def test_a_copy_that_starts_badly_is_still_drafted(clock):
    random = np.random.default_rng(0)
    text = bytes(random.integers(33, 127, size=200).tolist()).decode()
    false_starts = "".join(text[at : at + 6] for at in range(150, 0, -15))
    assert clock.speedup(ScriptedModel([false_starts + text]), asking(text, temp=0), 0.15) > 2


def test_trees_are_wide_where_a_pass_is_short_and_flat_as_on_a_gpu(monkeypatch):
    """Each pass takes 2 ms for up to 16 tokens, and expanding a node 0.1 ms. The CPU beside it has four tokens free."""
    clock = Clock(monkeypatch, expansion_seconds=0.0001)

    def decode(prefill_chunk, cost):
        monkeypatch.setattr(ScriptedEngine.device, "prefill_chunk", prefill_chunk)
        model, began = model_over(babble), clock.now
        passes = clock.charge(model.engine, cost)
        finish(model.reply(asking("a", seed=0, max_tokens=300), Signals()))
        trees = [span for (span,) in passes[len(passes) // 4 : -5]]
        leaves = [len(span.tokens) - len(set(span.parents or [-1])) + 1 for span in trees]
        return np.median([len(span.tokens) for span in trees]), np.median(leaves), clock.now - began

    size, leaves, seconds = decode(512, lambda tokens: 0.002 * max(1, tokens / 16))
    assert 12 <= size <= 20 and leaves >= 8 and 300 * 0.002 / seconds > 1.5
    assert decode(192, lambda tokens: 0.02 * max(1, tokens / 4))[0] <= 5


def test_looking_for_drafts_stops_where_passes_are_short_and_none_is_accepted_and_starts_again(monkeypatch):
    """A pass takes 1 and expanding a node 0.13, as with a 1B model on an H100."""
    clock = Clock(monkeypatch, expansion_seconds=0.13)
    assert clock.speedup(model_over(noise(250)), asking("a", temp=0, max_tokens=500), 0.05) > 0.97

    unforeseeable, text = (bytes(part) for part in np.random.default_rng(0).integers(33, 127, (2, 300), np.uint8))
    model = ScriptedModel([(unforeseeable + text).decode()])
    passes = clock.charge(model.engine, lambda tokens: 1 + 0.05 * (tokens - 1))
    finish(model.reply(asking(text.decode(), temp=0), Signals()))
    assert len(passes) < len(unforeseeable) + len(text) / 3


def test_forced_tokens_are_drafted(clock, tmp_path):
    (path := tmp_path / "g.gbnf").write_text('root ::= [a-c]{3} "The quick brown fox jumps over my lazy dog!"', "utf-8")
    assert clock.speedup(model_over(babble), asking("a", grammar=path, seed=0), 0.02) > 4


def test_a_crowded_pass_has_fewer_draft_tokens_for_each_reply(clock):
    def draft_tokens(count):
        model = model_over(babble)
        passes = clock.charge(model.engine, lambda tokens: max(1, tokens / 8))
        streams = [model.reply(asking("a", seed=seed, max_tokens=150), Signals()) for seed in range(count)]
        list(zip(*streams, strict=False))
        return np.mean([len(span.tokens) - 1 for spans in passes[10:] for span in spans if len(spans) == count])

    assert draft_tokens(1) > 4 and draft_tokens(8) < 0.5


def test_nothing_that_drafting_learns_reaches_the_disk(clock, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCHAT_CACHE", str(tmp_path / "cache"))
    with closing(model_over(babble)) as model:
        assert clock.speedup(model, asking("abc, ", seed=0, max_tokens=99), 0.01) > 1.2
    assert not list(tmp_path.rglob("*"))


def test_prompt_lookup_finds_the_followers_of_all_matches_in_random_texts():
    random = np.random.default_rng(0)
    for _ in range(300):
        tokens, tail = (random.choice([0, 0xD800, 200_000], size=random.integers(1, 17)).tolist() for _ in range(2))
        lookup = prompt_lookup.PromptLookup(tokens)
        lookup.catch_up()
        longest = {}
        for end in range(1, len(tokens)):
            for length in range(1, end + 1):
                if tokens[end - length : end] == tail[-length:]:
                    longest[tokens[end]] = max(longest.get(tokens[end], 0), length)
        found = features(lookup, tail, Feature.MATCH_LENGTH)
        assert {token: round(np.expm1(value)) for token, value in found.items()} == longest
