"""`llmchat models`: list, pull, info and remove."""

from argparse import Namespace
from pathlib import Path

from llmchat.cli.arguments import as_flag
from llmchat.cli.status import Status
from llmchat.cli.table import print_table
from llmchat.core.catalog.listing import Offer, sort_out, suggested_models
from llmchat.core.catalog.names import parse_repository
from llmchat.core.catalog.remove import remove as remove_model
from llmchat.core.catalog.resolve import fetch_draft_model, find_here, locate, not_found
from llmchat.core.catalog.stores import find_models
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import LlmchatError
from llmchat.core.text import check_unicode, one_line
from llmchat.core.weights.encoder.load import StoredEncoder, is_encoder
from llmchat.core.weights.files import DamagedFileError, size_text
from llmchat.core.weights.load import read_checkpoint


def show(args: Namespace) -> None:
    device = load_settings().model.device

    def row(offer: Offer) -> list[str]:
        offer = offer.on(device)
        speed = offer.speed_text if offer.fits else "too big"
        return [
            offer.name,
            size_text(offer.size),
            offer.type,
            size_text(offer.memory),
            speed,
            offer.note or offer.source,
        ]

    models = find_models()
    embedders = [model for model in models if _embeds(model.path)]
    found, others = sort_out([model for model in models if model not in embedders])
    if found:
        print_table([["ON THIS MACHINE", "SIZE", "TYPE", "MEMORY", "SPEED", "FROM"], *map(row, found)])
    else:
        print("No model is on this machine yet.")
    if embedders:
        print(f"\nFor search, `llmchat embed` and reranking: {one_line(', '.join(one.name for one in embedders), 400)}")
    if others:
        names = one_line(", ".join(model.name for model in others), 200)
        print(f"\nFound, but cannot run (`llmchat models info NAME` says why): {names}")
    if suggested := suggested_models():
        print()
        print_table([["TO DOWNLOAD", "SIZE", "TYPE", "MEMORY", "SPEED", ""], *map(row, suggested)])
    print("\nChat with one: llmchat -m NAME")


def _embeds(path: Path) -> bool:
    try:
        return is_encoder(path) and bool(StoredEncoder(path))
    except (LlmchatError, OSError):
        return False


def pull(args: Namespace) -> None:
    from llmchat.core.catalog.download import fetch_rest  # the Hub's client is slow to import

    try:
        with Status() as report:
            name = check_unicode(args.name, "The name")
            if (here := find_here(name)) and (repository := parse_repository(name)):
                fetch_rest(repository, here, report)
                fetch_draft_model(repository, report)
            path = locate(name, report, with_draft_model=True)
        (StoredEncoder if is_encoder(path) else read_checkpoint)(path)  # which raise if it cannot run
    except DamagedFileError as error:  # "Download it again" alone would lead back here
        raise LlmchatError(*error.args, f" This copy must go first: `llmchat models remove {args.name}`.") from None
    print(one_line(str(path)))


def info(args: Namespace) -> None:
    from llmchat.core.catalog.info import metadata_rows, summary_rows  # it brings in the formats and tokenizers

    path = find_here(args.name)
    if path is None:
        raise not_found(args.name)
    print_table(metadata_rows(path))  # first, since it is what explains a model that cannot run
    print()
    print_table(_encoder_rows(path) if is_encoder(path) else summary_rows(args.name, path, as_flag))


def _encoder_rows(path: Path) -> list[tuple[str, str]]:
    net = StoredEncoder(path).net
    vectors = f"vectors of {net.dimensions} numbers, with {net.pooling}-token pooling"
    return [
        ("Path", str(path)),
        ("Gives", "a score for a question and a text" if net.is_reranker else vectors),
        ("Reads", f"{net.max_tokens:,} tokens"),
        ("Prefixes", f"{net.query_prefix!r} for questions, {net.document_prefix!r} for documents"),
    ]


def remove(args: Namespace) -> None:
    print(f"Freed {size_text(remove_model(check_unicode(args.name, 'The name')))}.")
    if path := find_here(args.name):
        print(one_line(f"{path} stays, because llmchat did not fetch it."))
