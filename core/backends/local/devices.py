"""Which device a model runs on: the one that `--device` names, or with `auto` the fastest that is safe and holds it."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from llmchat.core.engine.gpu.cards import Card, hardware_signs
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.values.events import Notice, Report

if TYPE_CHECKING:  # someone without a card does not wait for these
    from llmchat.core.engine.device import Device
    from llmchat.core.engine.gpu.choice import Survey
    from llmchat.core.engine.gpu.device import Gpu
    from llmchat.core.weights.spec import Network

T = TypeVar("T")

AUTO, CPU, GPU = "auto", "cpu", "gpu"
USEFUL_CONTEXT = 8192  # tokens that a card must hold beside the weights, for `auto` to take it
SEE_DEVICES = "`llmchat devices` lists them."


def open_card(choice: str | None, network: "Network", context: int, kv_bits: int, report: Report) -> "Gpu | None":
    """Open the card that the network is to run on, or return None for the CPU."""
    choice = (choice or AUTO).lower()
    if choice == CPU or (choice == AUTO and not hardware_signs()):
        return None
    from llmchat.core.engine.gpu.choice import Survey

    survey = Survey()
    if choice != AUTO:
        return _open(_named(survey, choice, report), survey, report)
    for card in survey.ranked(report):
        with suppress(LlmchatError):  # the card is gone, or too small, so the next one or the CPU serves
            gpu = _open(card, survey, report) if survey.verdict(card).gain > 1 else None
            if gpu and survey.verdict(card).gain > 1:  # a new driver has just been timed anew
                gpu.check_room(network, min(context, USEFUL_CONTEXT), kv_bits)
                return gpu
    return None


def start_on(
    choice: str | None, card: "Gpu | None", cpu: "Device", start: Callable[["Device"], T], report: Report
) -> T:
    """Call `start` with the card, if there is one. Should that fail on a card that nobody asked for, use the CPU."""
    try:
        return start(card or cpu)
    except LlmchatError as error:
        if not card or (choice or AUTO).lower() != AUTO:
            raise
        cause = str(error).split(". ")[0]
    started = start(cpu)
    report(Notice(f"{cause}. So this model runs on the CPU."))
    return started


def _named(survey: "Survey", choice: str, report: Report) -> Card:
    for anew in (False, True):  # the list may be older than the card, or than its driver
        cards = survey.listed(report, anew=anew)
        if found := survey.ranked(report) if choice == GPU else [card for card in cards if choice in card.name.lower()]:
            return found[0]
    if choice == GPU:
        raise UsageError(
            "No graphics card here can run llmchat; `llmchat devices` says why. Set ", OptionName("device"), " to cpu."
        )
    raise UsageError(
        OptionName("device"), f" is auto, cpu, gpu or part of a card's name, not {choice!r}. {SEE_DEVICES}"
    )


def _open(card: Card, survey: "Survey", report: Report) -> "Gpu":
    """Open a card that has passed its check with the very driver that it has now."""
    from llmchat.core.engine.gpu.device import Gpu

    verdict, driver = survey.verdict(card, report), None
    if not verdict.fault and (driver := card.open()).identity != verdict.driver:
        verdict = survey.verdict(card, report, anew=True)
    if verdict.fault or not driver:
        raise LlmchatError(
            f"{card.name} failed its check: {verdict.fault}. Update its driver, and run `llmchat devices`."
        )
    return Gpu(driver)
