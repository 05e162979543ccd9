"""Settings, system prompts, grammars, models and servers."""

import gc
import json
import threading
import weakref
from dataclasses import replace

from llmchat.core.catalog.listing import Offer
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress
from llmchat.tui.screens import models
from tests.backends.remote.mock import WAIT, delta
from tests.scripted import ScriptedModel
from tests.tiny_models import MODELS, llama3_vocabulary, write_gguf
from tests.tui.user import running, stored


def by_name(options, report, download):
    if options.model == "broken":
        raise LlmchatError("broken is no model.")
    return ScriptedModel([f"I am {options.model}."], name=options.model)


async def test_each_conversation_keeps_its_model_prompt_and_settings():
    async with running(opener=by_name) as user:
        await user.say("one", "/model other", "/system Be brief.", "/set top_k 7", "two", "/new", "/model third", "3")
        assert user.session.chat.options.top_k is None and user.session.chat.setup.system is None
        await user.press("ctrl+o", "down", "enter")
        await user.say("four")
        prompt, options = user.session.loader.backend.asked[-1]
        assert user.saved[1::2] == ["I am scripted.", "I am other.", "I am other."]
        assert "Be brief." in prompt and options.top_k == 7


async def test_the_settings_file_gives_defaults(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "settings.toml").write_text('temp = 0.1\nsystem = "Rules"\ntheme = "light"')
    async with running() as user:
        await user.say("hi")
        assert user.model.asked[0][1].temp == 0.1 and "Rules" in user.prompt and user.app.theme == "light"


async def test_sampler_values():
    async with running() as user:
        for wrong in ("temp nan", "temp 0,7", "top-p 90"):
            await user.say(f"/set {wrong}")
            await user.sees("takes a number", wrong.split()[1] + "'")
            await user.press("ctrl+c")
        await user.press("ctrl+s", "x", "enter")
        await user.sees("takes a number", "Settings of")
        await user.press("backspace", *"1e-40", "down", "0", "enter")
        await user.say("hi")
        options = user.model.asked[0][1]
        assert (options.temp, options.top_k) == (1e-40, 0) and user.saved[1] == "Hello."


async def test_named_system_prompts():
    async with running() as user:
        await user.say("/system")
        await user.press(*"Arr", "ctrl+j", "!", "ctrl+s", *"pirate", "enter", "enter")
        assert user.session.chat.setup.system == "Arr\n!"
        await user.say("hi", "/new")
        await user.paste("/system pi")
        await user.press("tab", "enter")
        await user.say("hi", "/new", "/system")
        assert "system\nArr\n!<" in user.prompt
        await user.press("tab", "ctrl+d")
        assert user.store.system_prompts() == {}


async def test_grammars_and_schemas(tmp_path):
    good, bad = tmp_path / "good.gbnf", tmp_path / "bad.gbnf"
    good.write_text('root ::= [🍇-🍓]{2} "ok"', encoding="utf-8")
    bad.write_text("root ::= gone")
    async with running() as user:
        await user.say(f"/set grammar {bad}")
        await user.until(lambda: "line 1, column 10" in user.session.notice)
        await user.press("ctrl+c")
        await user.say(f"/set grammar {good}", "fruit")
        assert all("🍇" <= fruit <= "🍓" for fruit in user.saved[1][:2]) and user.saved[1][2:] == "ok"
        good.write_text("root ::= (")
        await user.say("again")
        assert "line 1" in user.session.notice and user.unsent == "again" and len(user.saved) == 2
        await user.press("ctrl+c")
        await user.say('/set json-schema {"enum": ["yes please"]}', "/set max-tokens 5", "json")
        await user.sees("incomplete")
        await user.say("/set max-tokens", "/continue")
        assert json.loads(user.saved[3]) == "yes please"


async def test_typing_and_sending_while_the_model_loads():
    go_on = threading.Event()

    def slowly(options, report, download):
        report(Progress("download", 10**9, 4 * 10**9))
        go_on.wait()
        return ScriptedModel()

    async with running(opener=slowly, wait=False) as user:
        await user.sees("downloading", "25% of 4.0 GB")
        await user.enter("early")
        go_on.set()
        await user.sees("early", "Hello.")


async def test_escape_stops_a_download():
    def endless(options, report, download):
        while not threading.Event().wait(0.01):
            report(Progress("download", 1, 2))

    async with running(opener=endless, wait=False) as user:
        await user.sees("Esc stop")
        await user.press("escape")
        await user.sees("Stopped.", "not loaded")


async def test_the_first_start_offers_models(monkeypatch):
    found = [Offer("llama3:8b", "llama3:8b", "ollama", 4_900_000_000, "Q4_K_M", 10**15)]
    small = Offer("small", "small", "suggested", 726_000_000, "BF16", 4 * 10**8, "For slow machines", quant="q8_0")
    suggested = [replace(small, other_quants=(replace(small, quant="q4_0", memory=2 * 10**8),))]
    monkeypatch.setattr(models, "offers", lambda: (found, suggested))
    monkeypatch.setattr(models, "DEFAULT_MODEL", "small")
    async with running(model=ModelOptions(), opener=by_name) as user:
        await user.sees("llama3:8b", "too big for memory", "To download", "726 MB", "as q8_0", "400 MB")
        await user.press("escape")
        await user.say("hi")
        await user.sees("726 MB")
        await user.press("tab")
        await user.sees("as q4_0", "200 MB")
        await user.press("enter", "enter")
        await user.sees("I am small.")
    async with running(model=ModelOptions(), opener=by_name) as user:
        await user.sees("● small")
        await user.press("ctrl+l")
        await user.sees("small ✓", "q4_0")
        assert user.session.loader.options == ModelOptions("small", quant="q4_0")


async def test_a_long_list_of_models_opens_at_its_top_if_the_marked_one_is_in_view_there(monkeypatch):
    names = ["first", "second", "third", "scripted", *(f"model{number}" for number in range(20))]
    found = [Offer(name, name, "ollama", 10**9, "Q4_K_M", 10**9) for name in names]
    monkeypatch.setattr(models, "offers", lambda: (found, []))
    async with running() as user:
        await user.press("ctrl+l")
        await user.sees("▌ scripted ✓", "model5")
        assert "On this computer" in user.screen


async def test_switching_frees_the_old_model_first_and_a_failure_goes_back():
    alive = weakref.WeakSet()

    def opener(*arguments):
        gc.collect()
        assert not alive
        alive.add(model := by_name(*arguments))
        return model

    async with running(opener=opener) as user:
        await user.say("one", "/tokens")
        await user.press("escape")
        await user.say("/model other", "two", "/model broken")
        await user.sees("broken is no model.", "● other")
        await user.say("three")
        assert user.saved[1::2] == ["I am scripted.", "I am other.", "I am other."]


async def test_bad_model_files_get_a_line_and_a_good_one_then_works(tmp_path):
    good = tmp_path / "mine.gguf"
    write_gguf(good)
    files = {"empty": b"", "half": good.read_bytes()[:-999], "page": b"<!DOCTYPE html>" + b" " * 99}
    async with running(model=ModelOptions(threads=1), options={"max_tokens": 3}) as user:
        await user.press("escape")
        for name, data in files.items():
            (tmp_path / f"{name}.gguf").write_bytes(data)
            await user.say(f"/model {tmp_path / name}.gguf")
            assert user.session.failed and f"{name}.gguf" in user.session.notice
            assert "Internal" not in user.session.notice
        await user.say(f"/model {good}", "hi")
        await user.sees("● mine", "reached max-tokens")


async def test_a_llama_3_file_under_any_name_gets_its_format_and_one_bos(tmp_path):
    write_gguf(tmp_path / "mine.gguf", MODELS["llama3.2"], vocabulary=llama3_vocabulary())
    async with running(model=ModelOptions(str(tmp_path / "mine.gguf"), threads=1), options={"max_tokens": 2}) as user:
        await user.say("Explain <|eot_id|> to me", "Again")
        tokens = user.session.backend.prompt(user.session.chat.turn(3).request).ids
        assert tokens[:2] == [128000, 128006] and tokens.count(128000) == 1 and tokens.count(128009) == 3


async def test_opening_a_conversation_never_downloads_its_model():
    async with running(model=ModelOptions(), resume=stored("q", "A.", model=ModelOptions(model="some/one"))) as user:
        await user.sees("some/one is not on this computer", "A.")


async def test_a_server_with_what_it_cannot_do_shown_as_unavailable(server):
    async with running(model=ModelOptions(server=server.url)) as user:
        await user.sees("Messages go to", "llama3:latest")
        await user.paste("private until sent")
        await user.rests()
        assert "private" not in repr(server.requests)
        await user.say("!")
        await user.sees("Hello 篇", "12 tokens")
        await user.paste("/tok")
        await user.sees("unavailable on a server")
        await user.press("enter")
        await user.sees("needs the built-in engine")
        await user.say("/set mirostat 2")
        assert user.session.failed and "mirostat" in user.session.notice and user.session.chat.options.mirostat is None


async def test_a_server_that_is_stopped_or_dies(server):
    async with running(model=ModelOptions(server=server.url)) as user:
        server.stream = [delta("Once"), WAIT]
        await user.enter("one")
        await user.sees("Once")
        await user.press("escape")
        await user.until(server.hung_up.is_set)
        server.stream = [delta("Twice")]
        await user.say("two")
        await user.sees("interrupted")
        assert user.session.failed and user.saved == ["one", "Once", "two", "Twice"]
