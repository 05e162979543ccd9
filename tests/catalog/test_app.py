"""The app tells each mishap with a model in the same words as the command line, and goes on."""

import os

from llmchat.core.config.options import ModelOptions
from tests.tiny_models import TINY, UNTIED, weights, write_folder, write_gguf
from tests.tui.user import running
from tests.weights.doors import refusal


async def test_mishaps_and_then_a_download(hub, home):
    os.truncate(write_gguf(home / "half.gguf"), 200_000)
    write_gguf(home / "split.gguf", split=8).unlink()
    write_folder(home / "headless", UNTIED, tensors=weights(TINY))
    write_folder(home / "rope", TINY | {"rope_scaling": {"rope_type": "ntk"}})
    for name in ("maker/gated", "maker/tiny"):
        hub.add(name, write_folder(home / "source"))
    hub.gated.add("maker/gated")
    models = ["half.gguf", "split-00002-of-00003.gguf", "headless", "rope", "maker/gated", "maker/mistyped"]
    lines = list(map(refusal, models))

    async with running(model=ModelOptions(threads=1)) as user:
        await user.press("escape")  # out of the first start's offer of models
        for model, line in zip(models, lines, strict=True):
            await user.say(f"/model {model}")
            assert line in user.session.notice
        await user.say("/model maker/tiny")
        await user.until(lambda: user.session.loader.backend)
        assert user.session.loader.name == "maker/tiny"
