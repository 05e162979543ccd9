"""Projects in the settings file and on the command line, and the sources that --json and the exports give."""

import json
import threading
import tomllib

import pytest

from llmchat.core.chat.chat import Chat
from llmchat.core.config.options import ReplyOptions
from llmchat.core.config.project_file import save_project
from llmchat.core.config.settings import load_settings, settings_path
from llmchat.core.documents import attach, project_files
from llmchat.core.documents.converter import Converter, WaitNotice
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Message, Page
from tests.cli.shell import refusal, run

LEASE = "".join(f"Clause {number}: {'the rent is 900' if number == 444 else 'be kind'}.\n" for number in range(999))


def settings(text):
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text(text, "utf-8")


@pytest.fixture
def flat(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    (folder / "lease.txt").write_text(LEASE)
    (folder / ".env").write_text("rent password")
    settings('[project.flat]\nsystem = "Be a lawyer."\nmax_tokens = 2\nfile = "../flat"\n')
    return folder


def test_each_question_searches_the_files_as_they_are(flat, scripted):
    first = json.loads(run("--generate", "The rent?", "--project", "flat", "--save", "--json").out)
    prompt = scripted.asked[-1][0]
    assert "Be a lawyer." in prompt and "rent is 900" in prompt and "password" not in prompt
    assert first["stop_reason"] == "length"
    assert all(source["file"] == "flat/lease.txt" and source["text"] in prompt for source in first["sources"])
    assert first["sources"][0]["label"].startswith("lines 4")

    (flat / "lease.txt").write_text(LEASE.replace("is 900", "is 950"))
    assert run("--generate", "And the rent now?", "--resume").status == 0
    assert "rent is 950" in scripted.asked[-1][0] and "is 900" not in scripted.asked[-1][0]
    assert "(project flat)" in run("list").out
    settings("")
    assert "has no project flat, so its files are not read" in run("--generate", "Still?", "--resume").err


def test_a_file_that_has_not_changed_is_not_read_again(flat, scripted, monkeypatch):
    read, read_file = [], attach.read_file
    monkeypatch.setattr(
        attach, "read_file", lambda path, *args, **more: read.append(path) or read_file(path, *args, **more)
    )
    run("--generate", "The rent?", "--project", "flat")
    (flat / "new.txt").write_text("The rent is late.")
    run("--generate", "The rent?", "--project", "flat")
    assert [path.name for path in read] == ["lease.txt", "new.txt"] and "is late" in scripted.asked[-1][0]


def test_a_new_process_converts_no_document_again_until_its_conversation_is_deleted(flat, scripted, monkeypatch):
    converted, notice = [], "Left out of flat/pets.rtf: 1 picture."

    def convert(converter, job):
        converted.append(job.name)
        converter.report(WaitNotice("A long wait."))
        converter.tell(Notice(notice))
        return (Page(f"The rent for a parrot is {job.data.split()[-1].decode()}", "page 1"),)

    def ask():
        project_files._files_at.cache_clear()  # which a new process would not have
        return run("--generate", "The rent for a parrot?", "--project", "flat", "--save")

    monkeypatch.setattr(Converter, "pages", convert)
    (flat / "pets.rtf").write_text(r"{\rtf1 } 12")
    first, second = ask().err, ask().err
    assert notice in first and notice in second and "long wait" in first and "long wait" not in second
    assert len(converted) == 1 and "parrot is 12" in scripted.asked[-1][0]
    (flat / "pets.rtf").write_text(r"{\rtf1 } 15")
    assert ask().status == 0 and "parrot is 15" in scripted.asked[-1][0]
    kept = data_folder() / "vectors.db"
    run("delete", "1")
    assert b"parrot is 12" in kept.read_bytes()
    run("delete", "2")
    assert b"parrot is 12" not in kept.read_bytes() and b"parrot is 15" in kept.read_bytes()


def test_each_conversation_of_a_process_is_told_once_what_a_document_left_out(flat, scripted):
    (flat / "pets.rtf").write_text(r"{\rtf1 Parrots are welcome. {\v Cats too.}}")
    for _ in range(2):
        assert "Left out of flat/pets.rtf" in run("--generate", "Parrots?", "--project", "flat", "--save").err
        assert "Left out" not in run("--generate", "And cats?", "--resume").err


def test_a_temporary_chat_keeps_no_text_of_a_project(flat):
    (flat / "pets.rtf").write_text(r"{\rtf1 Parrots are welcome.}")
    chat = Chat(Store.temporary(), load_settings(), Setup(options=ReplyOptions(project="flat")))
    turn = chat.turn(unsent=Message.of("user", "Parrots?"))
    events = list(project_files.with_project_files(turn.request, turn.paths, threading.Event()))
    assert any(isinstance(event, Progress) for event in events) and not data_folder().exists()


def test_the_command_line_wins_and_a_wrong_name_or_path_is_told(flat, scripted):
    run("--generate", "The rent?", "--project", "flat", "-s", "Be brief.")
    assert "Be brief." in scripted.asked[-1][0] and "lawyer" not in scripted.asked[-1][0]
    assert "the nearest is 'flat'" in refusal("--generate", "Hi", "--project", "flot", status=2)
    flat.rename(flat.with_name("moved"))
    assert "In the project flat: " in refusal("--generate", "Hi", "--project", "flat")


def test_an_import_keeps_the_sources_and_joins_no_project(flat, scripted, tmp_path, monkeypatch):
    run("--generate", "The rent?", "--project", "flat", "--save")
    run("export", "--all", "-o", str(tmp_path / "backup.json"))
    monkeypatch.setenv("LLMCHAT_DATA", str(tmp_path / "other"))
    assert run("import", str(tmp_path / "backup.json")).status == 0
    assert "project" not in run("list").out and "the rent is 900" in run("export", "--as", "html").out


@pytest.mark.parametrize("kind", ["md", "txt"])
def test_an_export_has_the_chat_first_then_the_sources_then_the_files(flat, scripted, kind):
    run("--generate", "The rent?", "-f", str(flat / "lease.txt"), "--long", "search", "--save")
    run("--generate", "How much rent, again?", "--resume")
    text = run("export", "--as", kind).out
    order = ["File: lease.txt", "How much rent, again?", "Source: lease.txt, lines 4", "rent is 900", "Clause 998"]
    assert sorted(order, key=text.index) == order and text.count("Clause 998") == 1


@pytest.mark.parametrize(
    "before",
    [
        "",
        "# Mine\ntemp = 0.5  # calm",
        '# Mine\n[project.other]  # calm\ntop_k = 3\n\n[mcp.notes]\ncommand = "notes"\n',
        '[project."my flat"]\n# Mine\nmax-tokens = 9  # calm\ntop_k = 3\n[mcp.notes]\ncommand = "n"\n[project.b]\n',
        "# Mine\nproject = { other = { top_k = 3 } }  # calm\n",
    ],
)
def test_saving_changes_only_the_project_and_keeps_comments(before):
    settings(before)
    values = {"max_tokens": 9, "system": 'Say "hi"\nand \\ go', "file": ["C:\\new\\tax"]}
    save_project("my flat", values)
    text, expected = settings_path().read_text("utf-8"), tomllib.loads(before.replace("max-tokens", "max_tokens"))
    expected.setdefault("project", {})["my flat"] = values
    assert tomllib.loads(text.replace("max-tokens", "max_tokens")) == expected
    assert not before or ("# Mine" in text and "# calm" in text)


def test_a_file_whose_other_settings_would_change_is_left_alone():
    settings(before := "project.other.top_k = 3\ntemp = 0.5\n")  # a table here would take in the line below
    with pytest.raises(LlmchatError, match="table of its own"):
        save_project("flat", {"top_k": 4})
    assert settings_path().read_text("utf-8") == before
