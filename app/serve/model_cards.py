"""The paths that list and describe models, in the shapes of OpenAI, Anthropic, llama-server and ollama."""

import math
from datetime import UTC, datetime, timedelta

from llmchat.core.catalog.ollama import PARAMETERS, modelfile
from llmchat.serve.exchange import compact_json
from llmchat.serve.fields import Fields, Json
from llmchat.serve.model_info import ModelInfo
from llmchat.serve.models import Models

SLOTS = 4  # requests that a client of llama-server may send at once; the engine itself has no such slots
NEVER = timedelta(days=100 * 365)  # as ollama tells that a model stays loaded
_OLLAMA_NAMES = {option: name for name, option in PARAMETERS.items()}


def list_models(body: Fields, models: Models) -> Json:
    """Answer GET /v1/models."""
    cards = [_card(info) for info in models.listed()]
    pages = {"has_more": False, "first_id": cards[0]["id"], "last_id": cards[-1]["id"]}  # Anthropic's
    return {"object": "list", "data": cards, **pages}


def one_model(body: Fields, models: Models) -> Json:
    """Answer GET /v1/models/NAME."""
    name = body.need("model", str)
    return _card(models.info(name)) | {"id": models.reply_name(name)}


def props(body: Fields, models: Models) -> Json:
    """Answer llama-server's GET /props."""
    name = body.take("model", str) or ""
    info, capabilities = models.info(name), models.capabilities(name)
    calls = ("supports_tools", "supports_tool_calls", "supports_parallel_tool_calls")
    return {
        "default_generation_settings": {"n_ctx": info.context, "params": {}},
        "total_slots": SLOTS,
        "model_alias": info.name,
        "model_path": info.name,
        "modalities": {"vision": info.vision, "audio": False},
        "chat_template_caps": dict.fromkeys(calls, "tools" in capabilities),
        "build_info": "llmchat",
        "is_sleeping": False,
    }


def tags(body: Fields, models: Models) -> Json:
    """Answer ollama's GET /api/tags."""
    return {"models": [_entry(info) | {"modified_at": timestamp(info.modified)} for info in models.listed()]}


def running(body: Fields, models: Models) -> Json:
    """Answer ollama's GET /api/ps."""
    entries = []
    for info, expires, on_card in models.loaded():
        until = datetime.now(UTC) + NEVER if expires == math.inf else datetime.fromtimestamp(expires, UTC)
        sizes = {"size": info.memory, "size_vram": info.memory if on_card else 0, "context_length": info.context}
        entries.append(_entry(info) | sizes | {"expires_at": timestamp(until)})
    return {"models": entries}


def show(body: Fields, models: Models) -> Json:
    """Answer ollama's POST /api/show."""
    name = body.take("model", str) or body.take("name", str) or ""
    found, info, capabilities = models.find(name), models.info(name), models.capabilities(name)
    own = modelfile(found.name, found.path)
    parameters = [f"num_ctx {info.context}"] + [
        f"{_OLLAMA_NAMES[option]} {compact_json(value)}"
        for option, given in own.options.given().items()
        for value in (given if isinstance(given, tuple) else [given])
    ]
    # Older clients learn what a model can do by looking for these words in its template.
    variables = [word for word, needed in ((".Tools", "tools"), (".Suffix", "insert")) if needed in capabilities]
    return {
        "modelfile": "".join([f"FROM {_tagged(info.name)}\n", *(f"PARAMETER {line}\n" for line in parameters)]),
        "parameters": "\n".join(parameters),
        "template": "{{/* llmchat lays out the prompt itself, from " + " ".join([".Messages", *variables]) + " */}}",
        **({"system": own.system} if own.system else {}),
        "details": _entry(info)["details"],
        "model_info": {
            "general.architecture": info.family,
            "general.parameter_count": info.parameters,
            f"{info.family}.context_length": info.context,
            f"{info.family}.embedding_length": info.width,
        },
        "capabilities": capabilities,
        "modified_at": timestamp(info.modified),
    }


def timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def _card(info: ModelInfo) -> Json:
    """Return an entry of /v1/models, with the fields that the clients of each other server look for."""
    created, context = int(info.modified.timestamp()), info.context
    openai = {"id": info.name, "object": "model", "created": created, "owned_by": "llmchat"}
    anthropic = {"type": "model", "display_name": info.name, "lifecycle": "active", "max_input_tokens": context}
    llama_server = {
        "meta": {"n_ctx": context, "n_ctx_train": context, "n_params": info.parameters, "size": info.size},
        "architecture": {"input_modalities": ["text", "image"] if info.vision else ["text"]},
    }
    return openai | anthropic | llama_server | {"created_at": timestamp(info.modified), "max_model_len": context}


def _tagged(name: str) -> str:
    return name if ":" in name else f"{name}:latest"


def _entry(info: ModelInfo) -> Json:
    count, name = info.parameters, _tagged(info.name)
    details = {
        "parent_model": "",
        "format": info.format,
        "family": info.family,
        "families": [info.family],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M",
        "quantization_level": info.quantization,
    }
    return {"name": name, "model": name, "size": info.size, "digest": info.digest, "details": details}
