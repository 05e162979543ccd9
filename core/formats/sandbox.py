"""Running a model's Jinja template in a child process, under limits on time and memory."""

from collections.abc import Mapping
from pathlib import Path

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.system.child import ScriptWorker
from llmchat.core.text import one_line, reason
from llmchat.core.tokenizers.tokenizer import MAX_TEXT

MAX_SECONDS = 5.0
MAX_MEMORY = 2**30
MAX_TEMPLATE = 2**18  # characters


class TemplateError(LlmchatError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The model's chat template failed: {one_line(cause)}. Choose a ", OptionName("format"), ".")


class TemplateRefusal(TemplateError):
    """The template raised an error within its limits, so other messages may suit it."""


class Sandbox:
    """A template in its own process, for any thread. The process starts on demand, and ends with this object."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_TEMPLATE:
            raise TemplateError(f"it is longer than the limit of {MAX_TEMPLATE:,} characters")
        self._source = source
        limits = map(str, (MAX_SECONDS, MAX_MEMORY, 2 * MAX_TEXT))
        self._worker = ScriptWorker(Path(__file__).with_name("sandbox_worker.py"), *limits)

    def render(self, variables: Mapping[str, object]) -> str:
        try:
            answer = self._worker.ask({"source": self._source, "variables": variables}, MAX_MEMORY)
        except OSError as error:
            raise TemplateError(f"its process did not start ({reason(error)})") from None
        if answer is None:
            raise TemplateError(f"it needs more than {MAX_SECONDS:g} s or {MAX_MEMORY >> 20:,} MiB")
        if "error" in answer:
            raise TemplateRefusal(answer["error"].rstrip("."))
        return str(answer["text"])
