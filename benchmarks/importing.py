"""Time importing a zipped ChatGPT export of 500 MB, and backing it up: python -m benchmarks.importing. POSIX only.

With 10,000 conversations and 518 MB unpacked, one Zen 5 core takes 60 s of CPU time and 52 MB to import, 29 s and 51 MB
to import again, and 11 s and 26 MB for `export --all`.
"""

import argparse
import json
import os
import string
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from pathlib import Path

from benchmarks.search import Language

MESSAGES = 36
WORDS = {"user": 25, "assistant": 225}
START = 1_700_000_000


def conversation(number: int, language: Language) -> dict[str, object]:
    """With the fields around each message that a real export has, which are a third of its size."""
    mapping, parent = {}, None
    for index in range(MESSAGES):
        id, role = str(uuid.uuid4()), "assistant" if index % 2 else "user"
        message = {
            "id": id,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": START + 100 * number + index + 0.5,
            "content": {"content_type": "text", "parts": [language.text(WORDS[role])]},
            "status": "finished_successfully",
            "weight": 1.0,
            "metadata": {"model_slug": "gpt-4o", "request_id": id, "citations": [], "finish_details": {"type": "stop"}},
            "recipient": "all",
        }
        mapping[id], parent = {"id": id, "message": message, "parent": parent}, id
    return {"id": str(number), "title": language.text(4), "create_time": START + 100 * number, "mapping": mapping}


def write_export(path: Path, count: int) -> int:
    """Returns its size unpacked."""
    language = Language(string.ascii_lowercase, (3, 9), " ")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        with packed.open("conversations.json", "w", force_zip64=True) as file:
            for number in range(count):
                file.write((b"," if number else b"[") + json.dumps(conversation(number, language)).encode())
            file.write(b"]")
        return packed.getinfo("conversations.json").file_size


def measure(name: str, *arguments: str | Path) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "llmchat", *arguments], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"| {name} | {time.perf_counter() - start:.0f} | {used.ru_utime + used.ru_stime:.0f} | {peak:.0f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=10_000)
    count = parser.parse_args().conversations
    with tempfile.TemporaryDirectory() as name:
        export, backup = Path(name, "export.zip"), Path(name, "backup.json")
        os.environ["LLMCHAT_DATA"] = name
        print(f"{count:,} conversations of {MESSAGES} messages, {write_export(export, count) / 1e6:.0f} MB unpacked\n")
        print("| Work | s | CPU s | Peak MB |\n|---|--:|--:|--:|")
        measure("Import", "import", export)
        measure("Import again", "import", export)
        measure("Back up", "export", "--all", "-o", backup)


if __name__ == "__main__":
    main()
