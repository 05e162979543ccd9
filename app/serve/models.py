"""The models that requests may name, and those that are loaded."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.backends.local.prompt_cache import PromptCache
from llmchat.core.backends.open import open_backend
from llmchat.core.catalog.names import DEFAULT_MODEL, TASK_MODELS, shown_name
from llmchat.core.catalog.resolve import find_here
from llmchat.core.catalog.stores import FoundModel, find_models
from llmchat.core.config.model_choice import switched
from llmchat.core.config.options import ModelOptions
from llmchat.core.embedding.embedder import Embedder
from llmchat.core.embedding.open import DEFAULT_EMBEDDER
from llmchat.core.errors import OutOfMemoryError
from llmchat.core.text import one_line
from llmchat.core.values.events import Report, ignore
from llmchat.serve.fields import Refusal
from llmchat.serve.model_info import ModelInfo, capabilities_of_file, read_info, text_capabilities

# Of language models, and again of embedders: an editor often has one model for chat and one for completion, and a
# search has an embedder and a reranker.
MOST_LOADED = 2
# Agents ask for their vendor's hosted models, also for side tasks that no setting reaches. These can never be here.
_VENDOR_NAME = re.compile(r"claude-|gpt-[3-9]|chatgpt-|codex-|gemini-|o\d(-|$)")


@dataclass
class _Loaded:
    model: LocalModel | Embedder
    users: int = 0
    expires: float = math.inf  # when it is unloaded, unless it is used again
    timer: threading.Timer | None = None


class Models:
    """The loaded models, for any thread. An idle one gives way when another needs its place or its memory."""

    def __init__(
        self, options: ModelOptions, report: Report, *, embedder: str | None = None, prompt_cache_gb: float = 0
    ) -> None:
        """Load the model of `options`, which is the default. `embedder` is the default for vectors."""
        self._embedder = embedder or DEFAULT_EMBEDDER
        self._options, self._prompt_cache_gb = options, prompt_cache_gb
        first = self._open(options, report, download=True)
        self._default = FoundModel(shown_name(first.name), find_here(options.model or DEFAULT_MODEL) or Path(), "")
        self._default_names = {_key(name) for name in (first.name, self._default.name, options.model or first.name)}
        self._default_facts = ModelInfo(self._default.name, first.context, "vision" in first.abilities)
        self._loaded = {self._default: _Loaded(first)}  # the one used longest ago first
        self._found: dict[str, FoundModel] = {}  # by the names that requests have used
        self._lock, self._loading = threading.Lock(), threading.Lock()

    def listed(self) -> list[ModelInfo]:
        """Describe every model on the machine that can run, the default first."""
        unique: dict[str, ModelInfo] = {}
        for info in filter(None, map(self._info, [self._default, *find_models()])):
            unique.setdefault(_key(info.name), info)
        return list(unique.values())

    def loaded(self) -> Iterator[tuple[ModelInfo, float, bool]]:
        """Describe each loaded model, with the time at which it will be unloaded and whether it is on a card."""
        for found, one in self._loaded.copy().items():
            if info := self._info(found):
                yield info, one.expires, isinstance(one.model, LocalModel) and one.model.on_card

    def info(self, name: str) -> ModelInfo:
        if info := self._info(self.find(name)):
            return info
        raise Refusal(f"{one_line(name, 100)} cannot run here. `llmchat models info` says why.")

    def capabilities(self, name: str) -> list[str]:
        """Return what a model can do, in ollama's words."""
        found, info = self.find(name), self.info(name)
        if info.embeds:
            return ["embedding"]
        if (loaded := self._loaded.get(found)) and isinstance(model := loaded.model, LocalModel):
            text = text_capabilities(model.tokenizer, lambda: model.format)
        else:
            text = capabilities_of_file(found.path, info.modified)
        return [*text, "vision"] if info.vision else text

    def reply_name(self, name: str) -> str:
        """Return the name for a reply to show: the one that was asked for, unless it only stands for the default."""
        stands_in = self.find(name) is self._default and _key(name) not in self._default_names
        return self._default.name if stands_in else name

    def find(self, name: str) -> FoundModel:
        """Look up a name that we list. A request never names a file, and never starts a download."""
        key = _key(name)
        if key in ("", "default", *self._default_names):
            return self._default
        if self._found.get(key) in self._loaded:  # looking through the disk would delay each request
            return self._found[key]
        for found in find_models():
            if key in (_key(found.name), _key(shown_name(found.name))):
                # ollama's names bring settings of their own, also for one file.
                is_default = found.path == self._default.path and found.source != "ollama"
                self._found[key] = self._default if is_default else found
                return self._found[key]
        if _VENDOR_NAME.match(key):
            return self._default
        problem = f"There is no model {one_line(name, 100)!r} on this machine. GET /v1/models lists those that are."
        raise Refusal(problem, status=404, param="model", code="model_not_found")

    @contextmanager
    def using(self, name: str, keep_alive: float = math.inf) -> Iterator[LocalModel]:
        """Load a model if need be, and keep it for this block and for `keep_alive` seconds after it."""
        if self._embeds(found := self.find(name)):
            raise Refusal(f"{found.name} only embeds or reranks. Choose another model.", param="model")
        with self._using(found, keep_alive) as model:
            assert isinstance(model, LocalModel)
            yield model

    @contextmanager
    def using_embedder(self, name: str, keep_alive: float = math.inf) -> Iterator[Embedder]:
        """Load an embedding model or a reranker if need be, and keep it as `using` keeps a language model."""
        found = self._default_embedder() if _key(name) in ("", "default") else self.find(name)
        if not self._embeds(found):
            raise Refusal(f"{found.name} is no embedding model. Choose one, such as {DEFAULT_EMBEDDER}.", param="model")
        with self._using(found, keep_alive) as embedder:
            assert isinstance(embedder, Embedder)
            yield embedder

    def unload_after(self, found: FoundModel, seconds: float) -> None:
        """Have a model unloaded once it has been idle for so long."""
        with self._lock:
            if not (loaded := self._loaded.get(found)):
                return
            if loaded.timer:
                loaded.timer.cancel()
            loaded.expires, loaded.timer = time.time() + seconds, None
            if 0 < seconds < math.inf:
                loaded.timer = threading.Timer(seconds, self._unload_idle, [[found]])
                loaded.timer.daemon = True
                loaded.timer.start()
        if not seconds:
            self._unload_idle([found])

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].model.close()

    def _default_embedder(self) -> FoundModel:
        if not (path := find_here(self._embedder)):
            problem = f"There is no default embedding model. Name one, or run `llmchat models pull {DEFAULT_EMBEDDER}`."
            raise Refusal(problem, status=404, param="model", code="model_not_found")
        listed = (found for found in find_models() if found.path == path)
        return next(listed, FoundModel(shown_name(self._embedder), path, ""))

    def _embeds(self, found: FoundModel) -> bool:
        info = None if found is self._default else read_info(found)
        return bool(info and info.embeds)

    @contextmanager
    def _using(self, found: FoundModel, keep_alive: float) -> Iterator[LocalModel | Embedder]:
        loaded = self._claim(found)
        if loaded is None:
            with self._loading:
                loaded = self._claim(found) or self._load(found)
        try:
            yield loaded.model
        finally:
            with self._lock:
                loaded.users -= 1
            self.unload_after(found, keep_alive)

    def _info(self, found: FoundModel) -> ModelInfo | None:
        info = read_info(found)
        if found is self._default:
            facts = self._default_facts
            return replace(info or facts, name=facts.name, context=facts.context, vision=facts.vision)
        if info and not info.embeds:
            return replace(info, context=self._options_for(found).context or info.context)
        return info

    def _options_for(self, found: FoundModel) -> ModelOptions:
        if found is self._default:
            return self._options
        model = found.name if found.source == "ollama" else str(found.path)
        return switched(ModelOptions(model=model), replace(self._options, quant=None))

    def _open(self, options: ModelOptions, report: Report = ignore, *, download: bool = False) -> LocalModel:
        """Load a language model. The default one too may have been removed from the disk since it was unloaded."""
        model = open_backend(options, report, chat=False, download=download)
        assert isinstance(model, LocalModel)
        if self._prompt_cache_gb:
            model.prompt_cache = PromptCache(model.engine, self._prompt_cache_gb)
        return model

    def _claim(self, found: FoundModel) -> _Loaded | None:
        with self._lock:
            if loaded := self._loaded.pop(found, None):
                self._loaded[found] = loaded
                loaded.users += 1
            return loaded

    def _load(self, found: FoundModel) -> _Loaded:
        embeds = self._embeds(found)
        same_kind = [other for other, one in self._loaded.copy().items() if isinstance(one.model, Embedder) == embeds]
        if len(same_kind) >= MOST_LOADED and not self._unload_idle(same_kind):
            raise Refusal("Other models are busy, and no more can be loaded. Try again shortly.", status=429)
        while True:
            try:
                if embeds:
                    loaded = _Loaded(Embedder(found.name, found.path, threads=self._options.threads), users=1)
                else:
                    loaded = _Loaded(self._open(self._options_for(found)), users=1)
                break
            except OutOfMemoryError as error:
                if not self._unload_idle(list(self._loaded)):
                    raise Refusal(*error.args, status=429 if self._loaded else 400) from None
        with self._lock:
            self._loaded[found] = loaded
        return loaded

    def _unload_idle(self, candidates: list[FoundModel]) -> bool:
        """Unload the first of these models that nobody uses, and return whether there was one."""
        with self._lock:
            idle = [found for found in candidates if found in self._loaded and not self._loaded[found].users]
            if not idle:
                return False
            loaded = self._loaded.pop(idle[0])
        if loaded.timer:
            loaded.timer.cancel()
        loaded.model.close()
        return True


def _key(name: str) -> str:
    """Return what two spellings of one name have in common. ollama's clients add `:latest`, or leave it out."""
    key = name.lower().removesuffix(":latest")
    return TASK_MODELS.get(key, key).lower()
