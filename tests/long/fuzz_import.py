"""Fuzz the importer and the exports: python -m tests.long.fuzz_import [libFuzzer options]. Needs atheris."""

import copy
import io
import json
import random
import sys
import tempfile
from pathlib import Path

from llmchat.core.config.options import ModelOptions, ReplyOptions

LIMITS = ["-max_total_time=600", "-timeout=30", "-rss_limit_mb=1024", "-max_len=16384", "-len_control=0"]
KEYS = [*ModelOptions.table(), *ReplyOptions.table(), "reply", "tool_calls", "other_branches"]
KEYS += ["system", "images", "thinking", "function_call", "output", "files", "parent", "recipient", "origin", "drafts"]
ODD = [None, True, -1, 0, 3, 1e999, 2**70, 0.5, "", "\ud800", "0001-01-01T00:00+23:00", [], [[]], {}, {"a": {}}]


def check(data):
    """A file is refused in one line, or it is stored once, exported in every format and imported again unchanged."""
    from llmchat.core.errors import LlmchatError
    from llmchat.core.history import export
    from llmchat.core.history.store import Store
    from llmchat.core.text import printable
    from tests.history.helpers import imported

    with Store.temporary() as store, Store.temporary() as restored:
        try:
            summary = imported(store, data)
        except LlmchatError as error:
            assert str(error) == printable(str(error)) and "\n" not in str(error)
            assert str(error).startswith("Cannot import")  # and not that the store failed
            return False
        assert imported(store, data).added == []
        for conversation in summary.added:
            archive = store.archive(conversation)
            assert not archive.damaged
            for kind in export.FORMATS:
                text = export.render(archive, kind)
                assert text == printable(text)
        first, second = io.BytesIO(), io.BytesIO()
        export.send_backup(store, first)
        assert imported(restored, first.getvalue()).errors == []
        export.send_backup(restored, second)
        assert json.loads(second.getvalue()) == json.loads(first.getvalue())
    return True


def places(value):
    """Each (list or object, key) inside a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def mutate(data, most, seed):
    """Changed bytes are rarely JSON, so most changes are made to one value."""
    import atheris

    rng = random.Random(seed)
    try:
        document = json.loads(data)
        holder, key = rng.choice(found := places(document))
    except (ValueError, IndexError, RecursionError):
        return atheris.Mutate(data, most)
    match rng.randrange(8):
        case 0:
            return atheris.Mutate(data, most)
        case 1:
            del holder[key]
        case 2:
            other, other_key = rng.choice(found)
            holder[key] = copy.deepcopy(other[other_key])
        case 3 if isinstance(holder, dict):
            holder[rng.choice(KEYS)] = rng.choice(ODD)
        case 4 | 5 | 6 if isinstance(holder[key], str):
            holder[key] = atheris.Mutate(holder[key].encode(errors="replace") or b" ", 2000).decode(errors="replace")
        case _:
            holder[key] = rng.choice(ODD)
    return json.dumps(document).encode()[:most]


def main():
    import atheris

    with atheris.instrument_imports(include=["llmchat"]):
        from llmchat.core.history import export, importer  # noqa: F401
        from llmchat.core.history.store import Store
        from llmchat.core.history.writers import html_export  # noqa: F401
    from tests.history.helpers import HOSTILE, branching, with_every_part
    from tests.history.samples import SAMPLES, chatgpt_zip

    with tempfile.TemporaryDirectory() as corpus, Store.temporary() as store:
        Path(corpus, "ours").write_bytes(export.render(store.archive(branching(store)), "json").encode())
        Path(corpus, "parts").write_bytes(export.render(store.archive(with_every_part(store)), "json").encode())
        export.write_backup(store, Path(corpus, "backup"))
        Path(corpus, "zip").write_bytes(chatgpt_zip())
        for name, sample in SAMPLES.items():
            Path(corpus, name).write_text(json.dumps(sample()))
        reply = f"<think>a</think>{HOSTILE}\n\n|a|b|\n|-|-|\n\n> - [x](y)\n```c\nint x;"
        messages = [{"role": "user", "content": [{"text": "Hi"}]}, {"role": "assistant", "content": reply}]
        Path(corpus, "list").write_text(json.dumps(messages))
        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], corpus], check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
