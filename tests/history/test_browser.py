"""The HTML export in a real browser, where there is one."""

import os
import subprocess

from llmchat.core.history import export
from tests.backends.remote.mock import MockServer
from tests.history.helpers import Page, chat
from tests.support import program

QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


def test_the_page_runs_nothing_and_fetches_nothing(store, tmp_path):
    chromium = program("chromium")

    def shown(path):
        command = [chromium, *QUIET.split(), "--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}"]
        command += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        return Page(subprocess.check_output([*command, "--dump-dom", path.as_uri()], encoding="utf-8"))

    with MockServer() as server:
        script = "<script>document.write(6 * 7, 6 * 7, 6 * 7)</script>"
        hostile = f"</title>{script} <img src={server.url}/a> ![b]({server.url}/b) 爱因斯坦"
        export.write(store.archive(chat(store, hostile, hostile)), tmp_path / "export.html")
        page = shown(tmp_path / "export.html")
        assert page.text.count(script) == page.text.count("爱因斯坦") == 4  # the title, the heading and two messages
        assert "424242" not in page.text and server.requests == []

        (tmp_path / "bare.html").write_text(hostile, encoding="utf-8")  # so the checks above can fail
        assert "424242" in shown(tmp_path / "bare.html").text and server.requests
