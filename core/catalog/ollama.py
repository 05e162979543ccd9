"""ollama's store: which GGUF file a name means, and the defaults that its Modelfile gave it.

manifests-v2/HOST/OWNER/MODEL/TAG  a manifest, or a list of them for different runners; it wins over manifests/
blobs/sha256-DIGEST                each layer that a manifest lists: the model, its system prompt, its parameters
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.text import read_text
from llmchat.core.weights.files import read_object

SYSTEM_STORE = Path("/usr/share/ollama/.ollama/models")  # of Linux's service
LAYER = "application/vnd.ollama.image."
USUAL_PLACE = re.compile(r"^(registry\.ollama\.ai|ollama\.com)/(library/)?")
PARAMETERS = {  # ollama's -> our options
    "temperature": "temp",
    "typical_p": "typical",
    "tfs_z": "tfs",
    "mirostat_tau": "mirostat_ent",
    "mirostat_eta": "mirostat_lr",
    "num_predict": "max_tokens",
    **{name: name for name in ("top_k", "top_p", "min_p", "mirostat", "stop", "repeat_last_n")},
    **{name: name for name in ("repeat_penalty", "presence_penalty", "frequency_penalty")},
}

Layers = dict[str, Path]  # each one's blob, by its kind


@dataclass(frozen=True)
class Modelfile:
    system: str | None = None
    options: ReplyOptions = field(default_factory=ReplyOptions)
    projector: Path | None = None  # its mmproj file
    adapter: Path | None = None


def models() -> Iterator[tuple[str, Layers]]:
    chosen = os.environ.get("OLLAMA_MODELS")
    for store in [Path(chosen)] if chosen else [Path.home() / ".ollama" / "models", SYSTEM_STORE]:
        manifests = {}
        with suppress(OSError):
            for path in (*store.glob("manifests/*/*/*/*"), *store.glob("manifests-v2/*/*/*/*")):
                manifests[USUAL_PLACE.sub("", "/".join(path.parts[-4:-1])) + f":{path.name}"] = path
        for name, path in sorted(manifests.items()):
            with suppress(LlmchatError, OSError, LookupError, TypeError, AttributeError):  # not a manifest
                layers = _layers(store, read_object(path))
                if layers["model"].is_file() and layers.get("adapter", layers["model"]).is_file():
                    yield name, layers


def _layers(store: Path, manifest: dict[str, Any]) -> Layers:
    def blob(entry: dict[str, Any]) -> Path:
        return store / "blobs" / Path(entry["digest"].replace(":", "-")).name

    if "manifests" in manifest:  # only the one for this machine's runner has been pulled
        entries = [entry for entry in manifest["manifests"] if entry.get("format", "gguf") == "gguf"]
        here = [entry for entry in entries if entry.get("layers") or blob(entry).is_file()]
        manifest = here[0] if here[0].get("layers") else read_object(blob(here[0]))
    return {layer["mediaType"].removeprefix(LAYER): blob(layer) for layer in manifest["layers"]}


def is_called(listed: str, typed: str) -> bool:
    return listed.lower() in (typed.lower(), f"{typed.lower()}:latest")


def modelfile(name: str, path: Path) -> Modelfile:
    """Return the defaults of an ollama model. One file can have many names, each with its own defaults."""
    from llmchat.core.weights.load import valid_options

    for listed, layers in models() if path.parent.name == "blobs" else ():
        if is_called(listed, name) and layers["model"] == path:
            stated = read_object(layers["params"]) if "params" in layers else {}
            options = valid_options({ours: stated.get(theirs) for theirs, ours in PARAMETERS.items()})
            system = read_text(layers["system"]) if "system" in layers else None
            return Modelfile(system, options, layers.get("projector"), layers.get("adapter"))
    return Modelfile()
