"""Reading text files, and errors."""

import io
import pickle
import unicodedata
from contextlib import closing
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmchat.cli import lines
from llmchat.core.errors import IncompleteError, LlmchatError, PlacedError, PromptTooLongError, UsageError
from llmchat.core.text import check_unicode, decode, printable, read_stream, read_text
from llmchat.core.values.messages import File, Message

TEXT = "café 篇 🦙\nsecond line\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", e) for e in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_files_as_editors_save_them(tmp_path, mark, encoding, line_end):
    path = tmp_path / "mes notes é.txt"
    path.write_bytes((mark + TEXT.replace("\n", line_end)).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("one\ncafé".encode("latin-1"), r"not UTF-8 text \(line 2\)"),
        (b"ends inside \xe7\xaf", "not UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "binary"),
        ("no mark".encode("utf-16-le"), "unmarked encoding"),
    ],
)
def test_other_files_name_the_cause(data, message):
    with pytest.raises(LlmchatError, match=f"^notes.txt .*{message}"):
        decode(data, "notes.txt")


@pytest.mark.parametrize("name", ["missing", ".", "nul\0", "~nobody-at-all/x"])
def test_what_cannot_be_read(name):
    with pytest.raises(LlmchatError, match="Cannot read"):
        read_text(name)


def test_an_endless_stream_is_refused_at_the_limit():
    class Endless:
        def read(self, size):
            return b"y" * size

    with pytest.raises(LlmchatError, match="limit of 64 MiB"):
        read_stream(Endless(), "Standard input")
    assert len(read_stream(io.BytesIO(b"y" * 2**20), "pipe", limit=2**20)) == 2**20


def test_a_lone_surrogate_is_refused():
    with pytest.raises(LlmchatError, match="The prompt is not valid Unicode at character 4"):
        check_unicode("caf\udce9", "The prompt")


def test_printable_removes_every_control_character_and_no_letter():
    left = printable("".join(map(chr, range(0x10000))))
    assert [c for c in left if unicodedata.category(c) in ("Cc", "Cs")] == ["\t", "\n"]
    assert printable("👩‍👩‍👧 می‌خواهم ❤️") == "👩‍👩‍👧 می‌خواهم ❤️"


def test_a_file_as_a_model_reads_it():
    message = Message.of("user", "Why?", File.of("a.md", "```\ncode\n```"))
    assert message.text_with_files == "File: a.md\n````\n```\ncode\n```\n````\n\nWhy?"


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "café €"), ("shift_jis", "日本語"), ("utf-16-le", "篇\n")])
def test_a_named_encoding_but_a_mark_wins(encoding, text):
    assert decode(text.encode(encoding), "f", encoding=encoding) == text
    assert decode(text.encode("utf-8-sig"), "f", encoding=encoding) == text


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.text("a篇 🦙\u2028", max_size=6), max_size=6),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(1, 9),
)
def test_lines_are_the_same_however_they_are_saved_and_cut(tmp_path_factory, texts, end, encoding, chunk):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes(end.join(texts).encode(encoding))
    with patch.object(lines, "CHUNK", chunk), closing(lines.TextLines(str(path))) as found:
        expected = [(number, text) for number, text in enumerate(texts, 1) if text.strip()]
        assert (found.count(), list(found)) == (len(expected), expected)


def test_every_error_pickles_with_its_options_and_counts():
    made = [PromptTooLongError(9, 8), IncompleteError("stop"), PlacedError("g", "a\nb", 2, "no"), UsageError("a", "b")]
    for error in made:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.spelled(str.upper), vars(copy)) == (type(error), error.spelled(str.upper), vars(error))
    assert made[0].spelled(str.upper).endswith("raise CONTEXT.")
