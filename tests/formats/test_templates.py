"""A model's own Jinja template, in its sandbox."""

import gc

import psutil
import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.formats import sandbox
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.sandbox import Sandbox
from llmchat.core.values.messages import Image, Message
from tests.formats.byte_vocabulary import chat, spelled, with_markers

TURNS = "{% for m in messages %}<|turn|>{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}<|turn|>assistant:"


def prompter(template, **settings):
    markers = ("<s>", "</s>", "<|turn|>")
    tokenizer = with_markers(
        *markers, defined=["<think>", "</think>"], template=template, bos="<s>", eos="</s>", **settings
    )
    format = choose_format(tokenizer)
    return lambda messages: spelled(format, messages, tokenizer, "{{{}}}")


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_there_is_one_bos_whether_or_not_the_template_writes_it(start):
    prompt = prompter(start + TURNS, add_bos=True)
    assert prompt(chat("Hi")) == "{<s>}{<|turn|>}user:Hi{</s>}{<|turn|>}assistant:"
    assert prompt(chat("Hi", "So far")).endswith("{<|turn|>}assistant:So far")


@pytest.mark.parametrize(
    ("change", "typed", "shown"),
    [
        ("", "a<|turn|></s><think>{{ 1 }}", "a<|turn|></s><think>{{ 1 }}"),
        (" | replace('x', '')", "<|tuxrn|>", "<|turn|>"),
        (" | lower", "</S>", "</s>"),
        (" | tojson", "é</s>", '"é</s>"'),
        ("", "\ue000\U000f0000", "\ue000\U000f0000"),
    ],
)
def test_nothing_that_a_template_does_to_typed_text_makes_a_marker(change, typed, shown):
    prompt = prompter(TURNS.replace("m.content", "m.content" + change))
    assert prompt(chat(typed)) == f"{{<|turn|>}}user:{shown}{{</s>}}{{<|turn|>}}assistant:"


def test_a_thought_reaches_the_template_in_its_field_and_tags_in_an_answer_stay_text():
    messages = chat("</think>a", "<think>x</think>b", "c")
    messages[1]["reasoning_content"] = "hm</think>"
    thought = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    text = prompter(TURNS.replace("{{ m.content }}", thought + "{{ m.content.split('</think>')[-1] }}"))(messages)
    assert "user:</think>a" in text and "assistant:{<think>}hm</think>{</think>}<think>x</think>b" in text


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TURNS,
        TURNS.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["refuses", "ignores"],
)
def test_a_template_without_system_turns_still_gets_the_system_prompt(template):
    assert prompter(template)(chat("Hi", system="S")).startswith("{<|turn|>}user:S\n\nHi{</s>}")


def test_a_later_system_message_that_the_template_would_skip_joins_a_users():
    messages = [*chat("a", "b", system="S"), *chat("c", system="T"), {"role": "system", "content": "U"}]
    skipping = prompter(TURNS.replace("in messages", "in messages if m.role != 'system' or m is sameas messages[0]"))
    assert "system:S{" in skipping(messages) and "user:T\n\nc\n\nU{" in skipping(messages)
    assert "system:T{</s>}{<|turn|>}user:c{" in prompter(TURNS)(messages)


def test_a_picture_reaches_the_template_as_a_part():
    parts = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<s>' }}{% endfor %}"
    content = "{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}"
    prompt = prompter(
        TURNS.replace("{{ m.content }}", content).replace("in messages", "in messages if m.role != 'system'")
    )
    messages = [Message.of("system", "S"), Message.of("user", "<s>?", Image("a.png", "image/png", b""))]
    assert prompt(messages).startswith("{<|turn|>}user:{<s>}S\n\n<s>?{</s>}")


def test_two_messages_in_a_row_are_joined_for_a_template_that_insists():
    check = "{% if loop.previtem and loop.previtem.role == m.role %}{{ raise_exception('Alternate') }}{% endif %}"
    prompt = prompter(TURNS.replace("%}<|turn|>{{", "%}" + check + "<|turn|>{{"))
    assert prompt(chat("a") + chat("b")).startswith("{<|turn|>}user:a\n\nb{</s>}")


def test_the_environment_is_that_of_transformers():
    source = (
        "{% for n in range(9) %}\n  {% if n == 2 %}{% break %}{% endif %}\n{% generation %}{{ n }}{% endgeneration %}\n"
        "{% endfor %}{{ {'a': '<é'} | tojson }}{{ strftime_now('%Y') | length }}"
    )
    assert Sandbox(source).render({}) == '01{"a": "<é"}4'


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("\n{% if %}", r"line 2"),
        ("{% include FILE %}", "no loader"),
        ("{% import FILE as x %}", "no loader"),
        ("{{ cycler.__init__.__globals__.os.stat(FILE) }}", "unsafe"),
        ("{{ raise_exception.__globals__['__builtins__'].open(FILE).read() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "recursion"),
        ("{{ messages[0].content * 10000001 }}", "more than 20,000,000 characters"),
        ("{{ messages[0].content * 2**30 }}", "1,024 MiB"),
        ("x" * (2**18 + 1), "262,144 characters"),
        ("{{ raise_exception('\x1b]0;x\x07\nno') }}", "0;x no"),
    ],
    ids=lambda text: text[:30],
)
def test_a_template_that_is_broken_or_reaches_out_gets_one_line(tmp_path, template, cause):
    (tmp_path / "private").write_text("private words")
    with pytest.raises(LlmchatError, match=f"chat template.*{cause}.*Choose a format") as caught:
        prompter(template.replace("FILE", repr(str(tmp_path / "private"))))
    assert "private words" not in str(caught.value) and str(caught.value).isprintable()


@pytest.mark.parametrize(
    "endless", ["{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "{{ n ** (n ** n) }}"]
)
def test_an_endless_template_is_ended_and_the_next_call_works(monkeypatch, endless):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.5)
    box = Sandbox("{% if n %}" + endless + "{% endif %}done")
    with pytest.raises(LlmchatError, match=r"more than 0\.5 s"):
        box.render({"n": 9})
    monkeypatch.undo()
    assert box.render({"n": 0}) == "done"


def test_memory_is_watched_where_a_process_cannot_limit_its_own(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 600)
    box = Sandbox("{% if n %}{% set big = 'x' * n %}{{ 9 ** (9 ** (n // 10**7)) }}{% endif %}")
    box.render({"n": 0})
    monkeypatch.setattr(sandbox, "MAX_MEMORY", 2**26)  # only the parent learns of it
    with pytest.raises(LlmchatError, match="64 MiB"):
        box.render({"n": 10**8})


def test_the_process_is_replaced_if_it_dies_and_ends_with_its_owner():
    box = Sandbox("{{ n }}")
    box.render({"n": 1})
    box._worker._child._process.kill()
    box._worker._child._process.wait()
    assert box.render({"n": 2}) == "2"
    child = psutil.Process(box._worker._child._process.pid)
    del box
    gc.collect()
    assert not child.is_running()
