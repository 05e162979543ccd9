"""Reading headers, quantising once, and converting the tensor types that have no kernel."""

import json
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

import llmchat
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.errors import LlmchatError
from llmchat.core.system import memory
from llmchat.core.values.events import Progress
from llmchat.core.weights.convert import KERNEL_TYPES, converted, matrices
from llmchat.core.weights.files import FileBytes
from llmchat.core.weights.gguf_file import read_header
from llmchat.core.weights.load import generation_defaults, load_network
from llmchat.core.weights.quant_cache import copies_folder
from llmchat.core.weights.rows import transposed
from tests.engine.networks import matrix_of
from tests.tiny_models import TINY, UNTIED, Type, weights, write_folder, write_gguf
from tests.weights.doors import files_limited_to, logits, run


def contents(network):
    return [matrix.read(0, matrix.rows).tobytes() for matrix in matrices(network)]


def load(path, **options):
    """The network, and what was reported."""
    events = []
    return load_network(path, report=events.append, **options), events


def test_the_header_equals_the_stock_readers(tmp_path, monkeypatch):
    monkeypatch.setattr("llmchat.core.weights.gguf_file.READ_AHEAD", 7)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_custom_alignment(256)
    samples = {"STRING": "Cửa\0Việt", "BOOL": True, "FLOAT32": 0.1, "FLOAT64": 0.1, "UINT64": 2**64 - 1}
    for kind in set(gguf.GGUFValueType) - {gguf.GGUFValueType.ARRAY}:
        value = samples.get(kind.name, 200 if kind.name.startswith("U") else -100)
        writer.add_key_value(kind.name, value, kind)
        writer.add_key_value(f"{kind.name}s", [value] * 3, gguf.GGUFValueType.ARRAY, sub_type=kind)
    writer.add_array("tokens", ["", "a" * 300, ""])
    writer.add_tensor("cube", np.ones((2, 3, 5), np.float16))
    writer.add_tensor("blocks", np.ones((3, 68), np.uint8), raw_dtype=Type.Q8_0)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    ours, stock = read_header(tmp_path / "m.gguf"), gguf.GGUFReader(tmp_path / "m.gguf")
    assert dict(ours.metadata) == {k: field.contents() for k, field in stock.fields.items() if not k.startswith("GGUF")}
    assert [(e.name, e.shape[::-1], e.kind, e.offset) for e in ours.entries] == [
        (t.name, tuple(t.shape), t.tensor_type, t.data_offset) for t in stock.tensors
    ]


@pytest.mark.parametrize(("quant", "kind"), [(None, Type.Q8_0), ("q4_0", Type.Q4_0)])
def test_safetensors_are_quantised_once(quant, kind, tmp_path):
    folder, source = write_folder(tmp_path, UNTIED, shards=2), weights(UNTIED)
    network, events = load(folder, quant=quant)
    assert {event.stage for event in events} == {"convert"} and events[-1].done == events[-1].total
    again, events = load(folder, quant=quant)
    assert (events, again.identity) == ([], network.identity)
    for matrix, name, own in [
        (again.layers[1].ffn.down.matrix, "model.layers.1.mlp.down_proj.weight", kind),
        (again.output, "lm_head.weight", Type.Q8_0),
        (again.embedding, "model.embed_tokens.weight", Type.BF16),
    ]:
        assert np.array_equal(matrix.read(0, matrix.rows), gguf.quants.quantize(source[name], own))


def test_q8_0_is_rounded_as_the_gguf_library_rounds_it():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(300, 64)) * 10.0 ** rng.integers(-9, 4, size=(300, 1)))
    values[0], values[1, :32] = 0, [127, 0.49999997, -0.49999997, *(np.arange(29) - 14.5)]
    rounded = converted(matrix_of(values, Type.F32, 64), Type.Q8_0)
    assert np.array_equal(rounded.read(0, 300), gguf.quants.quantize(values, Type.Q8_0))


def test_transposed_experts_are_let_go_in_any_order_of_reading():
    values = np.float32(np.random.default_rng(0).normal(size=(6, 32, 64)))
    held = []
    for one in values:
        expert = transposed(matrix_of(one, Type.F32, 64))
        last, first = expert.floats(40, 64), expert.floats(0, 40)
        assert np.array_equal(np.vstack([first, last]), one.T)
        held.append((expert, weakref.ref(expert.read(0, 8).base)))
    assert [whole() is not None for _, whole in held] == [False] * 5 + [True]


def test_each_quant_has_its_own_copy_and_identity(tmp_path, cache):
    folder = write_folder(tmp_path)
    assert len({load(folder, quant=quant)[0].identity for quant in ("none", "q8_0", "q4_0")}) == 3
    assert sorted(path.suffix for path in cache.glob("models/*/*.*")) == [".q4_0", ".q8_0"]


def test_a_copy_of_changed_weights_is_replaced(tmp_path, cache):
    old = load(write_folder(tmp_path))[0]
    before = contents(old)
    write_folder(tmp_path, tensors={name: -values for name, values in weights(TINY).items()})
    os.utime(tmp_path / "model.safetensors", (1, 1))
    new = load(tmp_path)[0]
    assert np.array_equal(new.output.floats(0, 9), -old.output.floats(0, 9)) and new.identity != old.identity
    copies = 1 if os.name == "posix" else 2  # Windows keeps the old one, since it is open
    assert contents(old) == before and len(list(cache.glob("models/*/*.q8_0"))) == copies


def test_a_short_copy_is_made_again_and_an_orphan_goes(tmp_path, cache):
    expected = contents(load(write_folder(tmp_path / "first"))[0])
    os.truncate(next(cache.glob("models/*/*.q8_0")), 1000)
    assert contents(load(tmp_path / "first")[0]) == expected
    load((tmp_path / "first").rename(tmp_path / "moved"))
    assert len(list(cache.glob("models/*"))) == 1


def test_an_abandoned_conversion_leaves_nothing(tmp_path, cache):
    def interrupt(event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_network(write_folder(tmp_path), report=interrupt)
    assert {path.name for path in cache.glob("models/*/*")} <= {"lock", "source"}


def test_two_instances_share_one_conversion(tmp_path):
    folder, waiting = write_folder(tmp_path), threading.Barrier(2)

    def instance(_):
        events = []

        def report(event):  # one is writing, and the other is waiting for it
            events.append(event)
            if len(events) == 1:
                waiting.wait(120)

        return contents(load_network(folder, report=report))

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(instance, range(2))
    assert first == second == contents(load(folder)[0])


@pytest.mark.parametrize("mishap", ["no room", "fills up", "no folder"])
def test_without_a_usable_cache_the_model_still_runs(mishap, tmp_path, cache, monkeypatch):
    expected = contents(load(write_folder(tmp_path))[0])
    shutil.rmtree(cache / "models")
    if mishap == "no room":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    if mishap == "no folder":
        (cache / "models").touch()
    with files_limited_to(100_000 if mishap == "fills up" else 2**30):
        network, events = load(tmp_path)
    assert events[-1].text.startswith("Cannot keep the quantised model (")
    assert contents(network) == expected
    assert {path.name for path in cache.glob("models/*/*")} <= {"lock", "source"}


def test_a_model_too_large_for_memory_is_not_quantised_first(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(memory, "container_memory", lambda: 1000)
    with pytest.raises(LlmchatError, match="of memory"):
        load(write_folder(tmp_path))
    assert not any(cache.iterdir())


@pytest.mark.parametrize("kind", ["IQ1_S", "IQ1_M", "TQ1_0", "NVFP4"])
def test_a_type_without_a_kernel_is_converted_with_its_cost_told(kind, tmp_path):
    block, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = np.random.RandomState(0).randint(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.quants.dequantize(blocks, Type[kind])).max(axis=1)
    usable = blocks[(largest > 0.01) & (largest < 1000)]
    data = np.resize(usable, (128, 256 // block * size))
    name, config = "blk.0.ffn_down.weight", TINY | {"intermediate_size": 256}
    path = write_gguf(tmp_path / "m.gguf", config, tensors={name: (data, Type[kind])})
    network, events = load(path)
    line = f"{kind} tensors run as Q8_0: {data.size / 1000:.1f} kB become 34.8 kB, in memory and in llmchat's cache."
    assert events[0].text == line and isinstance(events[1], Progress)
    assert [event.text for event in load(path)[1]] == [line]
    exact = gguf.quants.dequantize(data, Type[kind])
    steps = np.abs(exact).reshape(128, 8, 32).max(axis=2).repeat(32, axis=1) / 127
    assert (np.abs(network.layers[0].ffn.down.matrix.floats(0, 128) - exact) <= 0.57 * steps + 1e-5).all()
    assert np.isfinite(logits(path)).all()


def test_a_copy_from_before_its_type_had_a_kernel_is_deleted(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    copies_folder(path).mkdir(parents=True)
    (copies_folder(path) / "0123.none").write_bytes(b"MXFP4 as Q8_0")
    load(path)
    assert not any(copies_folder(path).iterdir())


def test_tokens_that_the_makers_suppress_are_banned(tmp_path):
    folder = write_folder(tmp_path / "folder")
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [7, 9]}))
    file = write_gguf(tmp_path / "m.gguf", metadata={"tokenizer.ggml.suppress_tokens": [7, 9]})
    for path in (folder, file):
        assert generation_defaults(path).biases() == {7: -np.inf, 9: -np.inf}


def test_exactly_the_types_with_a_kernel_run_as_stored():
    assert sorted(KERNEL_TYPES) == sorted(kind.name for kind in FORMATS)


@pytest.mark.parametrize("other", [TINY, UNTIED, TINY | {"num_hidden_layers": 1}])
def test_another_model_copied_over_a_loaded_one_is_one_clear_error(other, tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    os.utime(path, (1, 1))
    with llmchat.load(path, threads=1) as model:
        expected = model.logits([5, 1])
        if os.name == "posix":  # Windows lets nobody move an open file
            path = path.rename(tmp_path / "moved.gguf")
        assert np.array_equal(model.logits([5, 1]), expected)
        shutil.copyfile(write_gguf(tmp_path / "other.gguf", other), path)
        with pytest.raises(LlmchatError, match=r"m\.gguf was changed while the model was in use\. Load it again"):
            model.logits([7, 3])


def test_a_file_that_shrinks_while_its_header_is_read(tmp_path, monkeypatch):
    past_any_buffer = {"general.description": "x" * 2**18}
    path, read = write_gguf(tmp_path / "m.gguf", metadata=past_any_buffer), FileBytes.__getitem__
    monkeypatch.setattr(FileBytes, "__getitem__", lambda *args: (read(*args), os.truncate(path, 5000))[0])
    with pytest.raises(LlmchatError, match="ends too early"):
        read_header(path)


def test_quant_is_not_silently_ignored_for_a_gguf(tmp_path):
    err = run("--generate", "Hi", "-m", write_gguf(tmp_path / "m.gguf"), "--quant", "q4_0", "-n", 1, "-t", 1)[2]
    assert "--quant q4_0 is for safetensors only" in err


def test_a_loaded_model_outlives_its_file_and_notices_a_cut(tmp_path, monkeypatch):
    network = load_network(write_gguf(tmp_path / "m.gguf"))
    expected = contents(network)
    monkeypatch.delattr(os, "preadv", raising=False)  # as on Windows
    assert contents(network) == expected
    os.truncate(tmp_path / "m.gguf", 100_000)
    with pytest.raises(LlmchatError, match="was changed while the model was in use"):
        contents(network)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding, tmp_path):
    expected = logits(write_folder(tmp_path))
    config = TINY | {"max_position_embeddings": 2048.0}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding=encoding, newline="\r\n")
    assert np.array_equal(logits(tmp_path / "config.json"), expected)


def test_sampling_defaults_leave_out_what_a_user_could_not_give(tmp_path):
    advice = {"temperature": 0.6, "top_k": 20, "top_p": 90, "repetition_penalty": 1.05, "min_p": "low"}
    (write_folder(tmp_path) / "generation_config.json").write_text(json.dumps(advice))
    assert generation_defaults(tmp_path).given() == {"temp": 0.6, "top_k": 20, "repeat_penalty": 1.05}
