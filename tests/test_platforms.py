"""What differs on macOS and Windows, with their answers pretended. tests/long/windows.sh runs the Windows build."""

import errno
import io
import os
import socket
import stat
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import run
from llmchat.cli import streams
from llmchat.core.catalog import download
from llmchat.core.documents import folders, git_ignore, mentions
from llmchat.core.engine.cpu import device
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.kernels.schedule import work
from llmchat.core.errors import LlmchatError
from llmchat.core.system import files, limits
from llmchat.core.tools.folder import Folder
from llmchat.core.values.events import ignore
from llmchat.serve import server
from llmchat.tui.session.code_file import CodeFile
from tests.serve.conftest import serving, until


def pretend(monkeypatch, module, platform):
    monkeypatch.setattr(module, "sys", SimpleNamespace(**vars(sys) | {"platform": platform}))


def listed(folder, pattern="**"):
    return [name.as_posix() for name in folders.files_in(folder, pattern, lambda cause, name: None)]


@pytest.mark.parametrize(
    ("system", "build", "version", "cause"),
    [
        ("darwin", "macosx-universal2-arm64", ("14.0", ""), None),
        ("darwin", "macosx-universal2-arm64", ("13.7.1", ""), "macOS 14"),
        ("darwin", "macosx-universal2-x86_64", ("15.1", ""), "Apple Silicon"),
        ("win32", "win-amd64", ("", ""), None),
        ("win32", "win-arm64", ("", ""), "x64 Python"),
        ("linux", "linux-aarch64", ("glibc", "2.31"), None),
        ("linux", "linux-x86_64", ("glibc", "2.28"), "glibc 2.31"),
        ("linux", "linux-x86_64", ("musl", "1.2.5"), "glibc 2.31"),
        ("linux", "linux-x86_64", ("", ""), "glibc 2.31"),
    ],
)
def test_where_a_library_has_no_wheel_the_installer_says_so(monkeypatch, system, build, version, cause):
    pretend(monkeypatch, run, system)
    monkeypatch.setattr(run, "sysconfig", SimpleNamespace(get_platform=lambda: build))
    machine = SimpleNamespace(machine=lambda: build.split("-")[-1], libc_ver=lambda: version, mac_ver=lambda: version)
    monkeypatch.setattr(run, "platform", machine)
    assert cause in run.obstacle() if cause else run.obstacle() is None


@pytest.mark.parametrize(
    ("levels", "threads"),
    [
        ({"Performance": 4, "Efficiency": 6}, 4),  # M4
        ({"Super": 6, "Performance": 12}, 18),  # M5 Max
        ({"Standard": 3}, 3),
        ({}, 7),
    ],
)
def test_a_mac_runs_on_all_its_cores_but_those_for_efficiency(monkeypatch, tmp_path, levels, threads):
    """As in xnu's bsd/kern/kern_mib.c: counts are ints, names end in a NUL, and an unknown name fails."""
    facts = {"hw.nperflevels": len(levels).to_bytes(4, "little")} if levels else {}
    for level, (name, cores) in enumerate(levels.items()):
        facts[f"hw.perflevel{level}.name"] = name.encode() + b"\0"
        facts[f"hw.perflevel{level}.physicalcpu"] = cores.to_bytes(4, "little")

    def sysctlbyname(name, value, size, new, new_size):
        if name.decode() not in facts:
            return -1
        value.raw, size.contents.value = facts[name.decode()], len(facts[name.decode()])
        return 0

    pretend(monkeypatch, limits, "darwin")
    monkeypatch.setattr(limits.ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 7)
    assert limits.default_threads(tmp_path) == threads


@pytest.mark.parametrize(("classes", "threads"), [([1] * 6 + [0] * 8, 6), ([1] * 2 + [0] * 8, 10), ([0] * 8, 8)])
def test_windows_leaves_out_efficiency_cores_unless_few_others_remain(monkeypatch, tmp_path, classes, threads):
    """The records are SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX: a relationship, a size, flags, the class, and masks."""

    def describe(relationship, records, size):
        records.raw = b"".join(bytes([0, 0, 0, 0, 48, 0, 0, 0, 1, one]).ljust(48, b"\xff") for one in classes)
        size.contents.value = 48 * len(classes)
        return 1

    pretend(monkeypatch, limits, "win32")
    monkeypatch.setattr(limits.ctypes, "CDLL", lambda _: SimpleNamespace(GetLogicalProcessorInformationEx=describe))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: len(classes))
    monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(cpu_affinity=lambda: range(20)))
    assert limits.default_threads(tmp_path) == threads


def mark(monkeypatch, name, **marks):
    """Have `lstat` report these for the files of that name."""
    real = Path.lstat

    def lstat(path):
        return SimpleNamespace(st_mode=real(path).st_mode, **marks) if path.name == name else real(path)

    monkeypatch.setattr(Path, "lstat", lstat)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "Library").mkdir()
    (tmp_path / "Library" / "keys.txt").write_text("secret")
    (tmp_path / "notes.txt").write_text("plain")
    return tmp_path


@pytest.mark.parametrize("marks", [{"st_flags": stat.UF_HIDDEN}, {"st_file_attributes": stat.FILE_ATTRIBUTE_HIDDEN}])
def test_a_folder_that_is_hidden_by_a_mark_is_neither_attached_nor_read_by_a_tool(monkeypatch, home, marks):
    assert Folder(home).read_file("Library/keys.txt", 1) == "secret"
    mark(monkeypatch, "Library", **marks)
    assert listed(home) == ["notes.txt"] and Folder(home).list_files(".") == "notes.txt"
    with pytest.raises(LlmchatError, match="is hidden"):
        Folder(home).read_file("Library/keys.txt", 1)
    assert Folder(home / "Library").read_file("keys.txt", 1) == "secret"


def test_a_junction_is_not_followed(monkeypatch, home):
    mark(monkeypatch, "Library", st_reparse_tag=0xA0000003)  # IO_REPARSE_TAG_MOUNT_POINT
    assert listed(home) == ["notes.txt"]


def test_a_mac_matches_names_whatever_their_accents_and_case(monkeypatch, tmp_path):
    for name in ("résumé.txt", "Café.TXT", "Keys.PEM", "Secrets.txt"):
        (tmp_path / unicodedata.normalize("NFD", name)).touch()
    (tmp_path / ".gitignore").write_text("résumé.txt\n*.pem\nSecrets.txt\n", encoding="utf-8")
    pretend(monkeypatch, git_ignore, "darwin")
    assert listed(tmp_path) == listed(tmp_path, "CAFÉ*.txt") == [unicodedata.normalize("NFD", "Café.TXT")]


def test_text_never_makes_windows_look_for_a_host(monkeypatch):
    asked = []
    with monkeypatch.context() as patched:
        for question in ("exists", "lexists", "isdir"):
            patched.setattr(os.path, question, asked.append)
        for text in ("// a/comment", "//host.invalid/lib.js", r"\\ \frac{a}{b}", "file:////host.invalid/a"):
            assert mentions.dropped_paths(text) == []
        assert mentions.mentioned("see @//host.invalid/a", [4]) == asked == []
        mentions.mentioned(r"see @\\host.invalid\a", [4])
        assert not any(str(path).startswith("\\\\") for path in asked)
        mentions.dropped_paths(r'"\\host.invalid\my files\a.txt"')
    assert r"\\host.invalid\my files\a.txt" in asked


def test_on_a_mac_whose_drive_cannot_be_flushed_the_old_file_stays_unless_fsync_works(monkeypatch, tmp_path):
    """Network shares refuse F_FULLFSYNC, and then the plain fsync has to decide."""

    def fail(*_):
        raise OSError(errno.ENOTSUP, "Not supported")

    backup = tmp_path / "backup"
    backup.write_bytes(b"old")
    pretend(monkeypatch, files, "darwin")
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=fail))
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="Not supported"), files.replacing(backup, durable=True) as file:
            file.write(b"lost")
    assert os.listdir(tmp_path) == ["backup"] and backup.read_bytes() == b"old"
    with files.replacing(backup, durable=True) as file:
        file.write(b"new")
    assert backup.read_bytes() == b"new"


@pytest.mark.parametrize(("name", "resolved"), [("at 12:30.md", r"C:\at 12:30.md"), ("aux.c", r"\\.\aux")])
def test_nothing_is_saved_to_a_stream_or_a_device_of_windows(monkeypatch, tmp_path, name, resolved):
    pretend(monkeypatch, files, "win32")
    CodeFile.plan(str(tmp_path / "plain.c"), "text").write()
    with monkeypatch.context() as patched, pytest.raises(LlmchatError, match="Windows allows no file of that name"):
        patched.setattr(os.path, "abspath", lambda path: resolved)
        CodeFile.plan(str(tmp_path / name), "text").write()
    assert os.listdir(tmp_path) == ["plain.c"]


def test_files_and_pipes_get_the_text_as_it_is(monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    streams.prepare_streams()
    print("篇", flush=True)
    streams.say("篇")
    assert sys.stdout.buffer.getvalue() == sys.stderr.buffer.getvalue() == "篇\n".encode()


def test_windows_calls_a_closed_pipe_an_invalid_argument(monkeypatch):
    pretend(monkeypatch, streams, "win32")
    assert streams.reader_left(OSError(errno.EINVAL, "Invalid argument"))
    assert not streams.reader_left(OSError(errno.EINVAL, "Invalid argument", "what?.txt"))


def test_a_path_that_is_too_long_for_windows_is_named_as_the_cause(monkeypatch):
    pretend(monkeypatch, download, "win32")
    assert "long paths" in download._explain(FileNotFoundError(errno.ENOENT, "No such file", "x" * 260), "a/b")
    assert "Make room" in download._explain(OSError(errno.ENOSPC, "No space", "x" * 100), "a/b")


def test_a_numba_that_does_not_load_is_one_line(monkeypatch, tmp_path):
    def optimised(kernel, machine):
        raise ImportError("DLL load failed while importing _typeconv: Module not found.")

    monkeypatch.setenv("LLMCHAT_CACHE", str(tmp_path))
    monkeypatch.setattr(Kernel, "optimised", optimised)
    with pytest.raises(LlmchatError, match=r"numba does not load: DLL .* found\. Install"):
        device.compile_kernels([Kernel(work.function)], ignore)


def test_a_connection_past_the_limit_is_closed_and_the_server_goes_on(monkeypatch, scripted):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    monkeypatch.setattr("llmchat.serve.models.find_models", list)

    def is_answered():
        try:
            with socket.create_connection(address, timeout=120) as client:
                client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return client.recv(100).startswith(b"HTTP/1.1 200")
        except ConnectionError:
            return False

    with serving() as service:
        address = "127.0.0.1", service.http.base_url.port
        with socket.create_connection(address):
            assert not is_answered()
        until(is_answered)
