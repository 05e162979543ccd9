"""What a server and an export get of a picture: its pixels, upright and on white, and nothing else."""

import base64
import io
import json
import re

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from PIL.PngImagePlugin import PngInfo

from llmchat.core.backends.remote.model import RemoteModel
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history import export
from llmchat.core.history.importer import import_file
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Image, Message
from llmchat.core.values.pictures import prepared
from llmchat.core.values.request import Signals
from tests.backends.remote.mock import asking
from tests.documents.samples import saved, square
from tests.history.helpers import chat

SECRET = "12 Mill Lane"
GPS = 0x8825


def photo(format, orientation=6, mode="RGB"):
    """With the secret in every place that the format has for one, and after its end, where phones put a video."""
    exif, text, picture = PIL.Image.Exif(), PngInfo(), square("black", size=(32, 16))
    exif.update({0x0112: orientation, 0x010E: SECRET})
    exif.get_ifd(GPS)[2] = (53.0, 47.0, 59.0)
    text.add_text("Location", SECRET)
    picture.paste("white", (0, 0, 16, 8))
    places = dict.fromkeys(("xmp", "comment", "icc_profile"), SECRET.encode())
    data = saved(picture.convert(mode), format, exif=exif, pnginfo=text, **places) + SECRET.encode()
    return Image("photo", f"image/{format.lower()}", data)


def assert_is_only_the_pixels(data, original):
    given, expected = (PIL.Image.open(io.BytesIO(each)) for each in (data, original.data))
    expected = PIL.ImageOps.exif_transpose(expected).convert("RGB")
    assert (given.mode, given.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(given, int) - np.asarray(expected, int)).max() <= 4
    assert SECRET.encode() not in data and not given.getexif()
    assert [key for key in given.info if not key.startswith("jfif")] == []


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("format", "mode"), [("JPEG", "RGB"), ("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("PNG", "P"), ("GIF", "P")]
)
def test_a_prepared_picture_is_upright_and_has_no_metadata(format, mode, orientation):
    original = photo(format, orientation, mode)
    assert_is_only_the_pixels(prepared(original).data, original)


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_what_is_transparent_becomes_white_and_its_colour_is_gone(format):
    data = saved(square((200, 0, 0, 0), "RGBA"), format, exact=True, xmp=SECRET.encode())
    image = prepared(Image("", "", data))
    given = PIL.Image.open(io.BytesIO(image.data))
    assert given.getcolors() == [(64, (255, 255, 255))] and image.media_type == given.get_format_mimetype()
    assert SECRET.encode() not in image.data


def send(server, image):
    model = RemoteModel(ModelOptions(server=server.url, context=512))
    list(model.reply(asking([Message.of("user", "Look", image)]), Signals()))


def test_every_request_to_a_server_has_the_prepared_picture(server):
    send(server, original := photo("JPEG"))
    bodies = {path: body for path, _, body in server.requests}
    url = bodies["/v1/chat/completions"]["messages"][0]["content"][0]["image_url"]["url"]
    for text in (url.removeprefix("data:image/jpeg;base64,"), *bodies["/api/chat"]["messages"][0]["images"]):
        assert_is_only_the_pixels(base64.b64decode(text), original)


def test_a_stored_picture_is_exported_prepared_on_every_branch_and_backed_up_as_it_came(tmp_path):
    original = photo("JPEG")
    with Store.open() as store:
        conversation = chat(store, message := Message.of("user", "Look", original))
        store.append(conversation, None, message)
        archive = store.archive(conversation)
        written = json.loads(export.render(archive, "json"))
        in_json = [entry["content"][0]["data"] for entry in written["messages"] + written["other_branches"]]
        in_html = re.findall(r'base64,([^"]*)"', export.render(archive, "html"))
        assert (len(in_json), len(in_html)) == (2, 1)
        for text in in_json + in_html:
            assert_is_only_the_pixels(base64.b64decode(text), original)
        export.write_backup(store, tmp_path / "all.json")
        store.delete(conversation)
        import_file(store, tmp_path / "all.json")
        assert [node.message for node in store.archive(store.conversation().id).nodes] == [message, message]


def test_a_picture_that_cannot_be_decoded_does_not_leave(server):
    cut = Image("cut.jpg", "image/jpeg", photo("JPEG").data[:300])
    with pytest.raises(LlmchatError, match=r"cut\.jpg is damaged"):
        send(server, cut)
    with Store.open() as store:
        archive = store.archive(chat(store, Message.of("user", "Look", cut)))
    for kind in ("html", "json"):
        text = export.render(archive, kind)
        assert "cut.jpg" in text and base64.b64encode(cut.data).decode() not in text
