"""`serve --prompt-cache`, across restarts of a server with the real engine."""

import os
import random

import pytest

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.system.folders import data_folder
from tests.serve.conftest import serving
from tests.tiny_models import TINY, write_gguf
from tests.weights.families import QWEN35


def text(seed, length):
    return "".join(random.Random(seed).choices("0123456789", k=length))


def files():
    return list(data_folder().glob("prompt-cache/*"))


@pytest.fixture
def run(tmp_path):
    """A function that starts a server, sends it requests, and returns each reply with its number of cached tokens."""

    def run(*bodies, gb=1, layers=1, config=TINY):
        path = tmp_path / f"{layers}.gguf"
        if not path.exists():
            write_gguf(path, config | {"max_position_embeddings": 8192, "num_hidden_layers": layers})
        options = ModelOptions(model=str(path), threads=1, draft_model="none")
        with serving(options, ReplyOptions(max_tokens=8, seed=1), prompt_cache_gb=gb) as service:
            answers = [service.http.post("/v1/messages", json=body).json() for body in bodies]
        return [(answer["content"], answer["usage"]["cache_read_input_tokens"]) for answer in answers]

    return run


def asking(question, system=text(0, 1500), session=0):  # noqa: B008
    """As Claude Code asks, with a first block that changes each time."""
    blocks = [f"x-anthropic-billing-header: cc_version=2.{session}; cch={session};", system]
    return {"system": [{"text": block} for block in blocks], "messages": [{"role": "user", "content": question}]}


def test_a_system_prompt_outlasts_a_restart_and_the_reply_is_the_same(run):
    [(plain, _)] = run(asking("Two"), gb=0)
    assert not data_folder().exists()
    assert run(asking("One"))[0][1] == 0
    [(reply, cached)] = run(asking("Two", session=1))
    assert reply == plain and cached > 1500 and len(files()) == 1


def test_a_change_within_the_prompt_keeps_what_comes_before_it(run):
    run(asking("One", text(0, 1000) + "Monday" + text(1, 500)))
    assert 1000 < run(asking("One", text(0, 1000) + "Friday" + text(1, 500)))[0][1] < 1020


def test_each_client_and_model_has_its_file_and_a_longer_one_replaces_its_start(run):
    run(asking("Short", "Rules"))
    assert not files()
    run(asking("One"), asking("One", text(1, 1500)), asking("One" + text(2, 1500)))
    assert len(files()) == 2
    assert run(asking("One"), layers=2)[0][1] == 0
    assert [cached // 1500 for _, cached in run(asking("One" + text(2, 1500)), asking("One", text(1, 1500)))] == [2, 1]


def test_a_damaged_file_is_not_used(run):
    [(reply, _)] = run(asking("One"))
    data = bytearray(files()[0].read_bytes())
    data[-100] ^= 1
    files()[0].write_bytes(data)
    assert run(asking("One")) == [(reply, 0)]


def test_a_recurrent_model_goes_on_from_a_checkpoint_of_the_file(run):
    options = {"config": QWEN35, "layers": QWEN35["num_hidden_layers"]}
    [(plain, _)] = run(asking("Two" * 50), gb=0, **options)
    run(asking("One" * 50), **options)
    [(reply, cached)] = run(asking("Two" * 50), **options)
    assert reply == plain and cached > 500


def test_the_files_keep_within_their_room_and_the_oldest_gives_way(run):
    run(asking("One"))
    room = files()[0].stat().st_size * 2.5
    run(asking("One", text(1, 1500)), asking("One", text(2, 1500)), gb=room / 1e9)
    assert len(files()) == 2
    assert [cached > 1500 for _, cached in run(asking("One", text(1, 1500)), asking("One"))] == [True, False]


@pytest.mark.skipif(os.name != "posix", reason="on Windows, files inherit the permissions of their folder")
def test_only_their_owner_can_read_the_files(run):
    run(asking("One"))
    assert [path.stat().st_mode & 0o777 for path in (*files(), files()[0].parent)] == [0o600, 0o700]
