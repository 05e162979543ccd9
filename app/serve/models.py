"""The models that requests may name, and those that are loaded."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from llmchat.core.backends.catalog.hub_cache import cached
from llmchat.core.backends.catalog.listing import sort_out
from llmchat.core.backends.catalog.names import DEFAULT_MODEL, parse_repository, suggestions
from llmchat.core.backends.catalog.resolve import find_here
from llmchat.core.backends.catalog.stores import find_models
from llmchat.core.backends.local import LocalModel
from llmchat.core.backends.open import open_model
from llmchat.core.base.choosing import switched
from llmchat.core.base.errors import OutOfMemoryError
from llmchat.core.base.events import Report
from llmchat.core.base.options import ModelOptions
from llmchat.core.base.text import one_line
from llmchat.serve.fields import Refusal

MOST_LOADED = 2  # an editor often has one model for chat and one for completion


class Models:
    """Any thread may use it. A model that nobody uses gives way when another needs its place or its memory."""

    def __init__(self, options: ModelOptions, report: Report) -> None:
        """The model of `options` loads now, and answers the requests that name none."""
        self._options, first = options, open_model(options, report)
        self._default, self._own_path = first.name, find_here(options.model or DEFAULT_MODEL)
        names = ("", "default", first.name, first.name.removesuffix(".gguf"), options.model or "")
        self._own_names = {name.lower() for name in names}
        self._loaded: dict[Path | None, LocalModel] = {self._own_path: first}  # the one used longest ago first
        self._users = Counter[Path | None]()
        self._lock, self._loading = threading.Lock(), threading.Lock()

    def names(self) -> list[str]:
        """The default first."""
        return list(dict.fromkeys([self._default, *(offer.name for offer in sort_out(find_models())[0])]))

    @contextmanager
    def using(self, name: str) -> Iterator[LocalModel]:
        path = self.find(name)
        model = self._claim(path)
        if model is None:
            with self._loading:
                model = self._claim(path) or self._load(path)
        try:
            yield model
        finally:
            with self._lock:
                self._users[path] -= 1

    def find(self, name: str) -> Path | None:
        """Only among the names that we list: a request never names a file, and never starts a download."""
        if name.lower() in self._own_names:
            return self._own_path
        if name in suggestions() and (repository := parse_repository(name)) and (path := cached(repository)):
            return path
        for found in find_models():
            if found.name.lower() in (name.lower(), f"{name.lower()}:latest"):
                return found.path
        problem = f"There is no model {one_line(name, 100)!r} on this machine. GET /v1/models lists those that are."
        raise Refusal(problem, status=404, param="model", code="model_not_found")

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _claim(self, path: Path | None) -> LocalModel | None:
        with self._lock:
            if model := self._loaded.pop(path, None):
                self._loaded[path] = model
                self._users[path] += 1
            return model

    def _load(self, path: Path | None) -> LocalModel:
        other = switched(ModelOptions(model=str(path)), replace(self._options, quant=None))
        if len(self._loaded) >= MOST_LOADED and not self._unload_one():
            raise Refusal("Other models are busy, and no more can be loaded. Try again shortly.", status=429)
        while True:
            try:
                model = open_model(self._options if path == self._own_path else other)
                break
            except OutOfMemoryError as error:
                if not self._unload_one():
                    raise Refusal(*error.args, status=429 if self._loaded else 400) from None
        with self._lock:
            self._loaded[path] = model
            self._users[path] += 1
        return model

    def _unload_one(self) -> bool:
        with self._lock:
            idle = [path for path in self._loaded if not self._users[path]]
            model = self._loaded.pop(idle[0]) if idle else None
        if model:
            model.close()
        return model is not None
