"""The examples in the README and the docs run, and their links lead somewhere.

A page runs in an empty folder, offline, with ./model.gguf as the last used model. What a block does, by its fence:

    console          each `$ ` line runs in bash; the lines under it, if any, are its output, with ... for anything
    sh               needs a terminal, the network or minutes, so its llmchat commands are only parsed
    python           runs, in one namespace for the page
    ... file=NAME    is written to that file; a settings.toml is only checked
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from llmchat.cli.arguments import read_options
from llmchat.cli.parser import build_parser, parse
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.catalog.names import suggestions
from llmchat.core.config.model_choice import remember_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import load_settings, settings_path
from tests.support import ROOT, SMALL_MODEL
from tests.tiny_models import write_gguf

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)(`{3,})(\w*)(?: file=(\S+))?\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
LARGE_MODEL = re.compile(r"HuggingFaceTB/SmolLM2-(360M|1\.7B)-Instruct|smollm2-(360m|1\.7b)")
TOKENS = 24  # in a reply that sets no limit of its own

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run_console(block):
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        script = f'llmchat() {{ {shlex.quote(sys.executable)} -m llmchat "$@"; }}; set -o pipefail; {command}'
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-c", script], encoding="utf-8", **streams)
        assert bool(done.returncode) == shown.startswith("llmchat:"), (command, done.stdout)
        pattern = ".*".join(map(re.escape, shown.strip().split("...")))
        assert not shown.strip() or re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), (command, done.stdout)


def parse_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[|&;] |^\w+=\S+ )(?:llmchat|python3 run\.py(?! --tests| --lint))( .*|$)", line):
            words = shlex.split(found[1], comments=True)
            end = next((at for at, word in enumerate(words) if word in ("|", "&&", ">", ">>", "<")), None)
            if not {"--help", "--version"} & set(words):
                args = parse(words[:end])
                options, _ = read_options(args, ModelOptions), read_options(args, ReplyOptions)
                if options.model and not options.server:
                    assert "/" in options.model or options.model.endswith(".gguf") or options.model in suggestions()


def use_settings(text):
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text(text, "utf-8")
    load_settings()


@each_page
@pytest.mark.skipif(not shutil.which("bash") or os.name != "posix", reason="the examples are for bash")
def test_examples(page, tmp_path, monkeypatch, request):
    text, reply, names = LARGE_MODEL.sub(SMALL_MODEL, page.read_text("utf-8")), LocalModel.reply, {}
    if re.search("smollm2", text, re.IGNORECASE):
        request.getfixturevalue("small_model_folder")
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("llmchat.core.backends.open.DEFAULT_MODEL", "model.gguf")
    remember_model(ModelOptions(model=write_gguf(folder / "model.gguf")))

    def reply_briefly(model, request, *rest):
        options = replace(request.options, max_tokens=request.options.max_tokens or TOKENS)
        return reply(model, replace(request, options=options), *rest)

    monkeypatch.setattr(LocalModel, "reply", reply_briefly)
    for indent, _, language, name, block in BLOCK.findall(text):
        block = re.sub(f"(?m)^{indent}", "", block)
        use_settings(block if name == "settings.toml" else f"max_tokens = {TOKENS}")
        if name:
            (folder / name).write_text(block, "utf-8")
        elif language == "console":
            run_console(block)
        elif language == "sh":
            parse_commands(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings], target


def test_the_reference_has_every_command_and_option():
    text = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "sampling.md"))
    parser = build_parser()
    commands = parser.get_default("commands")
    flags = {flag for one in (parser, *commands.values()) for flag in one._option_string_actions if "_" not in flag}
    assert flags - set(re.findall(r"--?[a-z][a-z-]*", text)) == set()
    assert [name for name in commands if f"llmchat {name}" not in text] == []
