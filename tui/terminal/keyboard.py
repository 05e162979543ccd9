"""Keys, taken strictly one after the other.

Textual gives a key to the focused widget at once, but runs its binding only after it has bubbled up through every
parent's queue. When keys arrive in a burst, over SSH or while the model loads, a letter would overtake the Backspace
before it, or land in the composer instead of the dialog that the key before it opens.
"""

import asyncio
from collections.abc import Callable

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

Stroke = events.Key | events.Paste


class Keyboard:
    def __init__(self, app: App[None], deliver: Callable[[Stroke], object]) -> None:
        self.waiting: asyncio.Queue[Stroke] = asyncio.Queue()
        self.used = False
        self._app, self._deliver = app, deliver

    async def serve(self) -> None:
        while True:
            stroke = await self.waiting.get()
            self.used = True
            self._app.call_later(self._deliver, stroke)
            # A letter only bubbles up. Another key's binding then sends messages of its own, and may move the focus.
            rounds = 1 if isinstance(stroke, events.Key) and stroke.is_printable else 2
            while rounds:
                focus = self._focus()
                for node in (self._app, *focus):
                    await _drained(node)
                if focus == self._focus():
                    rounds -= 1
            self.waiting.task_done()

    def _focus(self) -> list[MessagePump]:
        return [*(self._app.focused or self._app.screen).ancestors_with_self] if self._app.screen_stack else []


async def _drained(node: MessagePump) -> None:
    """Until it has handled the messages that it has now, or is gone."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        ended = [node._task] if node._task else []
        await asyncio.wait([reached, *ended], return_when=asyncio.FIRST_COMPLETED)
