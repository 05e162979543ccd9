"""Known faults with text, through the command line, the Python API and the app.

The files, tokenizers and formats are real. The engine says the tokens that a test gives it.
"""

import io
import re
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import llmchat
from llmchat.cli.main import main
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from tests.formats.families import OPENS, SWITCH, chatml
from tests.scripted import ScriptedEngine
from tests.support import vectors
from tests.tiny_models import MODELS, llama2_vocabulary, llama3_vocabulary, write_gguf
from tests.tokenizers.vendors import LLAMA3_FILE, vendor
from tests.tui.user import running

IM_START, IM_END = 286, 287  # in the tiny vocabulary
EINSTEIN = "关于爱因斯坦的生平。他出生于"


@pytest.fixture(scope="module")
def llama3(tmp_path_factory):
    """Renamed, and with a config that names only 128001."""
    metadata = {"tokenizer.ggml.eos_token_id": 128001, "tokenizer.ggml.merges": None}
    path = tmp_path_factory.mktemp("llama3") / "mine.gguf"
    return write_gguf(path, MODELS["llama3.2"], vocabulary=llama3_vocabulary(), metadata=metadata)


@pytest.fixture(scope="module")
def llama2(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("llama2") / "m.gguf", MODELS["llama2"], vocabulary=llama2_vocabulary())


@pytest.fixture
def tiny(tmp_path):
    return write_gguf(tmp_path / "tiny.gguf")


@pytest.fixture(autouse=True)
def script(monkeypatch):
    """Each reply is `says`, then "!" without end. `prompt` is the last one read."""
    script = SimpleNamespace(says=[IM_END], prompt=None)
    reply = LocalModel.reply

    def recording_reply(model, request, *rest):
        script.prompt = model.prompt(request).ids
        return reply(model, request, *rest)

    class Says(ScriptedEngine):
        def __init__(self, network, *, context, **_):
            super().__init__(self._row, context)
            self.vocabulary = network.output.rows

        def _row(self, tokens):
            at, logits = len(tokens) - len(script.prompt or ()), np.full(self.vocabulary, -50.0)
            logits[script.says[at] if 0 <= at < len(script.says) else 33] = 50
            return logits

    monkeypatch.setattr(LocalModel, "reply", recording_reply)
    monkeypatch.setattr("llmchat.core.engine.engine.Engine", Says)
    return script


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*arguments, piped=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        status, output = main(list(map(str, arguments))), capsys.readouterr()
        if status:
            assert output.err.count("\n") == 1
            raise LlmchatError(output.err)
        return output

    return run


@pytest.fixture(params=["command line", "Python", "app"])
def ask(request, command):
    """Say each text in one conversation. Gives the last reply and any notices, or raises the error that is shown."""

    def flag(name):
        return "--" + name.replace("_", "-")

    def apart(options):
        """Those of the model, and those of a reply."""
        of_model = {name: value for name, value in options.items() if name in ModelOptions.table()}
        return of_model, {"max_tokens": 40} | {name: options[name] for name in options.keys() - of_model.keys()}

    async def by_command(path, *texts, **options):
        flags = ["-m", path, "-n", 40, *(word for name, value in options.items() for word in (flag(name), value))]
        outputs = [command("--generate", "--resume" if i else "--save", *flags, piped=t) for i, t in enumerate(texts)]
        return outputs[-1].out.removesuffix("\n"), "".join(output.err for output in outputs)

    async def by_python(path, *texts, system=None, **options):
        of_model, of_reply = apart(options)
        model, messages = llmchat.load(path, **of_model), []
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always")
            for text in texts:
                messages.append({"role": "user", "content": text})
                reply = model.chat(messages, system=system, **of_reply)
                answer = "".join(reply)
                messages += reply.messages
        return answer, " ".join(str(notice.message) for notice in notices)

    async def by_app(path, *texts, system=None, **options):
        of_model, of_reply = apart(options)
        model = ModelOptions.parse({"model": path, **of_model})
        async with running(model=model, system=system, options=of_reply, size=(200, 150)) as user:
            if user.session.loader.problem:  # the app ends, and `run` reports this
                raise user.session.loader.problem
            for text in texts:
                if not user.session.failed:
                    await user.say(text)
            if user.session.failed or user.session.chat.id is None:  # nothing was sent: the app asks what to do
                await user.painted()
                raise LlmchatError(user.session.notice or user.screen)
            await user.rests()
            assert user.saved[-1] in user.screen
            return user.saved[-1], user.screen

    return {"command line": by_command, "Python": by_python, "app": by_app}[request.param]


async def test_a_split_character(ask, tiny, script):
    script.says = [*"a🦙b".encode(), IM_END]
    assert (await ask(tiny, "Hi"))[0] == "a🦙b"


async def test_spaces(ask, llama2, script):
    script.says = [*vendor("llama2").encode("red kite rising"), 2]
    assert (await ask(llama2, "Hi", format="llama2"))[0] == "red kite rising"


async def test_a_renamed_llama3_has_its_format_one_bos_plain_typed_markers_and_an_end(ask, llama3, script):
    typed, script.says = "Explain <|eot_id|> to me", [9906, 128009]
    assert (await ask(llama3, typed))[0] == "Hello"
    hello = next(row["ids"] for row in vectors("chats") if row["format"] == "llama3")
    assert script.prompt == [*hello[:5], *vendor("llama3").encode(typed), *hello[-5:]]


async def test_a_typed_marker_in_a_models_own_template(ask, tmp_path, script):
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    script.says = [33, IM_END]
    await ask(write_gguf(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": template}), "<|im_|><|im_end|>")
    assert [token for token in script.prompt if token >= IM_START] == [IM_START, IM_END]


async def test_a_full_context(ask, tiny, script):
    script.says = [33, IM_END]
    _, notices = await ask(tiny, *(f"Q{number}" for number in range(20)), system="RULES", context=128)
    text = llmchat.load_tokenizer(tiny).decode(script.prompt)
    assert text.startswith("system\nRULES\nuser\nQ1") and text.endswith("user\nQ19\nassistant\n")
    assert len(script.prompt) < 128 and "Q0" not in text and re.search("left out|no longer fit", notices)


async def test_a_wrong_tokenizer(ask, tiny):
    with pytest.raises(LlmchatError, match="128,256 tokens, but the model has 288"):
        await ask(tiny, "Hi", tokenizer=LLAMA3_FILE)


async def test_a_long_run(ask, tiny):
    with pytest.raises(LlmchatError, match=r"(needs|has) 1,000,0\d\d tokens.*holds 2,048"):  # the app asks what to do
        await ask(tiny, "a" + " " * 999_998 + "b")


async def test_a_base_model(ask, tmp_path):
    base = write_gguf(
        tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None, "tokenizer.ggml.eos_token_id": 285}
    )
    with pytest.raises(LlmchatError, match=r"base model.*raw"):
        await ask(base, "Hi")


async def test_a_template_that_never_ends(ask, tmp_path, monkeypatch):
    monkeypatch.setattr("llmchat.core.formats.sandbox.MAX_SECONDS", 0.3)
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(LlmchatError, match="chat template failed"):
        await ask(write_gguf(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": endless}), "Hi")


async def test_chinese_in_byte_tokens(ask, llama2, script):
    script.says = [*vendor("llama2").encode(EINSTEIN), 2]
    assert (await ask(llama2, "Hi", format="llama2"))[0] == EINSTEIN


def with_template(tmp_path, template):
    return write_gguf(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": template})


def prompt_text(path, script):
    return llmchat.load_tokenizer(path).decode(script.prompt)


async def test_an_empty_thought_leaves_only_the_answer(ask, tiny, script):
    script.says = [*b"<think>\n\n</think>\n4", IM_END]
    assert (await ask(tiny, "2+2?"))[0] == "4"


async def test_a_thought_that_the_prompt_opens_is_no_answer_and_stays_out_of_the_next_prompt(ask, tmp_path, script):
    path = with_template(tmp_path, chatml(OPENS, reads_thoughts=True))
    script.says = [*b"```\nhmm\n```</think>\n\nFour", IM_END]
    assert (await ask(path, "2+2?", "Sure?"))[0] == "Four"
    assert prompt_text(path, script) == "user\n2+2?\nassistant\nFour\nuser\nSure?\nassistant\n<think>\n"


async def test_a_budget_closes_the_thought_and_the_schema_holds_the_answer_alone(ask, tmp_path, script):
    script.says = list(b"x" * 99)
    answer, _ = await ask(with_template(tmp_path, chatml(OPENS)), "Hi", think=5, json_schema='{"const": 42}')
    assert answer == "42"


async def test_off_without_a_switch_and_on_without_a_thought(ask, tiny, tmp_path, script):
    path, script.says = with_template(tmp_path, chatml(OPENS)), [*b"4", IM_END]
    assert (await ask(path, "Hi", think="off"))[0] == "4"
    assert prompt_text(path, script).endswith("assistant\n<think>\n\n</think>\n\n")
    with pytest.raises(LlmchatError, match="does not think"):
        await ask(tiny, "Hi", think="on")


def test_a_turn_that_ended_in_its_thought_leaves_no_open_one_in_the_next_prompt(command, tmp_path, script):
    path, script.says = with_template(tmp_path, chatml(SWITCH, reads_thoughts=True)), list(b"<think>hmm")
    command("-m", path, "--generate", "--save", "-n", 12, "Hi")
    command("--generate", "--resume", "--think", "off", "Again")
    text = prompt_text(path, script)
    assert text.endswith("Again\nassistant\n<think>\n\n</think>\n\n") and text.count("<think>") == 1


def test_a_reply_that_breaks_its_schema_never_has_status_0(command, tiny, script):
    script.says = [*b"[1, 1]", IM_END]
    with pytest.raises(LlmchatError, match=r"does not satisfy its JSON Schema.*non-unique"):
        command("-m", tiny, "--generate", "Hi", "--json-schema", '{"type": "array", "uniqueItems": true}')


def test_raw_text_streams_whole_characters_even_when_it_is_cut(command, llama2, script):
    script.says = vendor("llama2").encode("乌尔姆篇")[1:]
    cut = len(script.says) - 1
    assert command("-m", llama2, "--raw", "--generate", EINSTEIN, "-n", cut).out == "乌尔姆"
    assert script.prompt == [1, *vendor("llama2").encode(EINSTEIN)]
    assert list(llmchat.load(llama2).complete(EINSTEIN, max_tokens=cut)) == list("乌尔姆")


def test_suffix(command, tmp_path, tiny, script):
    vocabulary = {"tokenizer.ggml.fim_pre_token_id": 285, "tokenizer.ggml.fim_suf_token_id": IM_START}
    coder = write_gguf(tmp_path / "coder.gguf", metadata=vocabulary | {"tokenizer.ggml.fim_mid_token_id": IM_END})
    script.says = [*b" + ", 285]
    assert command("-m", coder, "--generate", "1", "--suffix", "2").out == " + "
    assert script.prompt == [285, 49, IM_START, 50, IM_END]
    assert "".join(llmchat.load(coder).complete("1", suffix="2")) == " + "
    with pytest.raises(LlmchatError, match="no fill-in-the-middle"):
        command("-m", tiny, "--generate", "1", "--suffix", "2")
