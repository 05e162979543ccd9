"""What a command is, and running one."""

from collections.abc import Callable
from dataclasses import dataclass

from llmchat.core.backends.backend import Ability
from llmchat.tui.screens.main import Focus, Main

UNAVAILABLE = "unavailable on a server"
_KEY_NAMES = {"escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "PgUp", "pagedown": "PgDn"}


@dataclass(frozen=True)
class Command:
    name: str  # after the slash; empty if it only makes sense as a key
    help: str
    action: Callable[[Main, str], object]
    keys: str = ""  # these work anywhere, and the next three in one place each
    writing: str = ""
    reading: str = ""
    chats: str = ""
    when: Callable[[Main], object] = lambda main: True  # otherwise its keys are left to others
    hint: str = ""  # its word in the footer
    hint_keys: str = ""  # what stands before that word, if not its first key
    argument: str = ""
    complete: Callable[[Main, str], list[str]] | None = None
    needs: Ability | None = None
    waits: bool = False  # for a locked store: its action changes the store, and is safe to repeat until that works

    @property
    def all_keys(self) -> list[str]:
        return list(dict.fromkeys(f"{self.keys} {self.writing} {self.reading} {self.chats}".split()))

    def keys_in(self, place: Focus) -> list[str]:
        return [*getattr(self, place).split(), *self.keys.split()]

    def available(self, main: Main) -> bool:
        return self.needs is None or main.session.can(self.needs)

    def run(self, main: Main, argument: str = "") -> None:
        session = main.session
        if not self.available(main):
            return session.complain(f"/{self.name} needs the built-in engine: it is {UNAVAILABLE}.")
        main.last_notice, session.notice = session.notice, ""
        main.attempt(lambda: self.action(main, argument), waits=self.waits)


def key_label(key: str) -> str:
    label = "+".join(_KEY_NAMES.get(part, part.capitalize()) for part in key.split("+"))
    return key if len(key) == 1 else label
