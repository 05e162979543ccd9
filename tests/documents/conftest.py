from contextlib import closing

import pytest

from llmchat.core.documents.converter import Converter
from llmchat.core.documents.kinds import read_file
from llmchat.core.documents.ranges import split_range
from llmchat.core.values.events import Notice


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes files into an empty current folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return write


@pytest.fixture(scope="module")
def shared():
    events = []
    with closing(Converter(events.append)) as one:
        yield one, events


@pytest.fixture
def read(put, shared):
    """Reads bytes as a file of that name, and gives its pages and the notices."""

    def pages(given, data):
        name, span = split_range(given)
        shared[1].clear()
        file = read_file(put({name: data}) / name, name, span, shared[0], encoding=None, in_folder=False)
        return list(file.pages), [event.text for event in shared[1] if isinstance(event, Notice)]

    return pages
