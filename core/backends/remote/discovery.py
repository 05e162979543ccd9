"""Finding out what kind of server it is, which of its models is meant, and what that can do."""

from dataclasses import dataclass, field
from typing import Any

from llmchat.core.backends.remote import ollama
from llmchat.core.backends.remote.client import QUOTED, Client, ServerError
from llmchat.core.backends.remote.dialects import BY_OWNER, LLAMA_SERVER, LLMCHAT, OLLAMA, PLAIN, Dialect
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import OptionName, UsageError
from llmchat.core.text import one_line

Card = dict[str, Any]  # an entry of /v1/models


@dataclass(frozen=True)
class Served:
    dialect: Dialect
    id: str | None
    context: int | None
    vision: bool  # also true if the server does not say, since it then refuses pictures itself
    defaults: ReplyOptions = field(default_factory=ReplyOptions)  # that it would not apply by itself


def discover(client: Client, name: str | None) -> Served:
    with client.expecting_shape():
        listing = _listing(client)
        cards = list(listing.get("data") or [])
        dialect = _dialect(client, cards)
        card = _choose(client, dialect, cards, name)
        id = card.get("id") and str(card["id"])
        if dialect is OLLAMA:
            details = ollama.details(client, str(id))
            vision = _may_have(details, "vision")
            return Served(dialect, id, ollama.context_size(client, str(id)), vision, ollama.sampling(details))
        if dialect is LLMCHAT:  # it knows the size only of a model that it has loaded
            card = client.ask("/tokenize", {"model": id, "prompt": ""}, slow=True)
        elif dialect is LLAMA_SERVER and len(listing.get("models") or ()) == 1:
            card = listing["models"][0] | card
        context = int(card.get("max_model_len") or (card.get("meta") or {}).get("n_ctx") or 0) or None
        return Served(dialect, id, context, vision=dialect is PLAIN or _may_have(card, "multimodal"))


def _may_have(card: Card, capability: str) -> bool:
    return "capabilities" not in card or capability in card["capabilities"]


def _dialect(client: Client, cards: list[Card]) -> Dialect:
    for card in cards:
        if card.get("owned_by") in BY_OWNER:
            return BY_OWNER[card["owned_by"]]
    # ollama gives whoever published a model as its owner, but each of its names has a tag.
    tagged = cards and all(":" in card["id"] for card in cards)
    return OLLAMA if tagged and ollama.is_ollama(client) else PLAIN


def _listing(client: Client) -> dict[str, Any]:
    try:
        return dict(client.ask("models"))
    except ServerError as error:
        if error.status in (404, 405, 501):  # not every server lists its models
            return {}
        raise


def _choose(client: Client, dialect: Dialect, cards: list[Card], name: str | None) -> Card:
    if name is None and (len(cards) == 1 or dialect is LLMCHAT):  # ours lists its default first
        return cards[0]
    for card in cards:
        if name in (card["id"], *(card.get("aliases") or ())):
            return card
    # Other servers may know names that they do not list. llama-server would answer to any name at all.
    if cards and (name is None or dialect is LLAMA_SERVER):
        problem = f"has no model {name!r}" if name else "has several models"
        served = one_line(", ".join(card["id"] for card in cards), QUOTED)
        raise UsageError(f"{client.url} {problem}. Choose with ", OptionName("model"), f" from: {served}.")
    return {"id": name}
