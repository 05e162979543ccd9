"""Commands on one message: the selected one, or else the last that the command suits."""

from typing import TYPE_CHECKING

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.text import printable
from llmchat.tui.actions import setup
from llmchat.tui.render.markdown import code_blocks
from llmchat.tui.render.message import split_thought
from llmchat.tui.screens.tokens import Tokens

if TYPE_CHECKING:
    from llmchat.tui.screens.main import Main

SYSTEM = -1  # the system prompt's place, just before the branch


def _target(main: "Main", role: str | None = None) -> int:
    """A place in the branch."""
    if main.transcript.selected is not None:
        return main.transcript.selected - main.first
    branch = main.session.chat.branch
    for index in reversed(range(len(branch))):
        if role in (None, branch[index].role):
            return index
    raise LlmchatError(f"There is no {'reply' if role == 'assistant' else 'message'} yet.")


def _text(main: "Main", index: int) -> str:
    text = printable(main.transcript.nodes[index + main.first].content)
    thinks = index != SYSTEM and main.session.chat.branch[index].role == "assistant" and not main.transcript.raw
    return (split_thought(text)[1] or text) if thinks else text


def stop(main: "Main", _: str) -> None:
    session = main.session
    if session.replies.live:
        session.replies.stop()
    elif session.host.loading:
        session.host.loading.set()


def can_extend(main: "Main") -> bool:
    chat = main.session.chat
    if main.session.busy or not chat.branch or not chat.draft.empty or chat.editing is not None:
        return False
    reply = chat.branch[-1].reply
    return reply is not None and reply.stop_reason not in ("eos", "stop") and not chat.setup.model.server


def extend(main: "Main", _: str) -> None:
    branch = main.session.chat.branch
    if not branch or branch[-1].role != "assistant" or main.session.busy:
        raise LlmchatError("There is no reply to continue.")
    main.session.replies.extend()
    main.write()


def retry(main: "Main", _: str) -> None:
    index = _target(main)
    if index == SYSTEM:
        raise LlmchatError("Select a message or a reply to regenerate.")
    main.session.replies.answer(index + (main.session.chat.branch[index].role != "assistant"))
    main.write()


def edit(main: "Main", _: str) -> None:
    index = _target(main, "user")
    if index == SYSTEM:
        return setup.system(main, "")
    main.session.replies.stop(take_back=False)
    main.session.chat.begin_edit(index)
    main.session.prepare()
    main.focus_on(main.composer)


def has_branches(main: "Main") -> bool:
    selected = main.transcript.selected
    return selected is not None and len(main.transcript.nodes[selected].siblings) > 1


def switch(main: "Main", _: str, step: int, index: int | None = None) -> None:
    session, branch = main.session, main.session.chat.branch
    if index is None and main.transcript.selected is not None:
        index = _target(main)
    elif index is None:
        index = next((place for place in reversed(range(len(branch))) if len(branch[place].siblings) > 1), SYSTEM)
    if index == SYSTEM or len(branch[index].siblings) < 2:
        return session.say("There is no other branch here. Editing or regenerating makes one.")
    node = branch[index]
    session.replies.stop(take_back=False)
    session.chat.end_edit()
    session.chat.select(node.siblings[(node.siblings.index(node.id) + step) % len(node.siblings)])
    session.prepare()
    if main.transcript.selected is not None:
        main.transcript.select(main.transcript.selected)


def copy(main: "Main", _: str) -> None:
    main.copy(_text(main, _target(main)), "the message")


def copy_code(main: "Main", number: str) -> None:
    blocks = code_blocks(_text(main, _target(main, "assistant")))
    if not blocks:
        raise LlmchatError("That message has no code block.")
    numbered = {str(index): block for index, block in enumerate(blocks, 1)}
    if (number := number or str(len(blocks))) not in numbered:
        raise LlmchatError(f"That message has no code block {number}; its last is {len(blocks)}.")
    main.copy(numbered[number], f"code block {number}")


def tokens(main: "Main", _: str) -> None:
    session, index = main.session, _target(main, "assistant")
    if index == SYSTEM or session.chat.branch[index].role != "assistant":
        raise LlmchatError("Select a reply to see its tokens.")
    if session.replies.live:
        raise LlmchatError("The reply is still coming. Esc stops it.")

    def branch(start: list[int]) -> None:
        session.replies.answer(index, start)
        main.write()

    main.open(Tokens(session, index), branch)


def fold(main: "Main", _: str) -> None:
    main.transcript.fold(_target(main) + main.first)


def raw(main: "Main", _: str) -> None:
    main.transcript.raw = not main.transcript.raw


def read(main: "Main", _: str) -> None:
    transcript = main.transcript
    main.focus_on(transcript)
    transcript.selected = transcript.places[-1][0] if transcript.places else None


def move(main: "Main", _: str, step: int) -> None:
    main.transcript.select((main.transcript.selected or 0) + step)


def page(main: "Main", _: str, step: int) -> None:
    main.transcript.scroll_lines(step * max(main.transcript.size.height - 2, 1))


def start(main: "Main", _: str) -> None:
    main.transcript.go_to(0)


def end(main: "Main", _: str) -> None:
    main.transcript.follow()
    if main.place == "reading":
        read(main, "")
