"""An OpenAI-compatible server on loopback, which answers as it is told."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request

HI = [Message.of("user", "Hi")]
LLAMA = [{"id": "m.gguf", "object": "model", "owned_by": "llamacpp"}]
OLLAMA = [{"id": "llama3:latest", "object": "model", "owned_by": "library"}]
VLLM = [{"id": "org/big", "object": "model", "owned_by": "vllm", "max_model_len": 400}]
WAIT = object()  # in a stream: send nothing more until the client hangs up


def asking(messages, **options):
    return Request(tuple(messages), ReplyOptions(**options))


def delta(content=None, finish=None, **more):
    return {"choices": [{"index": 0, "delta": {"content": content, **more}, "finish_reason": finish}]}


def usage(prompt, reply):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": reply}}


DONE = b"data: [DONE]\n\n"
HELLO = [delta("", role="assistant"), delta("Hel"), delta("lo 篇"), delta(finish="stop"), usage(9, 3), DONE]


class MockServer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.models, self.stream = OLLAMA, HELLO
        self.streams = []  # for the next replies, before `stream`
        self.refused = {}  # a field of a request -> the error that it gets
        self.fixed = {}  # path -> (status, body, headers)
        self.files = {}  # path -> (bytes, headers), which are sent slowly and in ranges
        self.requests = []  # (path, Authorization, JSON)
        self.waiting, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        server.requests.append((self.path, self.headers["Authorization"], body))
        if self.path in server.fixed:
            self._answer(*server.fixed[self.path])
        elif self.path in server.files:
            self._send_file(*server.files[self.path])
        elif self.path.endswith("/v1/models"):
            self._answer(200, {"object": "list", "data": server.models})
        elif self.path.startswith("/api/"):  # ollama's own API, with no model loaded
            self._answer(200, {"models": []})
        elif self.path == "/tokenize":  # a token for each word
            self._answer(200, {"count": sum(len(message["content"].split()) for message in body["messages"])})
        elif refused := [error for field, error in server.refused.items() if field in body]:
            self._answer(400, refused[0])
        else:
            self._answer(200, b"", {"Content-Type": "text/event-stream"})
            try:
                self._stream(server.streams.pop(0) if server.streams else server.stream)
            except ConnectionError:  # hanging up on unread data is a reset
                server.hung_up.set()

    do_POST = do_HEAD = do_GET

    def _stream(self, parts):
        for part in parts:
            if part is WAIT:
                self.server.waiting.set()
                self.rfile.read(1)
                self.server.hung_up.set()
                return
            self.wfile.write(part if isinstance(part, bytes) else f"data: {json.dumps(part)}\n\n".encode())

    def _send_file(self, data, headers):
        start = int((self.headers["Range"] or "0").removeprefix("bytes=").rstrip("-"))
        self._answer(206 if start else 200, b"", headers | {"Content-Length": len(data) - start})
        for at in range(start, len(data) if self.command == "GET" else 0, 2**16):
            self.wfile.write(data[at : at + 2**16])
            time.sleep(0.005)

    def _answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass
