"""Who may ask, the limits, leaving, and several models and clients at once."""

import json
import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import llmchat
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import BusyError, LlmchatError
from llmchat.core.system.folders import data_folder
from llmchat.serve import request_body, routes
from llmchat.serve.tokens import spell
from tests.cli.shell import answer, finish, refusal, run, start
from tests.decode.reply.replying import Speaker
from tests.formats.families import CHATML, THINK
from tests.scripted import ScriptedModel, call
from tests.serve.bodies import GOOD, spoiled
from tests.serve.conftest import serving, until
from tests.tiny_models import TINY, write_gguf

CHAT = "/v1/chat/completions"
PATHS = ["/", *routes.GETS, *routes.POSTS, *routes.COUNTS, *routes.EXCHANGES, *routes.REFUSED]
HI = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]"}, 200),
        *(({"Host": host}, 403) for host in ("evil.invalid", "localhost.evil.invalid", "a@localhost", "[")),
        *(({"Origin": origin}, 200) for origin in ("http://localhost:3000", "vscode-webview://abc")),
        *(({"Origin": origin}, 403) for origin in ("https://evil.invalid", "null", "http://localhost.evil.invalid")),
    ],
)
def test_a_foreign_host_or_origin_is_refused(service, scripted, headers, status):
    response = service.http.post(CHAT, content=json.dumps(HI), headers={"Content-Type": "text/plain", **headers})
    assert (response.status_code, bool(scripted.asked)) == (status, status == 200)
    assert response.headers.get("access-control-allow-origin") == (headers.get("Origin") if status == 200 else None)


@pytest.mark.parametrize("path", PATHS)
def test_the_guards_hold_on_every_path(service, monkeypatch, path):
    for headers, words in [
        ({"Host": "evil.invalid"}, "--allow-host"),
        ({"Origin": "http://evil.invalid"}, "web pages"),
    ]:
        refused = service.http.request("GET" if path in ("/", *routes.GETS) else "POST", path, headers=headers)
        assert refused.status_code == 403 and words in refused.text
    if path in routes.POSTS | routes.COUNTS | routes.EXCHANGES:
        monkeypatch.setattr(request_body, "MAX_BODY", 10)
        assert service.http.post(path, json=HI).status_code == 413


def test_a_further_host_can_be_allowed(service):
    refused = service.http.get("/api/tags", headers={"Host": "host.docker.internal:11434"})
    assert refused.status_code == 403 and "--allow-host" in refused.json()["error"]
    with serving(hosts=["Host.docker.internal"]) as allowing:
        for host, status in (("host.docker.internal:11434", 200), ("docker.internal", 403), ("localhost", 200)):
            assert allowing.http.get("/api/tags", headers={"Host": host}).status_code == status


def test_the_key(service):
    with serving(key="sésame") as guarded:
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Authorization": "Bearer sésame"}, 200),
            ({"x-api-key": "sésame"}, 200),
        ]:
            encoded = {name: value.encode("latin-1") for name, value in headers.items()}
            assert guarded.http.get("/v1/models", headers=encoded).status_code == status
        assert {guarded.http.post(path).status_code for path in PATHS} == {401}
        assert guarded.http.options(CHAT).status_code == 405


def test_another_address_needs_a_key_and_a_taken_port_is_told_before_loading(scripted):
    assert "LLMCHAT_API_KEY" in refusal("serve", "--host", "0.0.0.0", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in refusal("serve", "--port", taken.getsockname()[1])


def test_a_request_names_no_file_or_url_and_runs_no_tool_of_ours(service, scripted, tmp_path):
    (path := tmp_path / "g.gbnf").write_text('root ::= "secret"')
    picture = [{"type": "image_url", "image_url": {"url": path.as_uri()}}]
    for fields in (
        {"grammar": str(path)},
        {"model": str(write_gguf(tmp_path / "m.gguf"))},
        {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct"},
        {"messages": [{"role": "user", "content": picture}]},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": path.as_uri()}}}},
        *({name: "calculator"} for name in ("tool", "file", "format", "json_schema", "long")),
    ):
        response = service.http.post(CHAT, json=HI | fields)
        assert response.status_code in (400, 404) and "secret" not in response.text
    assert (
        service.http.post(CHAT, json=HI | {"grammar": 'root ::= "Hell"'}).json()["choices"][0]["message"]["content"]
        == "Hell"
    )
    assert not data_folder().exists()


def test_the_limit_on_a_body(service, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_BODY", 1000)
    for content in (b" " * 1001, iter([b" " * 600] * 2)):
        assert service.http.post("/v1/messages", content=content).json()["error"]["type"] == "request_too_large"
    for content in (b"", b"[]", b"\xff", b"[" * 999, b'{"temperature": NaN}'):
        assert service.http.post(CHAT, content=content).status_code == 400
    monkeypatch.setattr(request_body, "MAX_BRACKETS", 100)
    assert service.http.post(CHAT, json=HI | {"metadata": [[]] * 100}).status_code == 413
    assert "/v1/responses" in service.http.post("/v1/moderations").json()["error"]["message"]


def leaving(service, body):
    data = json.dumps(body).encode()
    connection = socket.create_connection(("127.0.0.1", httpx2.URL(service.url).port))
    connection.sendall(
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    )
    return connection


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_a_429_and_a_client_that_leaves_frees_its_place(service, scripted, monkeypatch, stream, after):
    monkeypatch.setattr(routes, "MAX_REPLIES", 1)
    scripted.hold_after = after
    with leaving(service, HI | {"stream": stream}):
        until(scripted.holding.is_set)
        refused = service.http.post(CHAT, json=HI)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    until(lambda: not service.jobs)
    assert service.http.post(CHAT, json=HI).status_code == 200


def test_a_slow_prompt_gets_comments_meanwhile(service, scripted, monkeypatch):
    monkeypatch.setattr(routes, "FILLER_SECONDS", 0.01)
    scripted.hold_after = 0
    with service.http.stream("POST", CHAT, json=HI | {"stream": True}) as response:
        lines = response.iter_lines()
        next(line for line in lines if line.startswith(":"))
        scripted.release.set()
        assert [line for line in lines if line][-1] == "data: [DONE]"


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
def test_failures_before_and_in_a_stream(service, scripted, path):
    body = ({"input": "Hi"} if "responses" in path else HI) | {"stream": True}
    scripted.fail_after = (0, BusyError("It needs 9 MB."))
    assert service.http.post(path, json=body).status_code == 429
    scripted.fail_after = (2, LlmchatError("It broke."))
    assert "It broke." in service.http.post(path, json=body).text.strip().split("\n")[-1]


def test_no_spoiled_body_is_a_500(service):
    assert {service.http.post(path, json=body).status_code for path, body in GOOD.items()} == {200}
    rng = random.Random(0)
    for _ in range(300):
        path, body = spoiled(rng)
        response = service.http.post(path, content=json.dumps(body))
        assert response.status_code in (200, 400, 404) and "Internal error" not in response.text, body


def test_a_chat_is_counted_with_the_servers_own_think(monkeypatch):
    template = "{{ messages[-1].content }}<think>{% if enable_thinking is false %}</think>{% endif %}"
    model = ScriptedModel(speaker=Speaker(template, CHATML, THINK))
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: model)
    with serving(defaults=ReplyOptions(think="off")) as service:
        ids = service.http.post("/tokenize", json=HI).json()["tokens"]
    assert spell(ids, model.tokenizer) == "Hi<think></think>"


def test_llmchat_works_against_it(service, scripted, tmp_path):
    scripted.replies = ["<think>hm</think>" + call("calculate", expression="6*7"), "42."]
    found = answer("Hi", "--server", service.url, "--tool", "calculator", "--think", 50, "--tfs", 0.5, "-l", "9-inf")
    assert (found["text"], found["reasoning"], found["tool_calls"][0]["name"]) == ("42.", "hm", "calculate")
    options = scripted.asked[0][1]
    assert (options.think, options.tfs, options.biases(), options.seed) == (50, 0.5, {9: float("-inf")}, found["seed"])
    (tmp_path / "g").write_text('root ::= "4" [0-9]')
    assert run("--generate", "Hi", "--server", service.url, "--grammar", tmp_path / "g").out == "42"
    assert "holds 4,096" in refusal("--generate", "a" * 5000, "--server", service.url)


def test_clients_together_get_what_they_get_alone_from_any_listed_model(tmp_path, monkeypatch):
    paths = [write_gguf(tmp_path / f"{n}.gguf", TINY | {"num_hidden_layers": n}) for n in (1, 2, 3)]
    monkeypatch.setattr("llmchat.serve.models.find_models", lambda: [FoundModel(path.stem, path, "") for path in paths])

    def messages(number):
        return [{"role": "user", "content": "Shared start. " * 20 + str(number)}]

    with serving(ModelOptions(model=str(paths[0]), threads=1), ReplyOptions(max_tokens=12)) as service:

        def ask(number, model):
            body = {"model": model, "messages": messages(number), "seed": number}
            return service.http.post(CHAT, json=body).json()["choices"][0]["message"]["content"]

        for path in [*paths, paths[0]]:
            with llmchat.load(path, threads=1) as model, ThreadPoolExecutor(4) as pool:
                alone = ["".join(model.chat(messages(n), seed=n, max_tokens=12)) for n in range(4)]
                assert list(pool.map(ask, range(4), [path.stem] * 4)) == alone


@pytest.mark.skipif(os.name != "posix", reason="it sends Ctrl-C")
def test_the_command_logs_nothing_and_stops_on_ctrl_c_in_a_reply(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TINY | {"max_position_embeddings": 2**17})
    process = start("serve", "-m", path, "--port", 0, "-t", 1)
    try:
        url = re.search(r"http://\S+/v1", process.stderr.readline().decode())[0]
        body = HI | {"stream": True, "logit_bias": {"97": 100}}
        with httpx2.stream("POST", f"{url}/chat/completions", json=body, trust_env=False, timeout=120) as response:
            lines = response.iter_lines()
            next(line for line in lines if '"a"' in line)
            process.send_signal(signal.SIGINT)
            assert "stopping" in [line for line in lines if line][-1]
        assert finish(process) == (130, "", "")
    finally:
        process.kill()
