"""A real LocalModel whose engine has no kernels and says what it is told to. One token is one byte."""

import json
import threading
from contextlib import closing

import numpy as np

from llmchat.core.backends.local import LocalModel
from llmchat.core.base.events import Piece
from llmchat.core.base.options import ReplyOptions
from llmchat.core.formats.load import load_format
from llmchat.core.formats.tokenizers import splits
from llmchat.core.formats.tokenizers.alphabet import ALPHABET
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer
from llmchat.core.formats.tokenizers.vocabulary import CONTROL, NORMAL, Vocabulary

START, END = 256, 257
MARKERS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]


class ByteTokenizer(Tokenizer):
    def __init__(self):
        super().__init__(Vocabulary([*ALPHABET, *MARKERS], [NORMAL] * 256 + [CONTROL] * 3, (splits.GPT2,), eos=END))

    def spell(self, ids):
        """With its markers."""
        return b"".join(self.pieces[token] or self.label(token).encode() for token in ids).decode(errors="replace")


class ScriptedEngine:
    """`row(tokens)` gives the logits that follow those tokens."""

    fingerprint = "scripted"
    vocabulary = 256 + len(MARKERS)

    def __init__(self, row, context):
        self.row, self.context = row, context
        self.tokens, self.fed, self.passes, self.closed = [], 0, 0, False

    def rewind(self, tokens):
        kept = max(0, min(len(self.tokens), len(tokens) - 1))
        if self.tokens[:kept] != list(tokens[:kept]):
            kept = next(i for i in range(kept) if self.tokens[i] != tokens[i])
        del self.tokens[kept:]
        return kept

    def feed(self, tokens, *, rows=1):
        assert not self.closed and rows <= len(tokens) and len(self.tokens) + len(tokens) <= self.context
        self.tokens += tokens
        self.fed += len(tokens)
        self.passes += 1
        ends = range(len(self.tokens) - rows + 1, len(self.tokens) + 1)
        return np.array([self.row(self.tokens[:end]) for end in ends], np.float32).reshape(rows, self.vocabulary)

    @property
    def state_size(self):
        return len(json.dumps(self.tokens))

    def save_state(self, file):
        file.write(json.dumps(self.tokens).encode())

    def load_state(self, file, tokens):
        file.readinto(bytearray(len(json.dumps(list(tokens)))))
        self.tokens = list(tokens)

    def close(self):
        self.closed = True


def model_over(row, *, context=4096, name="scripted", defaults=None):
    """A LocalModel whose logits are any function of the tokens."""
    engine, format = ScriptedEngine(row, context), load_format("chatml")
    return LocalModel(name, engine, ByteTokenizer(), format=format, defaults=defaults or ReplyOptions(), batch=64)


class ScriptedModel(LocalModel):
    """Gives its replies in turn, the last one again and again. A reply with a start goes on with the one before."""

    def __init__(self, replies=("Hello.",), *, context=4096, name="scripted", resume_cache_gb=0):
        engine, format = ScriptedEngine(self._row, context), load_format("chatml")
        super().__init__(
            name,
            engine,
            ByteTokenizer(),
            format=format,
            defaults=ReplyOptions(),
            batch=64,
            resume_cache_gb=resume_cache_gb,
        )
        self.replies = list(replies)
        self.asked = []  # (the prompt with its markers, the options), for each reply
        self.hold_after = None  # pieces, after which the next reply waits for `release` or a cancel
        self.fail_after = None  # (pieces, the error that the next reply then raises)
        self.holding, self.release = threading.Event(), threading.Event()
        self._scripts = {}  # a prompt's ids -> its reply
        self._last = b""

    def reply(self, request, signals):
        events, prompt = super().reply(request, signals), tuple(self.prompt(request).ids)
        self.asked.append((self.tokenizer.spell(prompt), request.options))
        if not request.start or not self._scripts:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            self._last = self._scripts[prompt] = reply if isinstance(reply, bytes) else reply.encode()
        self._scripts.setdefault(prompt, self._last)
        return self._interrupted(events, signals.cancel)

    def inspect(self, request, cancel):
        self._scripts.setdefault(tuple(self.prompt(request).ids), self._last)
        return super().inspect(request, cancel)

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
                pieces += isinstance(event, Piece)
                yield event
