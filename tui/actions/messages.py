"""Commands on one message: the selected one, or else the last that the command suits."""

from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.text import printable
from llmchat.core.values.messages import ToolResult
from llmchat.tui.actions import files, setup
from llmchat.tui.render.message import model_label
from llmchat.tui.screens.main import Main
from llmchat.tui.screens.tokens import TokenView
from llmchat.tui.session.open_conversation import STILL_COMING, cut_short
from llmchat.tui.session.options import changed_model

SYSTEM = -1  # the system prompt's place, just before the branch
PAGE_OVERLAP = 2  # lines that stay in view


def _target(main: Main, role: str | None = None) -> int:
    """Return the index in the branch of the selected message, or else of the last one with that role."""
    if main.transcript.selected is not None:
        return main.transcript.selected - main.branch_start
    branch = main.session.chat.branch
    for index in reversed(range(len(branch))):
        if role in (None, branch[index].role):
            return index
    raise LlmchatError(f"There is no {'reply' if role == 'assistant' else 'message'} yet.")


def _text(main: Main, index: int) -> str:
    """Return a message's text, without any thought."""
    message = main.transcript.nodes[index + main.branch_start].message
    return printable("\n\n".join(result.text for result in message.all(ToolResult)) or message.text_with_files)


def sources(main: Main, _: str) -> None:
    """Show the sources of the selected reply, or else of the last reply that has any."""
    index = _target(main, "assistant") + main.branch_start
    nodes = main.transcript.nodes[: index + 1]
    with_sources = [node for node in nodes if (reply := node.reply) and reply.passages]
    main.show_sources(with_sources[-1] if with_sources and main.transcript.selected is None else nodes[-1])


def stop(main: Main, _: str) -> None:
    main.session.stop()


def is_thinking(main: Main) -> bool:
    streaming = main.session.current.reply
    return streaming is not None and streaming.activity == "thinking"


def answer_now(main: Main, _: str) -> None:
    if not (streaming := main.session.current.reply):
        raise LlmchatError("The model is not thinking now. /think off keeps it from starting.")
    streaming.signals.answer_now.set()


def can_extend(main: Main) -> bool:
    session, branch = main.session, main.session.chat.branch
    if session.busy or not branch or not session.unsent.empty or session.unsent.editing is not None:
        return False
    return cut_short(branch[-1].reply)


def extend(main: Main, _: str) -> None:
    branch = main.session.chat.branch
    if not branch or branch[-1].role != "assistant" or main.session.busy:
        raise LlmchatError("There is no reply to continue.")
    main.session.current.extend()
    main.write()


def retry(main: Main, _: str) -> None:
    index = _target(main)
    if index == SYSTEM:
        raise LlmchatError("Select a message or a reply to regenerate.")
    is_reply = main.session.chat.branch[index].role == "assistant"
    main.session.current.answer(index if is_reply else index + 1)
    main.write()


def compare(main: Main, name: str) -> None:
    """Have another model answer the message that the last reply answered."""
    session, branch = main.session, main.session.chat.branch
    if session.current.reply:
        raise LlmchatError(STILL_COMING)
    asked = [index for index in range(len(branch) - 1) if branch[index].role == "user"]
    if not asked:
        raise LlmchatError("There is no reply to compare with yet.")

    def use(model: ModelOptions) -> None:
        session.current.compare(asked[-1] + 1, changed_model(session.chat.setup.model, model))
        main.write()

    setup.with_model(main, "Compare with", name, use)


def edit(main: Main, _: str) -> None:
    index = _target(main, "user")
    if index == SYSTEM:
        return setup.system(main, "")
    session = main.session
    if session.chat.branch[index].role == "tool":
        raise LlmchatError("A tool's result cannot be edited. Regenerate the reply that called it.")
    session.current.stop()
    if index < len(session.chat.branch):  # a reply without a word is gone now
        session.unsent.begin_edit(index, session.chat.branch[index].message)
    session.current.next_prompt.prepare()
    main.focus_on(main.composer)


def has_branches(main: Main) -> bool:
    selected = main.transcript.selected
    return selected is not None and len(main.transcript.nodes[selected].siblings) > 1


def switch(main: Main, _: str, step: int) -> None:
    selected, nodes = main.transcript.selected, main.transcript.nodes
    for node in reversed(nodes) if selected is None else [nodes[selected]]:
        if len(node.siblings) > 1:
            return main.switch(node, step)
    main.session.say("There is no other branch here. Editing or regenerating makes one.")


def copy(main: Main, _: str) -> None:
    if not (text := _text(main, _target(main))):
        raise LlmchatError("That message has no text to copy.")
    main.copy(text, "the message")


def _code(main: Main, number: str) -> tuple[str, str]:
    """Return the code block with that number, or else the last, and its name."""
    from llmchat.tui.render.markdown import code_blocks

    index = _target(main, "assistant")
    blocks, node = code_blocks(_text(main, index)), main.transcript.nodes[index + main.branch_start]
    # Of two replies side by side, only one is on the branch.
    is_compared = any(each.id == node.id for each in main.session.current.compared)
    whose = f" of {model_label(node.reply.model)}" if is_compared and node.reply else ""
    if not blocks:
        other = " /next switches to the other." if whose else ""
        raise LlmchatError(f"That message{whose} has no code block.{other}")
    numbered = {str(place): block for place, block in enumerate(blocks, 1)}
    number = number or str(len(blocks))
    if number not in numbered:
        raise LlmchatError(f"That message{whose} has no code block {number}; its last is {len(blocks)}.")
    return numbered[number], f"code block {number}{whose}"


def copy_code(main: Main, number: str) -> None:
    main.copy(*_code(main, number))


def save_code(main: Main, argument: str) -> None:
    first, _, rest = argument.partition(" ")
    number, typed = (first, rest.strip()) if first.isdecimal() else ("", argument)
    code, name = _code(main, number)
    if not typed:
        raise LlmchatError("Name the file to write, as in /save 1 hello.py.")
    files.save(main, typed, code, name)


def tokens(main: Main, _: str) -> None:
    session, index = main.session, _target(main, "assistant")
    if index == SYSTEM or session.chat.branch[index].role != "assistant":
        raise LlmchatError("Select a reply to see its tokens.")
    if session.current.reply:
        raise LlmchatError(STILL_COMING)
    session.check_may_load(session.chat.setup.model)

    def branch(start: list[int]) -> None:
        session.current.answer(index, start)
        main.write()

    main.open(TokenView(session, index), branch)


def fold(main: Main, _: str) -> None:
    main.transcript.fold(_target(main) + main.branch_start)


def raw(main: Main, _: str) -> None:
    main.transcript.raw = not main.transcript.raw


def read(main: Main, _: str) -> None:
    transcript = main.transcript
    main.focus_on(transcript)
    transcript.selected = transcript.places[-1][0] if transcript.places else None


def move(main: Main, _: str, step: int) -> None:
    main.transcript.select((main.transcript.selected or 0) + step)


def page(main: Main, _: str, step: int) -> None:
    main.transcript.scroll_lines(step * max(main.transcript.size.height - PAGE_OVERLAP, 1))


def start(main: Main, _: str) -> None:
    main.transcript.go_to(0)
    if main.place == "reading":
        main.transcript.select(0)


def end(main: Main, _: str) -> None:
    main.transcript.follow()
    if main.place == "reading":
        read(main, "")
