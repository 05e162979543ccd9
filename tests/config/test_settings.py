"""The settings file, and which model wins."""

import pytest

from llmchat.core.config.model_choice import choose_local_model, choose_model, last_model, remember_model
from llmchat.core.config.options import ModelOptions as M
from llmchat.core.config.options import ReplyOptions
from llmchat.core.config.settings import McpServer, Settings, load_settings, settings_path
from llmchat.core.errors import LlmchatError
from llmchat.core.system.folders import data_folder

A, B = "http://127.0.0.1:1", "http://127.0.0.1:2"


def settings(text, **how):
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text(text, **{"encoding": "utf-8"} | how)
    return load_settings()


def test_no_file_means_the_defaults():
    assert load_settings() == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_editors_save_it(encoding):
    text = 'model = "a/b"\ntop-k = 5\nstop = "END"\nsystem = """\nSois\nbref é"""\nmodel_folders = ["mes modèles"]\n'
    folders = (settings_path().parent / "mes modèles",)
    expected = Settings(M(model="a/b"), ReplyOptions(top_k=5, stop=["END"]), "Sois\nbref é", model_folders=folders)
    assert settings(text, encoding=encoding, newline="\r\n") == expected


def test_a_relative_file_starts_at_the_settings_folder():
    assert settings('model = "settings.toml"').model.model == str(settings_path())


def test_a_servers_model_is_no_file_but_its_grammar_is():
    found = settings(f'server = "{A}"\nmodel = "settings.toml"\ngrammar = "settings.toml"')
    assert (found.model.model, found.reply.grammar) == ("settings.toml", str(settings_path()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tempp = 1", "no setting 'tempp'; the nearest is 'temp'"),
        ("temperature = 1", "the nearest is 'temp'"),
        ('sytem = "x"', "the nearest is 'system'"),
        ("top_p = 90", "top_p takes a number from 0 to 1"),
        ("kv_bits = 12", "kv_bits takes 16 or 8, not 12"),
        ("temp = nan", "temp takes a number"),
        ("\ntemp = 0,7", "not valid TOML.*line 2"),
        ('model = "C:\\Users\\me"', "single quotes"),
        ('model = "D:\\new\\test.gguf"', "single quotes"),
        ("system = “Be brief”", "straight quotes"),
        ("temp =\xa01", "no-break spaces"),
        ("model = owner/repo", 'like .* stop = "A"'),
        ('theme = "blue"', "theme takes dark or light"),
        ("[sampling]\ntemp = 1", r"remove the line \[sampling\]"),
        ("top_k = 1\ntop-k = 2", "set twice"),
        ("zebra = 1", r"no setting 'zebra'\.$"),
        ("mcp = 1", r"as in \[mcp.notes\]"),
        ("[mcp.a]\nargs = ['x']", r"in \[mcp.a\], give either a command or a url"),
        ("[mcp.a]\ncommand = 'x'\ntrust = true", "the nearest is 'trusted'"),
        ("[mcp.a]\ncommand = 'x'\ntemp = 0", "temp is out of place"),
        ("[mcp.a]\ncommand = 'x'\nenv = { A = 1 }", "env takes names with texts"),
        ('api_key = "sk-1"', "LLMCHAT_API_KEY"),
        ("stop = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(LlmchatError, match=f"settings.toml.*{message}"):
        settings(text)


def test_the_last_model_is_remembered_while_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.gguf").touch()
    remember_model(M(model="m.gguf", quant="q4_0", format="chatml", tokenizer="z", draft_model="d", threads=3))
    remember_model(M(model="remote", server=A))
    assert choose_model(Settings(), M()) == M(model=str(tmp_path / "m.gguf"), quant="q4_0")
    assert choose_model(Settings(), M(model="m.gguf")).quant == "q4_0"
    (tmp_path / "m.gguf").unlink()
    assert last_model() == M()


@pytest.mark.parametrize(
    ("file", "kept", "given", "chosen"),
    [
        (M(threads=2), None, M(), M(model="last", quant="q4_0", threads=2)),
        (M(model="file"), None, M(), M(model="file")),
        (M(model="file", threads=2), M(model="kept"), M(context=99), M(model="kept", threads=2, context=99)),
        (M(), M(model="kept", tokenizer="z"), M(model="given"), M(model="given")),
        (M(model="file", threads=2), None, M(server=A), M(server=A)),
        (M(server=A, model="big"), None, M(model="small"), M(server=A, model="small")),
        (M(server=A, model="big"), None, M(model=__file__), M(model=__file__)),
        (M(server=A, model="big"), M(model="private"), M(), M(model="private")),
        (M(model="file"), M(server=A, model="big"), M(), M(server=A, model="big")),
    ],
)
def test_which_model_wins(file, kept, given, chosen, monkeypatch):
    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)
    remember_model(M(model="last", quant="q4_0"))
    assert choose_model(Settings(file), given, kept) == chosen


def test_a_script_does_not_change_the_apps_model():
    remember_model(M(model="chosen", quant="q4_0"), app=True)
    assert last_model() == last_model(app=True) == M(model="chosen", quant="q4_0")
    remember_model(M(model="scripted"))
    assert (last_model().model, last_model(app=True).model) == ("scripted", "chosen")


def test_a_format_that_was_remembered_earlier_does_not_carry_over():
    data_folder().mkdir()
    (data_folder() / "last-model.json").write_text('{"model": "m", "format": "pirate.toml", "tokenizer": "z"}')
    assert last_model() == last_model(app=True) == M(model="m")


def test_the_built_in_engine_passes_over_a_server_of_the_file():
    assert choose_local_model(Settings(M(server=A, model="big")), M(model="small")) == M(model="small")


def test_mcp_servers():
    found = settings('temp = 1\n[mcp.a]\ncommand = "x"\nargs = "y"\nenv.K = "v"\n[mcp.b]\nurl = "u"\ntrusted = true')
    assert found.mcp == {"a": McpServer("x", ("y",), {"K": "v"}), "b": McpServer(url="u", trusted=True)}


def test_the_key_does_not_follow_an_old_conversation_to_another_server(monkeypatch):
    monkeypatch.setenv("LLMCHAT_API_KEY", "for B")
    with pytest.raises(LlmchatError, match="Name that server with server"):
        choose_model(Settings(M(server=B)), M(), M(server=A))
    assert choose_model(Settings(M(server=B)), M(server=A), M(server=A)).server == A
