import shutil
import subprocess

import pytest

import llmchat
from llmchat.cli.parser import build_parser
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.history.store import Store
from tests.cli.shell import refusal, run

HI = [{"role": "user", "content": "Hi"}]
COMMANDS = list(build_parser().get_default("commands"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temp", value) for value in ("nan", "inf", "0,7", "-1", "")),
        ("top_p", "90"),
        ("top_k", "1.5"),
        ("max_tokens", "0"),
        ("seed", "4294967296"),
        ("mirostat", "3"),
        ("repeat_penalty", "0"),
        ("logit_bias", "5=1"),
        ("stop", ""),
        ("grammar", ""),
        ("json_schema", ""),
    ],
)
def test_a_bad_value_is_refused_before_loading(scripted, name, value):
    line = refusal("--generate", "Hi", f"--{name}={value}", status=2)
    assert f"--{name.replace('_', '-')}" in line and value in line and not scripted.opened
    with pytest.raises(llmchat.LlmchatError) as caught:
        llmchat.load().chat(HI, **{name: value})
    assert line.replace(f"--{name.replace('_', '-')}", name) == f"llmchat: {caught.value}\n"


@pytest.mark.parametrize(("name", "value"), [("temp", 1e-40), ("top_k", 0), ("top_p", 0), ("min_p", 1)])
def test_values_at_the_edge_work(scripted, name, value):
    assert run("--generate", "Hi", f"--{name}", value, "--seed", 0) == (0, "Hello.\n", "")
    assert "".join(llmchat.load().chat(HI, seed=0, **{name: value})) == "Hello."


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("--generate Hi --tmep 0", "the nearest is --temp"),
        ("--generate Hi --tools x", "the nearest is --tool"),
        ("--generate Hi --verbose", "no option '--verbose'. See `llmchat --help`"),
        ("--generate Hi --think hard", "high or a whole number from 0"),
        ("--generate Hi --tool shell", "--tool takes calculator, clock, files, history, tables or a server"),
        ("--generate Hi --encoding zlib", "--encoding takes a name such as cp1252"),
        ("--show-thinking", "--show-thinking goes with --generate"),
        ("--generate Hi there", "in quotes"),
        ("--generate Hi there you", "in quotes"),
        ("--generate", "The prompt is empty"),
        ("--generate Hi --stop ---", "join a value that begins with a dash"),
        ("--generate Hi -t 0", "--threads takes a whole number from 1"),
        ("--generate Hi --quant q5", "q8_0 or q4_0 or none"),
        ("--generate Hi --resume last", "not an id"),
        ("--generate Hi --grammar a --json-schema b", "not both"),
        ("--generate Hi --raw --save", "no conversation"),
        ("--generate Hi --raw --format chatml", "no conversation: drop --format."),
        ("--generate Hi --suffix x --project p", "no conversation: drop --project."),
        ("--generate Hi --raw --server http://127.0.0.1:1", "need the built-in engine"),
        ("--raw", "--raw goes with --generate"),
        ("lsit", "Did you mean list?"),
        ("-t 1 Hello", "A prompt goes after --generate"),
        ("-m x tokenize Hi", "Put the options after the command"),
        ("-m x tokenize --help", "Put the options after the command"),
        ("list --jsno", "the nearest is --json"),
    ],
)
def test_wrong_usage_gets_its_fix(scripted, words, fix):
    assert fix in refusal(*words.split(), status=2)


def test_the_app_needs_a_terminal():
    assert "use --generate" in refusal()


@pytest.mark.parametrize("flag", ["--top-k", "--top_k"])
def test_options_may_stand_anywhere_and_be_spelt_as_llama_cpp_does(scripted, flag):
    run("--temperature", 0, "--generate", flag, 3, "--stop=-x", "--stop", "y", "--ctx-size", 99, "--", "--list")
    prompt, options = scripted.asked[0]
    assert "\n--list<|im_end|>" in prompt and scripted.opened[0].context == 99
    assert options == ReplyOptions(temp=0, top_k=3, stop=("-x", "y"))


TEXT_OPTIONS = [name for name, option in (ModelOptions.table() | ReplyOptions.table()).items() if option.kind is str]


@pytest.mark.parametrize("name", ["generate", "system", "suffix", "file", *TEXT_OPTIONS])
def test_an_argument_that_is_not_utf8_gets_one_line(tiny, name):
    status, out, err = run("-m", tiny, "--generate", "Hi", f"--{name}", "/caf\udce9")
    assert status in (1, 2) and (out, err.count("\n")) == ("", 1) and err.encode()


def test_text_that_is_not_unicode_in_python(scripted):
    model = llmchat.load()
    for call in (
        lambda: model.chat([{"role": "user", "content": "caf\udce9"}]),
        lambda: model.chat(HI, system="caf\udce9"),
        lambda: model.chat(HI, stop="caf\udce9"),
        lambda: model.complete("caf\udce9"),
    ):
        with pytest.raises(llmchat.LlmchatError, match="not valid Unicode at character 4"):
            call()


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_80_columns(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status, out, err = run(*command.split(), "--help")
    assert (status, err) == (0, "") and out.startswith(f"usage: llmchat {command}")
    assert max(map(len, out.splitlines())) <= 80


def test_version():
    assert run("--version") == (0, f"llmchat {llmchat.__version__}\n", "")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", "export"),
        ("--top-", "--top-k --top-p"),
        ("export --as h", "html"),
        ("--quant q", "q8_0 q4_0"),
        ("-m my", "my.gguf"),
    ],
)
def test_completion_in_bash(folder, typed, offered):
    (folder / "my.gguf").touch()
    script = run("completion", "bash").out
    script += (
        f'\nCOMP_WORDS=(llmchat {typed}); COMP_CWORD={len(typed.split())}; _shtab_llmchat; echo "${{COMPREPLY[@]}}"'
    )
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split() == offered.split()


@pytest.mark.parametrize("shell", ["zsh", "fish", "tcsh", "powershell"])
def test_completion_for_other_shells(shell):
    status, out, _ = run("completion", shell)
    assert status == 0 and "export" in out and "repeat-last-n" in out


def test_a_question_in_the_place_of_a_command_gets_the_command_that_asks_it():
    assert "llmchat --generate 'what is a llama?'" in run("-n", "5", "what is a llama?").err


def test_help_begins_with_the_common_options():
    out = run("--help").out
    assert max(map(out.index, ("--model", "--file", "--temp "))) < out.index("commands:") < out.index("--mirostat")


def test_a_named_system_prompt_is_used_by_its_option_and_s_points_to_that(scripted):
    with Store.open() as store:
        store.save_system_prompt("pirate", "Say arr.")
    assert "--system-name" in run("--generate", "Hi", "-s", "pirate").err
    assert run("--generate", "Hi", "--system-name", "pirate").err == ""
    assert ["system\npirate<" in scripted.asked[0][0], "system\nSay arr.<" in scripted.asked[1][0]] == [True, True]
    assert "the nearest is 'pirate'" in run("--generate", "Hi", "--system-name", "pirat").err
