"""Pictures on the built-in engine. tests/long/compare_pictures.py has the real SmolVLM."""

import errno
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

from llmchat.core.backends.local.tiling import grid
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Image, Message
from llmchat.core.values.pictures import checked_picture
from llmchat.core.values.request import Request
from llmchat.core.weights import quant_cache
from llmchat.core.weights.vision.find import EncoderSource, find_vision
from llmchat.core.weights.vision.load import StoredVision
from llmchat.core.weights.vision.spec import Tiled
from tests.decode.test_scheduler import alone, together
from tests.documents.samples import saved, square
from tests.pictures.looking import encode, events, logprobs, opened
from tests.pictures.tiny_vision import PREFIX, WIDTH, reference, vision_weights, write_mmproj, write_seeing_folder
from tests.tiny_models import write_gguf

TILE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
RED, BLUE = (checked_picture("a.png", saved(square(colour, size=(40, 20)))) for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeing_folder(tmp_path_factory.mktemp("seeing"))


def embeddings(path, threads=1, quantised=False):
    return encode(StoredVision(EncoderSource(path, "idefics3"), WIDTH).runnable(quantised=quantised), TILE, threads)


def test_the_encoder_matches_numpy_with_any_threads_and_from_either_file(folder, tmp_path):
    expected, ours = reference(TILE), embeddings(folder)
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    assert np.array_equal(embeddings(folder, threads=3), ours)
    for swapped in (False, True):
        assert np.array_equal(embeddings(write_mmproj(tmp_path / f"{swapped}.gguf", swapped=swapped)), ours)
    assert 0 < np.linalg.norm(embeddings(folder, quantised=True) - ours) < 0.03 * np.linalg.norm(ours)


@pytest.mark.parametrize(
    ("size", "rows_and_columns"),  # as transformers cuts them
    [((640, 480), (3, 4)), ((200, 800), (4, 1)), ((700, 330), (2, 4)), ((1, 1), (4, 4)), ((9000, 1), (1, 4))],
)
def test_tiles(size, rows_and_columns):
    assert grid(SimpleNamespace(sizing=Tiled(512, 2048)), *size) == rows_and_columns[::-1]


def test_the_prompt_has_a_place_for_every_token_and_typed_markers_stay_text(folder):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    upright = checked_picture("a.jpg", saved(square(size=(40, 20)), "JPEG", exif=exif))
    with opened(folder) as model:
        ids = model.prompt(Request((Message.of("user", "<image>", upright),))).ids
        names = model.tokenizer.marker_names
        text = "".join(names.get(token) or model.tokenizer.piece(token).decode() for token in ids)
        assert "vision" in model.abilities and ids.count(model.tokenizer.markers["<image>"]) == 3 * 16
    edge, places = "<fake_token_around_image>", "<image>" * 16
    assert (
        f"{edge}<row_1_col_1>{places}\n{edge}<row_2_col_1>{places}\n\n{edge}<global-img>{places}{edge}<image>" in text
    )


def test_a_picture_is_encoded_once_and_never_taken_for_another(folder, encoded):
    asked = Message.of("user", "What?", RED)
    with opened(folder) as model:
        first = events(model, asked)
        assert len(encoded) == 3 and isinstance(first[0], Progress)
        assert logprobs(events(model, asked)) == logprobs(first)
        later = events(model, asked, first[-1].message, Message.of("user", "And?"))
        assert later[-1].cached_tokens >= first[-1].prompt_tokens
        events(model, Message.of("system", "Changed."), asked)
        assert len(encoded) == 3
        other = events(model, Message.of("user", "What?", BLUE))
        assert len(encoded) == 6 and logprobs(other) != logprobs(first)
    with opened(folder) as model:
        assert logprobs(events(model, Message.of("user", "What?", BLUE))) == logprobs(other)


def test_a_damaged_picture_fails_only_its_own_reply(folder):
    """A client's picture is first decoded when it is read, which may be in a pass with other clients' replies."""
    whole = saved(PIL.Image.fromarray(TILE), "JPEG")
    cut = Image("cut.jpg", "image/jpeg", whole[: len(whole) // 2])
    options = ReplyOptions(temp=0, max_tokens=4, no_speculate=True)
    good, bad = (Request((Message.of("user", *parts),), options) for parts in (["Hi"], ["What?", cut]))
    with opened(folder) as model:
        finished, error = together(model, [good, bad])
        assert "cut.jpg is damaged" in str(error) and finished.ids == alone(good, model).ids


def test_the_pictures_of_two_clients_are_encoded_one_after_the_other(folder, encoded):
    requests = [Request((Message.of("user", "What?", each),), ReplyOptions(max_tokens=1)) for each in (RED, BLUE)]
    with opened(folder) as model:
        together(model, requests)
    colours = [tuple(tile[0, 0]) for tile in encoded]
    assert colours == [colours[0]] * 3 + [colours[3]] * 3 and colours[0] != colours[3]


def test_the_first_conversion_shows_its_progress_and_its_troubles(tmp_path, monkeypatch):
    def fail(*arguments):
        raise failure

    question = Message.of("user", "What?", RED)
    with opened(write_seeing_folder(tmp_path / "first"), quant=None) as model:
        happened = events(model, question)
    assert happened[0].stage == "convert"
    with opened(write_seeing_folder(tmp_path / "second"), quant=None) as model:
        monkeypatch.setattr(quant_cache, "_write", fail)
        failure = LlmchatError("The file was changed.")
        with pytest.raises(LlmchatError, match="was changed"):
            events(model, question)
        failure = OSError(errno.ENOSPC, "No space left")
        again = events(model, question)
    assert again[0].text.startswith("Cannot keep") and logprobs(again) == logprobs(happened)


def test_closing_lets_go_of_the_encoder(folder):
    with opened(folder) as model:
        events(model, Message.of("user", "What?", RED), conversation=1)
        encoder = weakref.ref(model._image_processor._encoder)
    gc.collect()
    assert encoder() is None


def test_resuming_encodes_nothing(folder, encoded):
    replies = []
    for _ in range(2):
        with opened(folder, resume_cache_gb=1) as model:
            replies.append(logprobs(events(model, Message.of("user", "What? " * 100, RED), conversation=1)))
    assert len(encoded) == 3 and replies[0] == replies[1]


def test_a_resume_file_has_the_reply_to_a_picture_too(folder):
    asked = Message.of("user", "What? " * 20, RED)
    with opened(folder, resume_cache_gb=1, format="chatml") as model:
        finished = events(model, asked, conversation=1, logit_bias=[f"{ord('x')}+100"])[-1]
    with opened(folder, resume_cache_gb=1, format="chatml") as model:
        later = events(model, asked, finished.message, Message.of("user", "And?"), conversation=1)[-1]
    assert later.cached_tokens == finished.prompt_tokens + finished.reply_tokens - 1


def test_a_format_that_knows_no_pictures_gets_them_before_the_text(folder):
    request = Request((Message.of("user", "What?", RED),))
    with opened(folder, format="chatml") as model:
        ids, markers = model.prompt(request).ids, model.tokenizer.markers
    last_edge = len(ids) - ids[::-1].index(markers["<fake_token_around_image>"])
    assert ids.count(markers["<image>"]) == 3 * 16 and ids[last_edge : last_edge + 2] == list(b"Wh")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_attention_heads": 8}, "do not fit together"),
        ({"patch_size": 32}, "do not fit together"),
        ({"patch_size": 128}, "patch_size is 128"),
        ({"image_size": 128}, "position_embedding"),
        ({"num_hidden_layers": 3}, "is missing"),
        ({"num_hidden_layers": 1}, "which llmchat lacks"),
        ({"hidden_act": "relu"}, "relu"),
        ({"tensors": vision_weights() | {f"{PREFIX}post_layernorm.bias": np.full(96, np.nan, "f")}}, "not numbers"),
    ],
)
def test_a_bad_encoder_is_refused(tmp_path, changes, words):
    with pytest.raises(LlmchatError, match=words):
        StoredVision(EncoderSource(write_seeing_folder(tmp_path, **changes), "idefics3"), WIDTH)


@pytest.mark.parametrize(
    ("model", "others", "encoders", "found"),
    [
        ("a-1B-Q4_K_M", ["b-Q8_0"], ["mmproj-a-1B-f16", "mmproj-a-1B-Q8_0", "mmproj-b-Q8_0"], "mmproj-a-1B-Q8_0"),
        ("a-2B-Q8_0", ["a-1B-Q8_0"], ["mmproj-a-1B-f16"], None),
        ("a-UD-Q4_K_XL", ["b-Q8_0"], ["mmproj-F32", "mmproj-F16"], "mmproj-F16"),
        ("a-Q4_0", ["b-Q8_0"], ["mmproj-model-f16", "a.mmproj-f16"], "a.mmproj-f16"),
        ("a-UD-TQ1_0", ["a-Q8_0"], ["mmproj-a-f16"], "mmproj-a-f16"),
        ("gemma-3-4b-it-q4_0", [], ["mmproj-model-f16-4B"], "mmproj-model-f16-4B"),
    ],
)
def test_a_gguf_file_gets_only_its_own_mmproj(tmp_path, model, others, encoders, found):
    for name in others:
        (tmp_path / f"{name}.gguf").touch()
    for name in encoders:
        write_mmproj(tmp_path / f"{name}.gguf")
    source = find_vision(write_gguf(tmp_path / f"{model}.gguf"), WIDTH)
    assert (source and source.path.stem) == found


def test_a_nameless_mmproj_file_that_two_models_could_own_goes_to_neither_unless_it_says_whose(tmp_path):
    models = [write_gguf(tmp_path / f"{name}-Q4_0.gguf", metadata={"general.name": name}) for name in "ab"]
    write_mmproj(tmp_path / "mmproj-F16.gguf")
    assert [find_vision(model, WIDTH) for model in models] == [None, None]
    write_mmproj(tmp_path / "mmproj-F16.gguf", name="b")
    assert [bool(find_vision(model, WIDTH)) for model in models] == [False, True]


def test_a_split_model_finds_the_mmproj_file_above_its_folder_past_a_half_copied_one(tmp_path):
    split, whole = write_gguf(tmp_path / "Q8_0" / "a-Q8_0.gguf", split=8), write_gguf(tmp_path / "other" / "b.gguf")
    encoder = write_mmproj(tmp_path / "mmproj-F16.gguf")
    (tmp_path / "mmproj-BF16.gguf").write_bytes(b"GGUF")
    assert find_vision(split, WIDTH).path == encoder and find_vision(whole, WIDTH) is None


def test_an_mmproj_file_of_another_kind_or_size_is_passed_over_and_a_damaged_one_is_named(tmp_path):
    model, encoder = write_gguf(tmp_path / "a.gguf"), tmp_path / "mmproj-F16.gguf"
    for kind, width in (("pixtral", WIDTH), ("gemma3", WIDTH), ("idefics3", 2 * WIDTH)):
        write_mmproj(encoder, kind)
        assert find_vision(model, width) is None
    encoder.write_bytes(encoder.read_bytes()[:100])
    with pytest.raises(LlmchatError, match=r"mmproj-F16\.gguf is incomplete"):
        StoredVision(find_vision(model, WIDTH), WIDTH)
