"""The speed that a list predicts is that of the device on which the model would run."""

from functools import cache

import pytest

from llmchat.core.catalog import speed
from llmchat.core.catalog.listing import Offer
from llmchat.core.config.options import ModelOptions
from llmchat.core.engine.gpu.choice import Survey
from llmchat.core.system.folders import config_folder
from tests.gpu.test_choice import GB, Computer
from tests.tiny_models import write_folder
from tests.tui.user import running
from tests.weights.doors import run


@pytest.fixture(autouse=True)
def cards(monkeypatch, tmp_path):
    """Two cards that decode 250 and 25 GB a second. The CPU's memory gives 80% of 20 GB a second."""
    computer = Computer(monkeypatch, tmp_path)
    computer.add("Fast", "CUDA", 8 * GB, 5)
    computer.add("Slow", "Vulkan", 8 * GB, 0.5)
    Survey().ranked()
    monkeypatch.setattr(speed, "hardware_signs", lambda: ["a card"])
    monkeypatch.setattr(speed, "_card", cache(speed._card.__wrapped__))


@pytest.mark.parametrize(
    ("device", "text"),
    [(None, "~250 tok/s on GPU"), ("gpu", "~250 tok/s on GPU"), ("slow", "~25 tok/s on GPU"), ("CPU", "~16 tok/s")],
)
def test_the_speed_is_that_of_the_chosen_device(device, text):
    assert Offer("m", "m", "suggested", GB, "Q8_0", GB, read=GB).on(device).speed_text == text


@pytest.mark.parametrize("device", ["auto", "cpu"])
async def test_the_lists_follow_the_device(device, tmp_path):
    async with running(model=ModelOptions(device=device)) as user:
        await user.sees("To download", "tok/s")
        assert ("on GPU" in user.screen) == (device == "auto")
    config_folder().mkdir(exist_ok=True)
    (config_folder() / "settings.toml").write_text(f'device = "{device}"')
    for out in (run("models")[1], run("models", "info", write_folder(tmp_path / "model"))[1]):
        assert "tok/s" in out and ("on GPU" in out) == (device == "auto")
