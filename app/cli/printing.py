"""Printing one turn: the answer on stdout, and all else on stderr."""

import json
import sys
from collections.abc import Iterable

from llmchat.cli.status import Status
from llmchat.cli.streams import say
from llmchat.core.chat.outcome import Outcome, summary
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.text import one_line, printable
from llmchat.core.values.events import Finished, Notice, Piece, Progress
from llmchat.core.values.messages import ToolCall, ToolResult
from llmchat.core.values.utf8 import Utf8Stream

SHOWN = 200  # characters of a call or a result


def print_turn(
    events: Iterable[TurnEvent], status: Status, *, as_json: bool, show_thinking: bool, exact: bool
) -> Outcome:
    """Print the events. A newline closes the text, unless it is `exact` and goes to a file or a pipe."""
    outcome, thought, terminal = Outcome(), Utf8Stream(), sys.stdout.isatty()
    line_open = False  # stdout ends in the middle of a line

    def close_line() -> None:
        nonlocal line_open
        if line_open and (terminal or not exact):
            print(flush=True)
        line_open = False

    try:
        for event in events:
            news, text = outcome.to_report(event), outcome.add(event)
            if isinstance(event, Piece) and event.reasoning:
                status.thought(thought.feed(event.data), shown=show_thinking)
            elif isinstance(news, Progress):
                if not (line_open and terminal):  # it would be drawn over the answer
                    status(news)
            else:
                status.clear()
                if remark := _remark(event, news, status):
                    if terminal or isinstance(event, Finished):  # or it would go on in the answer's line
                        close_line()
                    status(remark)
            if text and not as_json:
                line_open = not text.endswith("\n")
                print(printable(text) if terminal else text, end="", flush=True)
    finally:
        status.clear()
        close_line()
    assert outcome.finished
    if as_json:
        print(json.dumps(summary(outcome.finished), ensure_ascii=terminal), flush=True)
    _conclude(outcome.finished, status)
    return outcome


def _remark(event: TurnEvent, notice: Notice | None, status: Status) -> Notice | None:
    """Return the notice for an event. Calls and results get one only on a terminal."""
    if isinstance(event, ToolCall) and status.visible:
        call = f"{event.name} {json.dumps(event.arguments, ensure_ascii=False)}"
        return Notice(f"[{one_line(call, SHOWN)}]")
    if isinstance(event, ToolResult) and status.visible:
        return Notice(f"[{one_line(event.text, SHOWN)}]")
    return notice


def _conclude(finished: Finished, status: Status) -> None:
    if finished.stop_reason == "length" and finished.reasoning and not finished.text:
        say("The thought took all of --max-tokens, so there is no answer. Raise that, or set --think off or a budget.")
    if status.visible:
        cut = ", cut by -n" if finished.stop_reason == "length" else ""
        say(
            f"[prompt {finished.prompt_tokens:,} tokens, {finished.prompt_tps:.0f}/s; "
            f"reply {finished.reply_tokens:,} tokens, {finished.generate_tps:.1f}/s{cut}; seed {finished.seed}]"
        )
