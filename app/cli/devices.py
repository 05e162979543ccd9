"""llmchat devices: the CPU and each graphics card, checked anew, and which of them `auto` takes."""

import argparse
import json
from typing import Any

import psutil

from llmchat.cli.status import Status
from llmchat.cli.table import print_table
from llmchat.core.engine.gpu.cards import Card, Verdict
from llmchat.core.engine.gpu.choice import Survey
from llmchat.core.system.limits import default_threads
from llmchat.core.weights.files import size_text


def run(args: argparse.Namespace) -> None:
    survey = Survey()
    survey.verdicts.clear()
    with Status() as status:
        cards = survey.listed(status, anew=True)
        survey.ranked(status)
    best, _ = survey.best_known() or (None, None)
    cpu = {"name": "CPU", "memory": psutil.virtual_memory().total, "auto": not best, "speed": 1.0}
    devices: list[dict[str, Any]] = [cpu | {"note": f"{default_threads()} threads"}]
    for card in cards:
        verdict = survey.verdicts.get(card)
        facts = {"name": card.name, "memory": card.memory, "auto": card == best}
        speed = round(verdict.gain, 2) if verdict and verdict.gain else None
        devices.append(facts | {"speed": speed, "note": _note(card, verdict)})
    if args.json:
        print(json.dumps(devices))
        return
    rows = [
        [
            "*" * one["auto"],
            one["name"],
            size_text(one["memory"]),
            f"{one['speed']:.1f}x" if one["speed"] else "",
            one["note"],
        ]
        for one in devices
    ]
    print_table([["", "DEVICE", "MEMORY", "SPEED", ""], *rows])
    print(
        "\n--device auto takes the one with a star"
        + (", or the CPU for a model that does not fit it." if best else ".")
    )


def _note(card: Card, verdict: Verdict | None) -> str:
    if card.software:
        return "software: only by name"
    if not verdict:
        return "not tried: CUDA is faster"
    if verdict.fault:
        return f"failed: {verdict.fault}"
    return "passed its check" if verdict.gain > 1 else "slower than the CPU"
