"""A conversation's title, written by the model that has the conversation in its KV cache."""

from dataclasses import replace

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ReplyOptions
from llmchat.core.text import one_line
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.events import Finished
from llmchat.core.values.messages import Message
from llmchat.core.values.request import ReplyStart

QUESTION = "Write a title of two to five words that names the topic that I asked about."
OPENING = 'Title: "'  # small models answer the first message again, unless the title's opening is given
MAX_TOKENS, MAX_WORDS = 40, 10  # with the opening; a longer text is no title


def title_turn(chat: Chat, toolbox: Toolbox | None) -> Turn:
    """Return the turn that asks for a title. It has the tools and thinking of the others, and so their prompt."""
    turn = chat.turn(unsent=Message.of("user", QUESTION), start=ReplyStart(message=Message.of("assistant", OPENING)))
    options = ReplyOptions(temp=0, max_tokens=MAX_TOKENS, stop=('"', "\n"), think=chat.options.think)
    request = replace(turn.request, options=options, tools=replace(turn.request.tools, choice="none"), is_aside=True)
    turn.signals.answer_now.set()
    turn.signals.background.set()
    return replace(turn, request=request, toolbox=toolbox, paths=())


def write_title(backend: Backend, turn: Turn) -> str:
    """Return the title, or nothing if the model gave no usable one or the turn was cancelled."""
    fit = turn.measure(backend)
    if fit.dropped != turn.dropped:  # the prompt would begin elsewhere, so all of it would be read again
        return ""
    turn.prefill(backend, fit)  # whose short passes give way to a reply at once
    if turn.signals.cancel.is_set():
        return ""
    *_, finished = turn.run(backend, fit)
    if not isinstance(finished, Finished) or finished.stop_reason not in ("eos", "stop"):
        return ""
    title = one_line(finished.text.removeprefix(OPENING)).strip("*#'“”.:, ")
    return title if len(title.split()) <= MAX_WORDS else ""
