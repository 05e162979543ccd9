"""The conversations that `previous_response_id` can go on with. They are kept in memory, and never on the disk."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from llmchat.core.text import one_line
from llmchat.core.values.messages import Message
from llmchat.serve.fields import Refusal

MAX_RESPONSES = 1000
MAX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class StoredResponse:
    messages: tuple[Message, ...]  # its input without the instructions, and then its reply
    size: int  # bytes of the requests and replies that they came from


class StoredResponses:
    """Responses by their ids, for any thread. Past the limits, the one that was used longest ago is forgotten."""

    def __init__(self) -> None:
        self._responses: OrderedDict[str, StoredResponse] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, id: str, response: StoredResponse) -> None:
        with self._lock:
            self._responses[id] = response
            size = sum(one.size for one in self._responses.values())
            while len(self._responses) > MAX_RESPONSES or size > MAX_BYTES:
                size -= self._responses.popitem(last=False)[1].size

    def get(self, id: str) -> StoredResponse:
        with self._lock:
            if id not in self._responses:
                problem = f"Previous response with id {one_line(id, 60)!r} not found. Send the whole conversation."
                raise Refusal(problem, param="previous_response_id", code="previous_response_not_found")
            self._responses.move_to_end(id)
            return self._responses[id]
