"""The lines around the transcript: title, welcome, attached files, status and key hints."""

from collections import Counter

from rich.segment import Segment

from llmchat.core.documents.ranges import counted
from llmchat.core.text import one_line, printable
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import File, Image
from llmchat.core.weights.files import size_text
from llmchat.tui.render.message import model_label
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, filled, shortened, spread, styled, width_of, wrap, wrap_text
from llmchat.tui.session.session import Session
from llmchat.tui.session.state import Question

MOST_NOTICE_ROWS, MOST_QUESTION_ROWS, MOST_FILE_ROWS, MOST_QUEUE_ROWS = 8, 3, 4, 3
MOST_NAMED_FILES = 6  # more are only counted
MARGIN = "  "
MARGINS = 2 * len(MARGIN)
PROGRESS_CELLS, METER_CELLS = 10, 8
LONGEST_ADDRESS, SHORTEST_NAME = 40, 8
_FILES = "reading the files"
_LOGO = (
    "█  █             █          ▄ ",
    "█  █  ▄▄▄▄   ▄▄▄ █▄▄   ▄▄  ▄█▄",
    "█  █  █ █ █ █    █  █  ▄▄█  █ ",
    "▀▄ ▀▄ █ █ █ ▀▄▄▄ █  █ ▀▄▄█  ▀▄",
)
_STAGES = {
    "download": "downloading",
    "convert": "converting, once",
    "card": "checking the graphics card, once",
    "compile": "compiling, once",
    "load": "loading",
    "picture": "looking",
    "prompt": "reading",
    "embed": "indexing for search",
    "import": "importing",
}


def title(session: Session, width: int, palette: Palette, raw: bool) -> Line:
    chat = session.chat
    marks = [mark for mark, holds in (("raw", raw), ("temporary: nothing is stored", chat.temporary)) if holds]
    if project := chat.options.project:
        marks.append(f"project {shortened(one_line(project), width // 4)}")
    elsewhere = Counter(each.mark for each in session.background if each.mark)
    marks += [f"{count} {mark}" for mark, count in elsewhere.items()] + (["^O"] if elsewhere else [])
    right = [Segment(" · ".join(marks) + "  ", palette.code)]
    left = [Segment("  llmchat", palette.heading), Segment("  ")]
    room = width - width_of(left + right) - len(MARGIN)
    left.append(Segment(shortened(printable(chat.title) or "New conversation", room), palette.muted))
    return filled(spread(left, right, width), width, palette.page)


def welcome(palette: Palette, server: str | None) -> list[Line]:
    place = "It all runs on this computer"
    if server:
        place = f"Messages go to {shortened(printable(server), LONGEST_ADDRESS)}"
    tips = (
        ("/", "commands"),
        ("Ctrl+L", "choose a model"),
        ("@path", "ask about a file"),
        ("/system", "set the system prompt"),
        ("Ctrl+O", "earlier conversations"),
        ("F1", "all the keys"),
    )
    width = max(len(place), len(_LOGO[0]))
    indent = (width - len(_LOGO[0])) // 2 + max(len(key) for key, _ in tips)
    return [
        *([Segment(row.center(width), palette.primary)] for row in _LOGO),
        [],
        [Segment(place.center(width), palette.muted)],
        [],
        *([Segment(key.rjust(indent), palette.code), Segment("  " + text, palette.muted)] for key, text in tips),
    ]


def notes(session: Session, width: int, palette: Palette) -> list[Line]:
    """Return what stands just above the composer."""
    lines: list[Line] = []
    room = width - MARGINS
    if text := session.notice:
        mark = Segment("✗ ", palette.error) if session.failed else Segment("• ", palette.primary)
        beginning = text[: 2 * MOST_NOTICE_ROWS * width]
        rows = wrap_text(printable(beginning), room, palette.error if session.failed else None)
        lines += [[Segment("  ") if index else mark, *row] for index, row in enumerate(rows[:MOST_NOTICE_ROWS])]
    if session.current.question:
        lines += _question(session.current.question, room, palette)
    lines += _queued(session, room, palette) + _attached(session, room, palette) + _mentions(session, room, palette)
    if tasks := session.attaching.tasks:
        lines.append([Segment("+ ", palette.code), *_progress(tasks[0].progress, _FILES, palette)])
    if session.fetching:
        lines.append([Segment("◌ ", palette.accent), *_progress(session.fetching.progress, "downloading", palette)])
    if session.importing:
        lines.append([Segment("◌ ", palette.accent), *_progress(session.importing.progress, "importing", palette)])
    return [[Segment(MARGIN), *line] for line in lines]


def _queued(session: Session, width: int, palette: Palette) -> list[Line]:
    queued = session.unsent.queued
    if not queued:
        return []
    heading = f"{counted(len(queued), 'message')} queued, waiting for {session.current.queue_waits_for}"
    lines = [[Segment(shortened(heading, width), palette.muted)]]
    for message in queued[-MOST_QUEUE_ROWS:]:
        words = [*(f"+ {part.name}" for part in message.attachments), message.text[: 2 * width]]
        lines.append([Segment("↳ ", palette.primary), Segment(shortened(printable("  ".join(words)), width - 2))])
    return lines


def _question(question: Question, width: int, palette: Palette) -> list[Line]:
    beginning = question.text[: 2 * MOST_QUESTION_ROWS * width]
    lines = wrap_text(printable(beginning), width, palette.bold)
    if len(lines) > MOST_QUESTION_ROWS or beginning != question.text:  # spaces at a break take no room
        lines[MOST_QUESTION_ROWS - 1 :] = [[Segment("… all of it is above", palette.muted)]]
    for index, answer in enumerate(question.answers):
        marked = index == question.marked
        label = [palette.marker(marked), Segment(answer.label, palette.heading if marked else None)]
        lines.append(filled(spread(label, [Segment(answer.note + " ", palette.muted)], width), width, palette.card))
    return lines


def _attached(session: Session, width: int, palette: Palette) -> list[Line]:
    def size(parts: list[File | Image]) -> str:
        files = [part for part in parts if isinstance(part, File)]
        costs = [session.current.next_prompt.costs.get(file) for file in files]
        if not files:
            return "picture" if len(parts) == 1 else "pictures"
        if all(costs):
            return counted(sum(filter(None, costs)), "token")
        return counted(sum(len(page.text) for file in files for page in file.pages), "character")

    parts = session.unsent.attachments
    groups = [(f"{len(parts):,} files", parts)]
    if len(parts) <= MOST_NAMED_FILES:
        groups = [(part.name, [part]) for part in parts]
    labels = []
    for name, group in groups:
        labels += [Segment("+ " + printable(name), palette.code), Segment(f" {size(group)}   ", palette.muted)]
    return wrap(labels, width)[:MOST_FILE_ROWS] if labels else []


def _mentions(session: Session, width: int, palette: Palette) -> list[Line]:
    """Return the lines for what Enter will attach, and what only looks as if it would."""
    unsent, lines = session.unsent, []
    if names := unsent.mentions:
        label = [Segment(printable("+ " + ", ".join(names)), palette.code), Segment(" on Enter", palette.muted)]
        lines += wrap(label, width)[:MOST_FILE_ROWS]
    # An edited or returned message has brought its files along.
    if (names := unsent.untyped_mentions) and not unsent.attachments:
        name = shortened(printable(names[0]), width // 3)
        lines += wrap_text(f"@{name} is only text. To attach it, type its @ again.", width, palette.muted)
    return lines


def status(session: Session, width: int, palette: Palette) -> Line:
    loader, streaming, own = session.loader, session.current.reply, session.chat.setup.model
    name, right = loader.name, [*_meter(session, palette), Segment("  ")]
    if loader.loading and (streaming or own == loader.options):
        dot, state = Segment("◌ ", palette.accent), _progress(loader.loading.progress, _STAGES["load"], palette)
    elif streaming and streaming.progress:
        dot, state = Segment("◌ ", palette.accent), _progress(streaming.progress, _FILES, palette)
    elif own != loader.options and not streaming:
        name = own.model or own.server or ""
        when = "loads after the other replies" if session.replying else "loads when you write"
        dot, state = Segment("○ ", palette.muted), [Segment(when, palette.muted)]
    elif loader.backend is None:
        dot, state = Segment("○ ", palette.error), [Segment("not loaded", palette.muted)]
    else:
        speed = f"{streaming.speed:.1f} tok/s" if streaming and streaming.speed else ""
        tools = "tools: " + ", ".join(names) if (names := session.chat.options.tool) else ""
        unsaved = "unsaved: history locked" if streaming and streaming.waits_for_store else ""
        facts = " · ".join(filter(None, (unsaved, speed, "GPU" * loader.backend.on_card, tools)))
        facts = shortened(printable(facts), width // 2 - MARGINS)
        dot, state = Segment("● ", palette.success), [Segment(facts, palette.muted)]
    room = width - width_of([dot, *state, *right]) - MARGINS - len(MARGIN)
    name = shortened(model_label(name) or "No model", max(room, SHORTEST_NAME))
    return styled(spread([Segment("  "), dot, Segment(name + "  "), *state], right, width), palette.card)


def _bar(share: float, cells: int, palette: Palette, alarm: bool = False) -> Line:
    done = max(0, min(round(share * cells), cells))
    return [
        Segment("━" * done, palette.error if alarm else palette.primary),
        Segment(("─" if palette.plain else "━") * (cells - done), palette.rule),
    ]


def _progress(progress: Progress | None, otherwise: str, palette: Palette) -> Line:
    doing = _STAGES.get(progress.stage, otherwise) if progress else otherwise
    if progress is None or not progress.total:
        return [Segment(doing + "…", palette.muted)]
    share = progress.done / progress.total
    amount = f"{share:.0%} of {size_text(progress.total)}" if progress.stage == "download" else f"{share:.0%}"
    stage = Segment(doing + " ", palette.muted)
    return [stage, *_bar(share, PROGRESS_CELLS, palette), Segment(" " + amount, palette.muted)]


def _meter(session: Session, palette: Palette) -> Line:
    reply, next_prompt = session.current.reply, session.current.next_prompt
    used, overflows = (reply and reply.tokens) or next_prompt.tokens, next_prompt.overflows
    context = session.backend and session.backend.context
    if used is None or not context:
        return [Segment(f"{used:,} tokens" if used else "", palette.muted)]
    count = Segment(f" {used:,} / {context:,}", palette.error if overflows else palette.muted)
    return [*_bar(used / context, METER_CELLS, palette, overflows), count]


def footer(hints: list[tuple[str, str]], width: int, palette: Palette) -> Line:
    """Return as many hints as fit, and always the last."""
    *parts, last = ([Segment("  " + key, palette.bold), Segment(" " + word, palette.muted)] for key, word in hints)
    line: Line = []
    for part in parts:
        if width_of(line + part + last) <= width - len(MARGIN):
            line += part
    return styled(spread(line, [*last, Segment("  ")], width), palette.card)
