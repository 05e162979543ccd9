"""Saving code over a file, importing, defaults, near misses of a name, and what the settings show."""

import json
import os

import pytest

from llmchat.core.config.options import ModelOptions
from llmchat.core.history.store import Store
from llmchat.core.values.messages import Image, Message
from tests.documents.samples import saved, square
from tests.tiny_models import write_gguf
from tests.tui.user import running, stored

CODE = "```py\ntotal = 0\nprint(total)\n```"


async def test_saving_over_a_file_shows_the_difference_asks_and_can_be_undone(folder):
    old, cart = b"total = 1\r\nprint(total)\r\n", folder / "cart.py"
    cart.write_bytes(old)
    cart.chmod(0o755)
    mode = cart.stat().st_mode
    async with running(resume=stored("q", CODE)) as user:
        await user.say("/save 1 cart.py")
        await user.sees("-total = 1", "+total = 0", "added: 1; removed: 1")
        await user.press("enter")
        await user.rests()
        assert cart.read_bytes() == old
        await user.say("/save 1 cart.py")
        await user.press("down", "enter")
        await user.sees("/undo brings")
        assert cart.read_bytes() == b"total = 0\r\nprint(total)\r\n" and cart.stat().st_mode == mode
        await user.say("/save cart.py")
        await user.sees("already holds")
        await user.say("/save 1 new/dir/x.py")
        assert (folder / "new/dir/x.py").read_bytes() == b"total = 0\nprint(total)\n"
        await user.say("/undo", "/undo")
        assert cart.read_bytes() == old and not (folder / "new/dir/x.py").exists()


async def test_a_file_that_changed_meanwhile_is_neither_replaced_nor_undone(folder):
    cart = folder / "cart.py"
    cart.write_text("old")
    async with running(resume=stored("q", CODE)) as user:
        await user.say("/save cart.py")
        cart.write_text("edited")
        await user.press("down", "enter")
        await user.sees("has changed")
        await user.say("/save other.py")
        (folder / "other.py").write_text("edited")
        await user.say("/undo")
        assert user.session.failed and cart.read_text() == (folder / "other.py").read_text() == "edited"
        (folder / "other.py").write_bytes(b"total = 0\nprint(total)\n")
        await user.say("/undo")  # a refused one can be tried again
        assert not (folder / "other.py").exists()


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
async def test_a_link_is_followed_and_a_folder_or_a_binary_file_is_refused(folder):
    (folder / "real.py").write_text("old")
    (folder / "link.py").symlink_to("real.py")
    (folder / "program").write_bytes(b"\0\1")
    async with running(resume=stored("q", CODE)) as user:
        for name, cause in [("program", "binary"), (".", "not replaced"), ("new/", "is a folder")]:
            await user.say(f"/save {name}")
            assert cause in user.session.notice
        await user.say("/save link.py")
        await user.press("down", "enter")
        await user.rests()
    assert (folder / "link.py").is_symlink() and (folder / "real.py").read_text().startswith("total")


async def test_import_adds_to_the_list_and_says_what_went_wrong(folder):
    messages = [{"role": "user", "content": "From elsewhere"}, {"role": "assistant", "content": "Yes."}]
    (folder / "my chat.json").write_text(json.dumps(messages))
    async with running() as user:
        await user.say("/import my chat.json")
        await user.sees("Imported as conversation 1: From elsewhere")
        await user.say("/import gone.json")
        assert user.session.failed and "gone.json" in user.session.notice
        await user.press("ctrl+o", "enter")
        assert user.saved == ["From elsewhere", "Yes."]


async def test_default_holds_for_new_conversations_also_after_a_restart_and_under_the_command_line():
    older = stored("q", "A.")
    async with running() as user:
        await user.say("/system Be brief.", "/set top-k 7", "/set temp 0.1", "/default", "/new", "hi")
        assert "Be brief." in user.prompt and user.model.asked[-1][1].top_k == 7
    async with running(options={"temp": 0.5}) as user:
        assert (user.session.chat.options.top_k, user.session.chat.options.temp) == (7, 0.5)
        user.main.go_to(older)
        assert user.session.chat.options.top_k is None and user.session.chat.setup.system is None
        await user.say("/default reset", "/new")
        assert user.session.chat.options.top_k is None and user.session.chat.setup.system is None


async def test_a_near_name_of_a_system_prompt_is_offered():
    with Store.open() as store:
        store.save_system_prompt("Pirate", "Say arr.")
    async with running() as user:
        for keys, system in [([], "Say arr."), (["down"], "pirat")]:
            await user.say("/system pirat")
            await user.sees("Use the prompt named “Pirate”")
            await user.press(*keys, "enter")
            assert user.session.chat.setup.system == system
        await user.say("/system Pirate talk is what you speak")
        assert user.session.chat.setup.system == "Pirate talk is what you speak"


async def test_a_wrong_model_name_keeps_its_error_and_the_loaded_model(tmp_path):
    (tmp_path / "config" / "models").mkdir(parents=True)
    (tmp_path / "config" / "settings.toml").write_text('model_folders = ["models"]')
    path = write_gguf(tmp_path / "config" / "models" / "SmolVLM-256M-Instruct.gguf")
    async with running(model=ModelOptions(str(path), threads=1)) as user:
        loaded = user.session.backend
        await user.say("/model smolvlm")
        await user.rests()
        assert user.session.failed and "Did you mean SmolVLM-256M-Instruct" in user.session.notice
        assert user.session.backend is loaded


async def test_a_model_that_cannot_see_goes_on_after_a_picture():
    picture = Image("red.png", "image/png", saved(square("red"), "PNG"))
    async with running(resume=stored(Message.of("user", "What is it?", picture), "A square.")) as user:
        await user.say("And then?")
        await user.sees("cannot see pictures, so it gets only their names", "Hello.")
        assert "user\n[Picture: red.png]\nWhat is it?" in user.prompt


async def test_the_settings_show_every_value_in_force_and_fold_the_rare_samplers():
    async with running(size=(80, 60)) as user:
        await user.press("ctrl+s")
        await user.sees("no limit", "ask when files take long", "rarely used samplers")
        shown = {field.name: field.placeholder for field in user.app.screen.query("Field")}
        assert [shown[name] for name in ("think", "kv_bits", "context")] == ["the model's own", "16", "4096"]
        assert "mirostat" not in user.screen
        await user.press("up", "enter", "down", *"0.5", "enter")
        assert user.session.chat.options.typical == 0.5
        await user.press("ctrl+s")
        await user.sees("▾")


async def test_an_export_just_before_quitting_is_written(folder):
    async with running(resume=stored("q", "A.")) as user:
        await user.enter("/export chat.html")
    assert "A." in (folder / "chat.html").read_text(encoding="utf-8")
