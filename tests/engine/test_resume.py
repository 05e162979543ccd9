"""Resume files."""

import os
import random
from types import SimpleNamespace

import pytest

from llmchat.core.engine.resume import Snapshots
from llmchat.core.system.folders import data_folder
from tests.history.helpers import FakeEngine, save

TOKENS = list(range(1000, 1100))


def files():
    return sorted(path.name for path in data_folder().glob("resume/*"))


@pytest.fixture
def snapshots():
    snapshots = Snapshots(1)
    assert save(snapshots, 1, TOKENS)
    return snapshots


def test_restores_what_was_saved(snapshots):
    engine = FakeEngine([5, 6])
    assert snapshots.restore(1, engine, [*TOKENS, 7])
    assert (engine.cached(TOKENS), engine.loaded) == (len(TOKENS), FakeEngine.state(TOKENS))


def test_is_keyed_by_conversation_engine_and_tokens(snapshots):
    assert not snapshots.restore(2, FakeEngine(), TOKENS)
    assert not snapshots.restore(1, FakeEngine(fingerprint="another model"), TOKENS)
    assert not snapshots.restore(1, FakeEngine(), [9, *TOKENS])
    assert not snapshots.restore(1, FakeEngine([*TOKENS, 7]), TOKENS)
    assert save(snapshots, 1, TOKENS, fingerprint="another model")
    assert snapshots.restore(1, FakeEngine(fingerprint="another model"), TOKENS)


def test_only_what_the_conversation_shares_with_the_cache_is_saved():
    assert Snapshots(1).save(1, FakeEngine([*TOKENS, 7, 8]), [*TOKENS, 9])
    assert Snapshots(1).restore(1, engine := FakeEngine(), [*TOKENS, 7, 8])
    assert engine.cached([*TOKENS, 7, 8]) == len(TOKENS)


def test_a_file_that_the_memory_cannot_hold_now_is_kept(snapshots, monkeypatch):
    monkeypatch.setattr("llmchat.core.system.memory.free", lambda: 0)
    assert not snapshots.restore(1, FakeEngine(), TOKENS)
    assert files() == ["1.kv"]


def test_a_damaged_file_is_never_used(snapshots):
    path = data_folder() / "resume" / "1.kv"
    whole, rng = path.read_bytes(), random.Random(0)
    places = [*range(50), *rng.sample(range(len(whole)), 50), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at in places]
    for data in [*flipped, *(whole[:at] for at in places), whole + b"x"]:
        path.write_bytes(data)
        engine = FakeEngine([5])
        assert not snapshots.restore(1, engine, TOKENS)
        assert engine.cached(TOKENS) == 0 and engine.cached([5]) == 1


def test_a_failed_save_keeps_the_old_file(snapshots):
    def fill_the_disk(sequence, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    engine = FakeEngine([*TOKENS, 7])
    engine.save_state = fill_the_disk
    assert not snapshots.save(1, engine, [*TOKENS, 7])
    assert files() == ["1.kv"] and snapshots.restore(1, FakeEngine(), TOKENS)


def test_never_takes_the_last_of_the_disk(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=15_000))
    assert not save(Snapshots(1), 1, TOKENS)
    assert files() == []


def test_the_cap_drops_what_was_used_longest_ago():
    snapshots = Snapshots(35_000 / 1e9)  # three files
    for conversation in (1, 2, 3):
        save(snapshots, conversation, TOKENS)
        os.utime(data_folder() / "resume" / f"{conversation}.kv", (conversation, conversation))
    snapshots.restore(1, FakeEngine(), TOKENS)
    save(snapshots, 4, TOKENS)
    assert not save(snapshots, 5, range(400))
    assert files() == ["1.kv", "3.kv", "4.kv"]
    assert not save(Snapshots(0), 1, [*TOKENS, 7])
    assert files() == []
