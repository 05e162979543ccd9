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
