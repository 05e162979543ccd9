"""Gemma 3, Gemma 4, Qwen3-VL and Qwen3.5 with pictures. tests/long/record_pictures.py made the expected values."""

import json
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from llmchat.core.backends.local import tiling
from llmchat.core.catalog.listing import describe
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.engine.cpu.kernels.matmul import BATCH
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.vision.assemble import GEMMA_TOKENS
from llmchat.core.weights.vision.find import EncoderSource, find_vision
from llmchat.core.weights.vision.load import StoredVision
from llmchat.core.weights.vision.spec import Bounded, Filling
from tests.decode.test_scheduler import alone, together
from tests.pictures import files
from tests.pictures.families import CASES, IDS, MARKERS, EncoderWeights, vocabulary, write_family_folder
from tests.pictures.looking import (
    MESSAGES,
    PICTURES,
    TOLERANCES,
    differences,
    encode,
    events,
    last_logits,
    logprobs,
    opened,
)
from tests.support import vectors
from tests.tiny_models import CHATML, Type

WRITERS = {"safetensors": write_family_folder, "mmproj": files.write_with_mmproj, "ollama": files.write_as_ollama}
GEMMA4 = SimpleNamespace(sizing=Filling(280), token_side=48)
QWEN = SimpleNamespace(sizing=Bounded(2**16, 2**20), token_side=32)
QUESTION = Message.of("user", "What is it?", PICTURES[0])

each_way_of_reading = pytest.mark.parametrize("name", ["gemma3", "qwen3.5"])  # both ways at once, and on three axes


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in CASES for kind in WRITERS if "moe" not in name or kind == "safetensors"]
)
def test_ids_embeddings_and_logits_equal_transformers(tmp_path, name, kind):
    found = differences(name, WRITERS[kind](tmp_path, name))
    assert all(found[key] < most for key, most in TOLERANCES.items()), found


def test_an_encoder_without_the_models_deepstack_is_refused(tmp_path):
    path = files.write_text_model(tmp_path / "model.gguf", "qwen3vl")
    files.write_mmproj(tmp_path / "mmproj-F32.gguf", "qwen3.5")
    with opened(path) as model, pytest.raises(LlmchatError, match="the vision encoder of another model"):
        events(model, QUESTION)


def test_tiles_have_the_sizes_that_transformers_gives():
    for line in vectors("picture_sizes"):
        for name, net in (("gemma4", GEMMA4), ("qwen3.5", QWEN)):
            assert list(tiling.tile_size(net, *line["picture"])) == line[name], line


def test_gemmas_largest_picture_fits_in_a_pass():
    assert GEMMA_TOKENS <= BATCH


def test_no_shape_of_picture_gives_too_many_tokens_or_none():
    rng = random.Random(0)
    for _ in range(2000):
        width = round(2 ** rng.uniform(0, 26))
        size = rng.sample([width, round((80e6 / width) ** rng.random())], 2)
        for net, most in ((GEMMA4, 280), (QWEN, 1024)):
            across, down = (side / net.token_side for side in tiling.tile_size(net, *size))
            assert across.is_integer() and down.is_integer() and 1 <= across * down <= most, size


@each_way_of_reading
def test_turns_retries_edits_and_resuming_give_the_same_bits_and_encode_nothing_again(tmp_path, encoded, name):
    folder = write_family_folder(tmp_path, name)
    edited = (*MESSAGES[:2], Message.of("user", "And this?", PICTURES[1]))
    with opened(folder, threads=2) as model:
        fresh = logprobs(events(model, *MESSAGES, no_speculate=True))
    encoded.clear()
    with opened(folder, resume_cache_gb=1) as model:
        events(model, MESSAGES[0], conversation=1)
        events(model, *edited, conversation=1)
        assert logprobs(events(model, *MESSAGES, conversation=1)) == fresh
        retried = events(model, *MESSAGES, conversation=1)
        assert logprobs(retried) == fresh and retried[-1].cached_tokens > retried[-1].prompt_tokens - 10
    with opened(folder, resume_cache_gb=1) as model:
        assert logprobs(events(model, *MESSAGES, conversation=1)) == fresh
    assert len(encoded) == 2


@each_way_of_reading
def test_drafts_and_batching_change_no_reply(tmp_path, name):
    options = ReplyOptions(temp=0, max_tokens=24)
    texts = [(QUESTION,), (Message.of("user", "Hi"),), (Message.of("user", "Well?", PICTURES[0]),), (QUESTION,)]
    requests, folder = [Request(messages, options) for messages in texts], write_family_folder(tmp_path, name)
    with opened(folder) as model:
        plain = ReplyOptions(no_speculate=True).over(options)
        expected = [alone(Request(messages, plain), model).ids for messages in texts]
    with opened(folder, draft_model=str(folder)) as model:
        assert [finished.ids for finished in together(model, requests)] == expected


@each_way_of_reading
def test_a_draft_tree_after_a_picture_gives_the_bits_of_plain_tokens(tmp_path, name):
    with opened(write_family_folder(tmp_path, name)) as model:
        ids, expected = last_logits(model, [QUESTION])
        inputs, pictures = model._image_processor.inputs(ids, [QUESTION])
        assert model._image_processor.encode(pictures, 0) is None
        model.engine._sequences.clear()
        sequence = model.engine.sequence()
        model.engine.run([Span(model.engine.sequence(), [1] * 100), Span(sequence, inputs[:-3])])
        [logits] = model.engine.run([Span(sequence, [inputs[-3], 7, *inputs[-2:]], [-1, 0, 0, 2], rows=4)])
    assert np.array_equal(logits[[0, 2, 3]], expected)


def test_encoding_shows_progress_and_goes_on_after_a_cancel(tmp_path, encoded):
    signals, request = Signals(), Request((QUESTION,), ReplyOptions(max_tokens=1))
    with opened(write_family_folder(tmp_path, "gemma3")) as model:
        first = []
        for event in model.reply(request, signals):
            first.append(event)
            if len(first) == 2:
                signals.cancel.set()
        assert first[-1].stop_reason == "cancelled"
        model.prefill(Request((Message.of("user", "Hi"),)), threading.Event())
        both = [*first, *model.reply(request, Signals())]
    stages = [(event.done, event.total) for event in both if isinstance(event, Progress) and event.stage == "picture"]
    assert stages == [(done, 4) for done in range(1, 5)] and len(encoded) == 1


@pytest.mark.parametrize(
    "template", [CHATML, CHATML.replace("{{ message['content'] }}", "{{ '' + message.content }}"), None]
)
def test_gemma3_files_that_lack_the_place_token_and_a_template_for_pictures(tmp_path, template):
    """As ollama's do. The prompt must read as with the model's own."""
    with opened(files.write_with_mmproj(tmp_path, "gemma3")) as model:
        ids, expected = last_logits(model, [QUESTION])
    words = vocabulary(template or "", [marker.replace("image_soft_token", "unused") for marker in MARKERS])
    words.metadata["chat_template"] = template
    with opened(files.write_text_model(tmp_path / "model.gguf", "gemma3", words)) as model:
        other_ids, logits = last_logits(model, [QUESTION])
    assert other_ids == [IDS["<pad>"] if token == IDS["<image_soft_token>"] else token for token in ids]
    assert np.array_equal(logits, expected)


def test_ollamas_projector_layer_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    files.write_text_model(tmp_path / "blobs" / "sha256-1", "qwen3.5")
    files.write_mmproj(tmp_path / "blobs" / "sha256-2", "qwen3.5")
    (manifests := tmp_path / "manifests" / "registry.ollama.ai" / "library" / "qwen").mkdir(parents=True)
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{number}"}
        for number, kind in enumerate(("model", "projector"), 1)
    ]
    for tag, listed in (("sees", layers), ("blind", layers[:1])):
        (manifests / tag).write_text(json.dumps({"layers": listed}))
        with opened(f"qwen:{tag}") as model:
            assert ("vision" in model.abilities) == (tag == "sees")


@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0])
def test_an_mmproj_file_runs_as_q8_0_throughout_and_counts_in_the_memory(tmp_path, kind):
    model = files.write_text_model(tmp_path / "model.gguf", "qwen3.5")
    blind = describe(FoundModel("model", model, ""), "model").memory
    exact = StoredVision(EncoderSource(files.write_mmproj(tmp_path / "exact", "qwen3.5"), "qwen3vl_merger"), 128).net
    files.write_mmproj(tmp_path / "mmproj-model.gguf", "qwen3.5", kind)
    net = StoredVision(find_vision(model, 128), 128).runnable(quantised=True)
    assert {matrix.kind for matrix in matrices(net.layers)} == {Type.Q8_0}
    ours, expected = (encode(each, *tiling.tiles(each, PICTURES[0])) for each in (net, exact))
    assert 0 < np.linalg.norm(ours - expected) < 0.03 * np.linalg.norm(expected)
    as_q8 = 2 * 6 * 96 * 96 + 384 * 384 + 128 * 384  # the inner width of 72 is padded to 96
    assert describe(FoundModel("model", model, ""), "model").memory - blind == as_q8 * 34 // 32 + 96 * 768 * 4


def changed(name, ending, value):
    own, values = next(pair for pair in EncoderWeights(name).found.items() if pair[0].endswith(ending))
    return {"tensors": {own: np.float32(value(values))}}


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gemma3", {"image_size": 2}, "scale_factor is 0"),
        ("gemma3", {"image_size": 132}, "do not fit together"),
        ("gemma3", {"image_size": 68}, "position_embedding"),
        ("gemma4", {"num_attention_heads": 6}, "q_norm"),
        ("gemma4", {"pooling_kernel_size": 4}, "do not fit together"),
        ("gemma4", {"pooling_kernel_size": 2**20}, "pooling_kernel_size is"),
        ("gemma4", changed("gemma4", "gate_proj.linear.weight", lambda values: values[:-1]), "gate_proj"),
        ("gemma4", changed("gemma4", "embedding_table", lambda values: values[:, :800]), "do not fit together"),
        ("gemma4-e2b", changed("gemma4-e2b", "input_min", lambda values: np.array(np.nan)), "limits of"),
        ("gemma4-unified", {"patch_size": 7}, "do not fit together"),
        ("gemma4-unified", {"mm_embed_dim": 128}, "patch_dense"),
        ("qwen3.5", {"num_heads": 5}, "do not fit together"),
        ("qwen3.5", {"spatial_merge_size": 3}, "linear_fc1"),
        ("qwen3.5", changed("qwen3.5", "pos_embed.weight", lambda values: values[:99]), "pos_embed"),
        ("qwen3.5", changed("qwen3.5", "qkv.weight", lambda values: values + np.inf), "gives no numbers"),
    ],
)
def test_a_bad_encoder_is_refused_and_text_still_works(tmp_path, name, changes, words):
    with opened(write_family_folder(tmp_path, name, **changes)) as model:
        with pytest.raises(LlmchatError, match=words):
            events(model, QUESTION)
        assert logprobs(events(model, Message.of("user", "Hi")))
