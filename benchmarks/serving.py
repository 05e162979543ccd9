"""`llmchat serve` beside llama-server: tokens a second and the first token, with 1, 4 and 8 clients.

    python benchmarks/serving.py MODEL.gguf path/to/llama-server [--rounds 2]

Both run all the time and are asked in turns, each with its default samplers. Every round has prompts of its own, so no
cache knows them. Each reply with several clients is compared with the same seeded request sent alone.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import httpx2

CLIENTS = (1, 4, 8)
ALONE = 4  # requests, one after the other, that stand for one client
FORMS = (
    "Explain to a beginner how {} works.",
    "Write a short email to a colleague about {}.",
    "What are the pros and cons of {}?",
    "Write a Python function that has to do with {}, and explain it.",
    "Tell a short story in which {} matters.",
)
TOPICS = (
    *("a heat pump", "compound interest", "a hash table", "the tide", "a sourdough starter", "remote work"),
    *("a bicycle gear", "public transport", "a vaccine", "binary search", "a library card", "solar power", "a budget"),
)


class Reply(NamedTuple):
    text: str
    tokens: int
    first: float  # seconds to the first token


@contextmanager
def server(command: list[str]) -> Iterator[httpx2.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **quiet) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=600) as http,
    ):
        try:
            while not healthy(http):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.2)
            yield http
        finally:
            process.terminate()


def healthy(http: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return http.get("/health").is_success
    return False


def ask(http: httpx2.Client, number: int, tokens: int) -> Reply:
    prompt = FORMS[number % len(FORMS)].format(TOPICS[number % len(TOPICS)])
    body = {"messages": [{"role": "user", "content": prompt}], "seed": number, "max_tokens": tokens}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    began, first, text, made = time.perf_counter(), 0.0, "", 0
    with http.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line.removeprefix("data: "))
                text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
                first = first or (time.perf_counter() - began if text else 0.0)
                made = (chunk.get("usage") or {}).get("completion_tokens", made)
    return Reply(text, made, first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("llama_server")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--draft-model", default="none", help="llmchat's draft model (default: none)")
    args = parser.parse_args()
    common = ["-m", args.model, "-t", args.threads]
    commands = {
        "llmchat": [sys.executable, "-m", "llmchat", "serve", *common, "--draft-model", args.draft_model],
        "llama-server": [args.llama_server, *common, "-np", str(max(CLIENTS)), "-c", "8192"],
    }
    speeds, firsts, same = defaultdict(list), defaultdict(list), {}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(server(command)) for name, command in commands.items()}
        for http in servers.values():
            ask(http, 64, 32)  # the last prompt there is, to warm up
        numbers = range(0)
        for clients in CLIENTS * args.rounds:
            numbers, together = range(numbers.stop, numbers.stop + max(clients, ALONE)), {}
            for name, http in servers.items():
                began = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    together[name] = list(pool.map(lambda number, http=http: ask(http, number, args.tokens), numbers))
                speeds[name, clients].append(sum(one.tokens for one in together[name]) / (time.perf_counter() - began))
                firsts[name, clients] += [one.first for one in together[name]]
        for name, http in servers.items():
            same[name] = sum(
                ask(http, n, args.tokens).text == one.text for n, one in zip(numbers, together[name], strict=True)
            )
    print("| Clients | llmchat | llama-server | Ratio | First token | llama-server's |\n|---|---|---|---|---|---|")
    for clients in CLIENTS:
        ours, theirs = (statistics.mean(speeds[name, clients]) for name in commands)
        early, late = (statistics.median(firsts[name, clients]) for name in commands)
        print(f"| {clients} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f}x | {early:.2f} s | {late:.2f} s |")
    print(f"Of the last {max(CLIENTS)} replies, equal to the same request alone: {same}")


if __name__ == "__main__":
    main()
