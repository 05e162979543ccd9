"""llmchat batch, with a tiny model on the real engine."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.shell import answer, finish, refusal, run, start

HOW = ("--seed", 3, "-n", 8, "-t", 1, "-c", 128)
TIMES = ("prompt_tps", "generate_tps")


def timeless(result):
    return {name: value for name, value in result.items() if name not in TIMES}


def results(out):
    return [timeless(json.loads(line)) for line in out.splitlines()]


def test_each_line_gets_what_generate_gives_and_a_bad_one_costs_only_itself(tiny):
    lines = [
        b'"One"',
        b"not json",
        b'{"prompt": "Two", "id": 7}',
        b"",
        b'"caf\xe9"',
        json.dumps("a " * 200).encode(),
        b'{"prompt": "x", "temperature": 0}',
        b'{"messages": [{"role": "robot", "content": "x"}]}',
        b'{"messages": [{"role": "system", "content": "Own"}, {"role": "user", "content": "Three"}]}',
    ]
    status, out, err = run("batch", "-", "-m", tiny, "-s", "Rules", *HOW, piped=b"\n".join(lines))
    found = results(out)
    alone = [
        answer(text, "-m", tiny, "-s", system, *HOW)
        for text, system in (("One", "Rules"), ("Two", "Rules"), ("Three", "Own"))
    ]
    assert found[2].pop("id") == 7
    assert [result for result in found if "error" not in result] == list(map(timeless, alone))
    causes = ["Line 2: It is not JSON", "--encoding", "raise --context", "cannot set temperature", "needs a role"]
    assert all(cause in found[place]["error"] for cause, place in zip(causes, (1, 3, 4, 5, 6), strict=True))
    assert (status, len(found)) == (1, 8) and "5 of 8 lines failed" in err


@pytest.mark.parametrize(
    ("encoding", "named"),
    [("utf-8-sig", ""), ("utf-16", ""), ("cp1252", "cp1252"), ("utf-8", "cp1252"), ("utf-16-be", "utf-16-be")],
)
def test_as_windows_saves_it(scripted, encoding, named):
    Path("in.jsonl").write_bytes('"café"\r\n\r\n{"prompt": "thé"}\r\n'.encode(encoding))
    status, out, _ = run("batch", "in.jsonl", "--temp", 0, "--parallel", 1, *(["--encoding", named] if named else []))
    assert (status, [result["text"] for result in results(out)]) == (0, ["Hello.", "Hello."])
    assert "user\ncafé<" in scripted.asked[0][0] and "user\nthé<" in scripted.asked[1][0]


def test_a_field_that_would_not_be_followed_is_that_lines_error_and_ids_come_back(scripted):
    refused = ["response_format", "tools", "max_completion_tokens", "model", "file", "system", "body"]
    lines = [{"custom_id": name, "prompt": "Hi", name: "x"} for name in refused]
    lines += [{"id": 1, "prompt": "Hi", "messages": [{"role": "user", "content": "Ho"}]}]
    lines += [{"id": 2, "custom_id": "b", "metadata": {"answer": 4}, "prompt": "Hi", "tools": None}]
    status, out, _ = run("batch", "-", "--temp", 0, piped="\n".join(map(json.dumps, lines)).encode())
    *errors, both, answered = results(out)
    assert [error["custom_id"] for error in errors] == refused and status == 1
    assert all(f"cannot set {error['custom_id']}." in error["error"] for error in errors)
    assert both["id"] == 1 and "both prompt and messages" in both["error"]
    assert answered.items() >= {"id": 2, "custom_id": "b", "metadata": {"answer": 4}, "text": "Hello."}.items()
    assert len(scripted.asked) == 1


def test_mistakes_that_would_spoil_every_line_come_once(scripted):
    assert "Cannot read nowhere" in refusal("batch", "nowhere") and not scripted.opened
    assert "Cannot read g.gbnf" in refusal("batch", "-", "--grammar", "g.gbnf") and not scripted.opened
    assert "--parallel takes" in refusal("batch", "-", "--parallel", 0, status=2)
    assert "ids run from" in refusal("batch", "-", "-l", "999+1", piped=b'"a"\n"b"', status=2)


@pytest.mark.skipif(os.name != "posix", reason="it sends Ctrl-C")
def test_a_result_does_not_wait_for_more_input_and_ctrl_c_ends_it(tiny):
    process = start("batch", "-", "-m", tiny, *HOW, stdin=subprocess.PIPE)
    process.stdin.write(b'"One"\n')
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["ids"]
    process.send_signal(signal.SIGINT)
    process.wait(600)
    assert finish(process) == (130, "", "")
