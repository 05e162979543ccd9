"""The paths that turn text into tokens and back, or count them, without a reply."""

from llmchat.core.chat.turn import prompt_request
from llmchat.core.formats.prompt_format import Prompt
from llmchat.core.formats.raw import encode_with_markers
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.openai_shape import read_messages
from llmchat.core.values.request import Request
from llmchat.serve.exchange import Shared
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.models import Models
from llmchat.serve.openai_common import take_tools


def tokenize(body: Fields, models: Models, shared: Shared) -> Json:
    """Answer POST /tokenize: vLLM's form has a `prompt` or `messages`, and llama-server's has `content`."""
    name, with_pieces = body.take("model", str) or "", body.take("with_pieces", bool)
    texts = [text for field in ("prompt", "content") if (text := body.take(field, str)) is not None]
    with_start = any([body.take("add_special", bool), body.take("add_special_tokens", bool)])
    with_markers = body.take("parse_special", bool) is not False
    request = Request(() if texts else read_messages(body.need("messages", list)), shared.defaults, take_tools(body))
    body.choice("add_generation_prompt", True)
    body.finish()
    with models.using(name) as model:
        tokenizer = model.tokenizer
        if texts:
            ids = encode_with_markers(texts[0], tokenizer) if with_markers else tokenizer.encode(texts[0])
            ids = [*tokenizer.start_ids, *ids, *tokenizer.closing_ids] if with_start else ids
        else:
            ids = model.prompt(prompt_request(request)).ids
        return {
            "count": len(ids),
            "tokens": [{"id": token, "piece": _piece(token, tokenizer)} for token in ids] if with_pieces else ids,
            "max_model_len": model.context,
            "capabilities": ["completion", "multimodal"] if "vision" in model.abilities else ["completion"],
        }


def detokenize(body: Fields, models: Models) -> Json:
    """Answer POST /detokenize, with the text under llama-server's name and under vLLM's."""
    name, given = body.take("model", str) or "", body.need("tokens", list)
    body.finish()
    with models.using(name) as model:
        text = spell(checked_ids(given, model.tokenizer), model.tokenizer)
    return {"content": text, "prompt": text}


def checked_ids(given: list[object], tokenizer: Tokenizer) -> list[int]:
    ids = [token for token in given if type(token) is int and 0 <= token < tokenizer.size]
    if len(ids) < len(given):
        raise Refusal(f"This model's token ids are whole numbers from 0 to {tokenizer.size - 1}.")
    return ids


def prompt_of_ids(given: list[object], tokenizer: Tokenizer) -> Prompt:
    """Return a prompt that a client has encoded itself. Nothing is added to it."""
    return Prompt(checked_ids(given, tokenizer), tokenizer.end_ids, continues=True)


def spell(ids: list[int], tokenizer: Tokenizer) -> str:
    """Return the text of the tokens, with each marker by its name."""
    return b"".join(token_bytes(token, tokenizer) for token in ids).decode(errors="replace")


def token_bytes(token: int, tokenizer: Tokenizer) -> bytes:
    return tokenizer.piece(token) or tokenizer.marker_names.get(token, "").encode()


def _piece(token: int, tokenizer: Tokenizer) -> str | list[int]:
    """Return a token's text, or its bytes if it is only a part of a character."""
    data = token_bytes(token, tokenizer)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)
