"""The conversation around one --generate: what it starts from, and what --save and --resume keep."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.catalog.names import DEFAULT_MODEL
from llmchat.core.backends.fitting import kept
from llmchat.core.backends.local import Model
from llmchat.core.base.events import Event, Finished, Piece, Report, left_out
from llmchat.core.base.messages import Message
from llmchat.core.base.settings import Settings
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.engine.resume import Snapshots
from llmchat.core.history.conversation import Reply, Setup, dropped_before, prompt_messages
from llmchat.core.history.store import Store

SAVE_EVERY = 0.5  # seconds


class Exchange:
    """Without --save or --resume it works the same, on a store that writes no file."""

    def __init__(self, settings: Settings, given: Setup, *, save: bool, resume: int | None) -> None:
        self._kept = save or resume is not None
        self._store = Store.open() if self._kept else Store.temporary()
        self._snapshots = Snapshots(settings.resume_cache_gb)
        try:
            self._conversation = None if resume is None else self._store.conversation(resume or None).id
            old = self._store.setup(self._conversation) if self._conversation else Setup(system=settings.system)
            model = settings.choose_model(given.model, old.model)
        except BaseException:
            self.close()
            raise
        self.setup = Setup(
            model if model.model or model.server else replace(model, model=DEFAULT_MODEL),
            old.system if given.system is None else given.system,
            given.options.over(old.options),
        )
        self.options = self.setup.options.over(settings.reply)

    def run(
        self, backend: Backend, text: str, answer: Callable[[list[Message]], Iterator[Event]], report: Report
    ) -> Generator[Event]:
        """Store the question once it is known to fit, and the reply as it grows."""
        store, question = self._store, Message("user", text)
        branch = store.branch(self._conversation) if self._conversation else []
        messages = [*prompt_messages(self.setup.system, branch), question]
        dropped = backend.fit(messages, self.options, dropped=dropped_before(branch)).dropped
        if dropped:
            report(left_out(dropped))
        messages = kept(messages, dropped)
        events = answer(messages)

        conversation = self._conversation or store.create(self.setup)
        store.configure(conversation, self.setup)
        asked = store.append(conversation, branch[-1].id if branch else None, question)
        if self._kept and isinstance(backend, Model):
            self._snapshots.restore(conversation, backend.engine, backend.prompt(messages).ids)
        record = Reply(backend.name, self.options.given(), dropped)
        answered = store.append(conversation, asked, Message("assistant", ""), record)
        # A server may stall after any piece, so what it sends cannot wait for the next.
        yield from self._recorded(events, answered, record, SAVE_EVERY if isinstance(backend, Model) else 0)
        if self._kept and isinstance(backend, Model):
            self._snapshots.save(conversation, backend.engine)

    def close(self) -> None:
        self._store.close()

    def _recorded(self, events: Iterator[Event], message: int, record: Reply, pause: float) -> Iterator[Event]:
        stream, text, saved = Utf8Stream(), "", time.monotonic()
        try:
            for event in events:
                if isinstance(event, Finished):
                    text, record = event.text, record.finished(event)
                elif isinstance(event, Piece):
                    text += stream.feed(event.data)
                    if self._kept and time.monotonic() >= saved + pause:
                        self._store.update(message, text)
                        saved = time.monotonic()
                yield event
        finally:  # also when the server dies or stdout closes
            if text or record.stop_reason:
                self._store.update(message, text, record)
            else:
                self._store.retract(message)
