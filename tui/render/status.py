"""The lines around the transcript: title, welcome, attached files, status and key hints."""

import re

from rich.segment import Segment

from llmchat.core.base.events import Progress
from llmchat.core.base.text import printable
from llmchat.core.weights.files import size_text
from llmchat.tui.render.message import model_label
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, filled, shortened, spread, styled, width_of, wrap, wrap_text
from llmchat.tui.session import Session

_LOGO = ("╷ ╷          ╷         ╷ ", "│ │ ╭─┬─╮ ╭─ ├─╮ ╭─╮  ─┼─", "╰ ╰ ╵ ╵ ╵ ╰─ ╵ ╵ ╰─┴   ╰─")
_STAGES = {
    "download": "downloading",
    "convert": "converting, once",
    "compile": "compiling, once",
    "load": "loading",
    "prompt": "reading",
}


def reworded(problem: str) -> str:
    """Errors name an option as the command line does, but here it is changed in /settings."""
    problem = re.sub(r"^--([a-z-]+) takes", r"The \1 setting takes", problem)
    return re.sub(r"(?<=[Rr]aise )--(context|max-tokens)", r"\1 in /settings", problem)


def title(session: Session, width: int, palette: Palette, raw: bool) -> Line:
    chat = session.chat
    marks = ["raw"] * raw + ["temporary: nothing is stored"] * chat.temporary
    right = [Segment(" · ".join(marks) + "  ", palette.code)]
    name = shortened(printable(chat.title) or "New conversation", width - width_of(right) - 13)
    left = [Segment("  llmchat", palette.heading), Segment("  " + name, palette.muted)]
    return filled(spread(left, right, width), width, palette.page)


def welcome(palette: Palette, server: str | None) -> list[Line]:
    place = f"Messages go to {shortened(printable(server), 40)}" if server else "It all runs on this computer"
    tips = (
        ("/", "commands"),
        ("Ctrl+L", "choose a model"),
        ("/system", "set the system prompt"),
        ("Ctrl+O", "earlier conversations"),
        ("F1", "all the keys"),
    )
    width = max(len(place), 30)
    return [
        *([Segment(row.center(width), palette.primary)] for row in _LOGO),
        [],
        [Segment(place.center(width), palette.muted)],
        [],
        *(
            [Segment(key.rjust(max(width // 2 - 8, 7)), palette.code), Segment("  " + text, palette.muted)]
            for key, text in tips
        ),
    ]


def notes(session: Session, width: int, palette: Palette) -> list[Line]:
    """What stands just above the composer."""
    lines: list[Line] = []
    if text := session.notice:
        mark = Segment("✗ ", palette.error) if session.failed else Segment("• ", palette.primary)
        rows = wrap_text(reworded(printable(text[:2000])), width - 4, palette.error if session.failed else None)
        lines += [[Segment("  ") if index else mark, *row] for index, row in enumerate(rows[:8])]
    chips = []
    for file in session.chat.draft.files:
        cost = session.costs.get(file)
        size = f"{len(file[1]):,} characters" if cost is None else f"{cost:,} tokens"
        chips += [Segment("+ " + printable(file[0]), palette.code), Segment(f" {size}   ", palette.muted)]
    return [[Segment("  "), *line] for line in lines + (wrap(chips, width - 4)[:4] if chips else [])]


def status(session: Session, width: int, palette: Palette) -> Line:
    host, live = session.host, session.replies.live
    right = [*_meter(session, palette), Segment("  ")]
    if host.loading or (live and live.progress):
        dot, state = Segment("◌ ", palette.accent), _progress(live.progress if live else host.progress, palette)
    elif host.backend is None:
        dot, state = Segment("○ ", palette.error), [Segment("not loaded", palette.muted)]
    else:
        last = session.chat.branch[-1].reply if session.chat.branch else None
        speed = live.speed if live else last.generate_tps if last else 0.0
        dot, state = Segment("● ", palette.success), [Segment(f"{speed:.1f} tok/s" * (speed > 0), palette.muted)]
    name = shortened(model_label(host.name) or "No model", max(width - width_of(state + right) - 8, 8))
    return styled(spread([Segment("  "), dot, Segment(name + "  "), *state], right, width), palette.card)


def _bar(share: float, cells: int, palette: Palette, alarm: bool = False) -> Line:
    done = max(0, min(round(share * cells), cells))
    return [
        Segment("━" * done, palette.error if alarm else palette.primary),
        Segment(("─" if palette.plain else "━") * (cells - done), palette.rule),
    ]


def _progress(progress: Progress | None, palette: Palette) -> Line:
    if progress is None or not progress.total:
        return [Segment(_STAGES[progress.stage if progress else "load"] + "…", palette.muted)]
    share = progress.done / progress.total
    amount = f"{share:.0%}" + f" of {size_text(progress.total)}" * (progress.stage == "download")
    stage = Segment(_STAGES[progress.stage] + " ", palette.muted)
    return [stage, *_bar(share, 10, palette), Segment(" " + amount, palette.muted)]


def _meter(session: Session, palette: Palette) -> Line:
    used, context = session.used, session.host.backend and session.host.backend.context
    if used is None or not context:
        return [Segment(f"{used:,} tokens" if used else "", palette.muted)]
    count = Segment(f" {used:,} / {context:,}", palette.error if session.overflows else palette.muted)
    return [*_bar(used / context, 8, palette, session.overflows), count]


def footer(hints: list[tuple[str, str]], width: int, palette: Palette) -> Line:
    """As many as fit, and always the last."""
    *parts, last = ([Segment("  " + key, palette.bold), Segment(" " + word, palette.muted)] for key, word in hints)
    line: Line = []
    for part in parts:
        if width_of(line + part + last) <= width - 2:
            line += part
    return styled(spread(line, [*last, Segment("  ")], width), palette.card)
