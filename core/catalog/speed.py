"""How fast a model will write here. Each token has to read the weights once, so the memory sets the pace."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from llmchat.core.engine.gpu.cards import hardware_signs
from llmchat.core.system import memory
from llmchat.core.system.limits import default_threads

PROBE = 2**28  # bytes: several times a laptop's caches, and read in a few hundredths of a second
SHARE = 0.8  # of the bandwidth, that decoding reaches without drafting


def bandwidth(threads: int, size: int = PROBE) -> float:
    """Measure the bytes a second at which NumPy reads huge pages, as the best of five."""
    parts = np.array_split(memory.allocate(size // 4, np.int32, huge=True), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda part: part.fill(1), parts))  # pages that were never written are all the same page
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return size / min(times)


@cache
def measured_bandwidth() -> float | None:
    """Return this machine's memory bandwidth, or None if there is no memory to spare for measuring."""
    return bandwidth(default_threads()) if memory.free() > 2 * PROBE else None


@cache
def _card(device: str | None) -> tuple[int, float]:
    """Return the memory and the decoding speed of the card that this `--device` takes, if it has been timed."""
    choice = (device or "auto").lower()
    if choice == "cpu" or not hardware_signs():
        return 0, 0.0
    from llmchat.core.engine.gpu.choice import Survey

    for card, verdict in sorted(Survey().verdicts.items(), key=lambda pair: -pair[1].gain):
        is_taken = {"auto": verdict.gain > 1, "gpu": not card.software}.get(choice, choice in card.name.lower())
        if is_taken and verdict.speed:
            return card.memory, verdict.speed.decoding
    return 0, 0.0


def fits_card(size: int, device: str | None) -> bool:
    return size <= _card(device)[0]


def expected_speed(bytes_per_token: int, size: int, device: str | None) -> float | None:
    """Return tokens a second for a model of this size, or None if there is no memory to spare for measuring."""
    if fits_card(size, device):
        return _card(device)[1] / bytes_per_token
    measured = measured_bandwidth()
    return SHARE * measured / bytes_per_token if measured else None
