"""For interfaces.py: a real model that is steered to say a given reply, and whose passes are timed."""

import http.client
import json
import time
from itertools import chain
from unittest.mock import patch

import numpy as np

import llmchat
from llmchat.core.engine.cpu.text_encoder_threads import ThreadedTextEncoder
from tests.cli import shell

CUE = "assistant\n"  # a reply follows it
APIS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages", "ollama": "/api/chat"}
LEAD = 20  # of a steered logit
LONGEST_TOKEN = 16  # bytes


def _before_rows(span):
    """For each row of logits that a span will give, the tokens that it follows."""
    paths = []
    for at, token in enumerate(span.tokens if span.parents else ()):
        paths.append([*(paths[span.parents[at]] if at else ()), token])
    paths = paths or [span.tokens[:end] for end in range(len(span.tokens) - span.rows + 1, len(span.tokens) + 1)]
    return [[*span.sequence.tokens, *path] for path in paths]


class Bench:
    """The three ways to one model, which says its `replies` in turn, one for each round of calls."""

    def __init__(self, model, service):
        self.model, self.python, self._address = model, llmchat.load(report=lambda event: None), service.url[7:]
        self.replies, self.model_seconds = [""], 0.0
        self._ids = {piece: token for token, piece in enumerate(model.tokenizer.pieces)}
        self._forward, model.engine.forward = model.engine.forward, self._steered

    def _steered(self, spans):
        began = time.perf_counter()
        wanted = [self._next_tokens(tokens) for span in spans if self.replies for tokens in _before_rows(span)]
        outputs = self._forward(spans)
        for row, tokens in zip(chain(*(output.logits for output in outputs)), wanted, strict=False):
            row[tokens] = row.max() + LEAD * np.arange(1, len(tokens) + 1)
        self.model_seconds += time.perf_counter() - began
        return outputs

    def timing_embedders(self):
        """Within this context, the passes of any embedder count as the model's time too."""
        run = ThreadedTextEncoder.run

        def timed(encoder, groups):
            began = time.perf_counter()
            pooled = run(encoder, groups)
            self.model_seconds += time.perf_counter() - began
            return pooled

        return patch.object(ThreadedTextEncoder, "run", timed)

    def _next_tokens(self, tokens):
        """Those that go on with the reply, the longest last. A grammar may allow only some of them."""
        tokenizer = self.model.tokenizer
        start = tokenizer.control("<|im_start|>")
        turns = tokens.count(start)
        last = tokens[len(tokens) - tokens[::-1].index(start) :] if turns else tokens
        said = b"".join(map(tokenizer.pieces.__getitem__, last)).partition(CUE.encode())[2]
        rounds = max(turns - 3, 0) // 2  # after the system's, the user's and the first reply's
        rest = self.replies[min(rounds, len(self.replies) - 1)][len(said) :][:LONGEST_TOKEN].encode()
        starts = (rest[:length] for length in range(1, len(rest) + 1))
        return [self._ids[start] for start in starts if start in self._ids] or [tokenizer.eos]

    def command(self, *words, piped=""):
        status, out, err = shell.run(*words, piped=piped.encode())
        assert status == 0, err + out[:300]
        return out

    def chat(self, messages, **options):
        answer = "".join(self.python.chat(messages, **options))
        assert answer and self.replies[-1].endswith(answer), answer[:300]

    def post(self, path, **body):
        connection = http.client.HTTPConnection(self._address)
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200 and b'"error":{' not in answer, answer[-300:]
        return answer

    def ask(self, messages, api="chat", **body):
        return self.post(APIS[api], **{"input" if api == "responses" else "messages": messages}, **body)
