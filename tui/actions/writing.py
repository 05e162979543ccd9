"""Commands on the unsent message: sending, pasting and recalling; and answering a question of the app."""

from functools import partial

from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import File
from llmchat.tui.actions import setup
from llmchat.tui.screens.main import Main
from llmchat.tui.session.unsent import MOST_COMPOSED
from llmchat.tui.widgets.composer import typed

MOST_PASTED = 1_000_000  # characters
INTERRUPTED = 130  # a shell's status after Ctrl+C
AGAIN = "Press Ctrl+C again to quit."
ANYWAY = "Press Ctrl+Q again to quit without saving."


def send(main: Main, _: str) -> None:
    """Send or queue the message, once its files are read, with those that were typed after an @."""
    session, unsent, model = main.session, main.session.unsent, main.session.chat.setup.model
    if unsent.empty and not session.attaching.tasks:
        return
    if not (model.model or model.server):
        return setup.model(main, "")
    unsent.find_mentions(main.composer.typed_signs.offsets)  # a file may have been saved since the last key
    if unsent.mentions:
        session.attaching.read(unsent.mentions)
    session.attaching.when_done(partial(_send, main, unsent.text))


def _send(main: Main, text: str) -> None:
    unsent = main.session.unsent
    if unsent.text == text and not unsent.empty:  # or the user has gone on writing
        main.session.current.send()
        main.write()
        main.composer.typed_signs.forget()


def paste(main: Main, pasted: str) -> bool:
    """Attach dropped files and very long texts. Returns False for a paste that the focused widget should get."""
    from llmchat.core.documents.mentions import dropped_paths

    session, composer = main.session, main.composer
    if len(pasted) > MOST_PASTED:
        session.complain(f"A paste may hold {MOST_PASTED:,} characters. Attach this one as a file.")
        return True
    if main.place == "chats":
        return False
    if main.place == "reading":
        main.write()
    if len(pasted) > MOST_COMPOSED:
        main.attempt(lambda: session.attaching.add([File.of("pasted text", typed(pasted))]))
        return True
    if not session.unsent.command and composer.between_words and (names := dropped_paths(pasted)):
        session.attaching.read(names, failed=partial(_insert, main, typed(pasted)))
        return True
    return False


def new_line(main: Main, _: str) -> None:
    _insert(main, "\n")


def _insert(main: Main, text: str) -> None:
    main.composer.replace(text, *main.composer.selection, maintain_selection_offset=False)
    main.take_typed()


def focus(main: Main, _: str) -> None:
    main.focus_on(main.composer)


def mark(main: Main, _: str, step: int) -> None:
    if question := main.session.current.question:
        question.marked = 0 if question.marked is None else (question.marked + step) % len(question.answers)


def runs_command(main: Main) -> bool:
    """Return whether Enter runs a command. Typing unmarks a question's answers, so a marked one was chosen since."""
    question = main.session.current.question
    return main.session.unsent.command is not None and (question is None or question.marked is None)


def answer(main: Main, _: str) -> None:
    session = main.session
    if question := session.current.question:
        if question.marked is None:
            main.focus_on(main.composer)  # elsewhere the arrows select messages
            return session.say("Choose an answer with ↑ and ↓ first.")
        question.answers[question.marked].choose()  # if this fails, the question stays
        if session.current.question is question:
            session.current.question = None


def cancel(main: Main, _: str) -> None:
    session = main.session
    if session.current.question:
        session.current.question = None
    else:
        session.unsent.end_edit()
        session.current.next_prompt.prepare()


def can_take_back(main: Main) -> bool:
    return bool(main.session.unsent.queued) and main.composer.at_top


def take_back(main: Main, _: str) -> None:
    main.session.unsent.take_back_last()


def recall(main: Main, _: str, step: int) -> None:
    session = main.session
    stores = dict.fromkeys((session.chat.store, session.store))
    prompts = (prompt for store in stores for prompt in store.recent_prompts() if len(prompt) <= MOST_COMPOSED)
    session.unsent.recall(step, prompts)


def interrupt(main: Main, _: str) -> None:
    session = main.session
    if main.composer.selected_text:
        main.copy(main.composer.selected_text, "the selection")
    elif session.current.reply or session.unsent.queued or session.attaching.tasks:
        session.stop()
    elif main.composer.text and main.place == "writing":
        main.composer.set_text("")
        main.take_typed()
        session.say("Cleared. Ctrl+Z brings it back.")
    elif main.last_notice == AGAIN:
        main.app.exit(return_code=INTERRUPTED)
    else:
        session.say(AGAIN)


def quit(main: Main, _: str) -> None:
    try:
        main.session.save_all()
    except LlmchatError as error:
        if not main.last_notice.endswith(ANYWAY):
            raise LlmchatError(*error.args, f" {ANYWAY}") from None
    main.app.exit()


def editor(main: Main, _: str) -> None:
    session = main.session
    session.unsent.try_to_save()
    session.unsent.text = main.editor.edit(main.app, session.unsent.text, secret=session.chat.temporary)
    main.focus_on(main.composer)
