"""These tests run on each card that there is, or on those with $LLMCHAT_TEST_DEVICE in their name."""

import os
from functools import cache

import pytest

from llmchat.core.engine.gpu.cards import list_cards
from llmchat.core.engine.gpu.device import Gpu


@cache
def cards():
    return [card for card in list_cards() if os.environ.get("LLMCHAT_TEST_DEVICE", "") in card.name]


@cache
def opened(card):
    return Gpu(card.open())


def pytest_generate_tests(metafunc):
    if "card" in metafunc.fixturenames:
        assert cards() or not os.environ.get("CI"), "CI needs a device, if only lavapipe"
        metafunc.parametrize("card", cards(), ids=lambda card: card.interface)


@pytest.fixture
def gpu(card):
    return opened(card)
