"""The one place where a run's options, a conversation's and the settings file's are merged."""

from llmchat.core.config.model_choice import choose_model, switched
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import Settings
from llmchat.core.history.conversation import Setup


def resolve_setup(settings: Settings, given: Setup, stored: Setup | None = None, *, app: bool = False) -> Setup:
    """Merge the command line's options over a `stored` conversation's, or a new one's, and the settings file's.

    The file's reply options are not copied in, so a later change to them reaches old conversations too. Those of
    a project that the command line names are: they come right after the command line's own.
    """
    if given.options.project:
        project = settings.project(given.options.project)
        system = project.system if given.system is None else given.system
        given = Setup(switched(given.model.anchored(), project.model), system, given.options.over(project.reply))
    stored = stored or Setup(system=settings.system)
    return Setup(
        choose_model(settings, given.model, stored.model, app=app),
        stored.system if given.system is None else given.system,
        given.options.anchored().over(stored.options),
    )


def with_changes(stored: Setup, old: Setup, new: Setup) -> Setup:
    """Return `stored`, changed wherever `new` differs from `old`. A model's options change only together."""
    same = [name for name, value in vars(new.options).items() if value == getattr(old.options, name)]
    changed = [name for name in vars(new.options) if name not in same]
    return Setup(
        stored.model if new.model == old.model else new.model,
        stored.system if new.system == old.system else new.system,
        new.options.without(same).over(stored.options.without(changed)),
        stored.allowed_tools,
    )


def check_before_loading(model: ModelOptions, options: ReplyOptions) -> None:
    """Refuse a bad grammar or schema without the wait for the model. A server may take more than we do."""
    if (options.grammar or options.json_schema) and not model.server:
        from llmchat.core.grammar.source import load_grammar  # it is slow to import

        load_grammar(options)
