"""The errors that users see: each is one line with the cause and the fix."""

from collections.abc import Callable, Iterable
from typing import Any

Spelling = Callable[[str], str]  # an option's name, as a front end's users write it


class OptionName(str):
    """An option that a message mentions. The command line shows `--top-k`, the app `top-k`, and Python `top_k`."""


def spelled(words: Iterable[str], spelling: Spelling) -> str:
    return "".join(spelling(str(word)) if isinstance(word, OptionName) else word for word in words)


class LlmchatError(Exception):
    """Something that the user can put right. Its arguments are the pieces of its message."""

    def __init__(self, *words: str) -> None:
        super().__init__(*words)

    def __str__(self) -> str:
        return "".join(self.args)

    def spelled(self, spelling: Spelling) -> str:
        return spelled(self.args, spelling)

    def __reduce__(self) -> tuple[Any, ...]:
        """Let pickle skip `__init__`, since a subclass takes other arguments than the pieces of its message."""
        return BaseException.__new__, (type(self), *self.args), vars(self)


class UsageError(LlmchatError):
    """An option's value is wrong. The command line exits with status 2."""


class OutOfMemoryError(LlmchatError):
    """Too little memory is free."""


class BusyError(OutOfMemoryError):
    """There is no memory for this request beside those that are running. It may work later."""


class StoreLockedError(LlmchatError):
    """Another program is writing to the store. The call changed nothing, and may work later."""


class PromptTooLongError(LlmchatError):
    """The prompt leaves no room for a reply, even without the older turns."""

    def __init__(self, needed: int, context: int) -> None:
        problem = f"The prompt needs {needed:,} tokens and room for a reply, but the context holds {context:,}."
        super().__init__(f"{problem} Shorten it, or raise ", OptionName("context"), ".")
        self.needed, self.context = needed, context


class IncompleteError(LlmchatError):
    """A reply was cut before it satisfied its grammar or schema."""

    def __init__(self, stop_reason: str) -> None:
        fixes = {"stop": ("Remove", "stop"), "context": ("Raise", "context")}
        verb, option = fixes.get(stop_reason, ("Raise", "max_tokens"))
        problem = "The reply is incomplete: it was cut before the end of its grammar or schema."
        super().__init__(f"{problem} {verb} ", OptionName(option), ".")


class PlacedError(LlmchatError):
    """A mistake at one place in a text."""

    def __init__(self, name: str, text: str, at: int, problem: str) -> None:
        start = text.rfind("\n", 0, at) + 1
        self.line, self.column = text.count("\n", 0, at) + 1, at - start + 1
        self.source_line = text[start:].partition("\n")[0]
        end = "" if problem.endswith("?") else "."
        super().__init__(name, f", line {self.line}, column {self.column}: {problem}{end}")
