"""Names of models, the folders that are searched, and `llmchat models list`, `info` and `remove`."""

import gc
import hashlib
import json
import os
import re
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from huggingface_hub import hf_hub_download

import llmchat
from llmchat.core.catalog import listing, stores
from llmchat.core.catalog.listing import OVERHEAD, found_models, suggested_models
from llmchat.core.catalog.names import (
    DEFAULT_MODEL,
    Repository,
    parse_repository,
    pick_gguf,
    shown_name,
    suggestions,
)
from llmchat.core.catalog.ollama import Modelfile, modelfile
from llmchat.core.catalog.resolve import find_here, locate
from llmchat.core.system.folders import config_folder
from tests.tiny_models import MODELS, TINY, Type, write_folder, write_gguf
from tests.weights.doors import logits, refusal, run

MATRICES = 288 * 128 + 2 * (2 * 128 * 128 + 2 * 64 * 128 + 3 * 192 * 128)  # weights in TINY
WIDE = TINY | {"hidden_size": 256, "intermediate_size": 256}  # for a tensor type with long blocks and no kernel


def ollama(store, name, *kinds):
    """As ollama lays out REGISTRY/OWNER/MODEL/TAG."""
    digest = f"sha256:{len(name):064x}"
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": "sha256:0"} for kind in kinds]
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(
        json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": digest}, *layers]})
    )
    return write_gguf(store / "blobs" / digest.replace(":", "-"), kind=Type.Q4_0)


def settings_folder(home):
    config_folder().mkdir(exist_ok=True)
    (config_folder() / "settings.toml").write_text('model_folders = ["~/mes modèles"]', encoding="utf-8")
    return home / "mes modèles"


def files_below(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/b.c-GGUF:Q4_K_M", Repository("a/b.c-GGUF", "Q4_K_M")),
        ("hf.co/a/b:iq4_xs", Repository("a/b", "iq4_xs")),
        ("https://huggingface.co/a/b/tree/main", Repository("a/b")),
        ("https://huggingface.co/a/b/resolve/main/x/y.gguf?download=true", Repository("a/b", "x/y.gguf")),
        ("SmolLM2-1.7B", Repository(DEFAULT_MODEL)),
        *[(name, None) for name in ("llama3.2:3b", "../b", "/a/b", "C:/b", "https://example.org/a/b", "")],
    ],
)
def test_names_of_repositories(name, expected):
    assert parse_repository(name) == expected


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        (None, "m.Q4_K_M.gguf"),
        ("Q4_0", "m-Q4_0.gguf"),
        ("q4_0_4_4", "m-Q4_0_4_4.gguf"),
        ("IQ4_XS", "m-IQ4_XS.gguf"),
        ("Q4_XS", None),
        ("Q4_K", None),
        ("UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("q4_k_xl", "m-UD-Q4_K_XL.gguf"),
        ("MXFP4_MOE", "m-MTP-MXFP4_MOE.gguf"),
        ("Q5_0", None),
        ("F16", "m-f16.gguf"),
        ("BF16", "BF16/m-BF16-00001-of-00002.gguf"),
        ("Q8_0", "m-q8_0.gguf"),
        ("m-Q4_0.gguf", "m-Q4_0.gguf"),
    ],
)
def test_picking_a_file_among_names_as_publishers_write_them(quant, expected):
    files = """README.md m.Q4_K_M.gguf m-Q4_0.gguf m-Q4_0_4_4.gguf m-IQ4_XS.gguf m-UD-Q4_K_XL.gguf m-f16.gguf
        mmproj-F16.gguf BF16/m-BF16-00002-of-00002.gguf BF16/m-BF16-00001-of-00002.gguf
        mtp-m-Q8_0.gguf dflash-m-Q4_0.gguf drafts/dspark-m-BF16.gguf m-eagle3-Q5_0.gguf m-MTP-MXFP4_MOE.gguf
        m-q8_0.gguf m-q8_0-00001-of-00002.gguf m-q8_0-00002-of-00002.gguf"""
    assert pick_gguf(files.split(), quant) == expected


def test_a_quant_that_a_variant_or_a_draft_also_has_means_the_plain_file():
    files = ["m-Q4_K_M.gguf", "m-noMTP-Q4_K_M.gguf", "m-draft-Q4_0.gguf", "m-Q8_0.gguf", "MTP/m-MTP-Q8_0.gguf"]
    picked = [pick_gguf(files, quant) for quant in (None, "Q4_K_M", "Q8_0", "m-noMTP-Q4_K_M")]
    assert picked == ["m-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-noMTP-Q4_K_M.gguf"]
    assert pick_gguf(["m-1b-Q8_0.gguf", "m-3b-Q8_0.gguf"], "Q8_0") is None


def test_every_place_is_listed_and_opens_in_place(hub, home, tmp_path):
    hub.add("maker/tiny", write_folder(tmp_path / "source"))
    places = {
        "maker/tiny": ("Hugging Face", "BF16", locate("maker/tiny")),
        "llama3.2:latest": (
            "ollama",
            "Q4_0",
            ollama(home / ".ollama/models", "registry.ollama.ai/library/llama3.2/latest", "template"),
        ),
        "hf.co/a/b:Q4_0": ("ollama", "Q4_0", ollama(home / "service", "hf.co/a/b/Q4_0")),
        "big-Q8_0": (
            "LM Studio",
            "Q8_0",
            write_gguf(home / ".lmstudio/models/a/b/big-Q8_0.gguf", kind=Type.Q8_0, split=8),
        ),
        "mine": ("settings", "F16", write_gguf(settings_folder(home) / "deep" / "mine.gguf")),
        "tuned": ("settings", "F32", write_folder(settings_folder(home) / "tuned", dtype="F32", shards=2)),
    }
    before, hub.requests[:] = files_below(home), []
    assert {o.name: (o.source, o.type, find_here(o.model)) for o in found_models()} == places
    out = run("models", "list")[1]
    for name, (source, kind, path) in places.items():
        assert re.search(rf"^{re.escape(name)} +[\d.]+ [kM]B +{kind} +1.0 GB +~\d+ tok/s +{source}$", out, re.MULTILINE)
        assert find_here(name) == path
        assert np.isfinite(logits(name, quant="none")).all()
    assert find_here("llama3.2") == places["llama3.2:latest"][2]
    assert files_below(home) == before and hub.requests == []


def test_stores_that_were_moved(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(home / "disk"))
    ollama(home / "disk", "registry.ollama.ai/someone/poet/7b")
    (home / ".lmstudio-home-pointer").write_text(f"{home / 'studio'}\r\n", encoding="utf-8")
    write_gguf(home / "studio" / "models" / "first.gguf")
    write_gguf(home / "downloads" / "second.gguf")
    (home / "studio" / "settings.json").write_text(json.dumps({"downloadsFolder": str(home / "downloads")}))
    assert [offer.name for offer in found_models()] == ["someone/poet:7b", "first", "second"]


def blob(store, content):
    data = content.encode() if isinstance(content, str) else json.dumps(content).encode()
    digest = hashlib.sha256(data).hexdigest()
    (store / "blobs" / f"sha256-{digest}").write_bytes(data)
    return f"sha256:{digest}"


def newer_manifest(store, name, weights, *, listed=False, **contents):
    digests = {"model": weights.name.replace("-", ":")} | {kind: blob(store, one) for kind, one in contents.items()}
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": one} for kind, one in digests.items()]
    manifest = {"layers": layers}
    if listed:
        others = [{"digest": "sha256:0", "format": "safetensors"}, {"digest": "sha256:1", "format": "gguf"}]
        manifest = {"manifests": [*others, {"digest": blob(store, manifest), "format": "gguf"}]}
    link = store / "manifests-v2" / "ollama.com" / name
    link.parent.mkdir(parents=True, exist_ok=True)
    make_link = os.link if os.name == "nt" else os.symlink  # there, a symbolic one takes a privilege
    make_link(store / "blobs" / blob(store, manifest).replace(":", "-"), link)


def test_ollamas_newer_manifests_win_over_the_older(home):
    store = home / ".ollama" / "models"
    old, new = (ollama(store, f"registry.ollama.ai/library/{name}/latest") for name in ("a", "other"))
    newer_manifest(store, "library/a/latest", new)
    newer_manifest(store, "someone/b/7b", old, listed=True)
    found = {offer.name: find_here(offer.model) for offer in found_models()}
    assert found == {"a:latest": new, "other:latest": new, "someone/b:7b": old}


def test_each_name_of_an_ollama_file_has_its_own_defaults(home):
    store = home / ".ollama" / "models"
    path = ollama(store, "registry.ollama.ai/library/base/latest")
    stated = {"temperature": 0.25, "stop": ["Arr"], "num_predict": -1, "top_p": 7, "num_ctx": 512, "min_p": 0.5}
    newer_manifest(store, "library/pirate/latest", path, system="Talk like a pirate, Zoë.", params=stated)
    own = modelfile("Pirate", path)
    assert (own.system, own.options.given()) == (
        "Talk like a pirate, Zoë.",
        {"stop": ("Arr",), "temp": 0.25, "min_p": 0.5},
    )
    assert modelfile("base", path) == modelfile(str(path), path) == Modelfile()
    for name, given, expected in [("pirate", [], own.system), ("pirate", ["Be brief."], "Be brief."), ("base", [], "")]:
        messages = [*({"role": "system", "content": text} for text in given), {"role": "user", "content": "Hi"}]
        with llmchat.load(name, threads=1) as model:
            reply = model.chat(messages, max_tokens=1)
            list(reply)
            prompt = model.tokenizer.decode(reply.finished.prompt_ids)
        assert re.findall("system\n([^<]*?\\.)", prompt) == ([expected] if expected else [])
    chat = ("--generate", "Hi", "-n", 30, "-t", 1, "--seed", 1, "-m")
    spelt_out = run(*chat, "base", "-s", own.system, "--temp", 0.25, "--min-p", 0.5, "--stop", "Arr")[1]
    assert run(*chat, "pirate")[1] == spelt_out != run(*chat, "pirate", "--temp", 3, "--min-p", 0)[1]
    out = run("models", "info", "pirate")[1]
    assert "--temp 0.25" in out and "Talk like a pirate" in out


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        *[(name, "smollm2-1.7b") for name in (DEFAULT_MODEL, "SmolLM2-1.7B", f"hf.co/{DEFAULT_MODEL}")],
        ("https://huggingface.co/a/b", "a/b"),
        ("a/b-GGUF:Q4_0", "a/b-GGUF:Q4_0"),
        *[(name, "m") for name in ("m.gguf", "models/m.gguf", "C:\\x\\m-00001-of-00002.gguf", "/home/x/m/", "~/m")],
        ("llama3.2:3b", "llama3.2:3b"),
    ],
)
def test_one_model_has_one_name(typed, shown):
    assert shown_name(typed) == shown


def test_speed_follows_the_bytes_that_a_token_reads(home):
    write_gguf(settings_folder(home) / "experts.gguf", MODELS["mixtral"], kind=Type.F32)
    write_folder(settings_folder(home) / "folder")
    experts, folder = found_models()
    attention, router, expert = 2 * 128 * 128 + 2 * 64 * 128, 4 * 128, 3 * 96 * 128
    assert experts.memory - OVERHEAD == 4 * (288 * 128 + 2 * (attention + router + 4 * expert))
    assert experts.read == 4 * (288 * 128 + 2 * (attention + router + 2 * expert))
    assert experts.speed == pytest.approx(0.8 * 20e9 / experts.read) and not experts.other_quants
    output = 288 * 128
    assert {one.quant: one.read * 32 for one in (folder, *folder.other_quants)} == {
        "q8_0": MATRICES * 34,
        "q4_0": output * 34 + (MATRICES - output) * 18,
        "none": MATRICES * 64,
    }


@pytest.mark.parametrize(("gigabytes", "largest"), [(8, "qwen3.5-9b"), (16, "gpt-oss-20b"), (32, "qwen3.6-35b-a3b")])
def test_the_suggestions_for_a_size_of_machine_fit_it(gigabytes, largest, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=gigabytes * 10**9))
    monkeypatch.setattr(listing, "container_memory", lambda: 10**12)
    fitting = [offer for offer in suggested_models() if offer.fits]
    meant = [offer for offer in suggested_models() if offer.note.startswith(f"For {gigabytes} GB")]
    assert len(meant) > 1 and set(meant) <= set(fitting) and max(fitting, key=lambda one: one.memory).name == largest


def test_what_cannot_run_is_set_apart(home):
    folder, store = settings_folder(home), home / ".ollama" / "models"
    write_gguf(folder / "good.gguf")
    write_gguf(folder / "t5.gguf", metadata={"general.architecture": "t5"})
    write_gguf(folder / "embedder.gguf", metadata={"llama.pooling_type": 3})
    os.truncate(write_gguf(folder / "half.gguf"), 200_000)
    if os.name == "posix":
        (folder / "loop").symlink_to(folder)
    ollama(store, "registry.ollama.ai/library/lora/latest", "adapter")
    (store / "manifests/registry.ollama.ai/library/lora/.DS_Store").write_bytes(b"\0\0\0\1")
    assert [offer.name for offer in found_models()] == ["good"]
    assert "reranking: embedder\n\nFound, but cannot run" in run("models")[1]
    assert "says why): half, t5\n" in run("models")[1]
    status, out, err = run("models", "info", "t5")
    assert status == 1 and "general.architecture" in out and "the architecture 't5'" in err


def test_memory_is_judged_by_what_runs_not_by_the_file(home, monkeypatch):
    write_folder(settings_folder(home) / "floats", WIDE, dtype="F32")
    write_gguf(settings_folder(home) / "converted.gguf", WIDE, kind=Type.TQ1_0)
    write_gguf(settings_folder(home) / "small.gguf", WIDE, kind=Type.Q4_0)
    count = 256 * (288 + 2 * (2 * 256 + 2 * 128 + 3 * 256))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=(OVERHEAD + count) / 0.85))
    assert {offer.name: ((offer.memory - OVERHEAD) * 32 / count, offer.fits) for offer in found_models()} == {
        "floats": (34, False),
        "converted": (34, False),
        "small": (18, True),
    }


def test_namesakes_and_near_misses(home):
    paths = [write_gguf(settings_folder(home) / side / "twin.gguf") for side in "ab"]
    assert refusal("twin") == f"Several models are called twin. Give a path: {paths[0]}, {paths[1]}."
    assert [offer.model for offer in found_models()] == list(map(str, paths))
    assert refusal("smolm2-360m").endswith("Did you mean smollm2-360m?")


def test_a_short_name_downloads_and_leaves_the_suggestions(hub, tmp_path):
    assert [offer.name for offer in suggested_models()] == list(suggestions())
    assert run("models")[1].startswith("No model is on this machine yet.")
    hub.add("HuggingFaceTB/SmolLM2-135M-Instruct", write_folder(tmp_path / "source"))
    assert "models pull smollm2-135m" in run("models", "info", "smollm2-135m")[2] and hub.requests == []
    assert run("models", "pull", "smollm2-135m")[0] == 0
    assert {offer.name for offer in suggested_models()} == set(suggestions()) - {"smollm2-135m"}


def test_info(tmp_path):
    extra = {"general.name": "\x1b]0;x\x07\nname", "general.sampling.temp": 0.6, "general.sampling.top_p": 90.0}
    out = run("models", "info", write_gguf(tmp_path / "m.gguf", kind=Type.Q8_0, metadata=extra))[1]
    rows = dict(re.split("  +", line) for line in out.splitlines() if line)
    assert (rows["llama.block_count"], rows["tokenizer.ggml.tokens"]) == ("2", "288 items")
    assert (rows["general.name"], rows["Weights"]) == ("]0;x name", f"{MATRICES:,} (Q8_0 100%)")
    assert (rows["Sampling"], rows["Format"]) == ("--temp 0.6", "chatml")
    out = run("models", "info", write_folder(tmp_path / "phi", MODELS["phi4-mini"]))[1]
    assert "256 tokens, or 2,048 with --context" in out


def test_remove_takes_a_download_with_its_copies(hub, home, tmp_path):
    hub.add("maker/tiny", write_folder(tmp_path / "source"))
    logits("maker/tiny")
    size = sum(map(len, files_below(home).values()))
    status, out, _ = run("models", "remove", "maker/tiny")
    assert status == 0 and float(out.split()[1]) == pytest.approx(size / 1000, abs=1)
    assert files_below(home) == {} and not any((home / "hub").iterdir())


def test_remove_leaves_other_quants_and_other_programs_files(hub, home, tmp_path):
    data = write_gguf(tmp_path / "m.gguf").read_bytes()
    hub.repositories["maker/tiny"] = {f"m-{quant}.gguf": data + quant.encode() for quant in ("Q4_0", "Q6_K", "Q8_0")}
    hf_hub_download("maker/tiny", "m-Q8_0.gguf")
    first, second = locate("maker/tiny:Q4_0"), locate("maker/tiny:Q6_K")
    assert run("models", "remove", "maker/tiny:q4_0")[0] == 0
    assert (first.exists(), second.exists()) == (False, True)
    assert "m-Q8_0.gguf stays" in run("models", "remove", "maker/tiny")[1]
    assert [offer.name for offer in found_models()] == ["maker/tiny:Q8_0"]
    assert "did not fetch or make" in run("models", "remove", "maker/tiny")[2]


def test_remove_takes_half_a_download(hub, home, tmp_path):
    hub.repositories["maker/tiny"] = {"tiny.gguf": write_gguf(tmp_path / "tiny.gguf").read_bytes()}
    size = len(hub.repositories["maker/tiny"]["tiny.gguf"])
    hub.tamper = lambda body: body[:5000] if len(body) == size else b""
    refusal("maker/tiny")
    assert run("models", "remove", "maker/tiny")[1] == "Freed 5.0 kB.\n"
    assert files_below(home) == {}


def test_remove_never_touches_a_model_that_the_user_brought(home):
    folder = write_folder(home / "mine", TINY)
    split = write_gguf(home / "odd.gguf", WIDE, kind=Type.TQ1_0, split=8)
    ollama(home / ".ollama" / "models", "registry.ollama.ai/library/llama3.2/latest")
    before = files_below(home)
    for name in ("llama3.2", folder, split, "absent", "maker/absent"):
        assert run("models", "remove", name)[0] == 1
    for name in (folder, home / "odd-00002-of-00003.gguf"):
        logits(name)
        assert files_below(home) != before
        assert run("models", "remove", name)[0] == 0
        assert files_below(home) == before


def test_the_search_of_a_folder_is_bounded(home, monkeypatch):
    monkeypatch.setattr(stores, "MAX_FOLDERS", 3)
    for name in "abc":
        write_gguf(settings_folder(home) / name / f"{name}.gguf")
    assert [offer.name for offer in found_models()] == ["a", "b"]


def test_listing_leaves_no_model_open_until_garbage_is_collected(home):
    """A Mac lets a process have 256 files open, and Windows cannot delete one that is."""
    write_gguf(settings_folder(home) / "m.gguf")
    write_folder(settings_folder(home) / "folder")
    gc.disable()
    try:
        assert len(found_models()) == 2
        assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(home.resolve()))]
    finally:
        gc.enable()
