"""Which device is taken, what is said when none can be, and a real model on a card from the command line."""

import gc
import json
import os
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

import llmchat
from llmchat.core.backends.local import devices
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.gpu import choice, self_check
from llmchat.core.engine.gpu.cards import Card, Speed, Verdict
from llmchat.core.engine.gpu.choice import Survey
from llmchat.core.engine.gpu.device import Gpu
from llmchat.core.engine.sequences import Span
from llmchat.core.errors import BusyError, LlmchatError, OutOfMemoryError
from llmchat.core.values.events import ignore
from tests.engine.networks import random_network, read
from tests.support import vectors
from tests.tiny_models import write_gguf

NET, CPU_SPEED = random_network(), Speed(prefill=4e11, decoding=5e10)
GB = 10**9


class Computer:
    """Made-up cards. Each has its memory, and how many times as fast as the CPU it is, or what goes wrong with it."""

    def __init__(self, monkeypatch, tmp_path):
        self.cards, self.checked, self.version = {}, [], "1"
        monkeypatch.setenv("LLMCHAT_CACHE", str(tmp_path))
        monkeypatch.setattr(devices, "hardware_signs", lambda: ["a card"])
        monkeypatch.setattr(choice, "_ask", self._ask)
        monkeypatch.setattr(Card, "open", lambda card: self._driver(card))

    def add(self, model, interface, memory, outcome, software=False):
        self.cards[Card(model, interface, len(self.cards), memory, software)] = outcome

    def taken(self, device=None):
        gpu = devices.open_card(device, NET, 4096, 16, ignore)
        return gpu.name if gpu else "CPU"

    def _driver(self, card):
        facts = {"name": card.name, "identity": self.version, "largest_buffer": GB, "free": lambda _: card.memory}
        return type("Driver", (), facts)()

    def _ask(self, report, described=None):
        if not described:
            return [asdict(card) for card in self.cards]
        card = Card(**json.loads(described))
        self.checked.append(card.name)
        if (outcome := self.cards[card]) == "crash":
            return None
        if isinstance(outcome, str):
            return [asdict(Verdict(self.version, outcome))]
        return [asdict(Verdict(self.version, "", Speed(*(outcome * each for each in CPU_SPEED)), CPU_SPEED))]


@pytest.fixture
def computer(monkeypatch, tmp_path):
    return Computer(monkeypatch, tmp_path)


@pytest.mark.parametrize(
    ("memory", "outcome", "taken"),
    [
        (8 * GB, 5, "A (Vulkan)"),
        (8 * GB, 0.8, "CPU"),
        (GB // 2, 5, "CPU"),
        (8 * GB, "wrong", "CPU"),
        (8 * GB, "crash", "CPU"),
    ],
)
def test_auto_takes_a_card_that_passed_is_faster_and_holds_the_model(computer, memory, outcome, taken):
    computer.add("A", "Vulkan", memory, outcome)
    assert computer.taken() == computer.taken() == taken
    assert computer.checked == ["A (Vulkan)"] and computer.taken("cpu") == "CPU"


def test_the_fastest_card_that_fits_is_taken_and_software_only_by_name(computer):
    computer.add("Small", "CUDA", GB // 2, 9)
    computer.add("llvmpipe", "Vulkan", 8 * GB, 20, software=True)
    computer.add("Built in", "Vulkan", 8 * GB, 2)
    computer.add("Small", "Vulkan", GB // 2, 4)
    assert (computer.taken(), computer.taken("gpu")) == ("Built in (Vulkan)", "Small (CUDA)")
    assert computer.checked == ["Small (CUDA)", "Built in (Vulkan)"]
    assert (computer.taken("LLVM"), computer.taken("small (vulkan)")) == ("llvmpipe (Vulkan)", "Small (Vulkan)")


def test_a_new_driver_is_checked_again_before_it_is_trusted(computer):
    computer.add("A", "Vulkan", 8 * GB, 5)
    assert computer.taken() == "A (Vulkan)"
    computer.version, computer.cards = "2", dict.fromkeys(computer.cards, "its results differ")
    assert computer.taken() == "CPU"
    with pytest.raises(LlmchatError, match=r"A \(Vulkan\) failed its check: its results differ"):
        computer.taken("A")


@pytest.mark.parametrize(("device", "words"), [("gpu", "No graphics card"), ("radeon", "not 'radeon'")])
def test_a_card_that_is_not_there_is_an_error(computer, device, words):
    computer.add("llvmpipe", "Vulkan", 8 * GB, 1, software=True)
    with pytest.raises(LlmchatError, match=words):
        computer.taken(device)


def test_a_card_that_has_been_unplugged_is_one_line():
    with pytest.raises(LlmchatError, match="is gone"):
        Card("A", "Vulkan", 99, GB).open()


def test_a_model_that_fails_on_a_card_runs_on_the_cpu_unless_the_card_was_asked_for():
    def start(device):
        if device == "card":
            raise LlmchatError("A has failed: no kernel. Start again.")
        return device

    assert devices.start_on(None, "card", "CPU", start, (notices := []).append) == "CPU"
    assert [notice.text for notice in notices] == ["A has failed: no kernel. So this model runs on the CPU."]
    with pytest.raises(LlmchatError, match="no kernel"):
        devices.start_on("gpu", "card", "CPU", start, ignore)


@pytest.mark.parametrize("text", ["", "[]", '{"key": 1}', "\0"])
def test_a_damaged_survey_is_made_anew(computer, tmp_path, text):
    computer.add("A", "Vulkan", 8 * GB, 5)
    (tmp_path / "cards.json").write_text(text)
    assert computer.taken() == "A (Vulkan)" and Survey().best_known()[0].model == "A"


def test_without_a_card_no_driver_is_loaded(tmp_path):
    script = "import sys, llmchat; llmchat.load(sys.argv[1]); print('wgpu' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, write_gguf(tmp_path / "m.gguf")], text=True) == "False\n"
    )


def test_the_check_finds_a_card_that_gets_products_wrong(gpu, monkeypatch):
    assert self_check.fault_of(gpu, self_check.SMALLEST_WIDTH) == ""
    wrong, write = Gpu(gpu.driver), gpu.driver.write
    wrong._compiled = gpu._compiled
    monkeypatch.setattr(
        gpu.driver, "write", lambda buffer, at, data: write(buffer, at, data ^ 1 if data.ndim == 3 else data)
    )
    assert self_check.fault_of(wrong, self_check.SMALLEST_WIDTH) == "its results differ from the CPU's"


def test_a_full_card_gives_one_line_and_loses_nothing(gpu, monkeypatch):
    engine = Engine(NET, context=4096, device=gpu)
    sequence, expected = engine.sequence(), read(Engine(NET, context=8, device=gpu), [1, 2, 3])
    engine.run([Span(sequence, [1, 2])])
    monkeypatch.setattr(gpu.driver, "free", lambda: 10**6)
    with pytest.raises(OutOfMemoryError, match=r"needs .* MB of memory, but 1 MB is free.* device to cpu"):
        Engine(NET, context=8, device=gpu)
    with pytest.raises(BusyError, match="Growing the cache"):
        engine.run([Span(sequence, [1] * 4000)])
    np.testing.assert_array_equal(engine.run([Span(sequence, [3])])[0], expected)


def test_the_models_on_a_card_count_each_others_memory_until_they_are_closed(card):
    if card.interface == "CUDA":
        pytest.skip("its driver counts, and with other programs' memory")
    gc.collect()  # the engines of earlier tests
    first, second = Gpu(card.open()), Gpu(card.open())
    before = first.free_memory()
    engine = Engine(NET, context=8, device=second)
    read(engine, [1, 2])
    assert first.free_memory() < before
    engine.close()
    assert first.free_memory() == before


def test_a_real_model_answers_as_transformers_does(card, small_model_folder):
    with llmchat.load(small_model_folder, device=card.name, draft_model="none") as model:
        case = vectors("greedy")[0]
        assert "".join(model.chat(case["messages"], temp=0)) == case["text"]
        sampled = (
            "".join(model.chat(case["messages"], seed=1, max_tokens=6, no_speculate=plain)) for plain in (False, True)
        )
        assert next(sampled) == next(sampled)


def test_devices_lists_the_cpu_and_each_card(card, tmp_path):
    command, environment = (
        [sys.executable, "-m", "llmchat", "devices", "--json"],
        os.environ | {"LLMCHAT_CACHE": str(tmp_path)},
    )
    listed = json.loads(subprocess.check_output(command, env=environment))
    assert listed[0]["name"] == "CPU" and sum(one["auto"] for one in listed) == 1
    assert next(one for one in listed if one["name"] == card.name)["memory"] > 10**8
