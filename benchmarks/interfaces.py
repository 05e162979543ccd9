"""Our own time beside the model's, for each feature through the command line, Python and the server.

    python -m benchmarks.interfaces [-m MODEL] [-t THREADS] [--rounds N] [FEATURE ...]

Each case runs at its usual size and at ten times that. "Ours" is the time that the caller waits, less the engine's
passes; so it has sampling and drafting in it. Growth is its ratio between the sizes: over 10, it outgrows the input.

The model is loaded once, in this process, and must have SmolLM2's format. Its passes all run, but their logits are
steered to spell a given reply, so that it can think and call tools. The texts are from Python's own manual.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from unittest.mock import patch

import numpy as np

import llmchat
from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import settings_path
from llmchat.core.formats.thoughts import usual_thought
from tests.cli import shell
from tests.scripted import call, thought
from tests.serve.conftest import serving
from tests.support import ROOT, SMALL_MODEL
from tests.tiny_models import write_gguf

SCALES = (1, 10)
MANUAL = " ".join(re.findall(r"[A-Za-z][a-z]*[,.]?", " ".join(topics.values())))
TOKEN = 5  # characters of it, about
CUE = "assistant\n"  # a reply follows it
APIS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
CONTEXT = 8192
LEAD = 20  # of a steered logit
LONGEST_TOKEN = 16  # bytes

_starts = count(0, 7919)


def text(tokens):
    """Another stretch each time, so that no cache knows it."""
    start = next(_starts) % (len(MANUAL) // 2)
    return (MANUAL * 2)[start : start + tokens * TOKEN].strip()


def user(content):
    return [{"role": "user", "content": content}]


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
        self._run, model.engine.run = model.engine.run, self._steered

    def _steered(self, spans):
        began = time.perf_counter()
        wanted = [self._next_tokens(tokens) for span in spans if self.replies for tokens in _before_rows(span)]
        logits = self._run(spans)
        for row, tokens in zip(chain(*logits), wanted, strict=False):
            row[tokens] = row.max() + LEAD * np.arange(1, len(tokens) + 1)
        self.model_seconds += time.perf_counter() - began
        return logits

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


# A feature takes a `Bench` and a scale, sets things up, and yields each interface's name with the work to time.


def everywhere(bench, flags=(), options=None, body=None):
    yield "--generate", lambda: bench.command("--generate", text(30), *flags)
    yield "Python", lambda: bench.chat(user(text(30)), **options or {})
    yield "serve", lambda: bench.ask(user(text(30)), stream=True, **body or {})


def chat(bench, scale):
    """A reply of 100 tokens"""
    bench.replies = [text(100 * scale)]
    yield from everywhere(bench)
    yield "--save", lambda: bench.command("--generate", text(30), "--save")


def apis(bench, scale):
    """A reply of 100 tokens"""
    bench.replies = [text(100 * scale)]
    for stream in (True, False):
        how = "streamed" if stream else "whole"
        for api in APIS:
            yield f"{api}, {how}", lambda api=api, stream=stream: bench.ask(user(text(30)), api, stream=stream)
        body = {"prompt": text(30) + CUE, "max_tokens": CONTEXT // 2, "stream": stream}
        yield f"completions, {how}", lambda body=body: bench.post("/v1/completions", **body)


def thinking(bench, scale):
    """A thought of 100 tokens"""
    bench.replies = [thought(text(100 * scale)) + text(10)]
    with patch.object(bench.model, "format", replace(bench.model.format, template=None, thought=usual_thought())):
        flags = "--think", "on", "--show-thinking"
        yield from everywhere(bench, flags, {"think": "on"}, {"reasoning_effort": "high"})


def stops(bench, scale):
    """4 stop strings, 100 tokens"""
    bench.replies, strings = [text(100 * scale)], [f"{text(2)}#" for _ in range(4 * scale)]
    yield from everywhere(bench, [f"--stop={one}" for one in strings], {"stop": strings}, {"stop": strings})


def logprobs(bench, scale):
    """100 tokens"""
    bench.replies = [text(100 * scale)]
    yield "serve", lambda: bench.ask(user(text(30)), stream=True, logprobs=True, top_logprobs=5)
    bench.replies, ids = [], bench.python.tokenizer.encode(text(100 * scale))
    yield "Python, logits", lambda: bench.python.logits(ids)


def schemas(bench, scale):
    """8 properties"""
    answer = {f"field_{number}": text(6) if number % 2 else number for number in range(8 * scale)}
    properties = {name: {"type": "string" if isinstance(value, str) else "integer"} for name, value in answer.items()}
    schema = {"type": "object", "properties": properties, "required": list(answer)}
    bench.replies, wrapped = [json.dumps(answer)], {"type": "json_schema", "json_schema": {"schema": schema}}
    yield from everywhere(
        bench, ["--json-schema", json.dumps(schema)], {"json_schema": schema}, {"response_format": wrapped}
    )


def _conversation(messages):
    return [{"role": ("user", "assistant")[number % 2], "content": text(35)} for number in range(messages + 1)]


def _next_turn(bench, messages, serve):
    """All but the last turn is cached, as it is in a conversation."""
    bench.replies, earlier = [text(20)], _conversation(messages)[:-1]
    bench.command("import", "-", piped=json.dumps(earlier))
    bench.chat(earlier + user(text(20)))
    yield "--resume", lambda: bench.command("--generate", text(20), "--resume")
    yield "Python", lambda: bench.chat(earlier + user(text(20)))
    for api in APIS if serve else ():
        yield f"serve, {api}", lambda api=api: bench.ask(earlier + user(text(20)), api, stream=True)


def history(bench, scale):
    """14 messages before"""
    yield from _next_turn(bench, 14 * scale, serve=True)


def overflow(bench, scale):
    """400 messages, past the context"""
    yield from _next_turn(bench, 400 * scale, serve=False)


def tools(bench, scale):
    """3 tools; 1 call, at most 8"""

    def function(number):
        def tool(expression: str) -> str:
            return "4"

        tool.__name__, tool.__doc__ = f"calculate{number or ''}", text(15)
        return tool

    bench.replies = [call("calculate", expression="2 + 2")] * min(scale, 8) + [text(10)]
    functions = list(map(function, range(3 * scale)))
    parameters = {"type": "object", "properties": {"expression": {"type": "string"}}}
    offered = [{"name": one.__name__, "description": one.__doc__, "parameters": parameters} for one in functions]
    yield from everywhere(bench, ["--tool", "calculator"], {"tools": functions}, {"tools": offered})


def mcp(bench, scale):
    """1 call, at most 8; --generate also starts the server"""
    bench.replies = [call("write_note", text="Milk")] * min(scale, 8) + [text(10)]
    yield "--generate", lambda: bench.command("--generate", text(30), "--tool", "notes")
    yield "Python", lambda: bench.chat(user(text(30)), tool="notes")


def files(bench, scale):
    """2 files of 250 tokens"""
    bench.replies = [text(10)]

    def written():
        names = [f"notes{number}.txt" for number in range(2 * scale)]
        for name in names:
            Path(name).write_text(text(250))
        return names

    def blocks():
        return [{"type": "document", "source": {"type": "text", "data": text(250)}} for _ in range(2 * scale)]

    yield "--generate", lambda: bench.command("--generate", "Why?", *(f"--file={name}" for name in written()))
    yield "Python", lambda: bench.chat(user("Why?"), file=written())
    yield "serve", lambda: bench.ask(user(blocks()), "messages")


def batch(bench, scale):
    """16 prompts, 10 tokens each"""
    bench.replies = [text(10)]

    def prompts():
        return [text(10) for _ in range(16 * scale)]

    def clients():
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(bench.ask, map(user, prompts())))

    yield "batch", lambda: bench.command("batch", "-", piped="\n".join(map(json.dumps, prompts())))
    yield "Python", lambda: list(bench.python.batch(prompts()))
    yield "serve", clients


def tokenize(bench, scale):
    """5,000 tokens"""
    yield "tokenize", lambda: bench.command("tokenize", "-m", bench.model.name, piped=text(5000 * scale))
    yield "Python", lambda: bench.python.tokenizer.encode(text(5000 * scale))
    yield "serve", lambda: bench.post("/tokenize", prompt=text(5000 * scale))


def perplexity(bench, scale):
    """1 chunk of 512 tokens"""
    tokenizer, bench.replies = bench.python.tokenizer, []
    Path("text.txt").write_text(tokenizer.decode(tokenizer.encode(text(700 * scale))[: 520 * scale]))
    with patch.object(bench.model.engine, "context", 512):
        yield "perplexity", lambda: bench.command("perplexity", "text.txt")


def models(bench, scale):
    """5 more on the machine"""
    for old in Path("models").glob("*.gguf"):
        old.unlink()
    first = write_gguf(Path("models/model0.gguf"))
    for number in range(1, 5 * scale):
        Path(f"models/model{number}.gguf").write_bytes(Path(first).read_bytes())
    yield "models", lambda: bench.command("models")
    yield "serve", lambda: bench.post("/v1/models")


def commands(bench, scale):
    """100 conversations; each is a whole process"""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LLMCHAT_DATA=folder):
        lines = (json.dumps({"messages": _conversation(9)}) for _ in range(100 * scale))
        bench.command("import", "-", piped="\n".join(lines))
        for word in ("--help", "list", "export"):
            yield word, lambda word=word: subprocess.check_output([sys.executable, "-m", "llmchat", word])


FEATURES = {
    feature.__name__: feature
    for feature in (
        *(chat, apis, thinking, stops, logprobs, schemas, history, overflow, tools, mcp, files, batch),
        *(tokenize, perplexity, models, commands),
    )
}


def measure(bench, feature, scale):
    """For each interface: our seconds, and the model's."""
    found = {}
    for name, work in feature(bench, scale):
        bench.model_seconds, began = 0.0, time.perf_counter()
        work()
        found[name] = time.perf_counter() - began - bench.model_seconds, bench.model_seconds
    return found


def report(bench, feature, rounds):
    measure(bench, feature, 1)  # for its imports
    runs = [[measure(bench, feature, scale) for scale in SCALES] for _ in range(rounds)]
    for name in runs[0][0]:
        cells, ours = [], []
        for size in range(len(SCALES)):
            own, model = (median(run[size][name][part] for run in runs) for part in (0, 1))
            cells.append(f"{own * 1e3:,.0f} ms" + (f", +{own / model:.0%}" if model else ""))
            ours.append(own)
        row = [feature.__name__, feature.__doc__, name, *cells, f"{ours[1] / ours[0]:.1f}"]
        print(f"| {' | '.join(row)} |", flush=True)


def write_settings():
    Path("models").mkdir()
    notes = {"command": sys.executable, "args": [str(ROOT / "tests/tools/mcp_server.py")], "trusted": True}
    lines = ['model_folders = ["models"]', "[mcp.notes]", 'env = { NOTES = "note.txt" }']
    settings_path().write_text("\n".join([*lines, *(f"{key} = {json.dumps(value)}" for key, value in notes.items())]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("-m", "--model", default=SMALL_MODEL)
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    options = ModelOptions(model=args.model, threads=args.threads, context=CONTEXT, draft_model="none").anchored()
    model = open_model(options, chat=True)
    model.name, model.close = options.model, lambda: None
    print("| Feature | Usual size | Through | Ours | At ten times | Growth |\n|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, LLMCHAT_DATA=folder, LLMCHAT_CONFIG=folder),
        patch("llmchat.core.backends.open.open_model", lambda *_, **__: model),
        patch("llmchat.serve.models.open_backend", lambda *_, **__: model),
        serving(options, ReplyOptions()) as service,
    ):
        write_settings()
        bench = Bench(model, service)
        with bench.python:
            for name in args.features or FEATURES:
                report(bench, FEATURES[name], args.rounds)


if __name__ == "__main__":
    main()
