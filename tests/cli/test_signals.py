"""A signal that ends a command leaves no half-written file behind."""

import os
import signal

import pytest

from llmchat.core.history.store import Store
from tests.cli.shell import finish, start
from tests.history.helpers import chat

if os.name != "posix":
    pytest.skip("needs POSIX signals", allow_module_level=True)

# The command signals itself when the part file is full, and is about to be moved into place.
SIGNALLED = """
import os, resource, signal, sys, threading
from pathlib import Path
from llmchat.cli import exporting
from llmchat.core.system.files import replacing

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
number, move = int(os.environ["SIGNAL"]), os.replace
signal.signal(number, signal.SIG_IGN if "NOHUP" in os.environ else signal.SIG_DFL)

def replace(part, path):
    assert b"Secret" in Path(part).read_bytes()
    os.kill(os.getpid(), number)
    if threading.current_thread() is not threading.main_thread():
        threading.Event().wait(60)
    move(part, path)

def write():
    with replacing(Path(sys.argv[-1])) as file:
        file.write(b"Secret")

def write_in_a_thread(args):
    (thread := threading.Thread(target=write)).start()
    while thread.is_alive():
        thread.join(0.01)

os.replace = replace
if "THREAD" in os.environ:
    exporting.run = write_in_a_thread
import llmchat.__main__
"""


@pytest.fixture
def target(tmp_path):
    with Store.open() as store:
        chat(store, "Secret")
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "all.json").write_text("earlier")
    return path


def export(target, which, **variables):
    return finish(start("export", which, "--force", "-o", target, python=("-c", SIGNALLED), env=variables))


@pytest.mark.parametrize(
    ("number", "which", "variables"),
    [
        (signal.SIGTERM, "--all", {}),
        (signal.SIGHUP, "--all", {}),
        (signal.SIGQUIT, "1", {}),
        (signal.SIGTERM, "1", {"THREAD": 1}),  # as a resume file is written
    ],
)
def test_a_signal_removes_the_part_file_and_still_ends_the_process(target, number, which, variables):
    assert export(target, which, SIGNAL=int(number), **variables) == (-number, "", "")
    assert list(target.parent.iterdir()) == [target] and target.read_text() == "earlier"


def test_an_export_under_nohup_goes_on(target):
    assert export(target, "--all", SIGNAL=int(signal.SIGHUP), NOHUP=1).status == 0
    assert list(target.parent.iterdir()) == [target] and "Secret" in target.read_text()
