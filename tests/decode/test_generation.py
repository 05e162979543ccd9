"""The generation loop, over engines whose logits the test chooses."""

import threading
from random import Random

import numpy as np
import pytest

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.reply.stops import Stops
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.errors import LlmchatError, PromptTooLongError, UsageError
from llmchat.core.values.events import Piece, Progress, TokenLogprobs
from llmchat.core.values.messages import Message
from llmchat.core.values.request import ReplyStart, Request, Signals
from tests.decode.babbling import HI, SAMPLING, babble, finish, reply
from tests.scripted import END, ScriptedModel, model_over


@pytest.mark.parametrize("options", SAMPLING, ids=str)
def test_drafting_never_changes_a_token(options, monkeypatch):
    """With the real drafter, and with one that knows the reply and spoils it at random places."""
    options = options | {"seed": 3, "max_tokens": 80}
    plain_model, random = model_over(babble), Random(0)
    plain = reply(plain_model, no_speculate=True, **options)
    assert reply(model_over(babble), **options).ids == plain.ids

    def draft(replies):
        tokens, tree = replies[0].tokens, DraftTree.bare(replies[0].tokens[-1])
        parent = 0
        for token in [*plain.prompt_ids, *plain.ids, *b"and more"][len(tokens) :][: random.randint(0, 7)]:
            children = list({token if random.random() < 0.8 else END, *random.sample(b"abc", random.randint(0, 2))})
            tree.tokens.extend(children)
            tree.parents.extend([parent] * len(children))
            parent = tree.child(parent, token) or len(tree.tokens) - 1
        return [tree]

    drafting_model = model_over(babble)
    monkeypatch.setattr(drafting_model.drafter, "draft", draft)
    drafted = reply(drafting_model, **options)
    assert (drafted.ids, drafted.text, drafted.stop_reason) == (plain.ids, plain.text, plain.stop_reason)
    assert drafting_model.engine.passes < 0.7 * plain_model.engine.passes


@pytest.mark.parametrize("options", [options for options in SAMPLING if "stop" not in options], ids=str)
def test_a_reply_that_is_stopped_and_continued_is_the_same(options):
    whole = reply(model_over(babble), seed=1, max_tokens=40, **options)
    rest = reply(model_over(babble), whole.ids[:15], seed=1, max_tokens=25, **options)
    assert (rest.ids, rest.text) == (whole.ids, whole.text)


@pytest.mark.parametrize("options", [{}, {"mirostat": 2}], ids=str)
def test_a_continued_reply_that_is_cancelled_at_once_still_has_its_start(options):
    request, signals = Request(HI, ReplyOptions(**options), start=ReplyStart(tuple(b"abc, "))), Signals()
    signals.cancel.set()
    finished = finish(model_over(babble).reply(request, signals))
    assert (finished.text, bytes(finished.ids), finished.stop_reason) == ("abc, ", b"abc, ", "cancelled")


def test_a_seed_gives_the_same_reply_again():
    model = model_over(babble)
    first, second = reply(model, max_tokens=60), reply(model, max_tokens=60)
    assert first.ids != second.ids
    assert reply(model, max_tokens=60, seed=first.seed).ids == first.ids


def test_the_models_own_settings_yield_to_the_users():
    model = model_over(babble, defaults=ReplyOptions(temp=0))
    assert len({reply(model, max_tokens=40, seed=seed).text for seed in range(3)}) == 1
    assert len({reply(model, max_tokens=40, seed=seed, temp=1).text for seed in range(3)}) == 3


def test_each_stop_reason_is_reported():
    size = len(ScriptedModel().prompt(Request(HI)).ids)
    for context, options, text, count, reason in [
        (99, {}, "Hello.", 7, "eos"),
        (99, {"max_tokens": 7}, "Hello.", 7, "eos"),
        (99, {"max_tokens": 1}, "H", 1, "length"),
        (99, {"stop": ["o.", "ll"]}, "He", 4, "stop"),
        (99, {"stop": "llama", "max_tokens": 4}, "Hell", 4, "length"),
        (size + 3, {"max_tokens": 50}, "Hel", 3, "context"),
    ]:
        finished = reply(ScriptedModel(context=context), temp=0, **options)
        assert (finished.text, len(finished.ids), finished.stop_reason) == (text, count, reason)
    with pytest.raises(PromptTooLongError):
        reply(ScriptedModel(context=size))


def test_a_reply_that_is_cut_inside_a_character_leaves_it_out():
    assert [reply(ScriptedModel(["a🦙"]), temp=0, max_tokens=n).text for n in (2, 4, 5)] == ["a", "a", "a🦙"]


def test_stop_strings_in_pieces():
    for stop, pieces, shown, held in [
        ("THE END", [b"ok TH", b"E E", b"ND x"], [b"ok ", b"", b""], b""),
        ("###", [b"C", b"#"], [b"C", b""], b"#"),
        ("aab", [b"aa", b"a", b"c"], [b"", b"a", b"aac"], b""),
    ]:
        stops = Stops([stop])
        assert (list(map(stops.feed, pieces)), stops.held) == (shown, held)


def test_a_stop_string_cuts_as_partition_does_however_the_text_comes():
    random = Random(0)
    for _ in range(500):
        stop, text = ("".join(random.choices("ab篇", k=random.randint(1, size))) for size in (4, 20))
        stops, rest, shown = Stops([stop]), text.encode(), b""
        while rest and not stops.found:
            size = random.randint(1, 5)
            shown, rest = shown + stops.feed(rest[:size]), rest[size:]
        assert (shown + stops.held).decode() == text.partition(stop)[0]


@pytest.mark.parametrize("during", [Progress, Piece])
def test_a_cancel_keeps_what_was_made_and_a_valid_cache(during):
    request = Request((Message.of("user", "abc, " * 60),), ReplyOptions(seed=0, max_tokens=30, no_speculate=True))
    *_, fresh = model_over(babble).reply(request, Signals())
    model, signals = model_over(babble), Signals()
    for event in model.reply(request, signals):
        if isinstance(event, during):
            signals.cancel.set()
    made = len(event.ids)  # the scheduler may have been a pass ahead
    assert (event.stop_reason, event.ids) == ("cancelled", fresh.ids[:made])
    assert made == 0 if during is Progress else 1 <= made <= 2
    assert model.engine.fed == (64 if during is Progress else len(fresh.prompt_ids) + made - 1)
    *_, again = model.reply(request, Signals())
    assert again.ids == fresh.ids
    assert (fresh.cached_tokens, again.cached_tokens) == (0, 64 if during is Progress else len(fresh.prompt_ids) - 1)


def test_the_next_turn_reads_only_what_is_new():
    model = ScriptedModel()
    first = reply(model, temp=0, no_speculate=True)
    request = Request((*HI, first.message, Message.of("user", "More")), ReplyOptions(max_tokens=1))
    model.prefill(request, threading.Event())
    assert model.engine.fed == len(model.prompt(request).ids)
    list(model.reply(request, Signals()))
    assert model.engine.fed == len(model.prompt(request).ids) + 1


def test_logprobs_are_the_models_own_probabilities():
    model, request = model_over(babble), Request(HI, ReplyOptions(seed=0, max_tokens=40), top_logprobs=8)
    *events, finished = model.reply(request, Signals())
    inspected = model.logprobs(Request(HI, start=ReplyStart(tuple(finished.ids))), threading.Event())
    views = [view for view in inspected if not isinstance(view, Progress)]
    assert views == [event for event in events if isinstance(event, TokenLogprobs)]
    assert b"".join(view.data for view in views).decode() == finished.text
    for at, view in enumerate(views):
        weights = np.exp(babble(finished.prompt_ids + finished.ids[:at]))
        assert view.probability == pytest.approx(weights[view.id] / weights.sum(), rel=1e-4)
        assert [other.id for other in view.alternatives] == np.argsort(-weights)[:8].tolist()


def test_a_grammar_overrules_the_model_and_tells_a_cut_reply(tmp_path):
    (path := tmp_path / "g.gbnf").write_text('root ::= "🍇" [a-c]{3} "."', "utf-8")
    for options, incomplete in [
        ({}, False),
        ({"max_tokens": 8}, False),
        ({"max_tokens": 7}, True),
        ({"stop": "."}, True),
    ]:
        finished = reply(model_over(babble), grammar=path, **options)
        assert finished.text.startswith("🍇") and finished.incomplete == incomplete
    with pytest.raises(LlmchatError, match="does not follow"):
        reply(model_over(babble), list(b"free text"), grammar=path)


def test_a_bias_for_a_token_that_the_model_lacks_is_refused():
    with pytest.raises(UsageError, match="ids run from 0 to 258"):
        ScriptedModel().check(Request(HI, ReplyOptions(logit_bias="259+1")))
