"""Fuzz the importer, and the exports of what it accepts: python -m tests.long.fuzz_import [SECONDS]. Needs atheris."""

import json
import sys
import tempfile
from pathlib import Path


def check(data):
    """A file is refused in one line, or it can be stored, exported in every format and imported again unchanged."""
    from llmchat.core.errors import LlmchatError
    from llmchat.core.history import export, importer
    from llmchat.core.history.store import Store
    from llmchat.core.text import decode, printable

    try:
        archive = importer.parse(decode(data, "file"), "file")
    except LlmchatError as error:
        assert str(error) == printable(str(error)) and "\n" not in str(error)
        return False
    with Store.temporary() as store:
        conversation = store.add(archive)
        store.setup(conversation)
        texts = {kind: export.render(store.archive(conversation), kind) for kind in export.FORMATS}
        assert all(text == printable(text) for text in texts.values())
        again = export.render(store.archive(store.add(importer.parse(texts["json"], "again"))), "json")
        assert json.loads(again) == json.loads(texts["json"])
    return True


def main():
    import atheris

    with atheris.instrument_imports(include=["llmchat"]):
        from llmchat.core.history import export, html_export, importer  # noqa: F401
        from llmchat.core.history.store import Store
    from tests.history.helpers import HOSTILE, branching

    with tempfile.TemporaryDirectory() as corpus, Store.temporary() as store:
        Path(corpus, "ours").write_bytes(export.render(store.archive(branching(store)), "json").encode())
        reply = f"<think>a</think>{HOSTILE}\n\n|a|b|\n|-|-|\n\n> - [x](y)\n```c\nint x;"
        messages = [{"role": "user", "content": [{"text": "Hi"}]}, {"role": "assistant", "content": reply}]
        Path(corpus, "list").write_text(json.dumps(messages))
        seconds = sys.argv[1] if len(sys.argv) > 1 else 600
        atheris.Setup([sys.argv[0], corpus, f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024"], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
