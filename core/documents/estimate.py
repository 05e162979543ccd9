"""How long each way of reading a question's files takes."""

import math

from llmchat.core.backends.backend import Backend
from llmchat.core.documents.long import MOST_PASSAGES
from llmchat.core.documents.question import LEAST_SPACE, TEMPLATE_TOKENS, FileQuestion
from llmchat.core.documents.search import PASSAGE
from llmchat.core.values.request import Request

USUAL_NOTE, USUAL_ANSWER = 100, 200  # the tokens that an estimate assumes
SAMPLE = 20_000  # characters from which an estimate counts tokens


def estimate(backend: Backend, request: Request, prompt_tps: float, generate_tps: float) -> dict[str, float]:
    """Return roughly how many seconds "search", "read" and "whole" take at these speeds, including the answer."""
    task = FileQuestion.of(backend, request)
    text = "".join(file.text for file in task.files)
    step = max(len(text) * PASSAGE // SAMPLE, PASSAGE)  # so that the sample is spread over all of it
    sample = "".join(text[at : at + PASSAGE] for at in range(0, len(text), step))
    tokens = len(text) * task.count(sample) / max(len(sample), 1)
    parts = math.ceil(tokens / max(task.part_size, LEAST_SPACE))
    searched = min(task.space, MOST_PASSAGES * PASSAGE * tokens / max(len(text.encode()), 1))
    notes = parts * min(USUAL_NOTE, task.note_size)
    return {
        "whole": (tokens + TEMPLATE_TOKENS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "search": (max(searched, 0) + TEMPLATE_TOKENS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "read": (tokens + notes + parts * 2 * TEMPLATE_TOKENS) / prompt_tps + (notes + USUAL_ANSWER) / generate_tps,
    }
