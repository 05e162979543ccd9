"""The Python API, with a tiny model on the real engine."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, zip_longest

import numpy as np
import pytest

import llmchat
from tests.tiny_models import write_folder, write_gguf

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("api") / "tiny.gguf")


@pytest.fixture(scope="module")
def model(path):
    with llmchat.load(path, threads=1) as model:
        yield model


def test_logits_have_a_row_for_each_position_and_explain_a_greedy_reply(model):
    list(reply := model.complete("Once upon a time " * 9, temp=0, max_tokens=70))
    prompt, ids = reply.finished.prompt_ids, reply.finished.ids
    logits = model.logits(np.array(prompt + ids))
    assert (logits.dtype, logits.shape) == (np.float32, (len(prompt + ids), 288))
    assert logits[len(prompt) - 1 : -1].argmax(axis=1).tolist() == ids
    assert model.logits([]).shape == (0, 288)


def test_replies_may_be_read_in_turns_in_threads_or_not_to_their_end(model):
    def start(number):
        return model.complete(f"Text {number}. " * 30, seed=number, max_tokens=30)

    alone = ["".join(start(number)) for number in range(4)]
    next(start(9))
    turns = zip_longest(*map(start, range(4)), fillvalue="")
    assert ["".join(chunks) for chunks in zip(*turns, strict=True)] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: "".join(start(number)), range(4))) == alone


def test_a_batch_gives_in_order_what_each_gives_alone(model):
    chats = [[{"role": "user", "content": "Word " * (7 * number % 30)}] for number in range(1, 12)]
    alone = [model.chat(messages, seed=1, max_tokens=12, temperature=2) for messages in chats]
    texts = ["".join(reply) for reply in alone]
    together = list(model.batch(iter(chats), seed=1, max_tokens=12, temp=2, parallel=4))
    assert [(one.text, one.ids) for one in together] == [(t, r.finished.ids) for t, r in zip(texts, alone, strict=True)]


def test_a_batch_reads_only_a_little_ahead_and_raises_in_its_place(model):
    results = model.batch(("Hi" if number < 2 else "a " * 3000 for number in count()), max_tokens=2, parallel=2)
    assert next(results).ids and next(results).ids
    with pytest.raises(llmchat.LlmchatError, match="holds 2,048"):
        next(results)


def test_a_last_message_from_the_assistant_is_continued(model):
    list(reply := model.chat([*HI, {"role": "assistant", "content": "Well,"}], system="Rules", max_tokens=1))
    assert model.tokenizer.decode(reply.finished.prompt_ids) == "system\nRules\nuser\nHi\nassistant\nWell,"


def test_a_bias_may_be_a_dict(model):
    assert "".join(model.chat(HI, logit_bias={120: 1e3, np.int64(121): -np.inf, 122: 1e20}, max_tokens=3)) == "zzz"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.chat([]), "no message"),
        (lambda model: model.chat(["Hi"]), "needs a role"),
        (lambda model: model.chat(None), "needs a role"),
        (lambda model: model.chat([{"role": "robot", "content": "1"}]), "needs a role"),
        (lambda model: model.chat(HI, tmep=0), "the nearest is temp"),
        (lambda model: model.chat(HI, threads=1), "load"),
        (lambda model: model.chat(HI, stop=[1]), "^stop takes text"),
        (lambda model: model.chat(HI, json_schema={"type": object}), "plain JSON"),
        (lambda model: model.chat(HI, logit_bias={288: 1}), "0 to 287"),
        (lambda model: model.chat(HI, tools=[{"name": "a b"}]), "A tool's name"),
        (lambda model: model.chat(HI, tools=[lambda x, /: x]), "by name"),
        (lambda model: model.batch("Hi"), "a list of conversations"),
        (lambda model: model.batch([HI], top_p=9), "top_p takes"),
        (lambda model: model.complete(HI), "use chat"),
        (lambda model: model.logits([288]), "0 to 287"),
        (lambda model: model.logits([-1]), "0 to 287"),
        (lambda model: model.logits([[1]]), "no token id"),
        (lambda model: model.logits([1] * 2049), "holds 2,048"),
        (lambda _: llmchat.load("m.gguf", temp=0), "chat"),
        (lambda _: llmchat.load("m.gguf", quant="q3"), "^quant takes"),
        (lambda _: llmchat.load_format("lama3"), "no format"),
    ],
)
def test_a_mistake_is_raised_by_the_call_itself(model, call, message):
    with pytest.raises(llmchat.LlmchatError, match=message):
        call(model)


def test_an_8_bit_cache_gives_other_logits_that_are_close(path, model):
    with llmchat.load(path, threads=1, kv_bits=8) as coarse:
        found, expected = (each.logits(list(range(40))) for each in (coarse, model))
    assert 0 < abs(found - expected).max() < 0.05 * abs(expected).max()


def test_a_closed_model_says_so(path):
    with llmchat.load(path, threads=2) as model:
        next(reply := model.chat(HI, seed=0))
    for late in (reply, model.chat(HI)):
        with pytest.raises(llmchat.LlmchatError, match="closed"):
            list(late)


def test_a_tokenizer_from_anything_that_names_a_model(path, tmp_path):
    folder = write_folder(tmp_path / "tiny")
    for name in (path, str(folder), folder / "tokenizer.json", folder / "model.safetensors"):
        tokenizer = llmchat.load_tokenizer(name)
        assert tokenizer.decode(tokenizer.encode("Cửa Việt")) == "Cửa Việt" and tokenizer.encode("th") == [256]


def test_notices_are_warnings_unless_they_are_reported(path):
    with pytest.warns(UserWarning, match="trained for 2,048"):
        llmchat.load(path, context=4096, threads=1).close()
    events = []
    llmchat.load(path, context=4096, threads=1, report=events.append).close()
    assert any("trained for 2,048" in getattr(event, "text", "") for event in events)
