"""The one place where a run's options, a conversation's and the settings file's are merged."""

from llmchat.core.base.choosing import choose_model
from llmchat.core.base.settings import Settings
from llmchat.core.history.conversation import Setup


def resolve_setup(settings: Settings, given: Setup, stored: Setup | None = None, *, app: bool = False) -> Setup:
    """`given` holds only what was on the command line. Without `stored`, it is the setup of a new conversation.

    The file's reply options are not copied in, so a later change to them reaches old conversations too.
    """
    stored = stored or Setup(system=settings.system)
    return Setup(
        choose_model(settings, given.model, stored.model, app=app),
        stored.system if given.system is None else given.system,
        given.options.anchored().over(stored.options),
        stored.allowed_tools,
    )
