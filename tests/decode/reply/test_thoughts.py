"""Thoughts: found in a reply, kept from its answer, switched off, and closed at a budget."""

import datetime
import json
from random import Random

import pytest

from llmchat.core.decode.reply.start import start_ids
from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.formats.load import choose_format, load_format
from llmchat.core.formats.prompt_format import encode_markup
from llmchat.core.tokenizers.from_vendor import read_tiktoken
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, USER_DEFINED
from llmchat.core.values.messages import Message, Reasoning, Text
from llmchat.core.values.request import ReplyStart, Signals
from tests.decode.reply.replying import Speaker
from tests.formats.byte_vocabulary import chat
from tests.formats.families import CHATML, chatml, family
from tests.support import vectors
from tests.tokenizers.vendors import LLAMA3_FILE

FINAL = "<|start|>assistant<|channel|>final<|message|>"
# What each family writes before a thought, and between it and the answer.
MARKS = {
    "plain": ("<think>\n", "\n</think>\n\n"),
    "qwen3": ("<think>\n", "\n</think>\n\n"),
    "spelt out": ("<think>\n", "\n</think>\n\n"),
    "r1": ("", "\n</think>\n\n"),
    "mistral": ("[THINK]", "[/THINK]"),
    "gemma4": ("<|channel>thought\n", "\n<channel|>"),
    "harmony": ("<|channel|>analysis<|message|>", "<|end|>" + FINAL),
}
THINKERS = [name for name in MARKS if name != "plain"]
NUMBER = json.dumps({"type": "integer"})


def answer_header(name):
    return "<|channel|>final<|message|>" if name == "harmony" else ""


@pytest.mark.parametrize("name", MARKS)
def test_thought_and_answer_come_apart_however_the_tokens_fall(name):
    opening, closing = MARKS[name]
    thought, answer = "Is 1 < 2?\n\n```\n</thin 篇", "A < B\n\n  <think>x</think> "
    for seed in range(8):
        dice = Random(seed) if seed and name != "harmony" else None
        said = family(name).begin()
        for token in family(name).tokens(opening + thought + closing + answer, dice):
            said.add(token, given=name == "harmony")
        said.finish()
        assert said.reply.message.parts == (Reasoning(thought), Text(answer))
        assert (said.streamed(reasoning=True), said.streamed()) == (thought.encode(), answer.encode())


@pytest.mark.parametrize("name", ["plain", "qwen3"])
@pytest.mark.parametrize(
    ("script", "parts"),
    [
        ("<think>\n\n</think>\n4", (Text("4"),)),
        ("\n<think>a</think> 4", (Reasoning("a"), Text("4"))),
        ("<think>a</think>\n\n    code", (Reasoning("a"), Text("    code"))),
        ("<think>cut \n", (Reasoning("cut"),)),
        ("\n <thing", (Text("\n <thing"),)),
        ("<thi", (Text("<thi"),)),
        ("Say <think>a</think>", (Text("Say <think>a</think>"),)),
    ],
)
def test_unusual_replies_are_split_into_thought_and_answer(name, script, parts):
    reply = family(name).say(script).reply
    assert reply.message.parts == parts and bool(reply.reasoning_tokens) == isinstance(parts[0], Reasoning)


def test_a_marker_that_has_a_token_does_not_count_when_it_is_spelt_out():
    said = family("qwen3").begin().write("<think>")
    for byte in b"the tag </think> ends it":
        said.add(byte)
    assert said.write("</think>Yes").finish().parts == ("the tag </think> ends it", "Yes")


@pytest.mark.parametrize("name", MARKS)
def test_a_budget_closes_the_thought_between_two_characters(name):
    said = family(name).begin(think=4)
    if said.reply.forced():
        said.think("")
    else:
        said.write(MARKS[name][0].rstrip())
    said.think("ab篇cdef")
    assert said.script.endswith("ab篇" + MARKS[name][1].removesuffix(answer_header(name)))
    assert said.reply.reasoning_tokens == 5
    for token in family(name).tokens(answer_header(name) + "Done"):
        said.add(token, given=True)
    assert said.finish().parts == ("ab篇", "Done")


def test_a_thought_that_never_finishes_its_character_is_closed_too():
    said = family("r1").begin(think=1)
    while not said.reply.forced():
        said.add(0xE7)
    assert len(said.ids) == 33


def test_a_model_with_a_switch_cannot_skip_a_thought_that_was_asked_for():
    speaker = family("qwen3")
    assert speaker.text(speaker.begin(think="on").reply.forced()) == "<think>\n"
    assert not speaker.begin().reply.constrains and not family("mistral").begin(think="on").reply.constrains
    assert speaker.say("!", think="on", start=ReplyStart(message=Message.of("assistant", "Hi"))).parts == ("", "Hi!")


def test_asking_for_the_answer_closes_the_thought():
    signals = Signals()
    said = family("qwen3").begin(signals=signals).write("<think>one")
    assert not said.reply.constrains
    signals.answer_now.set()
    said.think("\nmore").write("4")
    assert said.script == "<think>one\n</think>\n\n4" and said.finish().parts == ("one", "4")


def test_off_uses_the_switch_or_closes_the_thought_itself():
    for name in ("qwen3", "r1"):
        speaker = family(name)
        assert speaker.text(speaker.prompt(think="off").ids).endswith("assistant\n<think>\n\n</think>\n\n")
        assert speaker.say("\n4", think="off").reply.message.parts == (Text("4"),)
    said = family("mistral").begin(think="off").write("[THINK]").think("never").write("4").finish()
    assert (said.script, said.parts) == ("[THINK][/THINK]4", ("", "4"))
    harmony = family("harmony").begin(think="off").write("<|channel|>")
    assert harmony.reply.allows(ord("f")) and not harmony.reply.allows(ord("a"))


def test_what_a_model_cannot_honour_is_refused():
    plain = family("plain")
    assert plain.prompt(think="off").ids == plain.prompt(think=64).ids == plain.prompt().ids
    for think in ("on", "high"):
        with pytest.raises(UsageError, match="does not think"):
            plain.prompt(think=think)
    with pytest.raises(UsageError, match="no thinking level 'low'"):
        family("qwen3").prompt(think="low")
    assert "Effort: low" in family("harmony").text(family("harmony").prompt(think="low").ids)
    switched = Speaker(chatml("{% if '/no_think' in messages[0].content %}<think></think>{% endif %}"), CHATML)
    with pytest.raises(UsageError, match="/no_think"):
        switched.prompt(chat("Hi", system="/no_think"), think="on")


def test_the_templates_date_is_the_one_given():
    speaker = Speaker("{{ strftime_now('%d %B %Y') }}" + chatml(), CHATML)
    assert speaker.text(speaker.prompt(date=datetime.date(2024, 2, 29)).ids).startswith("29 February 2024<")


def test_stop_strings_apply_to_the_answer_alone():
    said = family("qwen3").say("<think>END</think>a EN END b", stop=["END", "x"])
    assert (said.parts, said.reply.stop_reason, said.reply.stop_text) == (("END", "a EN "), "stop", "END")
    assert family("qwen3").say("a EN", stop=["END"]).parts == ("", "a EN")


@pytest.mark.parametrize("name", THINKERS)
def test_a_grammar_starts_after_the_thought(name):
    speaker = family(name)
    opening, closing = MARKS[name]
    said = speaker.begin(json_schema=NUMBER)
    for token in encode_markup(opening.rstrip(), speaker.tokenizer):
        assert not said.reply.allows(ord("x"))
        said.add(token)
    said.write("words")
    assert not said.reply.allows(speaker.tokenizer.eos) and said.reply.incomplete
    said.write(speaker.prompt().thought.close).think("").write(answer_header(name))
    assert said.script.endswith(closing.lstrip()) and not said.reply.allows(ord("x"))
    assert said.write("42").finish().parts == ("words", "42") and not said.reply.incomplete


def test_under_a_grammar_the_thought_is_optional_and_no_token_slips_past_its_end():
    speaker = family("spelt out")
    assert speaker.say("42", json_schema=NUMBER).parts == ("", "42")
    assert not family("plain").begin(json_schema=NUMBER).reply.allows(ord("<"))
    said = speaker.begin(json_schema=NUMBER)
    for token in speaker.tokenizer.encode("<think>"):
        said.add(token)
    said.write("a</think")
    allowed = [speaker.text([token]) for token in said.reply.allowed().nonzero()[0]]
    assert [text for text in allowed if text.startswith(">")] == [">", ">\n", ">\n\n"]


def test_a_grammar_keeps_the_whitespace_that_it_asks_for(tmp_path):
    (tmp_path / "g.gbnf").write_text(r'root ::= "\n x"')
    said = family("r1").begin(grammar=tmp_path / "g.gbnf").write("a</think>").think("").write("\n x").finish()
    assert said.parts == ("a", "\n x") and not said.reply.incomplete


@pytest.mark.parametrize("name", MARKS)
def test_a_reply_goes_on_from_any_token_with_or_without_its_record(name):
    speaker = family(name)
    ids = speaker.tokens(MARKS[name][0] + "Hm 篇." + MARKS[name][1] + "Yes 篇.")
    for cut in range(len(ids) + 1):
        message = speaker.begin(start=ReplyStart(tuple(ids[:cut]))).finish().reply.message
        assert start_ids(ReplyStart(tuple(ids[:cut]), message), speaker.prompt(), speaker.tokenizer) == ids[:cut]
        for record in ([], ids[: cut // 2], ids, [*ids[: cut // 2], 10**6], [120, *ids]):
            again = speaker.begin(start=ReplyStart(tuple(record), message)).finish()
            assert (again.parts[0].rstrip(), again.parts[1]) == (message.reasoning.rstrip(), message.text)


def test_a_start_is_not_cut_by_a_stop_string_but_must_follow_the_grammar():
    start = ReplyStart(message=Message.of("assistant", "a;b", Reasoning("hm")))
    assert family("qwen3").say("c;d", start=start, stop=[";"]).parts == ("hm", "a;bc")
    with pytest.raises(LlmchatError, match="does not follow"):
        family("qwen3").begin(start=start, json_schema=NUMBER)


def test_a_thought_that_was_stopped_goes_no_further_once_thinking_is_off():
    speaker = family("qwen3")
    start = ReplyStart(tuple(speaker.tokens("<think>\nhm")), Message("assistant", (Reasoning("hm"),)))
    said = speaker.say("4", start=start, think="off")
    assert (said.script, said.parts) == ("4<|im_end|>", ("hm", "4"))


def test_the_last_message_is_continued_after_its_thought():
    speaker = family("r1")
    assert speaker.text(speaker.prompt(chat("Hi", "So")).ids).endswith("<think>\n\n</think>\n\nSo")
    assert speaker.say(" far", messages=chat("Hi", "So")).parts == ("", " far")
    thinking = [*chat("Hi"), {"role": "assistant", "content": None, "reasoning_content": "Let"}]
    assert speaker.text(speaker.prompt(thinking).ids).endswith("assistant\n<think>\nLet")
    assert speaker.say(" me</think>4", messages=thinking).parts == (" me", "4")


def test_a_format_file_can_name_the_markers(tmp_path):
    base = 'user = "{content}<|im_end|>"\nassistant = "A:{content}<|im_end|>"\nstop = ["<|im_end|>"]\n'
    speaker = Speaker(chatml(), CHATML)
    for value, script in (("Plan: {content} Reply:", "Plan: a Reply: b"), ("mistral", "[THINK]a[/THINK]b")):
        (tmp_path / "f.toml").write_text(f'{base}thought = "{value}"')
        speaker.format = load_format(tmp_path / "f.toml")
        assert speaker.say(script, think="on").parts == ("a", "b")
    (tmp_path / "f.toml").write_text(f'{base}thought = "<a>{{content}}"')
    with pytest.raises(LlmchatError, match=r"line 4: `thought` takes .*two markers"):
        load_format(tmp_path / "f.toml")


def test_smollm3s_prompts_over_three_turns_are_those_of_transformers():
    """Its vocabulary is Llama 3's with other special tokens. This template writes what its own does for these chats."""
    vocabulary = read_tiktoken(LLAMA3_FILE.read_bytes())
    for token, name in {128002: "<think>", 128003: "</think>", 128011: "<|im_start|>", 128012: "<|im_end|>"}.items():
        vocabulary.put(token, name, CONTROL if "|" in name else USER_DEFINED)
    vocabulary.add_bos = False
    vocabulary.chat_template = (
        "{% set opening = '<|im_start|>assistant\n' + ('' if enable_thinking else '<think>\n\n</think>\n') %}"
        "<|im_start|>system\n## Metadata\n\nKnowledge Cutoff Date: June 2025\n"
        "Today Date: {{ strftime_now('%d %B %Y') }}\nReasoning Mode: /{{ 'think' if enable_thinking else 'no_think' }}"
        "\n\n## Custom Instructions\n\n{{ messages[0].content }}\n\n{% for m in messages[1:] %}"
        "{{ opening if m.role == 'assistant' else '<|im_start|>user\n' }}{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ opening }}"
    )
    tokenizer = Tokenizer(vocabulary)
    format, rows = choose_format(tokenizer), vectors("thinking")
    assert len(rows) == 6
    for row in rows:
        prompt = format.encode(
            row["messages"], tokenizer, think=row["think"], date=datetime.date.fromisoformat(row["date"])
        )
        assert prompt.ids == row["ids"] and prompt.thought_closed == (row["think"] == "off")
