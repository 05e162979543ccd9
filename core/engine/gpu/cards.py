"""The graphics cards of this computer. It is light to import: a driver is loaded only to list or to open cards."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from llmchat.core.errors import LlmchatError

if TYPE_CHECKING:
    from llmchat.core.engine.gpu.driver import Driver


@dataclass(frozen=True)
class Card:
    """A card as one interface reaches it. An NVIDIA card is listed twice: for CUDA, and for Vulkan."""

    model: str
    interface: str  # CUDA, Vulkan or Metal
    index: int  # among those of its interface
    memory: int = field(compare=False)  # the bytes that it has for us
    software: bool = False  # the CPU plays its part, which is only good for tests

    @property
    def name(self) -> str:
        return f"{self.model} ({self.interface})"

    def open(self) -> "Driver":
        try:
            if self.interface == "CUDA":
                from llmchat.core.engine.gpu.cuda import driver_of

                return driver_of(self.index)
            from llmchat.core.engine.gpu.webgpu import WebGpu

            return WebGpu(self.index)
        except (OSError, IndexError):
            raise LlmchatError(f"{self.name}, or its driver, is gone. Run `llmchat devices`.") from None


class Speed(NamedTuple):
    """The bytes of weights that a device takes a token through in a second."""

    prefill: float
    decoding: float

    @property
    def turn_seconds(self) -> float:
        """For each byte of a model, the time of a usual turn: 600 tokens of prompt, and 300 of reply."""
        return 600 / self.prefill + 300 / self.decoding


@dataclass(frozen=True)
class Verdict:
    """What came of a card's check."""

    driver: str = ""  # its identity at the time
    fault: str = ""
    speed: Speed | None = None
    cpu_speed: Speed | None = None
    passing: bool = False  # whether the fault may be gone at the next start, as a lack of memory may

    @classmethod
    def read(cls, saved: dict[str, Any]) -> "Verdict":
        speed, cpu_speed = (Speed(*saved[name]) if saved[name] else None for name in ("speed", "cpu_speed"))
        return cls(saved["driver"], saved["fault"], speed, cpu_speed, saved["passing"])

    @property
    def gain(self) -> float:
        """How many times as fast as the CPU the card is; 0 if it was not timed."""
        return self.cpu_speed.turn_seconds / self.speed.turn_seconds if self.speed and self.cpu_speed else 0.0


def hardware_signs() -> list[str]:
    """Return what shows, without loading a driver, that there may be a card. On Linux, no signs means no card."""
    if sys.platform != "linux":
        return [sys.platform]
    patterns = ("dri/renderD*", "nvidia[0-9]*", "dxg")  # the last is that of Windows' Linux subsystem
    return sorted(str(node) for pattern in patterns for node in Path("/dev").glob(pattern))


def list_cards() -> list[Card]:
    """Ask the drivers. A faulty one can crash the process, so the app leaves this to a child."""
    from llmchat.core.engine.gpu import cuda, webgpu

    cards = []
    with suppress(OSError, LlmchatError):  # no NVIDIA driver, or one without a card
        cards += [Card(model, "CUDA", index, memory) for index, model, memory in cuda.usable_cards()]
    for index, adapter in enumerate(webgpu.adapters()):
        info = adapter.info
        software = info["adapter_type"] == "CPU"
        cards.append(Card(info["device"], info["backend_type"], index, webgpu.free_memory(adapter), software))
    return cards
