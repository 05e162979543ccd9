"""`llmchat tokenize`."""

import io
import sys

import pytest

from llmchat.cli.main import main
from tests.support import SMALL_MODEL, vectors
from tests.tiny_models import write_gguf
from tests.tokenizers.vendors import LLAMA3_FILE


@pytest.fixture
def tokenize(tmp_path, capsys):
    tiny = str(write_gguf(tmp_path / "tiny.gguf"))

    def run(*arguments, source=("-m", tiny)):
        status = main(["tokenize", *source, *arguments])
        output = capsys.readouterr()
        return status, output.out + output.err

    return run


def test_pieces_and_ids(tokenize):
    assert tokenize("the é\n\x1b") == (
        0,
        "   256 'th'\n   101 'e'\n    32 ' '\n   195 '\\xc3'\n   169 '\\xa9'\n    10 '\\n'\n    27 '\\x1b'\n",
    )


def test_json_has_no_bos_and_decodes_again(tokenize):
    source = ("-z", str(LLAMA3_FILE))
    assert tokenize("--json", "Cửa Việt", source=source) == (0, "[34, 91163, 101798]\n")
    assert tokenize("--decode", "[34, 91163, 101798]", source=source) == (0, "Cửa Việt\n")


def test_a_repository_and_an_empty_text(tokenize, small_model_folder):
    row = vectors("smollm2")[1]
    assert tokenize("--json", row["text"], source=("-m", SMALL_MODEL)) == (0, f"{row['ids']}\n")
    assert tokenize("--json", "") == (0, "[]\n")


def test_piped_text_and_ids(tokenize, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("a\r\n".encode("utf-16"))))
    assert tokenize("--json") == (0, "[97, 10]\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"97 10\n")))
    assert tokenize("--decode", "--json") == (0, '"a\\n"\n')


def test_a_terminal_gets_colours_and_no_control_characters_of_the_text(tokenize, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = tokenize("th[b]\a")[1]
    assert "\x1b[30;106mth\x1b[0m\x1b[30;103m[" in shown and "\x1b[30;106m256" in shown and "\a" not in shown
    assert tokenize("--decode", "27 97") == (0, "a\n")
    monkeypatch.setenv("NO_COLOR", "1")
    assert tokenize("th") == (0, "   256 'th'\n")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--decode", "12 x"], 2, "not 'x'"),
        (["--decode", "288"], 1, "0 to 287"),
        (["caf\udce9"], 1, "not valid Unicode"),
        (["-z", "no/such.json", "a"], 1, "Cannot read"),
    ],
)
def test_mistakes_get_one_line(tokenize, arguments, status, cause):
    code, output = tokenize(*arguments)
    assert code == status and cause in output and output.count("\n") == 1
