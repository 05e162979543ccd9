"""The remote backend against a mock server.

The mock replays the answers of ollama 0.24 with a small random model. ollama's sampling defaults, and trying a prompt
with pictures or calls, only follow its source, as all of the mock for vLLM does.
"""

import base64
import json
import shutil
import ssl
import subprocess
import sys
import threading
from functools import partial

import pytest

import llmchat
from llmchat.cli.main import main
from llmchat.core.backends.remote import client
from llmchat.core.backends.remote.model import RemoteModel
from llmchat.core.config.address import parse_address
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError, PromptTooLongError, UsageError
from llmchat.core.values.events import Piece
from llmchat.core.values.messages import Message, ToolCall, ToolResult
from llmchat.core.values.openai_shape import data_url
from llmchat.core.values.request import Signals
from tests.backends.remote.mock import DONE, HI, LLAMA, OLLAMA, VLLM, WAIT, MockServer, asking, delta, usage
from tests.cli.shell import answer, run
from tests.history.helpers import PICTURE, stored_bytes

CHAT = "/v1/chat/completions"
KEY = "sk-very-secret"


def connect(server, **options):
    return RemoteModel(ModelOptions(server=server.url, **options))


def finish(server, **options):
    *pieces, finished = connect(server).reply(asking(HI, **options), Signals())
    for reasoning, text in ((True, finished.reasoning), (False, finished.text)):
        assert b"".join(piece.data for piece in pieces if piece.reasoning == reasoning).decode() == text
    return finished


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        ("localhost:11434", "http://localhost:11434/v1"),
        (" http://[::1]:8000/v1/ ", "http://[::1]:8000/v1"),
        ("https://example.com/api/v1/chat/completions", "https://example.com/api/v1"),
    ],
)
def test_urls_as_they_are_typed(typed, base):
    assert parse_address(typed).geturl() == base


@pytest.mark.parametrize("typed", ["", "file:///x", "http://", "a:port", "a..b", "http://u:pw@a", "a?key=pw", "a/b c"])
def test_bad_urls_are_refused_without_being_repeated(typed):
    with pytest.raises(UsageError, match=r"^server takes") as caught:
        parse_address(typed)
    assert "pw" not in str(caught.value)


def test_a_key_is_not_sent_unencrypted_for_want_of_a_scheme(monkeypatch):
    assert parse_address("gpu.invalid:8000").scheme == "http"
    monkeypatch.setenv("LLMCHAT_API_KEY", KEY)
    with pytest.raises(UsageError, match="https://"):
        parse_address("gpu.invalid:8000")
    assert {parse_address(url).scheme for url in ("http://gpu.invalid", "localhost:1", "[::1]:1")} == {"http"}


def test_a_reply_with_its_counts(server):
    finished = finish(server, temp=0, stop=["x"], max_tokens=9, no_speculate=True)
    assert (finished.text, finished.stop_reason) == ("Hello 篇", "eos")
    assert (finished.prompt_tokens, finished.reply_tokens) == (9, 3)
    assert server.requests[-1] == (
        CHAT,
        None,
        {
            "model": "llama3:latest",
            "messages": [{"role": "user", "content": "Hi"}],
            "temperature": 0,
            "top_p": 0.9,
            "stop": ["x"],
            "max_tokens": 9,
            "seed": finished.seed,
            "stream": True,
            "stream_options": {"include_usage": True},
        },
    )


def test_event_streams_in_any_spelling(server):
    text = json.dumps(delta("a\u2028篇"), ensure_ascii=False)
    raw = f": ping\r\n\r\nevent: message\r\ndata:{text[:11]}\r\ndata: {text[11:]}\r\n\r\n".encode()
    server.stream = [*(bytes([byte]) for byte in raw), delta("!", "stop")]
    assert finish(server).text == "a\u2028篇!"


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_thought_stays_apart_also_under_a_schema(server, field):
    server.stream = [delta(**{field: "h"}), delta(**{field: "m"}), delta("[4]", "stop"), DONE]
    finished = finish(server, json_schema="{}")
    assert (finished.reasoning, finished.text, finished.incomplete) == ("hm", "[4]", False)
    assert run("--generate", "Hi", "--server", server.url, "--json-schema", "{}") == (0, "[4]\n", "")


@pytest.mark.parametrize("size", [1, 2, 3, 7, 99])
@pytest.mark.parametrize(
    ("content", "thought", "answer"),
    [
        ("\n<think>\na <b\n\nc </thin\n</think>\n\nYes </think> ", "a <b\n\nc </thin", "Yes </think> "),
        ("<think>\n\n</think>\n4", "", "4"),
        (" <thing> <think>", "", " <thing> <think>"),
        ("<think>cut </", "cut </", ""),
        ("<", "", "<"),
    ],
)
def test_a_thought_that_the_server_leaves_in_the_content(server, content, thought, answer, size):
    server.stream = [*(delta(content[at : at + size]) for at in range(0, len(content), size)), DONE]
    finished = finish(server)
    assert (finished.reasoning, finished.text) == (thought, answer)


@pytest.mark.parametrize(
    ("models", "think", "fields"),
    [
        (OLLAMA, "off", {"reasoning_effort": "none"}),
        (OLLAMA, "high", {"reasoning_effort": "high"}),
        (VLLM, "off", {"chat_template_kwargs": {"enable_thinking": False}}),
        (LLAMA, 64, {"chat_template_kwargs": {"enable_thinking": True}, "thinking_budget_tokens": 64}),
    ],
)
def test_thinking_is_asked_for_in_the_servers_words(server, models, think, fields):
    server.models = models
    finish(server, think=think)
    body = server.requests[-1][2]
    others = {"model", "messages", "seed", "stream", "stream_options", "temperature", "top_p"}
    assert {name: body[name] for name in body.keys() - others} == fields


@pytest.mark.parametrize("by", ["budget", "key"])
def test_a_thought_ends_at_its_budget_or_when_asked_and_the_answer_follows(server, by):
    server.streams = [[*(delta(reasoning=letter) for letter in "abcdef"), WAIT]]
    signals = Signals()
    for event in connect(server).reply(asking(HI, think=3 if by == "budget" else None), signals):
        if by == "key" and event == Piece(b"c", reasoning=True):
            signals.answer_now.set()
    assert (event.reasoning, event.text, event.stop_reason, event.reply_tokens) == ("abc", "Hello 篇", "eos", 6)
    again = server.requests[-1][2]
    assert again["reasoning_effort"] == "none" and "abc" in again["messages"][-1]["content"]
    assert server.hung_up.wait(60)


def test_old_thoughts_are_not_sent_again(server):
    server.streams = [[delta(reasoning_content="secret"), delta("One", "stop"), DONE]]
    assert run("--generate", "1", "--server", server.url, "--save").out == "One\n"
    run("--generate", "2", "--resume")
    sent = server.requests[-1][2]["messages"]
    assert sent[1:] == [{"role": "assistant", "content": "One"}, {"role": "user", "content": "2"}]


def test_a_tool_loop(server):
    def call(index, id=None, **function):
        return delta(tool_calls=[{"index": index, "id": id, "function": function}])

    first = [call(0, "a", name="calculate", arguments='{"expr'), call(1, "b", name="calculate", arguments="{}")]
    server.streams = [[delta(reasoning="hm"), *first, call(0, arguments='ession": "6*7"}'), delta(finish="tool_calls")]]
    found = answer("Hi", "--server", server.url, "--tool", "calculator")
    assert found["text"] == "Hello 篇" and [call["id"] for call in found["tool_calls"]] == ["a"]
    body = server.requests[-1][2]
    _, calling, right, wrong = body["messages"]
    assert body["tools"][0]["function"]["name"] == "calculate" and calling["reasoning_content"] == "hm"
    assert json.loads(calling["tool_calls"][0]["function"]["arguments"]) == {"expression": "6*7"}
    assert right == {"role": "tool", "tool_call_id": "a", "content": "42"}
    assert '"expression" is a required property' in wrong["content"]


def test_calls_that_all_have_the_index_0(server):
    parts = [("a", "f", ""), (None, None, '{"x": 1}'), ("b", "g", ""), (None, None, '{"y": 2}')]
    deltas = [{"index": 0, "id": id, "function": {"name": name, "arguments": text}} for id, name, text in parts]
    server.stream = [*(delta(tool_calls=[one]) for one in deltas), DONE]
    calls = list(connect(server).reply(asking(HI), Signals()))[-1].tool_calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [("a", "f", {"x": 1}), ("b", "g", {"y": 2})]


def test_a_call_that_is_cut_comes_back_as_text(server):
    server.stream = [delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": '{"a'}}]), DONE]
    assert list(connect(server).reply(asking(HI), Signals()))[-1].message == Message.of("assistant", 'f({"a)')


def test_what_hosted_apis_refuse_or_write_differently(server):
    server.models = [{"id": "hosted"}]
    server.refused = {
        "seed": [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}],
        "max_tokens": {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}},
    }
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    server.stream = [delta([thought, {"type": "text", "text": "Yes"}]), DONE]
    finished = finish(server, max_tokens=9)
    assert (finished.reasoning, finished.text, finished.stop_reason) == ("hm", "Yes", "eos")
    assert server.requests[-1][2]["max_completion_tokens"] == 9
    with pytest.raises(LlmchatError, match='Unknown name "seed"'):
        finish(server, seed=1)


def test_a_model_that_cannot_see_says_so_before_anything_is_sent(server):
    server.fixed["/api/show"] = (200, {"capabilities": ["completion"]})
    picture = {"type": "image_url", "image_url": {"url": data_url(PICTURE)}}
    with pytest.raises(LlmchatError, match="cannot see pictures"):
        llmchat.load(server=server.url).chat([{"role": "user", "content": [picture]}])
    assert CHAT not in [path for path, *_ in server.requests]
    server.fixed["/api/show"] = (200, {"capabilities": ["completion", "vision"]})
    list(llmchat.load(server=server.url).chat([{"role": "user", "content": [picture]}]))
    assert server.requests[-1][2]["messages"][0]["content"][0] == picture


@pytest.mark.parametrize(
    ("choice", "max_tokens", "reason"),
    [
        ({"finish_reason": "length"}, 5, "length"),
        ({"finish_reason": "length"}, 50, "context"),
        ({"finish_reason": "length"}, None, "context"),
        ({"finish_reason": "stop", "stop_reason": "END"}, None, "stop"),
        ({"finish_reason": "stop", "stop_reason": 128009}, None, "eos"),
    ],
)
def test_stop_reasons(server, choice, max_tokens, reason):
    server.stream = [delta("a"), {"choices": [choice]}, usage(9, 5), DONE]
    assert finish(server, max_tokens=max_tokens).stop_reason == reason


def test_vllm_gets_its_own_names(server, tmp_path):
    server.models = VLLM
    (tmp_path / "g").write_text('root ::= "Hello " .')
    finish(server, top_k=5, repeat_penalty=1.2, logit_bias=["7-inf", "8+1"], grammar=tmp_path / "g")
    expected = {"top_k": 5, "repetition_penalty": 1.2, "logit_bias": {"7": -100, "8": 1}}
    assert server.requests[-1][2].items() >= expected.items()
    assert server.requests[-1][2]["structured_outputs"] == {"grammar": 'root ::= "Hello " .'}


@pytest.mark.parametrize(
    ("models", "option"), [(OLLAMA, "top_k"), (OLLAMA, "repeat_penalty"), (VLLM, "mirostat"), (VLLM, "tfs")]
)
def test_what_a_server_would_ignore_is_refused(server, models, option):
    server.models = models
    model = connect(server)
    for call in (model.fit, partial(model.reply, signals=Signals()), model.check):
        with pytest.raises(UsageError, match=f"cannot honour {option}"):
            call(asking(HI, **{option: 1}))
    assert CHAT not in [path for path, *_ in server.requests]


@pytest.mark.parametrize("option", [{"threads": 2}, {"format": "chatml"}, {"quant": "q4_0"}, {"context": 401}])
def test_the_engines_options_are_refused(server, option):
    server.models = VLLM
    with pytest.raises(UsageError, match=f"^{next(iter(option))}"):
        connect(server, **option)


def test_an_ignored_schema_is_an_error_and_a_cut_one_is_incomplete(server):
    with pytest.raises(LlmchatError, match="does not follow the JSON schema"):
        finish(server, json_schema="{}")
    server.stream = [delta('{"a', "length"), DONE]
    assert finish(server, json_schema="{}", max_tokens=1).incomplete


def test_choosing_among_models(server):
    server.models = [*OLLAMA, {"id": "qwen3:8b"}]
    with pytest.raises(UsageError, match=r"several models.*llama3:latest, qwen3:8b"):
        connect(server)
    assert connect(server, model="llama3").name == "llama3"
    server.fixed["/v1/models"] = (404, b"")
    assert finish(server).text == "Hello 篇"


def test_old_turns_leave_a_full_context(server):
    turns = [Message.of(role, "word " * 50) for _ in range(5) for role in ("user", "assistant")]
    messages = [Message.of("system", "S"), *turns, *HI]
    assert connect(server).fit(asking(messages)).dropped == 0  # its size is unknown
    guessed = connect(server, context=400).fit(asking(messages))
    assert guessed.dropped >= 8 and guessed.tokens is None
    assert connect(server, context=400).fit(asking([Message.of("user", "word " * 500)])).dropped == 0
    server.models = VLLM
    counted = connect(server).fit(asking(messages))
    assert (counted.dropped, counted.tokens) == (8, 102)
    with pytest.raises(PromptTooLongError, match=r"500 tokens.*400"):
        connect(server).fit(asking([Message.of("user", "word " * 500)]))


def test_ollama_never_gets_to_cut_a_message(server):
    """The answers are those of ollama 0.24."""
    server.fixed["/api/ps"] = (200, {"models": [{"name": "llama3:latest", "context_length": 512}]})
    server.fixed["/api/chat"] = (400, {"error": "the input length exceeds the context length"})
    model = connect(server, model="llama3")
    assert model.context == 512
    with pytest.raises(LlmchatError, match="does not fit ollama's context of 512"):
        next(model.reply(asking([Message.of("user", "1" * 600)]), Signals()))
    assert server.requests[-1][2]["truncate"] is False
    assert next(model.reply(asking(HI), Signals())) == Piece(b"Hel")


def test_turns_that_ollama_would_drop_by_itself_are_left_out_with_a_notice(server, monkeypatch):
    def fits(client, chat, messages, cancel):
        """A token for each digit, which is three times our estimate."""
        return sum(len(message.text) for message in messages) < 512

    monkeypatch.setattr("llmchat.core.backends.remote.ollama.fits", fits)
    turns = [Message.of(role, digit * 100) for digit in "123" for role in ("user", "assistant")]
    notice, *_ = connect(server, context=512).reply(asking([Message.of("system", "S"), *turns, *HI]), Signals())
    assert "2 more old messages" in notice.spelled(str)
    assert [entry["content"][0] for entry in server.requests[-1][2]["messages"]] == list("S2233H")


def test_ollama_is_tried_with_the_prompt_in_its_own_shape(server):
    """As `Message` in its api/types.go: arguments are an object, and a picture is bare base64."""
    call = ToolCall("f", {"x": 1})
    messages = [
        Message.of("user", "Look", PICTURE),
        Message("assistant", (call,)),
        Message("tool", (ToolResult(call.id, "f", "2"),)),
    ]
    list(connect(server, context=512).reply(asking(messages), Signals()))
    asked, calling, result = next(body for path, _, body in server.requests if path == "/api/chat")["messages"]
    assert (asked["content"], asked["images"]) == ("Look", [base64.b64encode(PICTURE.data).decode()])
    assert calling["tool_calls"] == [{"function": {"name": "f", "arguments": {"x": 1}}}]
    assert result == {"role": "tool", "content": "2", "tool_name": "f"}


def test_ollama_is_known_by_any_model_and_gets_that_models_own_sampling(server):
    """The shapes are those of ollama's openai/openai.go and server/routes.go."""
    server.models = [{"id": "hf.co/someone/model:Q4_K_M", "owned_by": "someone"}]
    finish(server)
    assert "temperature" not in server.requests[-1][2]
    server.fixed["/api/version"] = (200, {"version": "0.24.0"})
    server.fixed["/api/show"] = (200, {"parameters": f'{"stop":30} "<|im_end|>"\n{"temperature":30} 0.6'})
    for given, sent in (({}, (0.6, 0.9)), ({"temp": 0, "top_p": 1}, (0, 1))):
        finish(server, **given)
        assert (server.requests[-1][2]["temperature"], server.requests[-1][2]["top_p"]) == sent


def test_the_python_api(server):
    with llmchat.load(server=server.url) as model:
        reply = model.chat([{"role": "user", "content": "Hi"}], temp=0)
        assert (list(reply), reply.finished.reply_tokens) == (["Hel", "lo 篇"], 3)
        for local in (
            lambda: model.complete("Once"),
            lambda: model.logits([1]),
            lambda: model.chat([*HI, Message.of("assistant", "Hel")]),
        ):
            with pytest.raises(llmchat.LlmchatError, match="needs the built-in engine"):
                local()


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((404, {"error": {"message": 'model "x" not found'}}), 'error 404: model "x" not found'),
        ((400, {"object": "error", "message": "maximum context\nlength"}), "error 400: maximum context length"),
        ((500, {"error": "\x1b]0;x\x07oops"}), r"error 500: \]0;xoops"),
        ((502, b"<html>proxy</html>"), "error 502: Bad Gateway"),
        ((401, {}), "wants a key. Set LLMCHAT_API_KEY"),
        ((200, b"<html>a login page</html>"), "does not answer as an OpenAI-compatible"),
    ],
)
def test_refusals_get_one_line(server, refusal, message):
    server.fixed[CHAT] = refusal
    with pytest.raises(LlmchatError, match=message):
        finish(server)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ([], "closed the connection"),
        ([b'data: {"choi'], "closed the connection"),
        ([{"error": {"message": "out of memory"}}, DONE], "out of memory"),
        ([b'error: {"code":500,"message":"context full"}\n\n', DONE], "context full"),  # as older llama-servers have it
        ([delta(finish="abort"), DONE], "broke off"),
        ([b"data: nonsense\n\n"], "does not answer as"),
        ([{"choices": [{"delta": {"content": 5}}]}], "does not answer as"),
    ],
)
def test_a_failure_mid_reply_comes_after_the_text_so_far(server, rest, message):
    server.stream = [delta("Hel"), *rest]
    events = connect(server).reply(asking(HI), Signals())
    assert next(events) == Piece(b"Hel")
    with pytest.raises(LlmchatError, match=message):
        next(events)


def test_nobody_listens():
    with MockServer() as gone:
        pass
    with pytest.raises(LlmchatError, match="Cannot reach"):
        connect(gone)


def test_a_stream_needs_no_content_type(server):
    server.fixed[CHAT] = (200, f"data: {json.dumps(delta('Hi', 'stop'))}\n\n".encode())
    assert finish(server).text == "Hi"


def test_cancel_hangs_up_on_a_silent_server(server):
    server.stream, cancel = [delta("Hel"), WAIT], threading.Event()
    events = connect(server).reply(asking(HI), Signals(cancel))
    next(events)
    threading.Thread(target=lambda: server.waiting.wait() and cancel.set()).start()
    assert [(event.text, event.stop_reason) for event in events] == [("Hel", "cancelled")]
    assert server.hung_up.wait(60)


def test_the_key_goes_to_one_server_only(server, monkeypatch):
    monkeypatch.setenv("LLMCHAT_API_KEY", KEY + "\n")
    with MockServer() as other:
        monkeypatch.setenv("http_proxy", other.url)
        server.fixed[CHAT] = (307, b"", {"Location": other.url + CHAT})
        with pytest.raises(LlmchatError, match="redirects"):
            finish(server)
    assert other.requests == []
    assert {request[1] for request in server.requests} == {f"Bearer {KEY}"}


def test_the_key_is_never_stored_exported_or_shown(server, monkeypatch, capfd):
    monkeypatch.setenv("LLMCHAT_API_KEY", KEY)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    assert main(["--generate", "Hi", "--server", server.url, "--save"]) == 0
    server.fixed[CHAT] = (400, {"error": f"bad header Bearer {KEY}"})
    assert main(["--generate", "Again", "--server", server.url, "--resume"]) == 1
    assert main(["--generate", "Hi", "--server", server.url.replace("//", f"//me:{KEY}@"), "--save"]) == 2
    assert main(["export", "--as", "json"]) == 0
    out, err = capfd.readouterr()
    assert out.count("Hello 篇") == 2 and "Bearer [key]" in err
    assert KEY not in out + err and KEY.encode() not in stored_bytes()


@pytest.mark.parametrize(("limit", "message"), [("SILENCE_SECONDS", "sent nothing for"), ("MAX_ANSWER", "not answer")])
def test_the_limits_on_silence_and_size(server, monkeypatch, limit, message):
    model, server.stream = connect(server), [delta("x" * 2000), WAIT]
    monkeypatch.setattr(client, limit, {"SILENCE_SECONDS": 0.2, "MAX_ANSWER": 1000}[limit])
    with pytest.raises(LlmchatError, match=message):
        list(model.reply(asking(HI), Signals()))


def test_https_refuses_a_certificate_that_the_system_does_not_trust(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out crt"
    )
    (tmp_path / "settings").write_text("[req]\ndistinguished_name = req")  # not every system has openssl's own
    subprocess.run(["openssl", *request.split(), "-config", "settings"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with MockServer(tls) as server:
        with pytest.raises(LlmchatError, match="Cannot reach https"):
            connect(server)
        assert server.requests == []
        if sys.platform == "linux":  # where this variable names the system's store
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "crt"))
            assert finish(server).text == "Hello 篇"
