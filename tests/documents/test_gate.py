"""The gate, through each way that leads to it: a folder, a glob and the files tool."""

import os
import random
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from llmchat.core.documents.attach import read_attachments
from llmchat.core.errors import LlmchatError
from llmchat.core.tools.folder import Folder
from llmchat.core.values.request import Request
from tests.documents.samples import saved, square
from tests.documents.test_attach import names, posix_only

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is the oracle")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home" / ".config" / "git").mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith("GIT_")] + ["XDG_CONFIG_HOME"]:
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home.parents[1]))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return home.parents[1]


def git(*arguments, folder=".", **options):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", **options)
    assert done.returncode in (0, 1), done.stderr  # check-ignore gives 1 where nothing is ignored
    return done.stdout


def tool_finds(text, path):
    return Folder(Path()).search_files(text, path, threading.Event(), Request())


def tool_reads(path):
    try:
        return Folder(Path()).read_file(str(path), 1)
    except LlmchatError:
        return None


@posix_only
def test_a_link_does_not_carry_a_secret_past_the_gate(put):
    put({".gitignore": "secrets/\n*.key", ".env": "SECRET", "secrets/prod.yml": "SECRET", "docker/a.txt": "plain"})
    links = {"docker/app.env": "../.env", "config.yml": "secrets/prod.yml", "again": "config.yml", "way": "secrets"}
    put({"docker/a.png": saved(square())})
    for name, target in (links | {"a.key": "docker/a.png", "gone": "nowhere", "round": "round"}).items():
        os.symlink(target, name)
    assert names(".") == (
        ["docker/a.txt"],
        [
            "Left out of ., as hidden: .env, .gitignore; ignored by git: a.key, secrets/;"
            " linked to something that git ignores: again, config.yml, way/;"
            " linked to something hidden: docker/app.env; linked to nothing: gone, round; not text: docker/a.png."
        ],
    )
    assert names("**/*.[tye]*")[0] == names("docker")[0] == ["docker/a.txt"]
    for path in (*links, "way/prod.yml", "secrets/prod.yml", "docker/../secrets/prod.yml", "a.key", "round"):
        assert tool_reads(path) is None
    tool = Folder(Path())
    assert tool.list_files("docker") == "docker/a.png\ndocker/a.txt"
    assert tool_finds("SECRET", ".").startswith("No file that was searched holds that.")
    for look in (lambda: tool.list_files("secrets"), lambda: tool_finds("SECRET", "secrets")):
        with pytest.raises(LlmchatError, match="secrets is ignored by git"):
            look()
    assert read_attachments(["config.yml"])[0].text == "SECRET"


def test_the_notice_names_nothing_that_is_sent(put):
    put({".gitignore": "out/", ".env": "", "a": "", "out/b": "", "out/c": ""})
    notice = "Left out of ., as hidden: .gitignore; ignored by git: the rest of out/."
    assert names(".", ".env", "out/b") == (["a", ".env", "b"], [notice])


def test_a_named_folder_overrules_only_the_rules_against_itself(put):
    put({".git/HEAD": "", ".gitignore": "build/\n*.pem", "build/x/a": "", "build/x/key.pem": "", "build/x/.env": ""})
    assert names("build")[0] == names("build/x")[0] == names("build/*/*")[0] == ["build/x/a"]
    put({".gitignore": "*"})
    assert names("build")[0] == ["build/x/a", "build/x/key.pem"]


def test_a_glob_takes_only_the_hidden_names_that_it_spells(put):
    put({"a/.config/app": "", "a/.config/.env": "", ".ssh/.config/key": ""})
    assert names("*/.config")[0] == ["a/.config/app"]


def test_the_users_own_rules_hold_without_git_and_outside_a_repository(put, home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    put({"a": "", "notes.private": "", ".gitignore": "[\n[z-a]\n\\\nb", "b": ""})
    (home / ".config/git/ignore").write_text("*.private")
    assert names(".")[0] == ["a"] and tool_reads("notes.private") is None


def test_settings_that_cannot_be_read_let_nothing_through(put, home):
    put({"a": ""})
    (home / ".gitconfig").write_text("[core\nexcludesFile = x")
    with pytest.raises(LlmchatError, match="Cannot tell what git ignores"):
        names(".")
    assert names("a")[0] == ["a"]


@needs_git
@posix_only
def test_a_repositorys_settings_start_no_program(put):
    put({"a": ""})
    git("init")
    git("add", "a")
    git("config", "core.fsmonitor", "touch ran #")
    assert names(".")[0] == ["a"] and not os.path.exists("ran")
    git("check-ignore", "a")
    assert os.path.exists("ran")  # which shows that the setting works


FOLDERS = ["", "a/", "b/", "a/b/", "b/a/", "a/b/c d/", ".h/"]
FILES = ["f.x", "g.x", "g.y", "é.y", "#n", ".env"]
PATTERNS = [
    *("*.x", "!f.x", "!*.x", "a/", "!a/", "/b", "b", "!b/", "!b", "a/*.y", "**/b/g.y", "f.*", "# f.x", "a/**", "a/*"),
    *("!*.y", "*", "!*/", "/*", "a/**/g.?", "[fg].x", "[!f].[x-y]", "g.y  ", "g.y/", "\\#n", "c\\ d/", "é*", "b/**/"),
    *("link*", "!link1", "**/a", "!a/b/", "/f.x", "*/g.x", "**"),
]


def grow_a_tree(rng, home):
    """In a repository or a worktree, which becomes the current folder. Returns its repositories and its files."""

    def write_rules(file):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_bytes(rng.choice(["\n", "\r\n"]).join(rng.sample(PATTERNS, rng.randint(0, 3))).encode())

    git("init", "main")
    write_rules("main/.git/info/exclude")
    write_rules(home / ".config/git/ignore")
    write_rules(home / "rules")
    setting = "[core]\nexcludesFile = ~/rules\n"
    (home / "more").write_text(setting)
    conditions = ["include", *(f'includeIf "gitdir:{glob}"' for glob in (f"{Path.cwd()}/", "main/", "elsewhere/"))]
    (home / ".gitconfig").write_text(rng.choice(["", setting, *(f"[{each}]\npath = more\n" for each in conditions)]))
    if in_worktree := rng.random() < 0.5:
        git("commit", "--allow-empty", "-m", "start", folder="main")
        git("worktree", "add", "../linked", folder="main")
    os.chdir("linked" if in_worktree else "main")
    files = [Path(folder + name) for folder in FOLDERS for name in FILES]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"<{file}>", encoding="utf-8")
    for folder in rng.sample(FOLDERS, 3):
        write_rules(f"{folder}.gitignore")
    nested = rng.sample(FOLDERS[1:-1], rng.randint(0, 1))
    for folder in nested:
        git("init", folder)
        write_rules(f"{folder}.git/info/exclude")
    (home / "outside").write_text("<outside>")
    for number in range(8):
        link = Path(f"{rng.choice(FOLDERS)}link{number}")
        link.symlink_to(os.path.relpath(rng.choice([*files, *files[-number:] * 4, home / "outside"]), link.parent))
        files.append(link)
    return [Path(), *map(Path, nested)], files


@needs_git
@posix_only
@pytest.mark.parametrize("seed", range(int(os.environ.get("LLMCHAT_TREES", 25))))
def test_folders_globs_and_the_tool_agree_with_git_on_a_random_tree(put, home, seed):
    repositories, files = grow_a_tree(random.Random(seed), home)
    ignored = set()
    for top in repositories:
        asked = "\0".join(str(file.relative_to(top)) for file in files if file.is_relative_to(top))
        ignored |= {top / name for name in git("check-ignore", "-z", "--stdin", folder=top, input=asked).split("\0")}
    by_name = {file for file in files if file not in ignored and not any(part[0] == "." for part in file.parts)}
    passing = {file for file in by_name if Path(os.path.relpath(file.resolve())) in by_name}
    texts = {file.read_text(encoding="utf-8") for file in passing}

    assert {file for file in files if tool_reads(file)} == passing
    hits = tool_finds("<", ".").split("\n")
    assert {Path(hit.split(":")[0]) for hit in hits if ":1: " in hit} == passing
    for name in (".", "**/*", "*"):
        if passing:
            assert {part.text for part in read_attachments([name])} == texts
        else:
            with pytest.raises(LlmchatError, match="no file to attach"):
                read_attachments([name])
