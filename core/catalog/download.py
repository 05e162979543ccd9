"""Fetching a model into the Hugging Face cache: which files, in what order, and what to say if it fails."""

import re
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import constants, errors, get_session
from huggingface_hub.utils import httpx
from socksio import SOCKSError

from llmchat.core.catalog import transfer
from llmchat.core.catalog.hub_cache import repository_folder
from llmchat.core.catalog.names import Repository, Use, gguf_models, pick_gguf, quant_of
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import one_line, reason
from llmchat.core.tokenizers.from_folder import TOKENIZER_NAMES
from llmchat.core.tokenizers.load import check_gguf_tokenizer, load_tokenizer
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.weights.architectures import BERTS
from llmchat.core.weights.encoder.load import check_encoder_family, is_encoder
from llmchat.core.weights.encoder.modules import MODULE_FILES
from llmchat.core.weights.files import ROTATED, only_embeds, size_text, unsupported
from llmchat.core.weights.from_gguf import checked_architecture, gguf_embeds
from llmchat.core.weights.from_safetensors import (
    MODULES_FILE,
    ROTATION_FILE,
    folder_architecture,
    folder_embeds,
    read_config,
)
from llmchat.core.weights.gguf_file import leading_projector, parse_header, part_names, read_metadata
from llmchat.core.weights.lock import locked, size_now
from llmchat.core.weights.lora_files import PEFT_FILES
from llmchat.core.weights.safetensors_file import INDEX, SINGLE, shards
from llmchat.core.weights.tensors import checked_type
from llmchat.core.weights.vision.families import FAMILIES, SMOLVLM, families_of_gguf
from llmchat.core.weights.vision.find import by_speed, encoders_near, is_mmproj

MMPROJ_HEADER = 2**14  # bytes; such a file has few keys, and no vocabulary
WINDOWS_PATH = 248  # characters; from there on Windows refuses a folder, unless long paths are switched on
SETTINGS = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
)


def download(
    repository: Repository,
    report: Report,
    *,
    use: Use | None = None,
    with_mmproj: bool = True,
    with_tokenizer: bool = True,
) -> Path:
    """Fetch what is missing of the current version, and return the model's file or folder.

    A model that is not for this `use` is refused before its weights come.
    Without `with_tokenizer`, the user has named another tokenizer, so the model's own need not be one that we can run.
    """
    with _connected(repository):
        version = _Version(repository, report, use=use)
        has_safetensors = "config.json" in version.files and (SINGLE in version.files or INDEX in version.files)
        if has_safetensors and not repository.quant:
            return version.safetensors(with_tokenizer=with_tokenizer)
        first = _gguf_file(repository, version.files, has_safetensors)
        return version.gguf(first, with_mmproj=with_mmproj, with_tokenizer=with_tokenizer)


def download_adapter(repository: Repository, report: Report) -> Path:
    """Fetch a LoRA adapter, and return its PEFT folder or its GGUF file."""
    with _connected(repository):
        version = _Version(repository, report)
        is_peft = not repository.quant and version.files.issuperset(PEFT_FILES)
        file = None if is_peft else pick_gguf(version.files, repository.quant)
        if not is_peft and not file:
            raise LlmchatError(
                f"{repository} is not one PEFT or GGUF adapter. Check the name, or add a file after a colon."
            )
        files = version.missing([file] if file else list(PEFT_FILES))
        start = transfer.RemoteStart(files[0], version.waiting) if file and files else None
        if start and "adapter.type" not in parse_header(start, Path(str(repository))).metadata:
            raise LlmchatError(f"{repository} is a model, not an adapter. Give it to ", OptionName("model"), ".")
        version.fetch(files)
        return version.snapshot / (file or "")


def fetch_rest(repository: Repository, model: Path, report: Report) -> None:
    """Fetch what another program left out of a model: a GGUF model's mmproj file, or an embedding model's modules."""
    snapshots = repository_folder(repository.id) / "snapshots"
    if not model.is_relative_to(snapshots) or not (_lacks_modules(model) or _lacks_mmproj(model)):
        return
    try:
        with _connected(repository):
            version = _Version(repository, report, commit=model.relative_to(snapshots).parts[0])
            version.fetch(version.modules() if model.is_dir() else version.mmproj())
    except LlmchatError as error:  # text works without an mmproj file, and a reranker without modules
        report(Notice(*error.args, "" if model.is_dir() else " Until then the model cannot see pictures."))


def _lacks_modules(model: Path) -> bool:
    return model.is_dir() and is_encoder(model) and not (model / MODULES_FILE).exists()


def _lacks_mmproj(model: Path) -> bool:
    if model.is_dir() or encoders_near(model):
        return False
    families = families_of_gguf(read_metadata(model).get("general.architecture"))
    return bool(families) and SMOLVLM not in families  # its architecture is Llama's, and hardly any of those see


@contextmanager
def _connected(repository: Repository) -> Iterator[None]:
    """Turn any failure of the calls to the Hub inside it into one line."""
    constants.HF_HUB_DISABLE_TELEMETRY = True  # or the client makes a call of its own, and tells what runs it
    try:
        get_session()
    except (ValueError, httpx.InvalidURL):
        problem = "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY cannot be used."
        raise LlmchatError(f"{problem} Give an http://, https:// or socks5:// address.") from None
    try:
        yield
    except (httpx.HTTPError, SOCKSError, OSError, errors.HFValidationError) as error:
        raise LlmchatError(_explain(error, repository.id)) from None


def _gguf_file(repository: Repository, files: Collection[str], has_safetensors: bool) -> str:
    if file := pick_gguf(files, repository.quant):
        return file
    if models := gguf_models(files):
        is_lacking = repository.quant and repository.quant.upper() not in map(quant_of, models.values())
        problem = f"has no {repository.quant}" if is_lacking else "holds several models"
        choices = one_line(", ".join(sorted(models)), 600)
        raise LlmchatError(f"{repository.id} {problem}. Add one of these after a colon: {choices}.")
    if has_safetensors:
        problem = f"{repository.id} has no GGUF files. Leave out ':{repository.quant}', and see "
        raise LlmchatError(problem, OptionName("quant"), ".")
    raise LlmchatError(f"{repository.id} holds no GGUF or safetensors model. Look for a GGUF version of it.")


class _Version:
    """A repository's current commit. A model that llmchat cannot run is refused before its weights are fetched."""

    def __init__(
        self, repository: Repository, report: Report, commit: str | None = None, use: Use | None = None
    ) -> None:
        """With `commit`, files are added to that one, which is here already."""
        self.repository, self.report, self._is_current, self._use = repository, report, commit is None, use
        self.waiting = partial(report, Progress("download", 0, 0))  # which lets the user stop a wait
        current, self.files = transfer.list_files(repository.id, self.waiting)
        self.commit = commit or current
        self.folder = repository_folder(repository.id)
        self.snapshot, self.work = self.folder / "snapshots" / self.commit, self.folder / "llmchat" / self.commit

    def safetensors(self, *, with_tokenizer: bool) -> Path:
        first = ["config.json"] if SINGLE in self.files else ["config.json", INDEX]
        first += [MODULES_FILE] if MODULES_FILE in self.files else []
        self.fetch(self.missing(first), announce=False)
        config = read_config(self.snapshot)
        self._check_use(config.get("model_type"), embeds=folder_embeds(config))
        if config.get("model_type") not in BERTS:
            folder_architecture(config, self.repository.id)
        if ROTATION_FILE in self.files:
            raise unsupported(self.repository.id, ROTATED)
        small = [name for name in (*SETTINGS, *TOKENIZER_NAMES) if name in self.files]
        self.fetch(self.missing(small) + self.modules(), announce=False)
        if with_tokenizer and not folder_embeds(config):
            load_tokenizer(self.snapshot)
        # The weights come last, so that a model whose weights are here is complete.
        self.fetch(self.missing([path.name for path in shards(self.snapshot)]))
        return self.snapshot

    def gguf(self, first: str, *, with_mmproj: bool, with_tokenizer: bool) -> Path:
        files = self.missing(part_names(first))
        for file in files:
            if not size_now(self.work / f"{file.name}.part"):  # a download that has begun was checked then
                self._check_header(file, is_first=file.name == first, with_tokenizer=with_tokenizer)
        self.fetch([*self.mmproj(), *files] if with_mmproj else files)
        return self.snapshot / first

    def _check_header(self, file: transfer.RemoteFile, *, is_first: bool, with_tokenizer: bool) -> None:
        """Refuse a file by its header. Of a split model, only the first part has the metadata."""
        name = Path(str(self.repository))
        header = parse_header(transfer.RemoteStart(file, self.waiting), name)
        if is_first:
            architecture, embeds = header.metadata.get("general.architecture"), gguf_embeds(header.metadata)
            self._check_use(architecture, embeds=embeds)
            if architecture not in BERTS:
                checked_architecture(header.metadata, name, embedding=embeds)
            if with_tokenizer and not embeds:
                check_gguf_tokenizer(header.metadata, name)
        for entry in header.entries:
            checked_type(entry, name)

    def _check_use(self, architecture: object, *, embeds: bool) -> None:
        if embeds and self._use == "writing":
            raise only_embeds(str(self.repository))
        if not embeds and self._use == "embedding":
            raise LlmchatError(f"{self.repository} is not an embedding model. Choose one, such as granite-embedding.")
        if embeds:
            check_encoder_family(architecture, str(self.repository))

    def modules(self) -> list[transfer.RemoteFile]:
        """Return those of sentence-transformers' files that are missing, with the list of modules last."""
        names = filter(MODULE_FILES.fullmatch, self.files)
        return self.missing(sorted(names, key=lambda name: (name == MODULES_FILE, name)))

    def mmproj(self) -> list[transfer.RemoteFile]:
        """Return the mmproj file to fetch, if one is missing and llmchat runs its kind."""
        names = [name for name in self.files if is_mmproj(name) and re.fullmatch(r"[^/]*\.gguf", name)]
        files = self.missing(by_speed(names)[:1])
        start = transfer.first_bytes(files[0], MMPROJ_HEADER, self.waiting) if files else b""
        return files if leading_projector(start) in FAMILIES else []

    def missing(self, names: list[str]) -> list[transfer.RemoteFile]:
        for name in names:
            if re.search(r"(^|/)\.*(/|$)|[\\:\0]", name):
                raise LlmchatError(f"{self.repository.id} names files outside its own folder. Choose another model.")
            if name not in self.files:
                raise LlmchatError(f"{self.repository.id} lacks its file {one_line(name)}. Choose another model.")
        absent = [name for name in names if not (self.snapshot / name).exists()]
        return [transfer.look_up(self.repository.id, self.commit, name, self.waiting) for name in absent]

    def fetch(self, files: list[transfer.RemoteFile], *, announce: bool = True) -> None:
        total = sum(file.size for file in files)

        def here() -> int:
            return sum(size_now(self.snapshot / f.name) or size_now(self.work / f"{f.name}.part") for f in files)

        def show(before: int, received: int) -> None:
            self.report(Progress("download", min(before + received, total), total))

        if not files:
            return
        if announce:
            self.report(Notice(f"Downloading {self.repository} ({size_text(total)})."))
        with locked(self.work.with_name("lock"), lambda: show(here(), 0)):
            if (needed := total - here()) > (free := shutil.disk_usage(self.folder).free):
                raise LlmchatError(
                    f"{self.repository} needs {size_text(needed)}, and {self.folder.parent} has {size_text(free)} "
                    "free. Make room, or set HF_HOME to a folder on another disk."
                )
            for index, file in enumerate(files):
                if not (self.snapshot / file.name).exists():  # or another instance has just fetched it
                    part = self.work / f"{file.name}.part"
                    transfer.fetch(file, part, partial(show, sum(earlier.size for earlier in files[:index])))
                    part.with_suffix(".ours").touch()
                    _move(part, self.snapshot / file.name)
            if self._is_current:
                self.work.with_name("main").write_text(self.commit, encoding="ascii")
                _move(self.work.with_name("main"), self.folder / "refs" / "main")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _explain(error: Exception, name: str) -> str:
    site = constants.ENDPOINT
    match error:
        case errors.GatedRepoError():
            return f"{name} is gated. Accept its terms at {site}/{name}, then run `hf auth login` or set HF_TOKEN."
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                f"There is no file {name}, and no such repository at {site}. Check the name; if private, set HF_TOKEN."
            )
        case errors.OfflineModeIsEnabled():
            return f"{name} is not on this machine, and HF_HUB_OFFLINE forbids downloading it. Unset that."
        case errors.HfHubHTTPError():
            status = error.response.status_code
            fix = "Try again later" if transfer.is_passing(error) else "Check the name and your access (HF_TOKEN)"
            return f"{site} refused {name} with status {status}. {fix}."
        case httpx.HTTPError() | SOCKSError() | errors.FileMetadataError():
            cause = one_line(str(error), 100) or type(error).__name__
            return f"Cannot download {name} from {site} ({cause}). Check the connection and try again; it resumes."
        case OSError() if sys.platform == "win32" and len(str(error.filename2 or error.filename)) >= WINDOWS_PATH:
            problem = f"The paths of {name} are too long for Windows."
            return f"{problem} Enable long paths in its settings, or set HF_HOME to a short folder such as C:\\hf."
    return f"Cannot store {name} in {constants.HF_HUB_CACHE}: {reason(error)}. Make room, or set HF_HOME; it resumes."
