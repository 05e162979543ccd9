"""A real LocalModel whose engine has no kernels and says what it is told to. One token is one byte."""

import json
import threading
import weakref
from collections import Counter
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.engine.device import Output
from llmchat.core.engine.kernels.tables import STATES
from llmchat.core.engine.pages import Allocation, CacheSizes
from llmchat.core.engine.sequences import Sequences, Span
from llmchat.core.formats.load import load_format
from llmchat.core.formats.thoughts import usual_thought
from llmchat.core.system import memory
from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, NORMAL, Vocabulary
from llmchat.core.values.events import Piece

START, END = 256, 257
MARKERS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class ByteTokenizer(Tokenizer):
    def __init__(self):
        super().__init__(Vocabulary([*ALPHABET, *MARKERS], [NORMAL] * 256 + [CONTROL] * 3, (splits.GPT2,), eos=END))

    def spell(self, ids):
        """With its markers."""
        return b"".join(self.pieces[token] or self.label(token).encode() for token in ids).decode(errors="replace")


class CountedMemory:
    """Memory for a KV cache that holds nothing. It has room for `most_pages`, or else for what the system has."""

    steady_share = 1

    def __init__(self, sizes=None, most_pages=None):
        self.sizes, self.empty_state = sizes or CacheSizes(full_page=1), Allocation(STATES, 1)
        self._most_pages, self._taken = most_pages, weakref.WeakKeyDictionary()

    def free(self):
        if self._most_pages is None:
            return memory.free()
        return (self._most_pages - len(self._taken)) * self.sizes.full_page

    def gaps(self):
        return Counter()

    def allocate(self, kind, sparse=False):
        allocation = Allocation(kind, 1)
        if not sparse:
            self._taken[allocation] = True
        return allocation

    def copy(self, page):
        return self.allocate(page.kind)


def history(span, index):
    """Return all that the token at `index` of a running span sees, itself included."""
    sequence = span.sequence
    if span.parents is None:
        return [*sequence.tokens, *span.tokens[: index + 1]]
    return [*sequence.tokens, *(sequence.pending[node] for node in sequence.path_to(span.nodes[index]))]


class ScriptedEngine:
    """`row(tokens)` gives the logits that follow those tokens. The book-keeping is the real engine's."""

    fingerprint = "scripted"
    device = SimpleNamespace(name="CPU", prefill_chunk=64)
    vocabulary = 256 + len(MARKERS)

    def __init__(self, row, context, most_pages=None):
        self.row, self.context = row, context
        self.sequences = Sequences(context, CountedMemory(most_pages=most_pages))
        self.sequence, self.capacity = self.sequences.open, self.sequences.capacity
        self.fed, self.passes, self.closed = 0, 0, False
        self.tokens = []  # what the last pass left in its first sequence, without guesses

    def run(self, spans):
        assert not self.closed
        with self.sequences.extending(spans):
            self.fed += sum(len(span.tokens) for span in spans)
            self.passes += 1
            self.tokens = history(spans[0], 0 if spans[0].parents else len(spans[0].tokens) - 1)
            return [self._rows(span) for span in spans]

    def forward(self, spans):
        return [Output(logits, logits[:, :0]) for logits in self.run(spans)]

    def _rows(self, span):
        rows = [self.row(history(span, at)) for at in range(len(span.tokens) - span.rows, len(span.tokens))]
        return np.array(rows, np.float32).reshape(span.rows, self.vocabulary)

    def state_size(self, sequence):
        return len(sequence.tokens)

    def save_state(self, sequence, file):
        file.write(bytes(len(sequence.tokens)))

    def load_state(self, sequence, file, tokens):
        file.readinto(bytearray(len(tokens)))
        sequence.rewind([])
        with self.sequences.extending([Span(sequence, tokens, rows=0)]):
            pass

    def close(self):
        self.closed = True


def model_over(row, *, context=4096, name="scripted", defaults=None, most_pages=None):
    """A LocalModel whose logits are any function of the tokens."""
    engine, format = ScriptedEngine(row, context, most_pages), load_format("chatml")
    return LocalModel(name, engine, ByteTokenizer(), format=format, defaults=defaults or ReplyOptions())


class ScriptedModel(LocalModel):
    """Gives its replies in turn, the last one again and again. A reply with a start goes on with the one before."""

    def __init__(
        self, replies=("Hello.",), *, context=4096, name="scripted", resume_cache_gb=0, thinks=False, speaker=None
    ):
        """A reply may hold a `thought` and `call`s. With `thinks`, the format also knows that the model can think.

        A `speaker` of tests/formats brings a family's own tokenizer and format.
        """
        tokenizer, format = (speaker.tokenizer, speaker.format) if speaker else (ByteTokenizer(), load_format("chatml"))
        engine, self._spell = ScriptedEngine(self._row, context), speaker.text if speaker else tokenizer.spell
        engine.vocabulary = len(tokenizer.pieces)
        format = replace(format, thought=usual_thought()) if thinks else format
        super().__init__(
            name,
            engine,
            tokenizer,
            format=format,
            defaults=ReplyOptions(),
            resume_cache_gb=resume_cache_gb,
        )
        self.scheduler.lead = 0  # so that a held reply has no token that its reader lacks
        self.replies = list(replies)
        self.asked = []  # (the prompt with its markers, the options), for each reply
        self.hold_after = None  # pieces, after which the next reply waits for `release` or a cancel
        self.fail_after = None  # (pieces, the error that the next reply then raises)
        self.counts = lambda event: isinstance(event, Piece)  # what those two count
        self.holding, self.release = threading.Event(), threading.Event()
        self._scripts = {}  # a prompt's ids -> its reply
        self._last = b""

    def reply(self, request, signals, prompt=None):
        made = prompt or self.prompt(request)
        events, prompt = super().reply(request, signals, made), tuple(made.ids)
        self.asked.append((self._spell(prompt), request.options))
        if not request.start or not self._scripts:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            self._last = self._scripts[prompt] = reply.encode() if isinstance(reply, str) else reply  # or tokens
        self._scripts.setdefault(prompt, self._last)
        return self._interrupted(events, signals.cancel)

    def logprobs(self, request, cancel):
        self._scripts.setdefault(tuple(self.prompt(request).ids), self._last)
        return super().logprobs(request, cancel)

    def _row(self, tokens):
        """The script's byte is all but certain; the next byte in ASCII comes second."""
        known = (prompt for prompt in list(self._scripts) if tuple(tokens[: len(prompt)]) == prompt)
        prompt = max(known, key=len, default=())
        script, at = self._scripts.get(prompt, b""), len(tokens) - len(prompt)
        best = script[at] if at < len(script) else END
        row = np.full(self.engine.vocabulary, -20.0)
        row[(best + 1) % 256], row[best] = 0, 4
        return row

    def _interrupted(self, events, cancel):
        hold, (fail, error), pieces = self.hold_after, self.fail_after or (None, None), 0
        self.hold_after = self.fail_after = None
        with closing(events):
            while True:
                if pieces == fail:
                    raise error
                if pieces == hold:
                    hold = None
                    self.holding.set()
                    while not (cancel.is_set() or self.release.wait(0.005)):
                        pass
                    self.holding.clear()
                    self.release.clear()
                if (event := next(events, None)) is None:
                    return
                pieces += self.counts(event)
                yield event
