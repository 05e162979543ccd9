"""A load run against `llmchat serve`: good and spoiled requests to every API, and clients that leave.

    python -m tests.long.serve_load [REQUESTS]

It fails on any 500, on memory that keeps growing, and unless Ctrl-C stops the server cleanly.
"""

import json
import random
import re
import signal
import socket
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil

from tests.cli.shell import finish, start
from tests.serve.bodies import good, spoiled
from tests.tiny_models import write_gguf

CLIENTS, ROUNDS = 8, 10
GROWTH = 15e6  # bytes that the second half of the run may add


def leave(port, rng):
    """In the body, while the prompt is read, or in the reply."""
    text = " ".join(str(rng.random()) for _ in range(rng.randint(1, 60)))
    body = {"messages": [{"role": "user", "content": text}], "stream": rng.random() < 0.5, "logit_bias": {"97": 100}}
    data = json.dumps(body).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(head + data[: rng.choice([9, None, None])])
        connection.settimeout(rng.choice([0.001, 0.02]))
        try:
            connection.recv(1000)
        except TimeoutError:
            return "left early"
    return "left in the reply"


def ask(http, seed):
    rng = random.Random(seed)
    match rng.choices(["good", "spoiled", "cut", "leave"], [4, 3, 1, 2])[0]:
        case "leave":
            return leave(http.base_url.port, rng)
        case "spoiled":
            path, body = spoiled(rng)
            content = json.dumps(body)
        case kind:
            path, body = good(rng)
            content = json.dumps(body).replace('"Hi"', f'"Hi {rng.random()}"')[: -9 if kind == "cut" else None]
    response = http.post(path, content=content)
    assert response.status_code < 500 and "Internal error" not in response.text, content
    return response.status_code


def main(requests=2000):
    with tempfile.TemporaryDirectory() as folder:
        env = {"LLMCHAT_DATA": Path(folder, "data"), "LLMCHAT_CONFIG": folder, "LLMCHAT_API_KEY": ""}
        server = start("serve", "-m", write_gguf(Path(folder, "m.gguf")), "--port", 0, "-t", 1, env=env)
        try:
            url = re.search(r"http://[\d.:]+", server.stderr.readline().decode())[0]
            outcomes, sizes, each = Counter(), [], requests // ROUNDS
            with httpx2.Client(base_url=url, trust_env=False, timeout=300) as http, ThreadPoolExecutor(CLIENTS) as pool:
                for first in range(0, requests, each):
                    outcomes.update(pool.map(lambda seed: ask(http, seed), range(first, first + each)))
                    sizes.append(psutil.Process(server.pid).memory_info().rss)
            print(dict(outcomes), "MB:", [round(size / 1e6) for size in sizes])
            assert sizes[-1] - sizes[ROUNDS // 2 - 1] < GROWTH
            server.send_signal(signal.SIGINT)
            assert finish(server) == (130, "", "") and not env["LLMCHAT_DATA"].exists()
        finally:
            server.kill()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
