"""What is guessed, and how much of it is drafted. Times here are made up, not measured."""

from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest

from llmchat.core.backends.open import open_model
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.messages import Message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.decode.speculation.draft import MOST, Drafter
from llmchat.core.decode.speculation.lookup import MEMORY, Lookup
from tests.tiny_models import write_gguf


def logits(*favourites):
    rows = np.zeros((len(favourites), 1000), np.float32)
    rows[np.arange(len(favourites)), favourites] = 20
    return rows


def guessed(lookup, tokens, length=1):
    return [guess.token for guess in islice(lookup.guesses(tokens), length)]


def speedup(prompt, reply, cost):
    """Over plain decoding, when a pass with a draft of n takes cost(n) plain passes."""
    drafter, done, spent = Drafter(), 1, 0
    while done < len(reply) - MOST - 1:
        draft = drafter.guess(prompt + reply[:done])
        accepted = int(np.cumprod(np.equal(draft, reply[done : done + len(draft)])).sum())
        rows = logits(*reply[done : done + len(draft) + 1])
        drafter.learn(prompt + reply[:done] + draft, rows, len(draft), accepted, 0.03 * cost(len(draft)))
        done, spent = done + accepted + 1, spent + cost(len(draft))
    return (done - 1) / spent


def test_the_longest_match_wins_and_is_followed():
    assert guessed(Lookup(), [1, 2, 3, 4, 5, 6, 9, 3, 7, 9, 3, 7, 1, 2, 3], 3) == [4, 5, 6]


def test_what_the_model_predicted_is_guessed_even_after_a_rejected_token():
    lookup = Lookup()
    lookup.learn([1, 2, 3], logits(8, 500), used=0)
    assert guessed(lookup, [10, 11, 3]) == [500]


def test_the_last_logits_decide_between_equal_matches():
    for favourite in (5, 6):
        lookup, row = Lookup(), logits(1)
        row[0, favourite] = 10
        lookup.learn([7, 8], row, used=0)
        assert guessed(lookup, [1, 5, 2, 1, 6, 3, 1]) == [favourite]


def test_old_predictions_make_way_for_new_ones():
    lookup = Lookup()
    lookup.learn([1, 2], logits(500), used=0)
    lookup.learn([3] * (MEMORY // 10 + 2), np.zeros((MEMORY // 10 + 1, 1000), np.float32), used=0)
    assert guessed(lookup, [1, 2]) == [1]


@pytest.mark.parametrize("tokens", [[], [5], [5, 5]])
def test_the_shortest_texts(tokens):
    assert guessed(Lookup(), tokens) == tokens[1:]


def test_a_copied_text_gets_long_drafts():
    text = np.random.default_rng(0).integers(1000, size=400).tolist()
    assert speedup(text, text, lambda drafted: 1 + 0.1 * drafted) > 4


@pytest.mark.parametrize("each", [0.05, 0.3, 0.9])
@pytest.mark.parametrize("variety", [5, 30, 1000])
def test_drafting_backs_off_where_it_does_not_pay(each, variety):
    noise = np.random.default_rng(1).integers(variety, size=600).tolist()
    assert speedup(noise[:50], noise[50:], lambda drafted: 1 + each * drafted) > 0.97


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_draft_model_saves_passes_and_changes_no_token(small_model_folder, monkeypatch, temp):
    monkeypatch.setattr("llmchat.core.decode.generate.time", SimpleNamespace(perf_counter=count().__next__))
    model = open_model(ModelOptions(model=str(small_model_folder), draft_model=str(small_model_folder), threads=1))
    passes, feed = [], model.engine.feed
    monkeypatch.setattr(model.engine, "feed", lambda *a, **k: passes.append(1) or feed(*a, **k))
    question, options = [Message("user", "Why is the sky blue?")], {"temp": temp, "seed": 1, "max_tokens": 30}
    *_, drafted = model.reply(question, ReplyOptions(**options))
    assert len(passes) < 22
    *_, plain = model.reply(question, ReplyOptions(**options, no_speculate=True))
    assert drafted.ids == plain.ids and len(plain.ids) == 30


def test_a_draft_model_must_be_here_and_have_the_same_tokens(small_model_folder, tmp_path):
    for name, cause in ((write_gguf(tmp_path / "tiny.gguf"), "other tokens"), ("owner/absent", "models pull")):
        with pytest.raises(LlmchatError, match=cause):
            open_model(ModelOptions(model=str(small_model_folder), draft_model=name))
