"""Names, ranges, folders and globs, and paths in what is typed or dropped."""

import os

import pytest

from llmchat.core.documents import attach, mentions
from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.mentions import dropped_paths, typed_paths
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import File, Image, Page
from tests.documents.samples import saved, square

posix_only = pytest.mark.skipif(os.name == "nt", reason="links, pipes and such names are POSIX's")


def names(*given, **options):
    events = []
    parts = read_attachments(given, report=events.append, **options)
    return [part.name for part in parts], [event.text for event in events if isinstance(event, Notice)]


def test_files_of_one_name_are_told_apart_and_one_file_comes_once(put):
    folder = put({"a/main.py": "1\r\n", "b/main.py": "2", "a/other.py": "3"})
    parts = read_attachments(["a/main.py", "b/main.py", folder / "a/main.py", "b/../a/other.py"])
    assert parts == [File.of("a/main.py", "1"), File.of("b/main.py", "2"), File.of("other.py", "3")]


@pytest.mark.parametrize(
    ("span", "page"),
    [("2-3", Page("b\nc", "lines 2-3")), ("3", Page("c", "line 3")), ("3-", Page("c\nd", "lines 3-4")),
     ("4-99", Page("d", "line 4"))],
)  # fmt: skip
def test_a_range_of_lines(put, span, page):
    put({"f.txt": "a\nb\nc\nd\n"})
    assert read_attachments([f"f.txt:{span}"]) == [File("f.txt", (page,))]


@pytest.mark.parametrize("span", ["5", "0-2", "3-2", "1-0"])
def test_a_range_outside_the_file_is_refused(put, span):
    put({"f.txt": "a\nb\nc\nd\n"})
    with pytest.raises(LlmchatError, match=r"f\.txt has 4 lines"):
        read_attachments([f"f.txt:{span}"])


@posix_only
def test_a_real_name_comes_before_a_range_or_a_glob(put):
    put({"log": "no", "log:1": "yes", "app/[id]/page.js": "yes", "app/i/page.js": "no"})
    assert [file.text for file in read_attachments(["log:1", "app/[id]/*.js"])] == ["yes", "yes"]


def test_another_encoding_is_offered_and_never_guessed(put):
    put({"a.csv": "café".encode("cp1252"), "b.txt": "été".encode("utf-16"), "c.txt": "hé".encode("utf-16-le")})
    with pytest.raises(LlmchatError, match="name its encoding"):
        read_attachments(["a.csv"])
    assert [file.text for file in read_attachments(["a.csv", "b.txt"], encoding="cp1252")] == ["café", "été"]
    assert read_attachments(["c.txt"], encoding="utf-16-le")[0].text == "hé"
    assert "in another encoding: a.csv" in names(".")[1][0]


PROJECT = {
    "p/.git/HEAD": "",
    "p/.gitignore": "\ufeff*.log\r\nbuild/\r\n!\r\n",
    "p/.env": "KEY=1",
    "p/a.py": "",
    "p/run.log": "",
    "p/logo.png": saved(square()),
    "p/build/out.py": "",
    "p/src/.gitignore": "!keep.log",
    "p/src/b.py": "",
    "p/src/index.html": "<b>x</b>",
    "p/src/keep.log": "",
    "p/src/lib.so": b"\x7fELF\0",
}


def test_a_folder_gives_its_text_and_says_what_stays_out(put):
    folder = put(PROJECT)
    taken, (notice,) = names("p")
    assert taken == names(folder / "p")[0] == ["p/a.py", "p/src/b.py", "p/src/index.html", "p/src/keep.log"]
    assert notice == (
        "Left out of p, as hidden: .env, .git/, .gitignore, src/.gitignore; ignored by git: build/, run.log;"
        " not text: logo.png, src/lib.so."
    )
    assert read_attachments(["p/src"])[1].text == "<b>x</b>"


def test_what_is_named_overrules_gitignore_and_the_rules_above_a_folder_hold(put):
    put(PROJECT | {"p/src/deep/x.log": "", "p/src/deep/y.py": ""})
    assert names("p/build", "p/.env", "p/run.log")[0] == ["p/build/out.py", ".env", "run.log"]
    assert names("p/src/deep")[0] == ["p/src/deep/y.py"]


def test_globs(put):
    put(PROJECT)
    assert names("p/*.py") == (["p/a.py"], [])
    assert names("p/**/*.py")[0] == ["p/a.py", "p/src/b.py"]
    assert names("p/.e*")[0] == ["p/.env"]
    assert isinstance(read_attachments(["p/*.png"])[0], Image)
    with pytest.raises(LlmchatError, match=r"no file to attach.*ignored by git: run\.log"):
        names("p/*.log")
    with pytest.raises(LlmchatError, match="A range is for one file"):
        names("p:1-2")


@posix_only
def test_a_folder_follows_no_link_out_of_itself_and_waits_for_no_pipe(put):
    folder = put({"secret": "key", "p/a.txt": "", "p/bad.pdf": "%PDF-1.4"})
    (folder / "p/out").symlink_to("../secret")
    (folder / "p/loop").symlink_to(".")
    os.mkfifo("p/pipe")
    assert names("p") == (
        ["p/a.txt"],
        [
            "Left out: p/bad.pdf is damaged, or is no PDF. Open it and save it again.",
            "Left out of p, as linked to a folder: loop/; linked to something outside the folder: out; not text: pipe.",
        ],
    )


def test_limits(put, monkeypatch):
    put({"a": "12345", "b": "12345"})
    monkeypatch.setattr(attach, "MAX_TOTAL", 9)
    with pytest.raises(LlmchatError, match="larger than the limit"):
        names(".")
    monkeypatch.setattr(attach, "MAX_FILES", 1)
    with pytest.raises(LlmchatError, match="has 2 files"):
        names(".")


@pytest.mark.parametrize("name", ["gone.txt", "a\0b", "gone/*.py", "~nobody-here/x", "x" * 5000])
def test_a_bad_name_is_one_line(put, name):
    with pytest.raises(LlmchatError, match="Cannot read"):
        names(name)


def mentioned(text):
    return mentions.mentioned(text, range(len(text)))


def test_mentions_are_paths_that_exist(put):
    put({"a.py": "", "my notes.txt": "", "src/b.py": "", "example.com": "", "property": ""})
    text = 'Is @a.py:1-2, or (@src/*.py) like @"my notes.txt"? Ask @bob or me@example.com @. `@property` 看 @a.py。'
    assert mentioned(text) == ["a.py:1-2", "src/*.py", "my notes.txt", "a.py"]
    assert mentioned("@my\\ notes.txt and @src.\n```\n@property\n") == ["my notes.txt", "src"]


def test_an_import_alias_is_no_mention():
    assert mentioned("What are @/ and @/* and @~ and @./ and @~/* and @../ and @/usr and @/usr/* and @/*.js?") == []


@posix_only
def test_paths_as_terminals_drop_them(put):
    folder = put({"notes (1).txt": "", "it's.txt": ""})
    notes, its = str(folder / "notes (1).txt"), str(folder / "it's.txt")
    assert typed_paths(r"notes\ \(1\).txt") == typed_paths("notes (1).txt") == ["notes (1).txt"]
    assert typed_paths("no such file") == ["no such file"]
    for drop in (f"'{notes}' ", f'"{notes}"', notes, (folder / "notes (1).txt").as_uri() + "\r\n"):
        assert dropped_paths(drop) == [notes]
    assert dropped_paths(f"'{notes}' \"{its}\"") == dropped_paths(f"{notes}\n{its}") == [notes, its]
    for text in ("it's.txt", "/", "/help", f"see '{notes}'", "", "it's \0 text"):
        assert dropped_paths(text) == []
