"""Running one exchange's turns on threads, and handing their events to the event loop."""

import asyncio
from collections import deque
from concurrent.futures import wait
from contextlib import closing, suppress
from functools import partial

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.errors import IncompleteError, LlmchatError
from llmchat.core.system.threads import run_in_thread
from llmchat.core.values.events import Finished, Piece, Progress, TokenLogprobs
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import ToolCall
from llmchat.serve.exchange import Delta, Exchange, Update
from llmchat.serve.fields import Json
from llmchat.serve.models import Models


class TurnRunner:
    """An exchange at work, made on the event loop. Each reply has a thread, and all share the engine's passes."""

    def __init__(self, exchange: Exchange, models: Models) -> None:
        self.exchange = exchange
        self.prepared = False  # its model is loaded, and its prompts fit
        self.begun = False  # the engine has taken it on, so it will hardly be refused any more
        self.failure: Exception | None = None
        self._loop, self._models, self._news = asyncio.get_running_loop(), models, asyncio.Event()
        self._updates: deque[tuple[int, Update]] = deque()  # each with the number of its request
        self._notified = False  # the loop has news that it has not fetched yet, so it need not be woken again
        self.done = asyncio.wrap_future(run_in_thread(self._run, "llmchat-request"))
        self.done.add_done_callback(lambda _: self._news.set())

    async def wait(self, seconds: float) -> bool:
        """Wait for news, and return False if there was none in that time."""
        try:
            async with asyncio.timeout(seconds):
                await self._news.wait()
        except TimeoutError:
            return False
        if not self.done.done():
            self._news.clear()
        self._notified = False
        return True

    def deliver(self) -> list[Json]:
        """Hand the new updates to the exchange, and return what a stream sends for them."""
        return [chunk for _ in range(len(self._updates)) for chunk in self.exchange.add(*self._updates.popleft())]

    def _run(self) -> None:
        exchange, models = self.exchange, self._models
        try:
            if not exchange.requests and exchange.keep_alive == 0:  # ollama's way to unload a model
                models.unload_after(models.find(exchange.model), 0)
                return
            with models.using(exchange.model, exchange.keep_alive) as model:
                exchange.model = models.reply_name(exchange.model)
                exchange.prepare(model)
                self.prepared = True
                self._notify()
                numbers = range(len(exchange.requests))
                wait([run_in_thread(partial(self._answer, model, number), "llmchat-choice") for number in numbers])
        except Exception as error:
            self.failure = error

    def _answer(self, model: LocalModel, number: int) -> None:
        builder = MessageBuilder()
        try:
            with closing(self.exchange.events(model, number)) as events:
                for event in events:
                    if isinstance(event, Piece):
                        if text := builder.add(event):
                            self._updates.append((number, Delta(text, event.reasoning)))
                    elif isinstance(event, Finished) and event.stop_reason == "cancelled":
                        return  # it must not look like a reply's proper end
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
                        self._notify()
        except Exception as error:
            self.failure = self.failure or error
            self.exchange.cancel.set()

    def _notify(self) -> None:
        if not self._notified:
            self._notified = True
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._news.set)
