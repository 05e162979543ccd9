"""What only another process can show: imports, streams, signals and the environment."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.shell import answer, finish, run, saved, start

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, pipes or terminals")
MODULES = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*{name.partition(".")[0] for name in sys.modules.keys() - before}, file=sys.stderr))
import llmchat.__main__
"""


@pytest.fixture
def endless(tiny):
    """Flags for a reply of letters that goes on until it is stopped."""
    Path("letters.gbnf").write_text("root ::= [a-z] root")
    return "--generate", "Hi", "-m", tiny, "-t", 1, "-c", 10**6, "--grammar", "letters.gbnf", "--save"


def test_each_command_imports_only_what_it_needs(tiny):
    def imported(*words):
        status, _, err = finish(start(*words, python=["-c", MODULES]))
        assert status == 0 and "llmchat" in err.split()
        return {name for name in set(err.split()) - sys.stdlib_module_names if not name.startswith(("_", "cython"))}

    generate = "Hi", "-m", tiny, "-t", 1, "-n", 1
    answer(*generate, "--save")
    light = {"llmchat", "webencodings", "platformdirs", "xxhash"}
    assert imported("--help") <= light and imported("list") <= light
    assert imported("export") <= light | {"markdown_it", "mdurl", "linkify_it"}
    engine = {"numpy", "llvmlite", "psutil", "gguf", "yaml", "sentencepiece", "tiktoken", "tiktoken_ext", "regex"}
    assert imported("--generate", *generate) <= light | engine


@posix
def test_a_closed_pipe_is_a_quiet_exit_and_the_reply_so_far_is_saved(endless):
    with start(*endless) as process:
        read = process.stdout.read(5).decode()
        process.stdout.close()
        assert process.wait(600) == 0 and b"rror" not in process.stderr.read()
    assert saved()[-1][1].startswith(read)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_an_error(tiny):
    with open("/dev/full", "wb") as full:
        for words in (["--generate", "Hi", "-m", tiny, "-t", 1, "-n", 9, "--seed", 0], ["--help"]):
            result = finish(start(*words, stdout=full, env={"PYTHONUNBUFFERED": ""}))
            assert result == (1, "", "llmchat: Cannot write the output: No space left on device.\n")


@posix
def test_a_cp1252_pipe_gets_utf8_and_a_grammar_may_come_from_a_pipe(tiny):
    reading, writing = os.pipe()
    os.write(writing, 'root ::= "篇🦙"'.encode())
    os.close(writing)
    words = "--generate", "Hi", "-m", tiny, "-t", 1, "--grammar", f"/dev/fd/{reading}"
    assert finish(start(*words, env={"PYTHONIOENCODING": "cp1252"}, pass_fds=[reading])) == (0, "篇🦙", "")
    os.close(reading)


@posix
def test_a_terminal_shows_progress_and_speed_and_what_it_can_of_the_reply(tiny):
    ours, theirs = os.openpty()
    words = "--generate", "a " * 600, "-m", tiny, "-t", 1, "--json-schema", '{"const": "é篇"}', "--seed", 7
    process = start(*words, env={"PYTHONIOENCODING": "cp1252"}, stdout=theirs, stderr=theirs)
    shown = b""
    while not shown.endswith(b"seed 7]\r\n"):
        assert b"llmchat:" not in shown and b"Traceback" not in shown
        shown += os.read(ours, 4096)
    assert process.wait(600) == 0
    assert b"Reading the prompt [#" in shown and b' \r"\xe9?"\r\n[prompt 1,2' in shown
    os.close(ours)
    os.close(theirs)


@posix
def test_ctrl_c_keeps_the_partial_reply_and_the_next_message_works(endless):
    process = start(*endless, bufsize=0, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    first = process.stdout.read(1).decode()
    process.send_signal(signal.SIGINT)
    status, out, err = finish(process)
    assert status == 130 and "Traceback" not in err and saved()[-1] == ("assistant", first + out)
    Path("letters.gbnf").write_text('root ::= "ok"')
    assert answer("More", "--resume")["text"] == "ok"


def test_four_instances_start_on_an_empty_data_folder(tiny):
    processes = [start("--generate", f"Q{n}", "-m", tiny, "-t", 1, "-n", 2, "--save") for n in range(4)]
    assert [finish(process)[::2] for process in processes] == [(0, "")] * 4
    assert sorted(saved(row["id"])[0][1] for row in json.loads(run("list", "--json").out)) == ["Q0", "Q1", "Q2", "Q3"]


def test_a_generic_cpu_without_a_cache_folder_compiles_and_gives_the_same_reply(tiny):
    Path("file").touch()
    words = "Hi", "-m", tiny, "-t", 1, "-n", 4, "--temp", 0
    env = {"NUMBA_CPU_NAME": "generic", "LLMCHAT_CACHE": Path("file", "cache").absolute()}
    status, out, err = finish(start("--generate", *words, "--json", env=env))
    assert (status, err) == (0, "") and json.loads(out)["ids"] == answer(*words)["ids"]


def test_importing_the_package_imports_nothing_else():
    script = "import sys, llmchat; print([name for name in sys.modules if name.startswith(('llmchat.', 'numpy'))])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_app_starts_without_the_search_or_a_reader_of_models():
    script = "import sys, llmchat.cli.main, llmchat.cli.chat, llmchat.tui.app; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    late = ("numpy", "llmchat.core.weights.gguf_file", "llmchat.core.documents.search")
    assert "llmchat.core.chat.turn" in imported and not [name for name in imported if name.startswith(late)]


def test_garbage_is_collected_after_the_start_and_then_as_usual():
    script = """
import gc
from llmchat.cli import collector
collector.postpone()
kept = []
for _ in range(2):
    before, made = sum(stats["collections"] for stats in gc.get_stats()), len(kept)
    while sum(stats["collections"] for stats in gc.get_stats()) == before:
        kept += ([] for _ in range(1000))
    print(len(kept) - made)
"""
    first, second = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert first > 150_000 and 45_000 < second < 55_000


def test_the_lowest_64_bit_number_in_a_schema_does_not_crash():
    low = -(2**63)
    ways = [{"enum": [low, 2]}, {"const": [{"n": low}]}, {"type": "integer", "minimum": low + 1}]
    Path("s.json").write_text(json.dumps({"anyOf": ways}))
    Path("text").write_text(str(low))
    assert finish(start("grammar", "s.json", "text")) == (0, "text follows s.json.\n", "")
