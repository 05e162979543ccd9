"""SmolLM2-135M, against transformers in float32."""

import json

import jsonschema
import pytest

import llmchat
from tests.cli.shell import answer, finish, start
from tests.support import vectors

GREEDY = vectors("greedy")


@pytest.fixture(scope="module")
def model(small_model_folder):
    with llmchat.load(small_model_folder, quant="none", threads=1) as model:
        yield model


@pytest.mark.parametrize("case", GREEDY, ids=range(len(GREEDY)))
def test_greedy_replies_token_for_token(model, case):
    reply = model.chat(case["messages"], temp=0, max_tokens=len(case["ids"]))
    assert "".join(reply) == case["text"]
    assert (reply.finished.prompt_ids, reply.finished.ids) == (case["prompt_ids"], case["ids"])


def test_the_command_line_gives_the_same(small_model_folder):
    case = GREEDY[0]
    found = answer(case["messages"][0]["content"], "-m", small_model_folder, "--quant", "none", "--temp", 0, "-t", 1)
    assert (found["prompt_ids"], found["ids"], found["stop_reason"]) == (case["prompt_ids"], case["ids"], "eos")


def test_drafting_changes_nothing_under_a_schema_with_penalties(model):
    schema = {"type": "array", "items": {"enum": ["red kite", "red fox"]}, "minItems": 6, "maxItems": 6}
    messages = [{"role": "user", "content": 'Copy: ["red kite", "red fox", "red kite", "red fox"]'}]
    options = {"json_schema": schema, "seed": 1, "temp": 1.2, "repeat_penalty": 1.1}
    drafted, plain = (list(model.chat(messages, no_speculate=off, **options)) for off in (False, True))
    assert drafted == plain
    jsonschema.validate(json.loads("".join(plain)), schema)


def test_chinese_streams_into_a_pipe_in_whole_characters(small_model_folder):
    words = "--raw", "--generate", "关于爱因斯坦的生平。他出生于", "-n", 25, "--temp", 0, "--quant", "none", "-t", 1
    process, text = start(*words, "-m", small_model_folder, bufsize=0), ""
    while chunk := process.stdout.read(4096):
        text += chunk.decode()  # which fails on a part of a character
    assert finish(process) == (0, "", "")
    assert "\ufffd" not in text and 3 < sum("一" <= letter <= "鿿" for letter in text) < 25
