"""What a chat's turns cost a model that forgets, through the whole backend, and that the replies stay the same."""

import threading
from contextlib import closing

import pytest

from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.engine.checkpoints import MARGIN, NEAR, LastPrompt, least_useful
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from tests.tiny_models import MODELS, write_gguf

CAPITALS = 'root ::= ("ABC" | "ABD"){50}'  # one token each, so a reply is read back as it was written


@pytest.mark.parametrize("family", ["qwen3.5", "lfm2-moe", "mistral"])
def test_each_turn_reads_little_but_what_is_new(family, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", MODELS[family])
    grammar, replies = tmp_path / "capitals.gbnf", []
    grammar.write_text(CAPITALS)

    def opened():
        return closing(open_model(ModelOptions(model=str(path), threads=1, context=2048), resume_cache_gb=1))

    def request(texts, conversation=None, **options):
        messages = tuple(Message.of(("user", "assistant")[index % 2], text) for index, text in enumerate(texts))
        return Request(
            messages, ReplyOptions(grammar=str(grammar), seed=len(texts), **options), conversation=conversation
        )

    def ask(model, *texts):
        *_, finished = model.reply(request(texts, conversation=1), Signals())
        replies.append((texts, finished.ids))
        return finished

    with opened() as model:
        first = ask(model, "Q" * 300)
        chat, before = ("Q" * 300, first.message.text), first.prompt_tokens + 150
        second = ask(model, *chat, "R" * 200)
        assert second.cached_tokens >= before
        assert ask(model, *chat, "R" * 200).cached_tokens >= second.prompt_tokens - MARGIN  # a retry
        assert ask(model, *chat, "S" * 100).cached_tokens >= before - NEAR  # an edit
        for typed in range(20, 200, 20):
            model.prefill(request((*chat, "T" * typed)), threading.Event())
        third = ask(model, *chat, "T" * 185)
        assert third.cached_tokens >= before + 180 - NEAR - MARGIN
    with opened() as model:
        fourth = ask(model, *chat, "T" * 185, third.message.text, "U")
        assert fourth.cached_tokens >= third.prompt_tokens + 150

    for texts, ids in replies[1:]:
        with opened() as model:
            *_, fresh = model.reply(request(texts, no_speculate=True), Signals())
            assert (fresh.cached_tokens, fresh.ids) == (0, ids)


def test_words_added_to_the_last_message_leave_it_the_checkpoint_at_its_start():
    edited = LastPrompt(new_from=2700, end=3000, answered=True).followed_by(kept=3000 - MARGIN, end=3005)
    assert least_useful([0, 2048, 2560, 2690, 2700, 2816, 2992, 2997, 3072], 0, edited, 3100) != 2700
    next_turn = edited._replace(answered=True).followed_by(kept=3100, end=3200)
    assert least_useful([0, 2048, 2560, 2690, 2700, 2816, 3100, 3192], 0, next_turn, 3200) == 2700
