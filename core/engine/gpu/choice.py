"""Which card to use. Each is tried once, in a child process, and what came of it is cached."""

import dataclasses
import json
import time
from contextlib import suppress
from typing import Any

from llmchat.core.engine.gpu.cards import Card, Verdict, hardware_signs
from llmchat.core.engine.kernels import cache
from llmchat.core.system.child import Child
from llmchat.core.system.files import replacing
from llmchat.core.system.folders import cache_folder
from llmchat.core.values.events import Progress, Report, ignore

FRESH_SECONDS = 30 * 24 * 3600  # after this, a new driver for a card that was passed over gets its chance
MOST_MEMORY = 8 << 30  # of a child
CRASHED = Verdict(fault="its driver crashed or hung during the check")


class Survey:
    """The cards, and the verdicts on those that have been tried. Reading it loads no driver."""

    def __init__(self) -> None:
        self._file = cache_folder() / "cards.json"
        self._key = cache.fingerprint(__package__, hardware_signs())
        self.cards: list[Card] | None = None
        self.verdicts: dict[Card, Verdict] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(self._file.read_bytes())
            if saved["key"] == self._key and time.time() - saved["time"] < FRESH_SECONDS:
                self.verdicts = {Card(**card): Verdict.read(verdict) for card, verdict in saved["verdicts"]}
                self.cards = [Card(**card) for card in saved["cards"]]

    def listed(self, report: Report = ignore, *, anew: bool = False) -> list[Card]:
        if self.cards is None or anew:
            self.cards = [Card(**card) for card in _ask(report) or []]
            self.verdicts = {card: self.verdicts[card] for card in self.cards if card in self.verdicts}
            self.save()
        return self.cards

    def verdict(self, card: Card, report: Report = ignore, *, anew: bool = False) -> Verdict:
        if card not in self.verdicts or anew:
            found = _ask(report, json.dumps(dataclasses.asdict(card)))
            self.verdicts[card] = Verdict.read(found[0]) if found else CRASHED
            self.save()
        return self.verdicts[card]

    def ranked(self, report: Report = ignore) -> list[Card]:
        """Return the real cards that pass, the fastest first. One that passes with CUDA is not tried with Vulkan."""
        passed: list[Card] = []
        for card in self.listed(report):
            has_twin = any(other.model == card.model and other.interface != card.interface for other in passed)
            if not card.software and not has_twin and not self.verdict(card, report).fault:
                passed.append(card)
        return sorted(passed, key=lambda card: -self.verdicts[card].gain)

    def best_known(self) -> tuple[Card, Verdict] | None:
        """Return the card that beats the CPU by most, of those that have been tried."""
        faster = [(card, verdict) for card, verdict in self.verdicts.items() if verdict.gain > 1]
        return max(faster, key=lambda pair: pair[1].gain, default=None)

    def save(self) -> None:
        verdicts = [
            [dataclasses.asdict(each) for each in pair] for pair in self.verdicts.items() if not pair[1].passing
        ]
        cards = [dataclasses.asdict(card) for card in self.cards or ()]
        with suppress(OSError):  # without a cache, the next start tries the cards again
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._file) as file:
                file.write(
                    json.dumps({"key": self._key, "time": time.time(), "cards": cards, "verdicts": verdicts}).encode()
                )


def _ask(report: Report, *arguments: str) -> list[dict[str, Any]] | None:
    """Run self_check.py, and return its answer, or None if it ended without one."""
    child = Child("-P", "-m", f"{__package__}.self_check", *arguments)
    try:
        while line := child.next_line(MOST_MEMORY, lambda: report(Progress("card", 0, 0))):
            if line.startswith((b"[{", b"[]")):
                answer: list[dict[str, Any]] = json.loads(line)
                return answer
        return None
    finally:
        child.close()
