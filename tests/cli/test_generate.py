"""--generate and `llmchat grammar`, with a scripted model."""

import json
from pathlib import Path

import pytest

import llmchat
from llmchat.core.errors import LlmchatError
from llmchat.core.system.folders import config_folder, data_folder
from tests.cli.shell import answer, refusal, run, saved

HI = [{"role": "user", "content": "Hi"}]
EDITORS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "Notepad's UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(autouse=True)
def greedy_by_default(scripted):
    scripted.defaults = type(scripted.defaults)(temp=0)


def test_only_the_reply_is_printed_and_nothing_is_saved(scripted):
    assert run("--generate", "Hi", "-s", "Be brief") == (0, "Hello.\n", "")
    turns = "<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert scripted.asked[0][0] == turns
    assert not (data_folder() / "history.db").exists()


def test_raw_text_is_exact_both_ways(scripted):
    assert run("--raw", "--generate", " b ", piped=b"a\n").out == "Hello."
    assert scripted.asked[0][0] == "a\n b "


def test_json(scripted):
    found = answer("Hi", "--raw", "--seed", 5)
    assert found.pop("prompt_tps") > 0 and found.pop("generate_tps") > 0
    assert found == {
        "text": "Hello.",
        "reasoning": "",
        "tool_calls": [],
        "sources": [],
        "prompt_ids": [72, 105],
        "ids": [*b"Hello.", 257],
        "stop_reason": "eos",
        "seed": 5,
    }


def test_files_come_first_then_piped_input_then_the_prompt(scripted):
    Path("é 1.txt").write_text("one\n")
    run("--generate", "three", "-f", "é 1.txt", piped=b"two\n")
    assert "user\nFile: é 1.txt\n```\none\n```\n\ntwo\n\nthree<|im_end|>" in scripted.asked[0][0]


@pytest.mark.parametrize("editor", EDITORS)
def test_every_file_as_editors_save_it(scripted, editor):
    def results(save):
        texts = {
            "a.txt": "café\nthé\n",
            "g.gbnf": '# é\nroot ::= x "\\n"\nx ::= "é"\n',
            "s.json": '{\n"const": "é"\n}\n',
        }
        for name, text in texts.items():
            Path(name).write_bytes(save(text))
        scripted.asked.clear()
        replies = [
            run("--generate", "-f", "a.txt", "--grammar", "g.gbnf", piped=save("é\né\n")),
            run("--generate", "Hi", "--json-schema", "s.json"),
            "".join(llmchat.load().chat(HI, file=Path("a.txt"), grammar=Path("g.gbnf"))),
            "".join(llmchat.load().chat(HI, json_schema="s.json")),
            run("grammar", "g.gbnf", "-", piped=save("é\n")).status,
            run("grammar", "s.json", "-", piped=save('"é"\n')).status,
        ]
        return replies, [prompt for prompt, _ in scripted.asked]

    clean = results(str.encode)
    assert clean[0] == [(0, "é\n", ""), (0, '"é"\n', ""), "é\n", '"é"', 0, 0]
    assert results(EDITORS[editor]) == clean


@pytest.mark.parametrize(
    ("data", "cause"), [("a\né".encode("latin-1"), "not UTF-8 text (line 2)"), (b"\0\1", "binary")]
)
def test_a_file_that_is_no_text_names_the_cause(scripted, data, cause):
    Path("odd").write_bytes(data)
    assert cause in (message := refusal("--generate", piped=data)) and "--encoding" in message
    for name in ("file", "grammar", "json_schema"):
        assert cause in refusal("--generate", "Hi", f"--{name}", "odd") and not scripted.opened
    for name in ("file", "grammar", "json_schema"):
        with pytest.raises(LlmchatError) as caught:
            llmchat.load().chat(HI, **{name: "odd"})
        assert cause in str(caught.value)


def test_the_limits_on_size(scripted):
    Path("big").write_bytes(b" " * (2**20 + 1))
    Path("g.gbnf").write_text('root ::= " "*'.ljust(2**20))
    for words in (["grammar", "big"], ["grammar", "g.gbnf", "big"], ["--generate", "Hi", "--json-schema", "big"]):
        assert "limit of 1 MiB" in refusal(*words)
    assert run("grammar", "g.gbnf", "-", piped=b" " * 2**20).status == 0
    assert "limit of 64 MiB" in refusal("--generate", piped=b"a" * (64 * 2**20 + 1))


@pytest.mark.parametrize(("stop", "says", "text"), [("THE END", "ok THE END x", "ok "), ("###", "C#", "C#")])
def test_a_stop_string(scripted, stop, says, text):
    scripted.replies = [says]
    assert run("--generate", "Hi", "--stop", stop).out == f"{text}\n"
    assert "".join(llmchat.load().chat(HI, stop=stop)) == text


@pytest.mark.parametrize(
    ("source", "place"), [('root ::= "a" )', "line 1, column 14"), ("\nroot ::= x", "line 2, column 10")]
)
def test_a_bad_grammar_stops_the_run(scripted, source, place):
    Path("g.gbnf").write_text(source)
    assert f"g.gbnf, {place}: " in refusal("--generate", "Hi", "--grammar", "g.gbnf") and not scripted.opened
    with pytest.raises(LlmchatError, match=place):
        llmchat.load().complete("Hi", grammar="g.gbnf")


@pytest.mark.parametrize(
    ("source", "says", "text"),
    [
        ('root "+" [0-9] | [0-9]', "1+2+3", "1+2+3"),
        ('(" "? "\\t"?)* "ok"', " \t\t ok!", " \t\t ok"),
        ("[🍇-🍓]{2}", "🍇🍓🍓", "🍇🍓"),
        ("[a-f]{0,3000}", "f" * 3005, "f" * 3000),
    ],
    ids=range(4),
)
def test_a_hard_grammar(scripted, source, says, text):
    Path("g.gbnf").write_text(f"root ::= {source}", "utf-8")
    scripted.replies = [says]
    assert run("--generate", "Hi", "--grammar", "g.gbnf") == (0, text, "")
    assert "".join(llmchat.load().chat(HI, grammar="g.gbnf")) == text


def test_a_reply_cut_inside_its_schema_says_so(scripted):
    scripted.replies = ['{"a": 1}']
    status, out, err = run("--generate", "Hi", "--json-schema", "{}", "-n", 4)
    assert (status, out) == (1, '{"a"\n') and "incomplete" in err and "--max-tokens" in err
    chunks = []
    with pytest.raises(LlmchatError, match="incomplete"):
        chunks.extend(llmchat.load().chat(HI, json_schema={}, max_tokens=4))
    assert "".join(chunks) == out.strip()


def test_a_reply_cut_by_the_context_says_so(scripted):
    scripted.replies = ["a" * 200]
    status, out, err = run("--generate", "--raw", piped=b"a" * 4000)
    assert (status, len(out)) == (0, 96) and "context is full" in err
    with pytest.warns(UserWarning, match="context is full"):
        assert "".join(llmchat.load().complete("a" * 4000)) == out


def test_a_terminal_gets_no_control_characters_and_a_pipe_gets_the_reply_as_it_is(scripted):
    scripted.replies = [hostile := "[/old] List<String> \x1b]0;x\x07 \x9b <script>"]
    assert run("--generate", "Hi", terminal=True).out == "[/old] List<String> ]0;x  <script>\n"
    shown = run("--generate", "Hi", "--json", terminal=True).out
    assert shown.strip().isprintable() and json.loads(shown)["text"] == hostile
    assert run("--generate", "Hi").out == f"{hostile}\n" and "".join(llmchat.load().chat(HI)) == hostile
    assert "\x1b" not in refusal("--generate", "Hi", "-f", hostile)


def test_save_and_resume_keep_the_setup(scripted):
    scripted.replies = ["One", "Other", "Two", "Three"]
    run("--generate", "1", "--save", "-s", "Count", "-m", "mine", "--top-k", 3)
    run("--generate", "Else", "--save", "-m", "other")
    run("--generate", "2", "--resume", 1)
    run("--generate", "3", "--resume")
    said = [text for role, text in saved(1) if role != "system"]
    prompt, options = scripted.asked[-1]
    assert said == ["1", "One", "2", "Two", "3", "Three"] and "Count" in prompt and "Two" in prompt
    assert (scripted.opened[-1].model, options.top_k) == ("mine", 3)
    assert "no conversation 9" in refusal("--generate", "Hi", "--resume", 9)


def test_a_failure_during_a_reply_keeps_what_was_said(scripted):
    scripted.fail_after = (3, LlmchatError("It broke."))
    assert run("--generate", "Hi", "--save") == (1, "Hel\n", "llmchat: It broke.\n")
    assert saved() == [("user", "Hi"), ("assistant", "Hel")]


def test_the_command_line_wins_over_the_settings_file(scripted):
    config_folder().mkdir()
    (config_folder() / "settings.toml").write_text('system = "Rules"\ntop_k = 3\nseed = 4\njson_schema = "{}"')
    Path("g.gbnf").write_text('root ::= "x"')
    assert answer("Hi", "--top-k", 5, "--grammar", "g.gbnf")["text"] == "x"
    prompt, options = scripted.asked[0]
    assert "Rules" in prompt and (options.top_k, options.seed) == (5, 4)


def test_grammar_shows_a_caret_under_the_first_error():
    Path("g.gbnf").write_text("root ::= [篇a\\t\\n]+", "utf-8")
    assert run("grammar", "g.gbnf") == (0, "g.gbnf is a valid grammar.\n", "")
    Path("t").write_text("a\n篇\taXa", "utf-8")
    message = "llmchat: t, line 2, column 4: the grammar does not allow 'X'.\n  篇 aXa\n      ^\n"
    assert run("grammar", "g.gbnf", "t") == (1, "", message)
    Path("g.gbnf").write_text("root ::= x")
    assert run("grammar", "g.gbnf").err.endswith("not defined.\n  root ::= x\n           ^\n")
