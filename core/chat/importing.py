"""Importing a file with the documents in it, and putting the outcome into words for the app and the command line."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial

from llmchat.core.documents.converter import Converter
from llmchat.core.documents.kinds import read_upload
from llmchat.core.history.importer import Summary, import_file
from llmchat.core.history.readers.sources import Location
from llmchat.core.history.store import Store
from llmchat.core.values.events import Report, ignore

_MOST_NOTES = 20  # of one kind


@dataclass(frozen=True)
class ImportResult:
    headline: str
    notes: list[str]  # on what was not kept
    problem: str  # empty if the whole file was imported


def import_and_describe(place: Location, report: Report) -> ImportResult:
    """Import into the user's store. It opens its own connection, so any thread may call it."""
    with Store.open() as store, closing(Converter(ignore)) as converter:
        summary = import_file(store, place, report, partial(read_upload, converter))
        headline = _headline(store, summary)
    notes = [f"Not kept: {kind} ({number:,})." for kind, number in summary.left_out.most_common(_MOST_NOTES)]
    if len(summary.left_out) > _MOST_NOTES:
        notes.append(f"Not kept: {len(summary.left_out) - _MOST_NOTES:,} rarer kinds of parts.")
    if summary.unused:
        notes.append(f"It continues with your own {', '.join(summary.unused)}, not the file's.")
    notes += [f"Not imported: {error}" for error in summary.errors[1:_MOST_NOTES]]
    many = f" ({len(summary.errors):,} problems in all)" if len(summary.errors) > 1 else ""
    problem = f"A part of the file was not imported{many}: {summary.errors[0]}" if summary.errors else ""
    return ImportResult(headline, notes, problem)


def _headline(store: Store, summary: Summary) -> str:
    if len(summary.conversations) == 1:
        one = store.conversation(summary.conversations[0])
        done = "Imported as" if summary.added else "Added newer messages to" if summary.extended else "Already here as"
        return f"{done} conversation {one.id}: {one.title or 'Untitled'}"
    counts = {"new": summary.added, "with newer messages": summary.extended, "already here": summary.unchanged}
    details = ", ".join(f"{len(ids):,} {kind}" for kind, ids in counts.items() if ids)
    return f"Read {len(summary.conversations):,} conversations{': ' if details else ''}{details}."
