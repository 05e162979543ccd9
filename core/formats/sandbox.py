"""Running a model's Jinja template in a child process, under limits on time and memory."""

import json
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from llmchat.core.base.child import Child
from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.text import one_line, reason
from llmchat.core.formats.tokenizers.tokenizer import MAX_TEXT

MAX_SECONDS = 5.0
MAX_MEMORY = 2**30
MAX_TEMPLATE = 2**18  # characters


class TemplateError(LlmchatError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The model's chat template failed: {one_line(cause)}. Choose a ", OptionName("format"), ".")


class TemplateRefusal(TemplateError):
    """It raised an error within its limits, so other messages may suit it."""


class Sandbox:
    """Any thread may call it. The process starts on demand, and ends when this object or the program does."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_TEMPLATE:
            raise TemplateError(f"it is longer than the limit of {MAX_TEMPLATE:,} characters")
        self._source = source
        self._lock = threading.Lock()
        self._child: Child | None = None

    def render(self, variables: Mapping[str, object]) -> str:
        request = json.dumps({"source": self._source, "variables": variables}).encode() + b"\n"
        with self._lock:
            if not (self._child and self._child.running):
                self._child = _start()
            line = b""
            try:
                self._child.send(request)
                line = self._child.next_line(MAX_MEMORY)
            finally:
                if not line:  # also after an interrupt, when its next line would be a stale one
                    self._child.close()
        if not line:
            raise TemplateError(f"it needs more than {MAX_SECONDS:g} s or {MAX_MEMORY >> 20:,} MiB")
        answer = json.loads(line)
        if "error" in answer:
            raise TemplateRefusal(answer["error"].rstrip("."))
        return str(answer["text"])


def _start() -> Child:
    worker = Path(__file__).with_name("sandbox_worker.py")
    limits = map(str, (MAX_SECONDS, MAX_MEMORY, 2 * MAX_TEXT))
    try:
        return Child("-I", "-S", str(worker), *limits, *filter(None, sys.path))
    except OSError as error:
        raise TemplateError(f"its process did not start ({reason(error)})") from None
