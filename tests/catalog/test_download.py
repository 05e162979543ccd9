"""Downloads from a mock Hub: what is fetched, what resumes, and what is said when it fails."""

import json
import os
import select
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import close_session, constants, hf_hub_download, scan_cache_dir

from llmchat.core.catalog import transfer
from llmchat.core.catalog.resolve import find_here, locate
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.weights.quant_cache import copies_folder
from tests.catalog.hub import TOKEN
from tests.catalog.kills import kill_repeatedly
from tests.tiny_models import MODELS, TINY, Type, Vocabulary, write_folder, write_gguf
from tests.weights.doors import files_limited_to, logits, refusal, run

NAME = "maker/tiny"


@pytest.fixture
def folder(hub, tmp_path):
    files = hub.add(NAME, write_folder(tmp_path / "source", shards=2))
    files |= dict.fromkeys(("README.md", "consolidated.safetensors", "original/params.json"), b"not wanted")
    files["model-00001-of-00009.safetensors"] = b"left over from an earlier upload"
    return tmp_path / "source"


@pytest.fixture
def gguf(hub, tmp_path):
    data = write_gguf(tmp_path / "source" / "tiny-Q4_K_M.gguf").read_bytes()
    hub.add(NAME, tmp_path / "source")
    return data


def test_safetensors_come_with_size_and_progress_and_nothing_else(hub, folder):
    events = []
    path = locate(NAME, events.append)
    assert {f.name: f.read_bytes() for f in path.iterdir()} == {f.name: f.read_bytes() for f in folder.iterdir()}
    at = next(index for index, event in enumerate(events) if isinstance(event, Notice))
    done, total = [event.done for event in events[at + 1 :]], events[-1].total
    assert events[at].text == f"Downloading {NAME} ({total / 1000:.0f} kB)."
    assert done == sorted(done) and (done[0], done[-1]) == (0, total) and total == hub.sent
    assert all(f"/{NAME}" in path for _, _, path, _ in hub.requests)  # no telemetry


def test_a_cached_model_starts_with_no_network_call(hub, folder):
    first = logits(NAME)
    hub.requests.clear()
    for name in (NAME, NAME.upper(), f"https://huggingface.co/{NAME}"):
        assert np.array_equal(logits(name), first)
    assert run("--generate", "Hi", "-m", NAME, "-n", 2, "-t", 1)[0] == run("models")[0] == 0
    assert hub.requests == []


def test_the_cache_is_shared_with_huggingface_hub_both_ways(hub, gguf):
    hub.repositories["maker/theirs"] = {"theirs-Q8_0.gguf": gguf}
    theirs = hf_hub_download("maker/theirs", "theirs-Q8_0.gguf")
    ours = locate(NAME)
    hub.requests.clear()
    assert str(locate("maker/theirs:q8_0")) == theirs
    assert hf_hub_download(NAME, ours.name, local_files_only=True) == str(ours)
    scan = scan_cache_dir(constants.HF_HUB_CACHE)
    assert (scan.size_on_disk, scan.warnings, hub.requests) == (2 * len(gguf), [], [])


def test_pull_picks_the_quant_with_all_its_parts(hub, tmp_path):
    write_gguf(tmp_path / "source" / "Q8_0" / "tiny-Q8_0.gguf", kind=Type.Q8_0, split=8)
    write_gguf(tmp_path / "source" / "tiny-Q4_0.gguf", kind=Type.Q4_0)
    hub.add(NAME, tmp_path / "source")["mmproj-Q8_0.gguf"] = b"an image encoder"
    status, out, err = run("models", "pull", f"{NAME}:q8_0")
    path = find_here(f"{NAME}:Q8_0")
    assert (status, out) == (0, f"{path}\n") and err.startswith(f"Downloading {NAME}:q8_0 (")
    assert [len(list(path.parents[level].iterdir())) for level in (0, 1)] == [3, 1]
    assert np.array_equal(logits(f"{NAME}:Q8_0"), logits(tmp_path / "source" / "Q8_0" / path.name))
    assert refusal(f"{NAME}:Q6_K") == f"{NAME} has no Q6_K. Add one of these after a colon: Q4_0, Q8_0."


@pytest.mark.parametrize(
    ("key", "kind", "wanted"),
    [
        ("clip.projector_type", "qwen3vl_merger", ["mmproj-tiny-Q8_0.gguf"]),
        ("clip.vision.projector_type", "gemma4v", ["mmproj-tiny-Q8_0.gguf"]),
        ("clip.projector_type", "pixtral", []),
    ],
)
def test_an_encoder_of_pictures_comes_along_only_if_it_can_run(hub, gguf, tmp_path, key, kind, wanted):
    encoder = write_gguf(tmp_path / "e.gguf", vocabulary=Vocabulary({}, {}), metadata={key: kind})
    hub.repositories[NAME] |= dict.fromkeys(("mmproj-tiny-f16.gguf", "mmproj-tiny-Q8_0.gguf"), encoder.read_bytes())
    assert [path.name for path in locate(NAME).parent.glob("mmproj*")] == wanted


def test_an_encoder_of_pictures_is_added_to_a_model_that_came_without(hub, tmp_path):
    write_gguf(tmp_path / "source" / "tiny-Q4_K_M.gguf", MODELS["gemma3"])
    files, path = hub.add(NAME, tmp_path / "source"), locate(NAME)
    encoder = write_gguf(tmp_path / "e.gguf", vocabulary=Vocabulary({}, {}), metadata={"clip.projector_type": "gemma3"})
    files["mmproj-F16.gguf"], hub.sent = encoder.read_bytes(), 0
    (current := path.parents[2] / "refs" / "main").write_text("a later commit")
    assert run("models", "pull", NAME)[:2] == (0, f"{path}\n")
    assert path.with_name("mmproj-F16.gguf").read_bytes() == encoder.read_bytes() and hub.sent < path.stat().st_size
    hub.requests.clear()
    assert run("models", "pull", NAME)[0] == 0 and not hub.requests and current.read_text() == "a later commit"


def test_an_encoder_of_pictures_is_removed_with_the_last_quant(hub, gguf, tmp_path):
    kind = {"clip.projector_type": "idefics3"}
    encoder = write_gguf(tmp_path / "e.gguf", vocabulary=Vocabulary({}, {}), metadata=kind).read_bytes()
    hub.repositories[NAME] |= {"mmproj-tiny-Q8_0.gguf": encoder, "tiny-Q8_0.gguf": gguf}
    snapshot = locate(f"{NAME}:Q4_K_M").parent
    locate(f"{NAME}:Q8_0")
    assert run("models", "remove", f"{NAME}:Q8_0")[0] == 0
    assert sorted(path.name for path in snapshot.iterdir()) == ["mmproj-tiny-Q8_0.gguf", "tiny-Q4_K_M.gguf"]
    (converted := copies_folder(snapshot / "mmproj-tiny-Q8_0.gguf")).mkdir(parents=True)
    assert run("models", "remove", f"{NAME}:Q4_K_M")[0] == 0
    assert not snapshot.exists() and not converted.exists()


def test_a_dropped_connection_is_taken_up_again(hub, gguf):
    hub.tamper = lambda body: body[:60_000]
    assert locate(NAME).read_bytes() == gguf
    assert hub.sent == len(gguf)


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_is_never_used_and_resumes(hub, gguf, ranges):
    hub.tamper = lambda body: body[:200_000] if len(body) == len(gguf) else b""
    assert "try again; it resumes" in refusal(NAME)
    assert find_here(NAME) is None and NAME not in run("models")[1]
    hub.tamper, hub.sent, hub.ranges = bytes, 0, ranges
    assert locate(NAME).read_bytes() == gguf
    assert not ranges or hub.sent == len(gguf) - 200_000


@pytest.fixture
def slept(monkeypatch):
    """The seconds of each sleep between tries, none of which really passes."""
    slept = []
    monkeypatch.setattr(transfer, "WAITS", (1, 2, 4))
    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept)))
    return slept


@pytest.mark.parametrize("where", ["outages", "listing_outages"])
@pytest.mark.parametrize("limit", [{"Retry-After": 20}, {"RateLimit": '"api";r=0;t=19'}])
def test_an_outage_and_a_rate_limit_are_waited_out(hub, gguf, slept, where, limit):
    setattr(hub, where, [(503, {"RateLimit": '"api";r=400;t=250'}), (429, limit), (502, {})])
    assert locate(NAME).read_bytes() == gguf
    assert sum(slept) == pytest.approx(1 + 20 + 4, abs=0.2)


def test_the_wait_for_the_list_of_files_can_be_stopped(hub, gguf, slept):
    def interrupt(event):
        raise KeyboardInterrupt

    hub.listing_outages = [(429, {"Retry-After": 200})]
    with pytest.raises(KeyboardInterrupt):
        locate(NAME, interrupt)
    assert len(hub.requests) == 1 and not slept


def test_a_refusal_that_lasts_is_reported(hub, gguf):
    hub.outages = [(429, {})] * 100
    assert "status 429. Try again later" in refusal(NAME)


@pytest.mark.parametrize(
    ("words", "changes"),
    [
        ("a Hadamard rotation", {"metadata": {"prism.hadamard.version": 1}}),
        ("the pre-tokenizer 'bloom'", {"metadata": {"tokenizer.ggml.pre": "bloom"}}),
        ("tensor type I8", {"tensors": {"blk.1.ffn_up.weight": (np.zeros((8, 32), np.int8), Type.I8)}, "split": 8}),
    ],
)
def test_what_a_header_rules_out_is_refused_before_the_weights_come(hub, tmp_path, words, changes):
    write_gguf(tmp_path / "source" / "tiny.gguf", **changes)
    hub.add(NAME, tmp_path / "source")
    assert f"{NAME} needs {words}" in refusal(NAME) and hub.sent == 0


def test_a_tokenizer_that_cannot_run_is_refused_early_unless_another_is_named(hub, folder):
    hub.repositories[NAME]["tokenizer.json"] = b'{"model": {"type": "Unknown"}}'
    assert "needs the tokenizer model 'Unknown'" in refusal(NAME) and hub.sent == 0
    assert np.array_equal(logits(NAME, tokenizer=str(folder)), logits(folder))


def test_a_suggested_model_brings_its_makers_sampling_for_any_quant(hub, tmp_path):
    write_gguf(tmp_path / "source" / "Qwen-Q8_0.gguf", metadata={"general.sampling.temp": 0.6})
    hub.add("unsloth/Qwen3.5-0.8B-GGUF", tmp_path / "source")
    locate("unsloth/Qwen3.5-0.8B-GGUF:Q8_0")
    out = run("models", "info", "unsloth/Qwen3.5-0.8B-GGUF:Q8_0")[1]
    assert all(words in out for words in ("--temp 0.6", "--top-k 20", "--presence-penalty 1.5"))


def test_ctrl_c_keeps_what_has_arrived(hub, gguf):
    def interrupt(event):
        if isinstance(event, Progress) and event.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        locate(NAME, interrupt)
    events = []
    assert locate(NAME, events.append).read_bytes() == gguf
    assert events[1].done >= 2**18


@pytest.mark.parametrize("tamper", [lambda body: body[:-1] + b"?", lambda body: body + bytes(10**6)])
def test_a_file_that_arrives_changed_is_discarded(hub, gguf, tamper):
    hub.tamper = tamper
    assert "arrived damaged" in refusal(NAME)
    hub.tamper = bytes
    assert locate(NAME).read_bytes() == gguf


def test_a_gated_repository_is_explained_and_the_token_stays_with_the_hub(hub, gguf, home, monkeypatch):
    hub.gated.add(NAME)
    assert f"is gated. Accept its terms at {hub.url}/{NAME}, then run `hf auth login` or set HF_TOKEN" in refusal(NAME)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert locate(NAME).read_bytes() == gguf
    assert {headers["Authorization"] for host, *_, headers in hub.requests if host == "storage"} == {None}
    assert not any(TOKEN.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (None, "no such repository"),
        ((429, b""), "status 429. Try again later"),
        ((503, b""), "status 503. Try again later"),
        ((403, b""), "status 403. Check the name and your access"),
        ((200, b"<html>Sign in to the hotel's network</html>"), "the answer is not the Hub's"),
        ((200, b"[]"), "the answer is not the Hub's"),
        ((200, b'{"id": "a/b", "sha": "../..", "siblings": []}'), "the answer is not the Hub's"),
    ],
)
def test_each_failure_has_its_cause_and_fix(hub, home, answer, words):
    hub.answer = answer
    assert words in refusal("maker/mistyped")
    assert not (home / "hub").exists()


class Socks(socketserver.StreamRequestHandler):
    """Version 5 without a password, and only to the mock's own ports."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        port = int.from_bytes(self.rfile.read(10)[8:], "big")
        assert port in self.server.allowed
        self.server.reached.add(port)
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            while data := (ready := select.select([far, self.request], [], [])[0][0]).recv(2**16):
                (self.request if ready is far else far).sendall(data)


@pytest.fixture
def set_proxy(monkeypatch):
    def set_proxy(address):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("ALL_PROXY", address)
        close_session()

    yield set_proxy
    close_session()


def test_through_a_socks_proxy(hub, gguf, set_proxy):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads, proxy.reached = True, set()
        proxy.allowed = {int(url.rpartition(":")[2]) for url in (hub.url, hub.storage)}
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        set_proxy(f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert locate(NAME).read_bytes() == gguf and proxy.reached == proxy.allowed
        proxy.shutdown()


def test_a_proxy_of_an_unknown_kind_or_that_is_no_proxy(hub, gguf, set_proxy):
    set_proxy(hub.url.replace("http", "socks4"))
    assert "Give an http://, https:// or socks5:// address" in refusal(NAME)
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as connection:
                connection.recv(100)
                connection.sendall(b"HTTP/1.1 400 Bad Request")

        threading.Thread(target=answer, daemon=True).start()
        set_proxy(f"socks5://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(LlmchatError, match="Check the connection"):
            locate(NAME)


def test_offline(hub, gguf, slept, monkeypatch):
    hub.close()
    assert "Check the connection" in refusal(NAME) and not slept
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(NAME)


@pytest.mark.parametrize("name", ["models/mine.gguf", "./a/b", "a/b/c", "here/absent", "llama", "a/" + "b" * 300])
def test_a_mistyped_path_does_not_go_to_the_network(hub, home, name):
    (home / "here").mkdir()
    assert "There is no model" in refusal(name)
    assert hub.requests == []


def test_a_model_that_cannot_run_is_refused_before_its_weights_come(hub, folder, tmp_path):
    hub.repositories[NAME]["config.json"] = json.dumps(TINY | {"model_type": "jamba"}).encode()
    path = write_gguf(tmp_path / "moe.gguf", metadata={"general.architecture": "deepseek2"})
    hub.repositories["maker/moe"] = {path.name: path.read_bytes()}
    assert refusal(NAME).startswith(f"{NAME} has the architecture 'jamba'")
    assert refusal("maker/moe").startswith("maker/moe has the architecture 'deepseek2'")
    hub.repositories["maker/rotated"] = hub.repositories[NAME] | {"config.json": json.dumps(TINY).encode()}
    hub.repositories["maker/rotated"]["hadamard_packing.json"] = b"{}"
    assert refusal("maker/rotated").startswith("maker/rotated needs a Hadamard rotation")
    assert hub.sent == 0


@pytest.mark.parametrize(
    ("files", "name", "words"),
    [
        (["pytorch_model.bin", "config.json"], NAME, "holds no GGUF or safetensors model"),
        (["model.safetensors", "config.json"], f"{NAME}:Q4_K_M", "has no GGUF files"),
        (["a-Q2_K.gguf", "a-Q6_K.gguf"], NAME, "holds several models. Add one of these after a colon: Q2_K, Q6_K."),
        (["a-Q2_K.gguf", "b-Q2_K.gguf"], f"{NAME}:Q2_K", "holds several models. Add one of these after a colon: a-"),
        (["a-00001-of-00002.gguf"], NAME, "lacks its file a-00002-of-00002.gguf"),
        (["../../../out.gguf"], NAME, "outside its own folder"),
        (["C:\\out.gguf"], NAME, "outside its own folder"),
    ],
)
def test_a_repository_without_the_model(hub, files, name, words):
    hub.repositories[NAME] = dict.fromkeys(files, b"x")
    assert words in refusal(name)


def test_a_full_disk(hub, gguf, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        assert "has 1.0 kB free. Make room, or set HF_HOME" in refusal(NAME)
    with files_limited_to(100_000), pytest.raises(LlmchatError, match=r"Cannot store .* it resumes"):
        locate(NAME)
    assert find_here(NAME) is None
    assert locate(NAME).read_bytes() == gguf


def test_two_instances_share_one_download(hub, gguf):
    both = threading.Barrier(2)

    def meet(event):
        if isinstance(event, Notice):
            both.wait(120)

    with ThreadPoolExecutor(2) as pool:
        assert [path.read_bytes() for path in pool.map(locate, [NAME] * 2, [meet] * 2)] == [gguf] * 2
    assert hub.sent == len(gguf)


def test_a_download_damaged_later_can_be_replaced(hub, folder):
    (locate(NAME) / "model.safetensors.index.json").write_text("{")
    assert f"llmchat models remove {NAME}" in run("models", "pull", NAME)[2]
    assert run("models", "remove", NAME)[0] == run("models", "pull", NAME)[0] == 0


def test_kills_leave_nothing_half_written_that_is_used(hub, tmp_path):
    kill_repeatedly(hub, tmp_path, kills=4, seed=1)
