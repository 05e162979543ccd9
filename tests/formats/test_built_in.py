"""The formats in prompts/, and how a model's metadata chooses among them."""

import datetime
import random

import pytest

from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.formats.format_file import built_in
from llmchat.core.formats.load import choose_format, load_format
from llmchat.core.tokenizers.load import load_tokenizer
from tests.formats.byte_vocabulary import chat, spelled, with_markers
from tests.support import public, vectors
from tests.tiny_models import CHATML, LLAMA3
from tests.tokenizers.vendors import NAMES, ours

CHATML_MARKERS = ["<|im_start|>", "<|im_end|>"]
LLAMA3_MARKERS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|end_of_text|>"]
MISTRAL_MARKERS = ["<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
# What the vendors' templates and mistral-common write for CHAT, with braces around each token that is a marker.
CHAT = chat(" Q1 ", "A1", "Q2", system="S")
EXPECTED = {
    "chatml": (
        CHATML_MARKERS,
        "{<|im_start|>}system\nS{<|im_end|>}\n{<|im_start|>}user\n Q1 {<|im_end|>}\n{<|im_start|>}assistant\nA1"
        "{<|im_end|>}\n{<|im_start|>}user\nQ2{<|im_end|>}\n{<|im_start|>}assistant\n",
    ),
    "gemma": (
        ["<bos>", "<start_of_turn>", "<end_of_turn>"],
        "{<bos>}{<start_of_turn>}user\nS\n\nQ1{<end_of_turn>}\n{<start_of_turn>}model\nA1{<end_of_turn>}\n"
        "{<start_of_turn>}user\nQ2{<end_of_turn>}\n{<start_of_turn>}model\n",
    ),
    "gemma4": (
        ["<bos>", "<|turn>", "<turn|>", "<|think|>"],
        "{<bos>}{<|turn>}system\nS{<turn|>}\n{<|turn>}user\nQ1{<turn|>}\n{<|turn>}model\nA1{<turn|>}\n"
        "{<|turn>}user\nQ2{<turn|>}\n{<|turn>}model\n",
    ),
    "harmony": (
        ["<|start|>", "<|message|>", "<|channel|>", "<|end|>", "<|return|>", "<|call|>"],
        "{<|start|>}system{<|message|>}You are ChatGPT, a large language model trained by OpenAI.\n"
        "Knowledge cutoff: 2024-06\nCurrent date: 2026-03-04\n\nReasoning: medium\n\n"
        "# Valid channels: analysis, commentary, final. Channel must be included for every message.{<|end|>}"
        "{<|start|>}developer{<|message|>}# Instructions\n\nS\n\n{<|end|>}{<|start|>}user{<|message|>} Q1 {<|end|>}"
        "{<|start|>}assistant{<|channel|>}final{<|message|>}A1{<|end|>}{<|start|>}user{<|message|>}Q2{<|end|>}"
        "{<|start|>}assistant",
    ),
    "llama2": (["<s>", "</s>"], "{<s>}[INST] <<SYS>>\nS\n<</SYS>>\n\n Q1 [/INST] A1 {</s>}{<s>}[INST] Q2 [/INST]"),
    "llama3": (
        LLAMA3_MARKERS,
        "{<|begin_of_text|>}"
        + "".join(
            f"{{<|start_header_id|>}}{role}{{<|end_header_id|>}}\n\n{text}{{<|eot_id|>}}"
            for role, text in [("system", "S"), ("user", "Q1"), ("assistant", "A1"), ("user", "Q2")]
        )
        + "{<|start_header_id|>}assistant{<|end_header_id|>}\n\n",
    ),
    "mistral": (
        MISTRAL_MARKERS,
        "{<s>}{[SYSTEM_PROMPT]}S{[/SYSTEM_PROMPT]}{[INST]} Q1 {[/INST]}A1{</s>}{[INST]}Q2{[/INST]}",
    ),
    "mistral-v3": (MISTRAL_MARKERS[:4], "{<s>}{[INST]} Q1 {[/INST]}A1{</s>}{[INST]}S\n\nQ2{[/INST]}"),
    "mistral-v1": (MISTRAL_MARKERS[:2], "{<s>}[INST] S\n\n Q1  [/INST] A1{</s>}[INST] Q2 [/INST]"),
    "phi": (
        ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"],
        "{<|system|>}S{<|end|>}{<|user|>} Q1 {<|end|>}{<|assistant|>}A1{<|end|>}{<|user|>}Q2{<|end|>}{<|assistant|>}",
    ),
}


@pytest.mark.parametrize("name", NAMES)
def test_every_chat_vector(name):
    tokenizer = ours(name)
    format = choose_format(tokenizer) if name == "smollm2" else load_format(name)
    rows = [row for row in vectors("chats") if row["format"] == name]
    assert len(rows) == 9 and format.name == name.replace("smollm2", "chatml")
    for row in rows:
        prompt = format.encode(row["messages"], tokenizer)
        assert prompt.ids == row["ids"]
        assert prompt.stop_ids == {"llama2": {2}, "llama3": {128001, 128008, 128009}, "smollm2": {0, 2}}[name]


@pytest.mark.parametrize("name", built_in())
def test_the_text_of_each_format(name):
    markers, text = EXPECTED[name]
    assert spelled(load_format(name), CHAT, with_markers(*markers), "{{{}}}", date=datetime.date(2026, 3, 4)) == text


def test_a_built_in_format_switches_thinking_on_and_sets_its_level():
    gemma, harmony = (with_markers(*EXPECTED[name][0]) for name in ("gemma4", "harmony"))
    for system, start in ((None, "<|think|>\n<turn|>"), (" S", "<|think|>\nS<turn|>")):
        text = spelled(load_format("gemma4"), chat("Hi", system=system), gemma, think=64)
        assert text.startswith("<bos><|turn>system\n" + start)
    assert "Reasoning: high" in spelled(load_format("harmony"), CHAT, harmony, think="high")
    stops = load_format("harmony").encode(CHAT, harmony).stop_ids
    assert set(map(harmony.label, stops)) == {"<|return|>", "<|call|>"}


@pytest.mark.parametrize("name", ["mistral-v1", "mistral-v3"])
def test_mistral_suits_itself_to_an_older_vocabulary(name):
    markers, text = EXPECTED[name]
    assert spelled(load_format("mistral"), CHAT, with_markers(*markers), "{{{}}}") == text


@pytest.mark.parametrize("name", built_in())
def test_typed_markers_stay_text(name):
    markers, format, dice = EXPECTED[name][0], load_format(name), random.Random(0)
    tokenizer = with_markers(*markers, defined=["<tool_call>"])
    parts = [
        *markers,
        "<tool_call>",
        *(marker[:3] for marker in markers),
        *(marker[3:] for marker in markers),
        "{content}",
    ]

    def marker_ids(messages):
        return [token for token in format.encode(messages, tokenizer).ids if token > 255]

    for _ in range(30):
        system, *texts = ("".join(dice.choices(parts, k=5)) for _ in range(5))
        messages = chat(*texts, system=system)
        assert marker_ids(messages) == marker_ids(chat(*"abcd", system="s"))
        assert all(text in spelled(format, messages, tokenizer) for text in (system, *texts))


def test_a_last_message_of_the_assistant_is_continued():
    format, tokenizer = load_format("llama2"), ours("llama2")
    asked = format.encode(chat("Hi"), tokenizer).ids
    assert format.encode(chat("Hi", "Red kite"), tokenizer).ids == asked + tokenizer.encode("Red kite")
    assert spelled(load_format("llama3"), chat("Hi", "Red "), with_markers(*LLAMA3_MARKERS)).endswith(">\n\nRed ")


def test_phi3_swallows_the_line_breaks_of_its_template():
    tokenizer = load_tokenizer(public("vocab/ggml-vocab-phi-3.gguf"))
    for format in (load_format("phi"), choose_format(tokenizer)):  # the ids are those of transformers and llama.cpp
        assert format.encode(chat("\nHello!"), tokenizer).ids == [1, 32010, 15043, 29991, 32007, 32001]


def test_a_template_that_says_the_same_as_one_of_ours_is_replaced_by_it():
    assert choose_format(with_markers(*CHATML_MARKERS, template=CHATML)).name == "chatml"
    both = [*CHATML_MARKERS, *LLAMA3_MARKERS]
    assert choose_format(with_markers(*both, template=LLAMA3, bos=LLAMA3_MARKERS[0])).name == "llama3"
    nearly = CHATML.replace("message['content']", "message['content'] | trim")
    assert choose_format(with_markers(*both, template=nearly)).name == "the model's own template"


def test_the_dates_of_llama_3_1_are_left_out():
    template = (
        "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December 2023\n"
        "Today Date: {{ strftime_now('%d %b %Y') }}\n\n"
        "{% if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% set messages = messages[1:] %}"
        "{% endif %}<|eot_id|>" + LLAMA3.removeprefix("{{ bos_token }}")
    )
    tokenizer = with_markers(*LLAMA3_MARKERS, template=template, bos=LLAMA3_MARKERS[0], add_bos=True)
    for messages in (CHAT, chat("Hi")):
        assert choose_format(tokenizer).encode(messages, tokenizer) == load_format("llama3").encode(messages, tokenizer)


def test_without_a_template_the_end_token_tells_a_chat_model_from_a_base_model():
    assert choose_format(with_markers(*LLAMA3_MARKERS, eos="<|eot_id|>")).name == "llama3"
    with pytest.raises(LlmchatError, match=r"base model.*raw.*format \(llama3\)"):
        choose_format(with_markers(*LLAMA3_MARKERS, eos="<|end_of_text|>"))
    with pytest.raises(LlmchatError, match=r"raw.*llama2"):
        choose_format(with_markers("<s>", "</s>", eos="</s>"))


def test_a_wrong_name_a_wrong_model_and_wrong_messages():
    with pytest.raises(UsageError, match=r"no format 'lama3'.*llama3"):
        load_format("lama3")
    tokenizer = with_markers(*CHATML_MARKERS)
    with pytest.raises(LlmchatError, match=r"no token '<\|begin_of_text\|>'"):
        load_format("llama3").encode(CHAT, tokenizer)
    for message in ({"role": "robot", "content": "x"}, {"role": "user"}, "Hi", {"role": "user", "content": "\udc00"}):
        with pytest.raises(LlmchatError, match="message"):
            load_format("chatml").encode([message], tokenizer)
