"""The models that requests may name, and those that are loaded."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.backends.open import open_model
from llmchat.core.catalog.listing import sort_out
from llmchat.core.catalog.names import DEFAULT_MODEL, shown_name
from llmchat.core.catalog.resolve import find_here
from llmchat.core.catalog.stores import find_models
from llmchat.core.config.model_choice import switched
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import OutOfMemoryError
from llmchat.core.text import one_line
from llmchat.core.values.events import Report
from llmchat.serve.fields import Refusal

MOST_LOADED = 2  # an editor often has one model for chat and one for completion
OWN = ""  # stands for the model that the server started with


class Models:
    """Any thread may use it. A model that nobody uses gives way when another needs its place or its memory."""

    def __init__(self, options: ModelOptions, report: Report) -> None:
        """The model of `options` loads now, and answers the requests that name none."""
        self._options, first = options, open_model(options, report)
        self._default, self._own_path = shown_name(first.name), find_here(options.model or DEFAULT_MODEL)
        names = ("", "default", first.name, self._default, options.model or "")
        self._own_names = {name.lower() for name in names}
        self._loaded: dict[str, LocalModel] = {OWN: first}  # the one used longest ago first
        self._found: dict[str, str] = {}  # the names that requests have used, with what they stand for
        self._users = Counter[str]()
        self._lock, self._loading = threading.Lock(), threading.Lock()

    def names(self) -> list[str]:
        """The default first."""
        return list(dict.fromkeys([self._default, *(offer.name for offer in sort_out(find_models())[0])]))

    @contextmanager
    def using(self, name: str) -> Iterator[LocalModel]:
        model_id = self.find(name)
        model = self._claim(model_id)
        if model is None:
            with self._loading:
                model = self._claim(model_id) or self._load(model_id)
        try:
            yield model
        finally:
            with self._lock:
                self._users[model_id] -= 1

    def find(self, name: str) -> str:
        """What to open for a name that we list. A request never names a file, and never starts a download."""
        name = name.lower()
        if name in self._own_names:
            return OWN
        if self._found.get(name) not in self._loaded:  # looking through the disk would delay each request
            self._found[name] = self._find_on_disk(name)
        return self._found[name]

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _find_on_disk(self, name: str) -> str:
        for found in find_models():
            if {found.name.lower(), shown_name(found.name).lower()} & {name, f"{name}:latest"}:
                if found.source == "ollama":  # its names bring settings of their own, also for one file
                    return found.name
                return OWN if found.path == self._own_path else str(found.path)
        problem = f"There is no model {one_line(name, 100)!r} on this machine. GET /v1/models lists those that are."
        raise Refusal(problem, status=404, param="model", code="model_not_found")

    def _claim(self, model_id: str) -> LocalModel | None:
        with self._lock:
            if model := self._loaded.pop(model_id, None):
                self._loaded[model_id] = model
                self._users[model_id] += 1
            return model

    def _load(self, model_id: str) -> LocalModel:
        other = switched(ModelOptions(model=model_id or None), replace(self._options, quant=None))
        if len(self._loaded) >= MOST_LOADED and not self._unload_one():
            raise Refusal("Other models are busy, and no more can be loaded. Try again shortly.", status=429)
        while True:
            try:
                model = open_model(self._options if model_id == OWN else other)
                break
            except OutOfMemoryError as error:
                if not self._unload_one():
                    raise Refusal(*error.args, status=429 if self._loaded else 400) from None
        with self._lock:
            self._loaded[model_id] = model
            self._users[model_id] += 1
        return model

    def _unload_one(self) -> bool:
        with self._lock:
            idle = [model_id for model_id in self._loaded if not self._users[model_id]]
            model = self._loaded.pop(idle[0]) if idle else None
        if model:
            model.close()
        return model is not None
