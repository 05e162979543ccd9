"""The errors that users see: each is one line with the cause and the fix."""


class LlmchatError(Exception):
    """Something that the user can put right."""


class UsageError(LlmchatError):
    """An option's value is wrong. The command line exits with status 2."""


class PromptTooLongError(LlmchatError):
    """The prompt leaves no room for a reply, even without the older turns."""

    def __init__(self, needed: int, context: int) -> None:
        super().__init__(
            f"The prompt needs {needed:,} tokens and room for a reply, but the context holds {context:,}. "
            "Shorten it, or raise --context."
        )
        self.needed, self.context = needed, context


class IncompleteError(LlmchatError):
    """A reply was cut before it satisfied its grammar or schema."""

    def __init__(self, stop_reason: str) -> None:
        fix = {"stop": "Remove --stop", "context": "Raise --context"}.get(stop_reason, "Raise --max-tokens")
        super().__init__(f"The reply is incomplete: it was cut before the end of its grammar or schema. {fix}.")


class PlacedError(LlmchatError):
    """A mistake at one place in a text."""

    def __init__(self, name: str, text: str, at: int, problem: str) -> None:
        start = text.rfind("\n", 0, at) + 1
        self.line, self.column = text.count("\n", 0, at) + 1, at - start + 1
        self.source_line = text[start:].partition("\n")[0]
        end = "" if problem.endswith("?") else "."
        super().__init__(f"{name}, line {self.line}, column {self.column}: {problem}{end}")
