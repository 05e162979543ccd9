import math
from collections import Counter
from itertools import islice
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.sampling import filters
from llmchat.core.decode.sampling.noise import gumbel
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.errors import LlmchatError
from tests.decode.sampling import reference as ref
from tests.support import vectors

OFF = {"temp": 1, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 0}
HISTORY = b"abcab:cabcabbbbabca"
CASES = {
    "greedy": ({"temp": 0}, lambda x: ref.softmax(ref.top_k(x, 1))),
    "temp": ({"temp": 0.6}, lambda x: ref.softmax(x, 0.6)),
    "dynamic": ({"temp": 0.5, "dynatemp_range": 0.8, "dynatemp_exp": 2}, lambda x: ref.dynamic(x, 0.5, 0.8, 2)),
    "top_k": ({"top_k": 5}, lambda x: ref.softmax(ref.top_k(x, 5))),
    "top_p": ({"top_p": 0.9}, lambda x: ref.softmax(ref.top_p(x, 0.9))),
    "min_p": ({"min_p": 0.1}, lambda x: ref.softmax(ref.min_p(x, 0.1))),
    "typical": ({"typical": 0.5}, lambda x: ref.softmax(ref.typical(x, 0.5))),
    "tfs": ({"tfs": 0.95}, lambda x: ref.softmax(ref.tfs(x, 0.95))),
    "mirostat_1": ({"mirostat": 1, "mirostat_ent": 2.5, "mirostat_lr": 0}, lambda x: ref.softmax(ref.mirostat_1(x, 5))),
    "mirostat_2": ({"mirostat": 2, "mirostat_ent": 3.5, "mirostat_lr": 0}, lambda x: ref.softmax(ref.mirostat_2(x, 7))),
    "bias": ({"logit_bias": ["3+4.5", "4-2", "97-inf"]}, lambda x: biased(x)),
    "penalties": (
        {"repeat_penalty": 1.5, "frequency_penalty": 0.2, "presence_penalty": -0.4, "repeat_last_n": 7},
        lambda x: ref.softmax(ref.penalties(x, list(HISTORY[-7:]), 1.5, 0.2, -0.4)),
    ),
    "dry": ({"dry_multiplier": 0.8}, lambda x: ref.softmax(ref.dry(x, HISTORY, 0.8, 1.75, 2, b":"))),
    "default": (
        dict.fromkeys(["temp", "top_k", "top_p", "min_p"]),
        lambda x: ref.softmax(ref.min_p(ref.top_p(ref.top_k(x, 40), 0.95), 0.05), 0.8),
    ),
}


def biased(logits):
    changed = logits | {3: logits[3] + 4.5, 4: logits[4] - 2}
    return ref.softmax(ref.only(changed, changed.keys() - {97}))


def sampler(options, size, history=HISTORY, constraint=None):
    options = ReplyOptions(**OFF | options)
    return Sampler(options, options.seed or 0, history, lambda token: bytes([token % 256]), size, constraint)


def chances(options, logits, history=HISTORY, constraint=None):
    ids, scores, temp = sampler(options, len(logits), history, constraint).choices(np.float32(logits))
    probabilities = filters.softmax(scores, temp)
    return dict(zip(ids.tolist(), probabilities.tolist(), strict=True))


def random_logits(seed, size):
    logits = 2.5 * np.random.RandomState(seed).randn(size).astype(np.float32)
    logits[list(b"abc:")] += 4
    return logits


@pytest.mark.parametrize("name", CASES)
def test_each_sampler_follows_its_definition(name):
    options, expected = CASES[name]
    for seed, size in enumerate([128] * 8 + [1500, 3000]):
        logits = random_logits(seed, size)
        assert chances(options, logits) == pytest.approx(expected(dict(enumerate(logits.tolist()))), rel=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_frequencies_follow_the_distribution(name):
    (options, reference), logits, draws = CASES[name], random_logits(1, 128), 1000
    expected = reference(dict(enumerate(logits.tolist())))
    # Penalties would move with the picks, so each draw is a new reply's first.
    counts = Counter(sampler(options | {"seed": seed}, 128).pick(logits) for seed in range(draws))
    assert counts.keys() <= expected.keys()
    for token, p in expected.items():
        assert abs(counts[token] - draws * p) <= 4 * math.sqrt(draws * p * (1 - p)) + 2 * (p < 0.01)


def test_the_draws_of_one_reply_are_independent():
    one, logits = sampler({}, 2), np.log(np.float32([0.75, 0.25]))
    pairs = Counter((one.pick(logits), one.pick(logits)) for _ in range(2000))
    assert [pairs[a, b] / 2000 for a in (0, 1) for b in (0, 1)] == pytest.approx(
        [9 / 16, 3 / 16, 3 / 16, 1 / 16], abs=0.03
    )


def test_the_noise_is_splitmix64_as_published():
    def splitmix64(state):
        while True:
            state = z = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    assert list(islice(splitmix64(1234567), 2)) == [6457827717110365317, 3203168211198807973]
    *_, key = islice(splitmix64(1234567), 6)
    expected = [-math.log(-math.log(word / 2**64)) for word in islice(splitmix64(key), 100)]
    assert gumbel(1234567, 5, np.arange(100)) == pytest.approx(expected, rel=1e-9)


def test_the_probabilities_are_those_of_llama_cpp():
    for case in vectors("samplers"):
        ours = chances(case["options"], ref.recorded_logits(case["seed"]), case["history"].encode())
        assert ours == pytest.approx({int(token): p for token, p in case["chances"].items()}, abs=5e-6), case["options"]


@pytest.mark.parametrize(("version", "narrow"), [(1, ref.mirostat_1), (2, ref.mirostat_2)])
def test_mirostat_learns_from_each_surprise(version, narrow):
    one, mu, surprises = sampler({"mirostat": version, "mirostat_ent": 3}, 300), 6, []
    logits = np.float32(-1.1 * np.log(np.arange(1, 301)))  # Zipf's law
    for _ in range(300):
        expected = ref.softmax(narrow(dict(enumerate(logits.tolist())), mu))
        assert len(one.choices(logits)[0]) == len(expected)
        surprises.append(-math.log2(expected[one.pick(logits)]))
        mu -= 0.1 * (surprises[-1] - 3)
    assert np.mean(surprises) == pytest.approx(3, abs=0.15)


def test_dry_on_random_histories():
    for seed in range(100):
        random, logits = Random(seed), random_logits(seed, 100)
        history, allowed = bytes(random.choices(b"ab:", [9, 9, 1], k=random.randint(0, 30))), random.randint(1, 3)
        expected = ref.softmax(ref.dry(dict(enumerate(logits.tolist())), history, 0.3, 1.75, allowed, b":"))
        found = chances({"dry_multiplier": 0.3, "dry_allowed_length": allowed}, logits, history)
        assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [5, 1023, 1024, 5000])
def test_top_k_breaks_ties_by_id_and_drops_banned_tokens(size):
    logits = np.float32(np.random.RandomState(size).choice([-np.inf, *range(200)], size))
    order = [token for token in sorted(range(size), key=lambda token: -logits[token]) if logits[token] > -np.inf]
    for k in (1, 40, 256, 257, 10**9):
        assert filters.top_k(logits, k).tolist() == order[:k]


class Allowing:
    constrains = True

    def __init__(self, mask):
        self.allows, self.allowed = mask.__getitem__, mask.copy


@pytest.mark.parametrize("name", CASES)
def test_a_grammar_acts_before_every_filter(name):
    for seed, share in enumerate([0.02, 0.5, 0.95]):
        logits, mask = random_logits(seed, 2000), np.random.RandomState(seed).rand(2000) < share
        banned = np.where(mask, logits, -np.inf)
        assert chances(CASES[name][0], logits, constraint=Allowing(mask)) == chances(CASES[name][0], banned)


@pytest.mark.parametrize("options", [{"top_p": 0.9}, {"top_p": 0.95, "min_p": 0.05}, {"mirostat": 2}])
def test_without_top_k_a_whole_mask_is_made_only_where_it_could_change_the_choice(options):
    made = []
    for seed in range(30):
        random = np.random.RandomState(seed)
        logits, mask = np.float32(random.randn(2000) * random.uniform(1, 8)), random.rand(2000) < 0.9
        constraint = Allowing(mask)
        constraint.allowed = lambda mask=mask: made.append(1) or mask
        assert chances(options, logits, constraint=constraint) == chances(options, np.where(mask, logits, -np.inf))
    assert 0 < len(made) < 15


def extremes(option):
    low, high = max(option.low, -1e6), min(option.high, 1e18)
    return st.sampled_from([None, *(option.kind(x) for x in (low, high, 1e-40, 1e-320, 1) if low <= x <= high)])


NUMBERS = {name: extremes(option) for name, option in ReplyOptions.table().items() if option.kind in (int, float)}


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.fixed_dictionaries(NUMBERS), st.sampled_from([[0], [0, 0, 0, 0], [-300, 300, 1], [1, 2, 3, 3]]))
@pytest.mark.filterwarnings("error")
def test_any_values_that_are_accepted_give_a_token(options, logits):
    one = sampler(options, len(logits), [0] * 200)
    assert all(one.pick(np.float32(logits)) in range(len(logits)) for _ in range(4))


def test_spare_rows_are_never_picked_and_the_logits_stay_as_they_are():
    logits = np.float32([0, 1, 50])
    assert sampler({"temp": 0, "logit_bias": "1-inf"}, 2).pick(logits) == 0
    assert logits.tolist() == [0, 1, 50]


def test_banning_every_token_is_an_error():
    with pytest.raises(LlmchatError, match="No token is left"):
        sampler({"logit_bias": ["0-inf", "1-inf"]}, 2).pick(np.float32([0, 1]))
