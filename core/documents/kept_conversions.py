"""Keeping the text of a project's documents on the disk, so that a new process need not convert them again."""

import hashlib
import json
from functools import cache
from pathlib import Path

from llmchat.core.documents.converter import ConversionJob, Converter
from llmchat.core.embedding.vector_cache import VectorCache
from llmchat.core.system.folders import data_folder
from llmchat.core.values.events import Notice, Report
from llmchat.core.values.messages import Page


class KeepingConverter(Converter):
    """A converter that keeps its results among search's vectors, with their permissions, bound and wiping."""

    def __init__(self, report: Report, conversation: int | None) -> None:
        """What is converted is kept for that `conversation`. With None, nothing is written."""
        super().__init__(report)
        self._conversation, self._cache = conversation, VectorCache(data_folder())

    def pages(self, job: ConversionJob) -> tuple[Page, ...]:
        key, told = _key(job), len(self.notices)
        if kept := self._cache.read([key]).get(key):
            notices, texts_and_labels = json.loads(kept)
            for notice in notices:
                self.tell(Notice(notice))
            pages = tuple(Page(*page) for page in texts_and_labels)
        else:
            pages = super().pages(job)
            notices = [notice.text for notice in self.notices[told:]]
            kept = json.dumps([notices, [(page.text, page.label) for page in pages]]).encode()
        if self._conversation is not None:
            self._cache.write([(self._conversation, key)], {key: kept})
        return pages


def _key(job: ConversionJob) -> bytes:
    digest = hashlib.sha256(repr((_readers_version(), job.kind, job.name, job.span)).encode())
    digest.update(job.data)
    return digest.digest()[:16]


@cache
def _readers_version() -> int:
    """Return a number that changes when llmchat is upgraded, since the new readers may give better text."""
    return max(path.stat().st_mtime_ns for path in Path(__file__).parent.rglob("*.py"))
