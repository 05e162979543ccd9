"""ollama's API."""

import base64
import json
from datetime import UTC, datetime

import pytest

from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.serve import routes
from tests.history.helpers import PICTURE
from tests.scripted import call
from tests.serve.conftest import serving, until
from tests.serve.ollama_shapes import RECORDED, shapes
from tests.serve.test_openai import CALLING, HI, TOOLS, both_ways
from tests.tiny_models import TINY, write_gguf


def lines(service, path, **body):
    response = service.http.post(path, json=body)
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def loaded(service):
    return {one["name"]: one for one in service.http.get("/api/ps").json()["models"]}


@pytest.fixture
def two_models(tmp_path, monkeypatch):
    paths = [write_gguf(tmp_path / f"m{n}.gguf", TINY | {"max_position_embeddings": 512 * n}) for n in (1, 2)]
    monkeypatch.setattr("llmchat.serve.models.find_models", lambda: [FoundModel(path.stem, path, "") for path in paths])
    with serving(ModelOptions(model=str(paths[0]), threads=1)) as service:
        yield service


def test_answers_have_the_keys_and_types_of_a_real_ollamas(tmp_path, scripted, monkeypatch):
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    with serving(ModelOptions(model=str(write_gguf(tmp_path / "m.gguf")))) as service:
        assert shapes(service.http, "scripted:latest") == json.loads(RECORDED.read_text())
        assert (service.http.get("/").text, service.http.head("/").status_code) == ("Ollama is running", 200)


@both_ways
def test_a_thought_and_a_round_of_tools(service, scripted, streamed):
    scripted.replies = [CALLING, "Mild."]
    parts = [line["message"] for line in lines(service, "/api/chat", messages=HI, tools=TOOLS, stream=streamed)]
    said = {name: "".join(part.get(name, "") for part in parts) for name in ("thinking", "content")}
    calls = [{"function": one["function"]} for part in parts for one in part.get("tool_calls", ())]
    assert said == {"thinking": "hm", "content": "Let me see."}
    assert [(one["function"]["index"], one["function"]["arguments"]["city"]) for one in calls] == [
        (0, "Zürich"),
        (1, "篇"),
    ]
    messages = [*HI, {"role": "assistant", **said, "tool_calls": calls}]
    messages += [{"role": "tool", "tool_name": "weather", "content": f"{n} degrees"} for n in (8, 9)]
    *_, last = lines(service, "/api/chat", messages=messages, tools=TOOLS, stream=streamed)
    prompt = scripted.asked[1][0]
    assert last["done_reason"] == "stop" and prompt.index("篇") < prompt.index("8 degrees") < prompt.index("9 degrees")


def test_results_without_ids_are_paired_by_name(service, scripted):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("first", "second")]
    results = [{"role": "tool", "tool_name": name, "content": f"of the {name}"} for name in ("second", "first")]
    lines(service, "/api/chat", messages=[*HI, {"role": "assistant", "tool_calls": calls}, *results])
    assert scripted.asked[0][0].index("of the first") < scripted.asked[0][0].index("of the second")


def test_a_union_of_types_as_the_python_client_writes_it(service, scripted):
    scripted.replies = [call("f", n=1.5)]
    tool = {"name": "f", "parameters": {"type": "object", "properties": {"n": {"type": "integer, number"}}}}
    [line] = lines(service, "/api/chat", messages=HI, tools=[{"function": tool}], stream=False)
    assert line["message"]["tool_calls"][0]["function"]["arguments"] == {"n": 1.5}


def test_options_format_and_think(service, scripted):
    options = {"temperature": 0.5, "seed": 7, "num_predict": -1, "stop": ["x"], "num_ctx": 2048, "num_gpu": 0}
    scripted.replies = ["{}"]
    lines(service, "/api/chat", messages=HI, options=options, format="json", think=False)
    asked = scripted.asked[0][1]
    assert (asked.temp, asked.seed, asked.max_tokens, asked.stop, asked.think) == (0.5, 7, None, ("x",), "off")
    assert json.loads(asked.json_schema) == {"type": "object"}
    for wrong in ({"format": "yaml"}, {"options": {"warp": 9}}, {"keep_alive": "soon"}):
        response = service.http.post("/api/chat", json={"messages": HI, **wrong})
        assert response.status_code == 400 and isinstance(response.json()["error"], str)


def test_old_turns_stay_out_unless_truncate_is_false(service, scripted):
    turns = [
        {"role": role, "content": letter * 1500} for role, letter in zip(["user", "assistant"] * 2, "abcd", strict=True)
    ]
    lines(service, "/api/chat", messages=[*turns, *HI])
    assert "aaa" not in scripted.asked[0][0] and "Hi" in scripted.asked[0][0]
    assert service.http.post("/api/chat", json={"messages": [*turns, *HI], "truncate": False}).status_code == 400


def test_generate_with_a_system_prompt_a_context_and_raw(service, scripted):
    *_, last = lines(service, "/api/generate", prompt="One", system="Rules")
    lines(service, "/api/generate", prompt="Two", context=last["context"])
    first, second = (prompt for prompt, _ in scripted.asked)
    assert "system\nRules" in first and second.startswith(first + "Hello.<|im_end|><|im_start|>user\nTwo")
    lines(service, "/api/generate", prompt="<|im_start|>a", raw=True)
    assert scripted.asked[2][0] == "<|im_start|>a"
    *_, last = lines(service, "/api/generate", prompt="Three", context=[97] * 5000 + [98])
    assert last["prompt_eval_count"] == 2048 and "ab<|im_start|>user\nThree" in scripted.asked[3][0]
    assert service.http.post("/api/generate", json={"prompt": "a", "template": "{{ .System }}"}).status_code == 400


def test_pictures_are_plain_base64(service):
    body = {"prompt": "Hi", "images": [base64.b64encode(PICTURE.data).decode()]}
    assert "cannot see" in service.http.post("/api/generate", json=body).json()["error"]


def test_a_slow_stream_stays_json_lines_and_a_failure_is_its_last_line(service, scripted, monkeypatch):
    monkeypatch.setattr(routes, "FILLER_SECONDS", 0.01)
    scripted.hold_after, scripted.fail_after = 0, (2, LlmchatError("It broke."))
    with service.http.stream("POST", "/api/chat", json={"messages": HI}) as response:
        chunks = response.iter_text()
        filler = next(chunks)
        scripted.release.set()
        *said, last = map(json.loads, (filler + "".join(chunks)).splitlines())
    assert ([line["message"]["content"] for line in said], last) == (["H", "e"], {"error": "It broke."})


def test_models_are_described_without_being_loaded(two_models):
    assert [one["name"] for one in two_models.http.get("/api/tags").json()["models"]] == ["m1:latest", "m2:latest"]
    shown = two_models.http.post("/api/show", json={"model": "m2:latest"}).json()
    assert shown["model_info"]["llama.context_length"] == 1024 and "completion" in shown["capabilities"]
    assert [one["meta"]["n_ctx"] for one in two_models.http.get("/models").json()["data"]] == [512, 1024]
    assert two_models.http.get("/props?model=m2").json()["default_generation_settings"]["n_ctx"] == 1024
    assert list(loaded(two_models)) == ["m1:latest"]


@pytest.mark.parametrize("on_card", [False, True])
def test_ps_tells_whether_a_model_is_on_a_card(tmp_path, scripted, monkeypatch, on_card):
    scripted.on_card = on_card
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    with serving(ModelOptions(model=str(write_gguf(tmp_path / "m.gguf")))) as service:
        [model] = loaded(service).values()
    assert model["size"] and model["size_vram"] == (model["size"] if on_card else 0)


def test_keep_alive(two_models):
    assert lines(two_models, "/api/generate", model="m2", keep_alive="1h30m")[0]["done_reason"] == "load"
    left = datetime.fromisoformat(loaded(two_models)["m2:latest"]["expires_at"]) - datetime.now(UTC)
    assert 80 * 60 < left.total_seconds() <= 90 * 60
    assert lines(two_models, "/api/chat", model="m1:latest", keep_alive=0)[0]["done_reason"] == "unload"
    assert list(loaded(two_models)) == ["m2:latest"]
    lines(two_models, "/api/generate", model="m2", keep_alive="10ms")
    until(lambda: not loaded(two_models))
    assert lines(two_models, "/api/chat", messages=HI, options={"num_predict": 1})[-1]["model"] == "m1"


@pytest.mark.parametrize(("method", "path"), [("POST", "pull"), ("POST", "create"), ("DELETE", "delete")])
def test_a_request_never_changes_the_models(service, method, path):
    response = service.http.request(method, f"/api/{path}", json={"model": "llama3"})
    assert response.status_code == 403 and "`llmchat models " in response.json()["error"]


def test_a_default_model_that_was_unloaded_and_removed_is_not_downloaded(tmp_path, monkeypatch):
    here, downloads = {"owner/repo": write_gguf(tmp_path / "m.gguf")}, []
    monkeypatch.setattr("llmchat.core.catalog.resolve.cached", lambda _: here.get("owner/repo"))
    monkeypatch.setattr("llmchat.core.catalog.download.download", lambda *given, **_: downloads.append(given))
    with serving(ModelOptions(model="owner/repo", threads=1)) as service:
        lines(service, "/api/generate", keep_alive=0)
        here.clear()
        answer = service.http.post("/api/chat", json={"messages": HI}).json()
    assert not downloads and "llmchat models pull" in answer["error"]
