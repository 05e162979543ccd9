"""Opening the draft model for a larger one: the one that was named, or any that suits.

It runs on the model's device: its passes are so short that a pool of its own would take late threads for busy cores.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llmchat.core.catalog.draft_models import draft_models
from llmchat.core.catalog.resolve import find_here
from llmchat.core.decode.sampling.filters import Indices
from llmchat.core.decode.speculative import mtp_head
from llmchat.core.decode.speculative.draft_model import CONTEXT, DraftModel
from llmchat.core.decode.speculative.draft_vocabulary import DraftVocabulary, common_tokens
from llmchat.core.engine.device import Device
from llmchat.core.engine.engine import Engine
from llmchat.core.errors import LlmchatError
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Report
from llmchat.core.weights.convert import weights_per_token
from llmchat.core.weights.load import load_network, size_on_disk
from llmchat.core.weights.mtp import mtp_block
from llmchat.core.weights.spec import PADDING, Bytes, Matrix, Network

SPARE_MEMORY = 10**9  # bytes that a draft model nobody asked for leaves free, for the model's own cache
OTHER_TOKENS = 1 / 100  # the share in which two models of a family may differ, such as in their markers


def named_draft_model(name: str, network: Network, tokenizer: Tokenizer, device: Device, report: Report) -> DraftModel:
    """Open the draft model of this name. It is never downloaded, since a conversation or a setting may name it."""
    if not (path := find_here(name)):
        raise LlmchatError(f"The draft model {name} is not on this computer. Get it with `llmchat models pull`.")
    if not _same_tokens(load_tokenizer(path), tokenizer, network):
        raise LlmchatError(f"The draft model {name} has other tokens than the model. Choose one of the same family.")
    return _open(path, network, tokenizer, device, report)


def find_draft_model(
    path: Path, network: Network, tokenizer: Tokenizer, device: Device, report: Report
) -> DraftModel | mtp_head.MtpHead | None:
    """Return the model's own MTP head, or else the smallest model here that has its tokens and fits the memory.

    A damaged one is passed over.
    """
    with suppress(LlmchatError):
        if block := mtp_block(path, network):
            engine = Engine(block.network, context=mtp_head.CONTEXT, device=device, report=report)
            return mtp_head.MtpHead(engine, block)
    for found in draft_models(path, network):
        with suppress(LlmchatError):
            fits = size_on_disk(found.path) + SPARE_MEMORY <= device.free_memory()
            if fits and _same_tokens(load_tokenizer(found.path), tokenizer, network):
                return _open(found.path, network, tokenizer, device, report)
    return None


def _open(path: Path, network: Network, tokenizer: Tokenizer, device: Device, report: Report) -> DraftModel:
    small = load_network(path, report=report)
    tokens = common_tokens(tokenizer.pieces[: small.output.rows])
    small = replace(small, output=_chosen_rows(small.output, tokens))
    engine = Engine(small, context=CONTEXT, device=device, report=report)
    return DraftModel(engine, weights_per_token(small) / weights_per_token(network), DraftVocabulary(tokens))


def _chosen_rows(matrix: Matrix, rows: Indices) -> Matrix:
    """Return a matrix of only these rows, which are in rising order."""

    def read(start: int, stop: int) -> Bytes:
        wanted = rows[start:stop]
        chosen: Bytes = matrix.read(wanted.item(0), wanted.item(-1) + 1)[wanted - wanted[0]]
        return chosen

    return replace(matrix, rows=len(rows), read=read)


def _same_tokens(theirs: Tokenizer, ours: Tokenizer, network: Network) -> bool:
    differing = sum(one != other for one, other in zip(ours.pieces, theirs.pieces, strict=False))
    return differing + abs(ours.size - theirs.size) <= min(PADDING, OTHER_TOKENS * network.output.rows)
