"""Resume files."""

import os
import random
from types import SimpleNamespace

import pytest

from llmchat.core.base.folders import data_folder
from llmchat.core.engine.resume import Snapshots
from tests.history.helpers import FakeEngine

TOKENS = list(range(1000, 1100))


def files():
    return sorted(path.name for path in data_folder().glob("resume/*"))


@pytest.fixture
def snapshots():
    snapshots = Snapshots(1)
    assert snapshots.save(1, FakeEngine(TOKENS))
    return snapshots


def test_restores_what_was_saved(snapshots):
    engine = FakeEngine([5, 6])
    assert snapshots.restore(1, engine, [*TOKENS, 7])
    assert (engine.tokens, engine.state) == (TOKENS, FakeEngine(TOKENS).state)


def test_is_keyed_by_conversation_engine_and_tokens(snapshots):
    assert not snapshots.restore(2, FakeEngine())
    assert not snapshots.restore(1, FakeEngine(fingerprint="another model"))
    assert not snapshots.restore(1, FakeEngine(), [9, *TOKENS])
    assert not snapshots.restore(1, FakeEngine([*TOKENS, 7]))
    assert snapshots.save(1, FakeEngine(TOKENS, fingerprint="another model"))
    assert snapshots.restore(1, FakeEngine(fingerprint="another model"))


def test_a_damaged_file_is_never_used(snapshots):
    path = data_folder() / "resume" / "1.kv"
    whole, rng = path.read_bytes(), random.Random(0)
    places = [*range(50), *rng.sample(range(len(whole)), 50), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at in places]
    for data in [*flipped, *(whole[:at] for at in places), whole + b"x"]:
        path.write_bytes(data)
        engine = FakeEngine([5])
        assert not snapshots.restore(1, engine)
        assert engine.tokens in ([], [5])


def test_a_failed_save_keeps_the_old_file(snapshots):
    def fill_the_disk(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    engine = FakeEngine([*TOKENS, 7])
    engine.save_state = fill_the_disk
    assert not snapshots.save(1, engine)
    assert files() == ["1.kv"] and snapshots.restore(1, FakeEngine())


def test_never_takes_the_last_of_the_disk(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=15_000))
    assert not Snapshots(1).save(1, FakeEngine(TOKENS))
    assert files() == []


def test_the_cap_drops_what_was_used_longest_ago():
    snapshots = Snapshots(35_000 / 1e9)  # three files
    for conversation in (1, 2, 3):
        snapshots.save(conversation, FakeEngine(TOKENS))
        os.utime(data_folder() / "resume" / f"{conversation}.kv", (conversation, conversation))
    snapshots.restore(1, FakeEngine())
    snapshots.save(4, FakeEngine(TOKENS))
    assert not snapshots.save(5, FakeEngine(range(400)))
    assert files() == ["1.kv", "3.kv", "4.kv"]
    assert not Snapshots(0).save(1, FakeEngine([*TOKENS, 7]))
    assert files() == []
