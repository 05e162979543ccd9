"""The models on offer, for `llmchat models` and the app's picker: those on this machine, and those suggested."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from gguf import LlamaFileType

from llmchat.core.catalog.hub_cache import cached
from llmchat.core.catalog.names import Repository, Suggestion, parse_repository, shown_name, suggestions
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.catalog.resolve import missing_draft_model
from llmchat.core.catalog.speed import expected_speed, fits_card
from llmchat.core.catalog.stores import FoundModel, find_models
from llmchat.core.errors import LlmchatError
from llmchat.core.system.limits import container_memory
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import conversions, shares_read
from llmchat.core.weights.files import size_text
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import DEFAULT_QUANT, read_checkpoint, size_on_disk
from llmchat.core.weights.spec import Matrix, Network
from llmchat.core.weights.tensors import size_of
from llmchat.core.weights.vision.find import find_vision
from llmchat.core.weights.vision.load import StoredVision

OVERHEAD = 10**9  # the program, and the cache of a conversation
USABLE = 0.85  # of a machine's memory; the system and its desktop need the rest
QUANT_SHARES = {DEFAULT_QUANT: 34 / 64, "q4_0": 19 / 64, "none": 1}  # what each leaves of 16-bit safetensors


@dataclass(frozen=True)
class Offer:
    name: str  # to show
    model: str  # to give as `--model`
    source: str  # "Hugging Face", "ollama", "LM Studio", "settings" or "suggested"
    size: int  # bytes on the disk, or to download
    type: str  # such as Q4_K_M
    memory: int  # an estimate of the bytes that running it takes
    note: str = ""
    read: int = 0  # bytes of weights that a token reads
    quant: str | None = None  # for safetensors, the one that these figures are for
    other_quants: tuple["Offer", ...] = ()  # the same model as it would run with each of the others
    device: str | None = None  # the `--device` that its speed and fit are for

    def on(self, device: str | None) -> "Offer":
        return replace(self, device=device, other_quants=tuple(other.on(device) for other in self.other_quants))

    @property
    def speed(self) -> float | None:
        """Tokens a second, without drafting. The first use measures the memory, for a fraction of a second."""
        return expected_speed(self.read, self.memory, self.device) if self.read else None

    @property
    def speed_text(self) -> str:
        speed = self.speed
        if not speed or not self.fits:
            return ""
        two_digits = float(f"{speed:.2g}")
        return f"~{two_digits:g} tok/s{' on GPU' if fits_card(self.memory, self.device) else ''}"

    @property
    def fits(self) -> bool:
        room = min(USABLE * psutil.virtual_memory().total, container_memory())
        return self.memory <= room or fits_card(self.memory, self.device)


def found_models() -> list[Offer]:
    return sort_out(find_models())[0]


def sort_out(found: list[FoundModel]) -> tuple[list[Offer], list[FoundModel]]:
    """Split found files into those that llmchat can run, and the embedding, image, damaged and other models."""
    names = Counter(model.name.lower() for model in found)
    offers, others = [], []
    for model in found:
        # A file is remembered by its path, which stays right when a namesake turns up.
        by_name = model.source in ("Hugging Face", "ollama") and names[model.name.lower()] == 1
        try:
            offers.append(describe(model, model.name if by_name else str(model.path)))
        except (LlmchatError, OSError):
            others.append(model)
    return offers, others


def suggested_models() -> list[Offer]:
    """Return the suggested models that are not downloaded yet."""
    repositories = {model: parse_repository(name) for name, model in suggestions().items()}
    return [_suggested(model, its) for model, its in repositories.items() if its and not cached(its)]


def _suggested(model: Suggestion, repository: Repository) -> Offer:
    note, memory = model.note, model.memory or model.size
    if draft_model := missing_draft_model(repository):
        note += f"; with {draft_model.name} ({size_text(draft_model.size)})"

    def offer(quant: str | None) -> Offer:
        share = QUANT_SHARES[quant] if quant else 1
        running, read = int(memory * share) + OVERHEAD, int((model.read or memory) * share)
        return Offer(model.name, model.name, "suggested", model.size, model.type, running, note, read, quant)

    return offer(None) if repository.quant else _for_each_quant(offer)


def describe(found: FoundModel, model: str) -> Offer:
    path = found.path
    network = assemble(read_checkpoint(path), context=None)
    name = shown_name(found.name) if found.source == "Hugging Face" else found.name
    shares, encoder = shares_read(network), _encoder(found, network)
    facts = (name, model, found.source, size_on_disk(path), _type(path, shares))

    def offer(quant: str | None) -> Offer:
        new = conversions(network, quant or "none")
        sizes = [(size_of(new.get(matrix, matrix)), share) for matrix, share in shares.items()]
        memory, read = sum(size for size, _ in sizes), round(sum(size * share for size, share in sizes))
        memory += encoder.memory(quantised=quant != "none") if encoder else 0
        return Offer(*facts, memory=memory + OVERHEAD, read=read, quant=quant)

    return _for_each_quant(offer) if path.is_dir() else offer(None)


def _encoder(found: FoundModel, network: Network) -> StoredVision | None:
    """Return a model's vision encoder. A damaged one counts as none, since the model still writes text."""
    width = network.embedding.columns
    with suppress(LlmchatError):
        if source := find_vision(found.path, width, modelfile(found.name, found.path).projector):
            return StoredVision(source, width)
    return None


def _for_each_quant(offer: Callable[[str], Offer]) -> Offer:
    usual, *others = map(offer, QUANT_SHARES)
    return replace(usual, other_quants=tuple(others))


def _type(path: Path, matrices: Iterable[Matrix]) -> str:
    """Return the name of the file's quantisation mix, if we know it, or else the commonest tensor type."""
    with suppress(ValueError, IndexError):
        if path.is_file():
            return LlamaFileType(read_metadata(path).get("general.file_type", -1)).name.split("_", 1)[1]
    return Counter(matrix.kind.name for matrix in matrices).most_common(1)[0][0]
