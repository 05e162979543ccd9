"""Having the loaded model title new conversations, while it has nothing else to do."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from llmchat.core.chat.title import title_turn, write_title
from llmchat.core.chat.turn import Turn
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import title_from
from llmchat.tui.session.open_conversation import OpenConversation, cut_short
from llmchat.tui.session.state import State

LEAST_ASKED = 16  # characters; after only a greeting, a model would invent a topic


def can_get_title(state: State, conversation: OpenConversation) -> bool:
    """Return whether it is new and has a whole reply, of the loaded model, whose KV cache the title can reuse."""
    chat = conversation.chat
    if not (conversation.needs_title and chat.saved_id and chat.branch and state.backend_of(chat)):
        return False
    asked = sum(len(node.message.text_with_files) for node in chat.branch if node.role == "user")
    reply = chat.branch[-1].reply if asked >= LEAST_ASKED else None
    # A server is never asked, and the passages of a long file are chosen anew for each message.
    return bool(reply and not cut_short(reply) and not chat.setup.model.server and not reply.sources)


def write_next_title(state: State, conversations: Iterable[OpenConversation]) -> None:
    """Start on the first title that is due. Any other job for the model cancels it, and it is tried again later."""
    due = (each for each in conversations if can_get_title(state, each) and (each.unsent.empty or not each.in_view))
    if conversation := next(due, None):
        chat, model = conversation.chat, conversation.chat.setup.model
        turn = title_turn(chat, state.toolbox(chat))
        done = partial(_keep, state, conversation, turn)
        state.worker.submit(lambda: write_title(state.loader.loaded(model), turn), done, lambda _: done(""))
        state.worker.idle_job_cancel = turn.signals.cancel


def _keep(state: State, conversation: OpenConversation, turn: Turn, title: str) -> None:
    """Store the title, unless the user has given one meanwhile, in this window or another."""
    if not conversation.needs_title or (turn.signals.cancel.is_set() and not title):
        return
    chat, conversation.needs_title = conversation.chat, False
    with suppress(LlmchatError), chat.transaction():  # then the first message stays its title
        assert chat.id
        if title and chat.store.conversation(chat.id).title == title_from(chat.store.archive(chat.id).nodes[0].message):
            chat.store.rename(chat.id, title)
            chat.title = title
    state.changed()
