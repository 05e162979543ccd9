"""The processes of kills.py. They fork from one that has done the slow imports, so that 200 take minutes."""

import io
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress

import numpy as np

from llmchat.core.system.folders import data_folder

PATIENCE = 600  # seconds

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [f"llmchat.core.{name}" for name in ("engine.engine", "catalog.download", "weights.load", "history.importer")]
    + ["llmchat.cli.generate", "llmchat.tui.app", "tests.long.victims", "tests.tiny_models"]
)


class Victim:
    """One run of the command. `pace` is a pause after each thing that it prints, and `data` another data folder."""

    killed = 0  # so far

    def __init__(self, *arguments, pace=0, terminal=False, data=None):
        self.screen, self._keys, self._tty = b"", None, None
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        if terminal:
            self._keys, self._tty = os.openpty()
            threading.Thread(target=self._watch, daemon=True).start()
        tty = terminal and os.ttyname(self._tty)
        given = list(map(str, arguments)), self._log.name, pace, tty, str(data or data_folder())
        self._process = _processes.Process(target=_run, args=given)
        self._process.daemon = True
        self._process.start()

    def _watch(self):
        with suppress(OSError), open(self._keys, "rb", buffering=0) as terminal:
            while data := terminal.read(65536):
                self.screen += data

    def type(self, text):
        os.write(self._keys, text.encode())

    def printed(self):
        """(time, text) for each write to stdout."""
        self._log.seek(0)
        return [json.loads(line) for line in self._log.read().split("\n")[:-1]]

    def wait_for(self, condition):
        """Or for the process to end."""
        deadline = time.monotonic() + PATIENCE
        while not condition() and self._process.is_alive():
            assert time.monotonic() < deadline, self.screen[-2000:]
            time.sleep(0.001)

    def kill(self, delay):
        """Returns the moment."""
        time.sleep(delay)
        moment = time.monotonic()
        self._process.kill()
        self._process.join()
        assert self._process.exitcode in (0, -signal.SIGKILL), self.screen[-2000:]
        Victim.killed += self._process.exitcode != 0
        if self._tty:
            os.close(self._tty)
        return moment

    def finish(self):
        self._process.join(PATIENCE)
        assert self._process.exitcode == 0
        return "".join(text for _, text in self.printed())


class _Output(io.TextIOBase):
    def __init__(self, path, pace):
        self._file, self._pace = os.open(path, os.O_WRONLY), pace

    def write(self, text):
        os.write(self._file, json.dumps([time.monotonic(), text]).encode() + b"\n")
        time.sleep(self._pace)
        return len(text)


def _run(arguments, log, pace, tty, data):
    from llmchat.cli.main import main
    from llmchat.core.history import importer

    os.environ["LLMCHAT_DATA"] = data
    importer.BATCH_SECONDS = 0  # so that a small archive takes as many transactions as a large one
    if tty:
        os.login_tty(os.open(tty, os.O_RDWR))
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            stream = os.fdopen(number, "w" if number else "r", encoding="utf-8", closefd=False)
            vars(sys).update({name: stream, f"__{name}__": stream})
    else:
        sys.stdout, sys.stderr = _Output(log, pace), io.StringIO()
    if status := main(arguments):
        print(sys.stderr.getvalue(), file=sys.__stderr__)
    sys.exit(status)


def check_resume_file(model, conversation):
    """The conversation has one, old or new, and it gives the logits of a fresh reading, to the bit."""
    process = _processes.Process(target=_compare_logits, args=(model, conversation))
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0


def _compare_logits(path, conversation):
    from llmchat.core.backends.open import open_model
    from llmchat.core.config.options import ModelOptions
    from llmchat.core.engine import resume
    from llmchat.core.engine.sequences import Span
    from tests.engine.networks import read

    model = open_model(ModelOptions(model=str(path), threads=1))
    engine = model.engine
    with open(data_folder() / "resume" / f"{conversation}.kv", "rb") as file:
        tokens = [*resume._read_head(file, engine), ord("a")]
    assert resume.Snapshots(1).restore(conversation, engine, tokens)
    with closing(engine.sequence()) as sequence:
        assert sequence.rewind(tokens) == len(tokens) - 1 > 0
        (resumed,) = engine.run([Span(sequence, tokens[-1:])])
    assert np.array_equal(resumed, read(engine, tokens))
    model.close()
