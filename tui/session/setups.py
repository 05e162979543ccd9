"""The setup that a conversation opens with: the command line's options, over its own or over those of /default."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from llmchat.core.chat.setup import resolve_setup
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history.conversation import Setup, setup_from_json, setup_to_json
from llmchat.tui.session.options import changed_model
from llmchat.tui.session.state import State

DEFAULT_SETUP = "default setup"  # the store's preference that /default writes


class Setups:
    def __init__(self, state: State, given: Setup) -> None:
        """`given` holds only what was on the command line."""
        self.configured: set[int | None] = set()  # conversations that have had this run's options, and keep theirs
        self._state, self._given = state, given
        saved = state.store.preferences().get(DEFAULT_SETUP)
        self._new = self._resolve(given, setup_from_json(json.loads(saved)) if saved else None)

    def of_new(self, project: str | None = None) -> Setup:
        setup = self._new
        if not project:
            return setup
        if setup.options.project:  # one project must not inherit another's settings
            setup = replace(setup, system=self._state.settings.system, options=ReplyOptions())
        return self._resolve(Setup(options=ReplyOptions(project=project)), setup)

    def of_saved(self, conversation: int, *, resumed: bool = False) -> Setup:
        stored = self._state.store.setup(conversation)
        if conversation in self.configured:
            return stored
        # Browsing the list must not move conversations into the command line's project.
        given = replace(self._given, options=self._given.options.without([] if resumed else ["project"]))
        return self._resolve(given, stored)

    def make_default(self, setup: Setup) -> None:
        """Have new conversations start with this setup. Only the settings file makes a server the default."""
        lasting = replace(setup, model=ModelOptions()) if setup.model.server else setup
        self._save_default(json.dumps(setup_to_json(lasting)))
        self._new = setup

    def reset_default(self) -> None:
        self._save_default("")
        self._new = self._resolve(self._given, None)

    def choose_model(self, named: ModelOptions) -> Callable[[], None]:
        """Use a model in place of the command line's from now on. Returns the function that undoes this."""
        given, new = self._given, self._new

        def undo() -> None:
            self._given, self._new = given, new

        flags = given.model.without([*ModelOptions.having("remembered"), *ModelOptions.having("of_model")])
        self._given = replace(given, model=replace(flags, server=flags.server and named.server))
        self._new = replace(new, model=changed_model(new.model, named))
        return undo

    def _resolve(self, given: Setup, stored: Setup | None) -> Setup:
        return resolve_setup(self._state.settings, given, stored, app=True)

    def _save_default(self, text: str) -> None:
        self._state.writes.add(partial(self._state.store.save_preference, DEFAULT_SETUP, text))
