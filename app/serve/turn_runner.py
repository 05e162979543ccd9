"""Running one exchange's turns on threads, and handing their events to the event loop."""

import asyncio
import threading
from collections import deque
from contextlib import closing, suppress

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import Turn
from llmchat.core.errors import IncompleteError, LlmchatError
from llmchat.core.values.events import Finished, Piece, Progress, TokenLogprobs
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.request import Signals
from llmchat.serve.exchange import Delta, Exchange, Update
from llmchat.serve.models import Models


class TurnRunner:
    """Made on the event loop. Threads that read replies at the same time share the engine's passes."""

    def __init__(self, exchange: Exchange, models: Models) -> None:
        self.exchange, self.cancel = exchange, threading.Event()
        self.prepared = False  # its model is loaded
        self.begun = False  # the engine has taken it on, so it will hardly be refused any more
        self.failure: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self.done: asyncio.Future[None] = self._loop.create_future()
        self._models, self._news = models, asyncio.Event()
        self._updates: deque[tuple[int, Update]] = deque()
        self._told = False  # the loop has news that it has not fetched yet, so it need not be woken again
        threading.Thread(target=self._run, name="llmchat-request", daemon=True).start()

    async def wait(self, seconds: float) -> bool:
        """For news. False if there was none in that time."""
        try:
            async with asyncio.timeout(seconds):
                await self._news.wait()
        except TimeoutError:
            return False
        if not self.done.done():
            self._news.clear()
        self._told = False
        return True

    def take(self) -> list[tuple[int, Update]]:
        """Each with the number of its request."""
        return [self._updates.popleft() for _ in range(len(self._updates))]

    def _run(self) -> None:
        try:
            with self._models.using(self.exchange.model) as model:
                self.exchange.prepare(model)
                self.prepared = True
                self._tell()
                threads = [
                    threading.Thread(target=self._answer, args=(model, number), name="llmchat-choice", daemon=True)
                    for number in range(len(self.exchange.requests))
                ]
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
        except Exception as error:
            self.failure = error
        finally:
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._finish)

    def _answer(self, model: LocalModel, number: int) -> None:
        turn = Turn(self.exchange.requests[number], whole=True, signals=Signals(self.cancel))
        builder = MessageBuilder()
        try:
            with closing(turn.run(model, self.exchange.fit)) as events:
                for event in events:
                    if isinstance(event, Piece):
                        if text := builder.add(event):
                            self._updates.append((number, Delta(text, event.reasoning)))
                    elif isinstance(event, Finished) and event.invalid:
                        raise LlmchatError(event.invalid)
                    elif isinstance(event, Finished) and event.incomplete and event.stop_reason == "stop":
                        raise IncompleteError(event.stop_reason)  # no API has a finish reason that would tell
                    elif isinstance(event, ToolCall | TokenLogprobs | Finished):
                        self._updates.append((number, event))
                    elif not isinstance(event, Progress):
                        continue
                    if self.exchange.stream:
                        self.begun = True
                        self._tell()
        except Exception as error:
            self.failure = self.failure or error
            self.cancel.set()

    def _tell(self) -> None:
        if not self._told:
            self._told = True
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._news.set)

    def _finish(self) -> None:
        self.done.set_result(None)
        self._news.set()
