"""Reading and attaching text files."""

import io
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.text import attach, attached, check_unicode, decode, detach, printable, read_stream, read_text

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


def test_attach(tmp_path):
    (tmp_path / "a.md").write_text("```\ncode\n```\n")
    assert attach("Why?", [tmp_path / "a.md"]) == "File: a.md\n````\n```\ncode\n```\n````\n\nWhy?"


@settings(derandomize=True)
@given(st.lists(st.tuples(st.just("a b.txt"), st.text("`\nx"))), st.text("`\nx"))
def test_detach_undoes_attached(files, typed):
    assert detach(attached(files, typed)) == (files, typed)
