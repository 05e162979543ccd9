"""Our own time beside the model's, for each feature through the command line, Python and the server.

    python -m benchmarks.interfaces [-m MODEL] [-t THREADS] [--rounds N] [FEATURE ...]

Each case runs at its usual size and at ten times that. "Ours" is the time that the caller waits, less the engine's
passes; so it has sampling and drafting in it. Growth is its ratio between the sizes: over 10, it outgrows the input.

The model is loaded once, in this process, and must have SmolLM2's format. Its passes all run, but their logits are
steered to spell a given reply, so that it can think and call tools. The texts are from Python's own manual.
An embedder's passes count as the model's too. It and the reranker must have been pulled.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from unittest.mock import patch

import llmchat
from benchmarks.steered import APIS, CUE, Bench
from llmchat.core.backends.local.prompt_cache import PromptCache
from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import settings_path
from llmchat.core.formats.thoughts import usual_thought
from tests.scripted import call, thought
from tests.serve.conftest import serving
from tests.support import ROOT, SMALL_MODEL
from tests.tiny_models import write_gguf

SCALES = (1, 10)
MANUAL = " ".join(re.findall(r"[A-Za-z][a-z]*[,.]?", " ".join(topics.values())))
TOKEN = 5  # characters of it, about
CONTEXT = 8192
EMBEDDER, RERANKER = "granite-embedding", "cross-encoder/ms-marco-MiniLM-L6-v2"

_starts = count(0, 7919)


def text(tokens):
    """Another stretch each time, so that no cache knows it."""
    start = next(_starts) % (len(MANUAL) // 2)
    return (MANUAL * 2)[start : start + tokens * TOKEN].strip()


def user(content):
    return [{"role": "user", "content": content}]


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
        yield f"ollama's generate, {how}", partial(bench.post, "/api/generate", prompt=text(30), stream=stream)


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


def stored_response(bench, scale):
    """14 messages before"""
    bench.replies = [text(20)]
    previous = json.loads(bench.ask(_conversation(14 * scale), "responses"))["id"]
    yield "serve", lambda: bench.ask(user(text(20)), "responses", previous_response_id=previous, stream=True)


def prompt_cache(bench, scale):
    """1,500 tokens, at most 7,500"""
    bench.replies, engine = [text(10)], bench.model.engine
    system = [{"role": "system", "content": text(1500 * min(scale, 5))}]

    def ask():
        bench.ask(system + user(text(20)))
        written = threading.Event()
        bench.model.scheduler.call_soon(written.set)  # the file comes first, and a next request would wait for it
        written.wait()

    with patch.object(bench.model, "prompt_cache", PromptCache(engine, cap_gb=1)):
        yield "serve, writing", ask
        yield "serve, in memory", ask
        engine._sequences.clear()  # as a restart does
        yield "serve, reading", ask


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


def tables(bench, scale):
    """5,000 rows; the file is searched by words"""
    bench.replies = [call("query_tables", sql="SELECT place, sum(price) FROM sales GROUP BY place"), text(10)]

    def written():
        rows = (f"2026-01-{row % 28 + 1:02},Place {row % 7},{next(_starts) % 9999}.50\n" for row in range(5000 * scale))
        Path("sales.csv").write_text("day,place,price\n" + "".join(rows))
        return "sales.csv"

    flags = "--tool=tables", "--long=search", "--embedder=none"
    options = {"tool": "tables", "long": "search", "embedder": "none"}
    yield "--generate", partial(bench.command, "--generate", "Which place?", "-f", written(), *flags)
    yield "Python", partial(bench.chat, user("Which place?"), file=written(), **options)


def _notes(count, tokens=250):
    """Write new text files, as all that is in the project's folder, and return their names."""
    shutil.rmtree("notes", ignore_errors=True)
    Path("notes").mkdir()
    names = [f"notes/{number}.txt" for number in range(count)]
    for name in names:
        Path(name).write_text(text(tokens))
    return names


def files(bench, scale):
    """2 files of 250 tokens"""
    bench.replies = [text(10)]

    def blocks():
        return [{"type": "document", "source": {"type": "text", "data": text(250)}} for _ in range(2 * scale)]

    yield "--generate", lambda: bench.command("--generate", "Why?", *(f"--file={name}" for name in _notes(2 * scale)))
    yield "Python", lambda: bench.chat(user("Why?"), file=_notes(2 * scale))
    yield "serve", lambda: bench.ask(user(blocks()), "messages")


def search(bench, scale):
    """A file of 5,000 tokens, by meaning"""
    bench.replies = [text(10)]
    yield "--generate", partial(bench.command, "--generate", text(10), "--long=search", "-f", *_notes(1, 5000 * scale))
    ask = partial(bench.chat, user(text(10)), long="search", file=_notes(1, 5000 * scale))
    yield "Python", ask
    yield "Python, again", ask


def project(bench, scale):
    """20 files of 250 tokens"""
    bench.replies, names = [text(10)], _notes(20 * scale)
    ask = partial(bench.command, "--generate", text(10), "--project=notes")
    yield "--generate", ask
    Path(names[0]).write_text(text(250))
    yield "--generate, after one changed", ask


def embed(bench, scale):
    """50 texts of 50 tokens; the command also loads the embedder"""
    texts = [text(50) for _ in range(50 * scale)]
    lines, threads = "\n".join(map(json.dumps, texts)), bench.model.engine.device.pool.threads
    Path("texts.jsonl").write_text(lines)
    yield "embed", lambda: bench.command("embed", "texts.jsonl", "-t", threads)
    with llmchat.load_embedder(EMBEDDER, threads=threads) as embedder:
        yield "Python", lambda: embedder.embed(texts)
    yield "serve", lambda: bench.post("/v1/embeddings", input=texts)
    yield "serve, ollama", lambda: bench.post("/api/embed", input=texts, model=EMBEDDER)


def rerank(bench, scale):
    """20 texts of 50 tokens"""
    question, texts = text(10), [text(50) for _ in range(20 * scale)]
    with llmchat.load_embedder(RERANKER, threads=bench.model.engine.device.pool.threads) as reranker:
        yield "Python", lambda: reranker.rerank(question, texts)
    yield "serve", lambda: bench.post("/v1/rerank", query=question, documents=texts, model=RERANKER)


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
        *(chat, apis, thinking, stops, logprobs, schemas, history, stored_response, prompt_cache, overflow),
        *(tools, mcp, tables, files, search, project, embed, rerank, batch, tokenize, perplexity, models, commands),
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
    lines = ['model_folders = ["models"]', "[project.notes]", 'file = ["notes"]']
    lines += ["[mcp.notes]", 'env = { NOTES = "note.txt" }']
    settings_path().write_text("\n".join([*lines, *(f"{key} = {json.dumps(value)}" for key, value in notes.items())]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("-m", "--model", default=SMALL_MODEL)
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    options = ModelOptions(
        args.model, device="cpu", threads=args.threads, context=CONTEXT, draft_model="none"
    ).anchored()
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
        with bench.python, bench.timing_embedders():
            for name in args.features or FEATURES:
                report(bench, FEATURES[name], args.rounds)


if __name__ == "__main__":
    main()
