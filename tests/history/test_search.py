"""Full-text search."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmchat.core.history.store import Store
from llmchat.core.values.messages import Message
from tests.history.helpers import chat

TEXTS = {
    "chinese": "关于爱因斯坦的生平。他出生于1879年",
    "japanese": "東京タワーへ行きました",
    "korean": "서울에서 만나요",
    "thai": "ภาษาไทยง่าย",
    "hindi": "हिन्दी भाषा",
    "french": "Un café à l'École, 20°C",
    "russian": "Привет, МИР",
    "german": "Die Straße",
    "code": "Use List<String> or snake_case NOT arr[i] 🦙❤️",
}


@pytest.fixture(scope="module")
def sample():
    with Store.temporary() as store:
        for name, text in TEXTS.items():
            chat(store, name, text)
        yield store


@pytest.mark.parametrize(
    ("query", "titles"),
    [
        *[
            (query, ["chinese"])
            for query in ("爱", "生平", "爱因斯坦", "1879", "1879年", "生平 出生", "ＣＨＩＮＥＳＥ")
        ],
        *[(query, []) for query in ("爱坦", "平生", "afé", "café Straße", '"école café"', "", "  ", "*", '"')],
        *[(query, ["japanese"]) for query in ("東京", "タワー", "ﾀﾜｰ")],
        ("서울", ["korean"]),
        ("ไทย", ["thai"]),
        ("हिन्दी", ["hindi"]),
        *[(query, ["french"]) for query in ("cafe", "cafe\u0301", "ÉCOLE", "caf", '"un café"', "french café", "20°C")],
        ("мир", ["russian"]),
        ("STRASSE", ["german"]),
        *[(query, ["code"]) for query in ("List<String>", "snake_case", "NOT", "arr[i]", "🦙", "❤", "or -> use")],
    ],
)
def test_finds(sample, query, titles):
    assert [hit.conversation.title for hit in sample.search(query)] == titles


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(st.sampled_from("\"'*^:()-+{}\0\\ ORNEAa爱＂\u0301\udce9") | st.characters()))
def test_typed_text_is_never_query_syntax(sample, query):
    assert {hit.conversation.title for hit in sample.search(query)} <= TEXTS.keys()


@pytest.mark.parametrize(
    "pair", ["cat cats", "City cities", "box boxes", "leaf leaves", "knife knives", "matrix matrices", "mouse mice"]
)
def test_either_number_finds_both(pair):
    with Store.temporary() as store:
        for word in pair.split():
            chat(store, "Hi", f"The {word}.")
        for word in pair.split():
            assert [hit.excerpt for hit in store.search(word)] == [f"The {one}." for one in pair.split()[::-1]]


@pytest.mark.parametrize("query", ["cats", "notes", "news", "loss", '"dogs"'])
def test_a_plural_finds_no_other_word(store, query):
    chat(store, "A category is not new in Los Angeles, dog")
    assert store.search(query) == []


def test_a_hit_shows_the_place(store):
    conversation = chat(store, "Question", "haystack " * 50 + "the Néedle\nis here " + "straw " * 50, "a pineneedle")
    (hit,) = store.search("needle")
    assert hit.message == store.branch(conversation)[1].id
    assert "the Néedle is here" in hit.excerpt and len(hit.excerpt) < 110


def test_follows_renames_and_growing_replies(store):
    conversation = chat(store, "Hi", "elephan")
    store.update(store.branch(conversation)[1].id, Message.of("assistant", "giraffe"))
    store.rename(conversation, "Zoo")
    assert store.search("elephan") == []
    assert len(store.search("giraffe")) == 1
    assert [hit.message for hit in store.search("zoo")] == [None]


def test_newest_first_up_to_the_limit(store):
    ids = [chat(store, "same word") for _ in range(5)]
    assert [hit.conversation.id for hit in store.search("word", limit=3)] == ids[:1:-1]


def test_the_limits_on_a_query_and_a_title(store):
    words = [f"w{number}" for number in range(32)]
    conversation = chat(store, " ".join(words))
    assert store.search(" ".join([*words, "absent"])) and not store.search(" ".join([*words[1:], "absent"]))
    assert store.search("w1".ljust(1000) + "absent")
    store.rename(conversation, "x" * 201)
    assert store.conversation(conversation).title == "x" * 199 + "…"
