"""Formats that users write."""

import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.load import load_format
from tests.formats.byte_vocabulary import chat, spelled, with_markers

TOKENIZER = with_markers("<s>", "</s>", "<|done|>")
FILE = '''start = "<s>"
default_system = "Sé bref."
system = "{content}\\n"
user = """
Q:
{content}
"""
assistant = "A: {content}<|done|>"
stop = ["<|done|>", "<|endoftext|>"]
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_any_editor_saves_it(tmp_path, encoding, newline):
    (path := tmp_path / "mes formats é" / "mine.toml").parent.mkdir()
    path.write_text(FILE, encoding=encoding, newline=newline)
    format = load_format(str(path))
    assert spelled(format, chat("a", "b", "c"), TOKENIZER) == "<s>Sé bref.\nQ:\na\nA: b<|done|>Q:\nc\nA:"
    assert spelled(format, chat("a", system="S"), TOKENIZER) == "<s>S\nQ:\na\nA:"
    assert format.encode(chat("a"), TOKENIZER).stop_ids == {257, 258}


def test_a_format_without_a_system_turn_keeps_the_system_prompt(tmp_path):
    (tmp_path / "f").write_text('user = "Q{content}"\nassistant = "A{content}"\nstop = ["</s>"]')
    assert spelled(load_format(tmp_path / "f"), chat("a", system="S"), TOKENIZER) == "QS\n\naA"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"<s>"', '"<s>', r"not valid TOML.*line 1, column 13"),
        ('"<s>"', "“<s>”", r"line 1.*straight quotes"),
        ("start = ", "start =\xa0", "line 1.*no-break space"),
        ("assistant =", "bot =", "line 8: there is no key `bot`; the keys are start, system, user, assistant,"),
        ("assistant =", "asistant =", "line 8: there is no key `asistant`; the nearest is `assistant`"),
        ("A: {content}", "A: {reply}", "line 8: `assistant` must hold {content} once"),
        ('"{content}\\n"', "'{content}\\n'", "line 3: .*double quotes"),
        ('["<|done|>", "<|endoftext|>"]', '"<|done|>"', "line 9: `stop` takes a list"),
        ('["<|done|>", "<|endoftext|>"]', "[]", "line 9: `stop` needs"),
        ('stop = ["<|done|>", "<|endoftext|>"]', "", "`stop` is missing"),
        ('start = "<s>"', 'strip = ["human"]', "line 1: `strip` takes a list of roles"),
        ('start = "<s>"', 'system_in = "user"', "line 1: `system_in` takes"),
        ('start = "<s>"', 'otherwise = "mine"', "line 1: `otherwise` takes one of chatml"),
        ('start = "<s>"', "[format]", "line 1: there is no key `format`"),
        ('"<s>"', "[" * 5000, "nested too deeply"),
        ('"<s>"', '"<s>"' + " " * 2**20, "limit of 1 MiB"),
        ("{content}<|done|>", "{content}<|dome|>", r"line 8: this model has no token '<\|dome\|>'.*`plain`"),
        ('"<|endoftext|>"', '"Q:"', "line 9: this model has no token 'Q:'.*give it to stop"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_told_with_its_place(tmp_path, old, new, said):
    (tmp_path / "mine.toml").write_text(FILE.replace(old, new), encoding="utf-8")
    with pytest.raises(LlmchatError, match=f"mine.toml.*{said}"):
        load_format(tmp_path / "mine.toml").encode(chat("Hi"), TOKENIZER)


def test_a_file_in_latin_1_and_a_missing_one(tmp_path):
    (tmp_path / "mine.toml").write_text(FILE, encoding="latin-1")
    with pytest.raises(LlmchatError, match=r"not UTF-8 text \(line 2\)"):
        load_format(tmp_path / "mine.toml")
    with pytest.raises(LlmchatError, match=r"Cannot read other\.toml"):
        load_format("other.toml")
