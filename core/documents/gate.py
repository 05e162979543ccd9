"""The gate: the one rule that a file must pass to reach a prompt, unless the user named that very file.

Folders, globs and the tools that read files all ask here. A file passes if it lies in the folder that the user named,
and neither it nor a folder on the way to it is hidden or ignored by git. The same must hold for where a link leads.
"""

import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.system.files import is_hidden

if TYPE_CHECKING:
    from llmchat.core.documents.git_ignore import IgnoreRules


class Refusal(StrEnum):
    """Why a path does not pass, in the words of a notice."""

    OUTSIDE = "outside the folder"
    HIDDEN = "hidden"
    IGNORED = "ignored by git"
    LEADS_OUTSIDE = "linked to something outside the folder"
    LEADS_TO_HIDDEN = "linked to something hidden"
    LEADS_TO_IGNORED = "linked to something that git ignores"


_OF_A_LINK = {
    Refusal.OUTSIDE: Refusal.LEADS_OUTSIDE,
    Refusal.HIDDEN: Refusal.LEADS_TO_HIDDEN,
    Refusal.IGNORED: Refusal.LEADS_TO_IGNORED,
}


class Gate:
    """The rule for one folder. It caches the ignore files that it has read, so make a new one for each job."""

    def __init__(self, folder: Path, is_asked_for: Callable[[str], bool] = lambda name: False) -> None:
        """`is_asked_for` tells the hidden names that the user spelled out, as the glob `*/.config` does."""
        from llmchat.core.documents.git_ignore import IgnoreRules

        self.root = Path(os.path.realpath(folder))
        self._is_asked_for = is_asked_for
        self._rules = {self.root: IgnoreRules.of_named(self.root)}
        self._refusals: dict[Path, Refusal | None] = {self.root: None}

    def refusal(self, path: Path) -> Refusal | None:
        """Return why the path does not pass, or None. It is absolute, without `..`, and need not exist."""
        # The name is checked first, since Windows would log in to a share just to resolve it.
        if refusal := self._refusal_by_name(path):
            return refusal
        real = os.path.realpath(path)
        refusal = None if real == str(path) else self._refusal_by_name(Path(real))
        return _OF_A_LINK[refusal] if refusal else None

    def _refusal_by_name(self, path: Path) -> Refusal | None:
        unchecked = []
        while path not in self._refusals:
            if path == path.parent:
                return Refusal.OUTSIDE
            unchecked.append(path)
            path = path.parent
        refusal = self._refusals[path]
        for step in reversed(unchecked):
            refusal = self._refusals[step] = refusal or self._refusal_of_entry(step)
        return refusal

    def _refusal_of_entry(self, path: Path) -> Refusal | None:
        if is_hidden(path) and not self._is_asked_for(path.name):
            return Refusal.HIDDEN
        ignored = self._rules_in(path.parent).ignores(path, is_folder=os.path.isdir(path))
        return Refusal.IGNORED if ignored else None

    def _rules_in(self, folder: Path) -> "IgnoreRules":
        if folder not in self._rules:
            self._rules[folder] = self._rules[folder.parent].inside(folder)
        return self._rules[folder]
