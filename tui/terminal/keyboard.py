"""Keys, taken strictly one after the other.

Textual gives a key to the focused widget at once, but runs its binding only after it has bubbled up through every
parent's queue. When keys arrive in a burst, over SSH or while the model loads, a letter would overtake the Backspace
before it, or land in the composer instead of the dialog that the key before it opens.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from textual import events
from textual.app import App
from textual.message_pump import MessagePump
from textual.widgets import Input, TextArea

Stroke = events.Key | events.Paste


class Keyboard:
    def __init__(self, app: App[None], deliver: Callable[[Stroke], object]) -> None:
        self.waiting: asyncio.Queue[Stroke] = asyncio.Queue()
        self.used = False
        self._app, self._deliver = app, deliver

    async def serve(self) -> None:
        while True:
            burst = deque([await self.waiting.get()])
            burst += [self.waiting.get_nowait() for _ in range(self.waiting.qsize())]
            self.used, count = True, len(burst)
            while burst:
                await self._handle(self._next_of(burst))
            for _ in range(count):
                self.waiting.task_done()

    def _next_of(self, burst: deque[Stroke]) -> Stroke:
        """Take the next stroke. For a field, a run of letters becomes one, since that is how some terminals paste."""
        stroke = burst.popleft()
        if not (isinstance(stroke, events.Key) and _letter(stroke) and isinstance(self._app.focused, Input | TextArea)):
            return stroke
        letters = [_letter(stroke)]
        while burst and _letter(burst[0]):
            letters.append(_letter(burst.popleft()))
        return events.Key(stroke.key, "".join(letters))

    async def _handle(self, stroke: Stroke) -> None:
        self._app.call_later(self._deliver, stroke)
        # A letter only bubbles up. Another key's binding then sends messages of its own, and may move the focus.
        rounds = 1 if _letter(stroke) else 2
        while rounds:
            focus = self._focus()
            for node in (self._app, *focus):
                await _drained(node)
            if focus == self._focus():
                rounds -= 1

    def _focus(self) -> list[MessagePump]:
        return [*(self._app.focused or self._app.screen).ancestors_with_self] if self._app.screen_stack else []


def _letter(stroke: Stroke) -> str:
    """Return what the key writes, if anything."""
    if isinstance(stroke, events.Key) and stroke.is_printable:
        return stroke.character or ""
    return ""


async def _drained(node: MessagePump) -> None:
    """Wait until the node has handled the messages that it has now, or is gone."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        ended = [node._task] if node._task else []
        await asyncio.wait([reached, *ended], return_when=asyncio.FIRST_COMPLETED)
