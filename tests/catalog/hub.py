"""A Hugging Face Hub on loopback. As on the real one, large files are sent on to another host."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_made_up_for_the_tests"


class Hub:
    def __init__(self):
        self.repositories = {}  # owner/repo -> file name -> bytes
        self.gated = set()
        self.commit = COMMIT
        self.requests = []  # (host, method, path, headers)
        self.sent = 0  # bytes of large files, but for their headers
        self.answer = None  # (status, body) for every request
        self.ranges = True
        self.outages = []  # (status, headers) for the next requests of whole large files
        self.listing_outages = []  # and for those of a repository's list of files
        self.tamper = lambda body: body  # what arrives of a large file; if it is short, the connection drops
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        for server, name in zip(self._servers, ("hub", "storage"), strict=True):
            server.hub, server.name = self, name
            server.handle_error = lambda *_: None  # clients hang up on purpose
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def add(self, name, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.repositories[name] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        return self.repositories[name]

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path.partition("?")[0])
        hub.requests.append((self.server.name, self.command, path, self.headers))
        if hub.answer:
            return self.send(*hub.answer)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/resolve/\w+/(.+))?", path)
        if not match or match[1] not in hub.repositories:
            return self.send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files, name = hub.repositories[match[1]], match[2]
        if not name and hub.listing_outages:
            status, headers = hub.listing_outages.pop(0)
            return self.send(status, b"", headers)
        if not name:
            listing = {"id": match[1], "sha": hub.commit, "siblings": [{"rfilename": name} for name in files]}
            return self.send(200, json.dumps(listing).encode())
        data = files[name]
        if self.server.name == "storage":
            return self.send_large(data)
        if match[1] in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send(401, b"{}", {"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": hub.commit}
        if not name.endswith((".gguf", ".safetensors")):
            return self.send(200, data, headers | {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        headers |= {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
        return self.send(302, b"", headers | {"Location": hub.storage + quote(path)})

    do_HEAD = do_GET

    def send_large(self, data):
        hub = self.server.hub
        span = hub.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if hub.outages and not (span and span[2]):
            status, headers = hub.outages.pop(0)
            return self.send(status, b"", headers)
        whole = data[int(span[1]) : int(span[2] or len(data)) + 1] if span else data
        body = whole if span and span[2] else hub.tamper(whole)
        hub.sent += 0 if span and span[2] else len(body)
        self.send(206 if span else 200, body, {"Content-Length": max(len(whole), len(body))})

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
