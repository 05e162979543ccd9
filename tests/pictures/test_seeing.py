"""Pictures on the built-in engine. tests/long/compare_pictures.py has the real SmolVLM."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

from llmchat.core.backends.open import open_model
from llmchat.core.backends.seeing import grid
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Progress
from llmchat.core.base.messages import Image, Message
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.pictures import checked_picture
from llmchat.core.base.request import Request, Signals
from llmchat.core.decode.scheduler import AHEAD
from llmchat.core.engine.team import Team
from llmchat.core.engine.vision import Encoder
from llmchat.core.weights.vision import find_vision, load_vision
from tests.documents.samples import saved, square
from tests.loop.test_scheduler import alone, together
from tests.pictures.tiny_vision import PREFIX, WIDTH, reference, vision_weights, write_mmproj, write_seeing_folder

TILE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
RED, BLUE = (checked_picture("a.png", saved(square(colour, size=(40, 20)))) for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeing_folder(tmp_path_factory.mktemp("seeing"))


@pytest.fixture
def encoded(monkeypatch):
    tiles, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, tile: tiles.append(tile) or encode(self, tile))
    return tiles


def opened(folder, resume_cache_gb=0, **options):
    options = ModelOptions(model=str(folder), quant="none", threads=1, draft_model="none", **options)
    return closing(open_model(options, resume_cache_gb=resume_cache_gb))


def events(model, *messages, conversation=None):
    request = Request(messages, ReplyOptions(temp=0, max_tokens=4), alternatives=0, conversation=conversation)
    return list(model.reply(request, Signals()))


def odds(happened):
    return [event.probability for event in happened if hasattr(event, "probability")]


def embeddings(path, threads=1, quantised=False):
    with closing(Team(threads)) as team:
        return Encoder(load_vision(path, WIDTH, quantised=quantised), team).encode(TILE)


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
    assert grid(SimpleNamespace(longest_side=2048, tile=512), *size) == rows_and_columns


def test_the_prompt_has_a_place_for_every_token_and_typed_markers_stay_text(folder):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    upright = checked_picture("a.jpg", saved(square(size=(40, 20)), "JPEG", exif=exif))
    with opened(folder) as model:
        ids = model.prompt(Request((Message.of("user", "<image>", upright),))).ids
        names = model.tokenizer.marker_names
        text = "".join(names.get(token) or model.tokenizer.piece(token).decode() for token in ids)
        assert "see" in model.abilities and ids.count(model.tokenizer.markers["<image>"]) == 3 * 16
    edge, places = "<fake_token_around_image>", "<image>" * 16
    assert (
        f"{edge}<row_1_col_1>{places}\n{edge}<row_2_col_1>{places}\n\n{edge}<global-img>{places}{edge}<image>" in text
    )


def test_a_picture_is_encoded_once_and_never_taken_for_another(folder, encoded):
    asked = Message.of("user", "What?", RED)
    with opened(folder) as model:
        first = events(model, asked)
        assert len(encoded) == 3 and isinstance(first[0], Progress)
        assert odds(events(model, asked)) == odds(first)
        later = events(model, asked, first[-1].message, Message.of("user", "And?"))
        assert later[-1].cached_tokens >= first[-1].prompt_tokens
        events(model, Message.of("system", "Changed."), asked)
        assert len(encoded) == 3
        other = events(model, Message.of("user", "What?", BLUE))
        assert len(encoded) == 6 and odds(other) != odds(first)
    with opened(folder) as model:
        assert odds(events(model, Message.of("user", "What?", BLUE))) == odds(other)


def test_a_damaged_picture_fails_only_its_own_reply(folder):
    """A client's picture is first decoded when it is read, which may be in a pass with other clients' replies."""
    whole = saved(PIL.Image.fromarray(TILE), "JPEG")
    cut = Image("cut.jpg", "image/jpeg", whole[: len(whole) // 2])
    options = ReplyOptions(temp=0, max_tokens=AHEAD, no_speculate=True)
    good, bad = (Request((Message.of("user", *parts),), options) for parts in (["Hi"], ["What?", cut]))
    with opened(folder) as model:
        finished, error = together(model, [good, bad])
        assert "cut.jpg is damaged" in str(error) and finished.ids == alone(good, model).ids


def test_resuming_encodes_nothing(folder, encoded):
    replies = []
    for _ in range(2):
        with opened(folder, resume_cache_gb=1) as model:
            replies.append(odds(events(model, Message.of("user", "What? " * 100, RED), conversation=1)))
    assert len(encoded) == 3 and replies[0] == replies[1]


def test_a_format_without_a_place_for_pictures_is_refused(folder):
    with opened(folder, format="chatml") as model, pytest.raises(LlmchatError, match="no place for pictures"):
        events(model, Message.of("user", "What?", RED))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_attention_heads": 8}, "do not fit together"),
        ({"patch_size": 128}, "do not fit together"),
        ({"image_size": 128}, "position_embedding"),
        ({"num_hidden_layers": 3}, "is missing"),
        ({"num_hidden_layers": 1}, "which llmchat lacks"),
        ({"hidden_act": "relu"}, "relu"),
        ({"tensors": vision_weights() | {f"{PREFIX}post_layernorm.bias": np.full(96, np.nan, "f")}}, "not numbers"),
    ],
)
def test_a_bad_encoder_is_refused(tmp_path, changes, words):
    with pytest.raises(LlmchatError, match=words):
        load_vision(write_seeing_folder(tmp_path, **changes), WIDTH, quantised=False)


def test_a_gguf_file_gets_only_its_own_mmproj(tmp_path):
    for name in ("mmproj-SmolVLM-256M-Instruct-f16", "mmproj-SmolVLM-256M-Instruct-Q8_0", "mmproj-other-f16"):
        (tmp_path / f"{name}.gguf").touch()
    assert find_vision(tmp_path / "SmolVLM-256M-Instruct-Q4_K_M.gguf").stem == "mmproj-SmolVLM-256M-Instruct-Q8_0"
    assert find_vision(tmp_path / "SmolVLM-500M-Instruct-Q8_0.gguf") is None
    with pytest.raises(LlmchatError, match="of the type 'pixtral'"):
        load_vision(write_mmproj(tmp_path / "mmproj-F16.gguf", "pixtral"), WIDTH, quantised=False)
    assert find_vision(tmp_path / "any.gguf").stem == "mmproj-F16"
