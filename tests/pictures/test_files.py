"""Picture files as cameras and editors leave them, and pictures in the results of tools."""

import random

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import Image, Message, ToolCall, ToolResult
from llmchat.core.values.openai_shape import data_url, read_messages
from llmchat.core.values.pictures import checked_picture, upright_rgb, upright_size
from llmchat.serve import anthropic_messages, responses_input
from llmchat.serve.fields import Fields
from llmchat.serve.stored_responses import StoredResponses
from tests.documents.samples import saved

NOISE = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8))


def with_exif(format, orientation):
    exif = PIL.Image.Exif()
    exif.update({0x0112: orientation, 0x011A: 72.0, 0x010F: "Maker"})
    exif.get_ifd(0x8825)[2] = (1.0, 2.0, 3.0)
    return saved(NOISE, format, exif=exif)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation):
    (path := tmp_path / "a.png").write_bytes(with_exif("PNG", orientation))
    image, expected = checked_picture("a.png", path.read_bytes()), PIL.ImageOps.exif_transpose(PIL.Image.open(path))
    assert np.array_equal(upright_rgb(image), expected) and upright_size(image) == expected.size


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_a_picture_with_damaged_exif_that_was_attached_can_be_shown(format):
    rng, sound, shown = random.Random(0), with_exif(format, 6), 0
    for _ in range(300):
        data = bytearray(sound)
        data[min(len(data) - 1, data.index(b"MM\0*") + rng.randrange(110))] = rng.choice([0, 1, 2, 3, 5, 7, 12, 255])
        try:
            image = checked_picture("a", bytes(data))
        except LlmchatError:
            continue
        assert upright_rgb(image).size == upright_size(image)
        shown += 1
    assert shown


@pytest.mark.parametrize(
    ("data", "words"), [(saved(NOISE, "PPM"), "A picture is not a PNG"), (saved(NOISE)[:60], "A picture is damaged")]
)
def test_a_clients_bad_picture_is_refused_with_its_cause(data, words):
    with pytest.raises(LlmchatError, match=f"^{words}"):
        upright_size(Image("", "image/png", data))


def test_the_pictures_of_results_follow_all_the_results_as_the_users():
    shot = Image("", "image/png", saved(NOISE))
    url, calls = data_url(shot), (ToolCall("look", {}, "a"), ToolCall("look", {}, "b"))
    results = (ToolResult("a", "look", "Here."), ToolResult("b", "look", "None."))
    expected = (Message("assistant", calls), Message("tool", results), Message("user", (shot,)))

    chat = [
        {
            "role": "tool",
            "tool_call_id": "a",
            "content": [{"type": "text", "text": "Here."}, {"type": "image_url", "image_url": url}],
        },
        {"role": "tool", "tool_call_id": "b", "content": "None."},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [{"type": "text", "text": "Here."}, {"type": "image", "source": source}],
        },
        {"type": "tool_result", "tool_use_id": "b", "content": "None."},
    ]
    output = [{"type": "input_text", "text": "Here."}, {"type": "input_image", "image_url": url}]
    items = [
        {"type": "function_call_output", "call_id": "a", "output": output},
        {"type": "function_call_output", "call_id": "b", "output": "None."},
    ]
    anthropic = anthropic_messages._messages(Fields({"role": "user", "content": blocks}))
    responses = responses_input.take_messages(Fields({"input": items}), StoredResponses())
    for given in (chat, anthropic, responses):
        assert read_messages([expected[0], *given]) == expected
    [asked] = read_messages([expected[0], *chat, Message.of("user", "And?")])[2:]
    assert (asked.text, [*asked.all(Image)]) == ("And?", [shot])
