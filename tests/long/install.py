"""Install the last commit from its git URL and from a wheel, and run it elsewhere: python -m tests.long.install"""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

from tests.support import ROOT, SMALL_MODEL

FOLDERS = {"app": "", "core": "core", "tui": "tui", "prompts": "prompts", "assets": "assets"}


def output(*words):
    return subprocess.check_output(list(map(str, words)), stdin=subprocess.DEVNULL, text=True)


def check(programs, source):
    output(programs / "pip", "install", "--quiet", "--no-compile", source)
    package = Path(output(programs / "python", "-c", "import llmchat.tui.app; print(llmchat.__path__[0])").strip())
    for file in output("git", "-C", "clone", "ls-files", *FOLDERS).splitlines():
        folder, _, rest = file.partition("/")
        is_for_docs = folder == "assets" and rest.endswith((".svg", ".png"))
        assert (package / FOLDERS[folder] / rest).exists() or is_for_docs, f"{file} is not installed"
    question = "What is the capital of France?"
    assert "Paris" in output(programs / "llmchat", "--generate", question, "-m", SMALL_MODEL, "--temp", 0, "--save")
    assert "Paris" in output(programs / "llmchat", "export", "--as", "html")
    print(output(programs / "llmchat", "--version").strip(), "runs from", source)
    output(programs / "pip", "uninstall", "--quiet", "--yes", "llmchat")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(suffix=" é") as name:
        os.chdir(name)
        os.environ.update({f"LLMCHAT_{kind}": os.path.abspath(kind) for kind in ("DATA", "CONFIG", "CACHE")})
        venv.create("venv", with_pip=True)
        programs = Path(name, "venv", "Scripts" if os.name == "nt" else "bin")
        output("git", "clone", "--quiet", ROOT, "clone")
        check(programs, f"git+{Path(name, 'clone').as_uri()}")
        output(programs / "pip", "wheel", "--quiet", "--no-deps", "./clone")
        check(programs, *Path(name).glob("*.whl"))
        os.chdir(ROOT)
