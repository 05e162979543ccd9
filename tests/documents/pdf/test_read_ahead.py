"""Workers change how soon a long PDF is read, and nothing else."""

import pickle
import random
import subprocess
import sys
import time

import pytest

from llmchat.core.documents.pdf import read as reading
from llmchat.core.documents.pdf import read_ahead
from tests.documents.pdf.making import STATEMENT, drawn, read
from tests.documents.pdf.test_tables import table
from tests.documents.samples import pdf


@pytest.fixture
def read_with_workers(monkeypatch):
    """Gives the workers time to finish. Returns the result, and how many pages they did not spare the reader."""
    start, read_page, own = read_ahead.ReadAhead.__init__, reading.read_page, []

    def start_and_wait(ahead, *arguments):
        start(ahead, *arguments)
        while any(worker.close.alive for worker in ahead._workers):
            time.sleep(0.01)

    def with_workers(data):
        monkeypatch.setattr(read_ahead, "_worker_count", lambda size, pages: 2)
        monkeypatch.setattr(read_ahead, "_BATCH", 4)
        monkeypatch.setattr(read_ahead.ReadAhead, "__init__", start_and_wait)
        monkeypatch.setattr(reading, "read_page", lambda *arguments: own.append(1) or read_page(*arguments))
        return read(data), len(own)

    return with_workers


@pytest.mark.parametrize("seed", range(3))
def test_tables_go_on_across_the_pages_of_different_workers(read_with_workers, seed):
    other = [["When", "Who", "Out", "In", "Left"], *STATEMENT[1:]]
    kinds = [table(STATEMENT), table(other), table(STATEMENT[2:]), lambda canvas: canvas.drawString(50, 700, "Text")]
    data = drawn(*random.Random(seed).choices(kinds, [1, 1, 4, 1], k=40))
    alone = read(data)
    together, read_again = read_with_workers(data)
    assert together == alone and read_again < 40


def test_the_pages_of_a_worker_that_fails_are_read_all_the_same(read_with_workers, monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_MEMORY", -1)
    texts = [f"Sheet {number}" for number in range(12)]
    assert read_with_workers(pdf(texts)) == ((texts, []), 12)


def test_a_worker_in_an_endless_page_ends_with_the_converter():
    script = """
import time
from llmchat.core.documents.pdf import read_ahead
read_ahead.pypdfium2.PdfDocument = lambda data: print(flush=True) or time.sleep(600)
read_ahead._work()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdin.write(pickle.dumps((b"", [], False)))
            worker.stdin.flush()
            assert worker.stdout.readline()
            worker.stdin.close()
            assert worker.wait(60) == 0
        finally:
            worker.kill()
