"""Show that real replies lose nothing: python -m tests.long.read_replies FILE, with a JSON string on each line.

Nothing was lost of 568 replies on maths, code and prices, from the outputs that Arena-Hard and AlpacaEval publish.
"""

import json
import sys
from pathlib import Path

from llmchat.core.text import printable
from tests.markup.losses import in_html, lost, on_screen

replies = [printable(json.loads(line)) for line in Path(sys.argv[1]).read_text(encoding="utf-8").split("\n") if line]
failed = 0
for number, reply in enumerate(replies, 1):
    losses = {show.__name__: dict(missing) for show in (on_screen, in_html) if (missing := lost(reply, show(reply)))}
    if losses:
        failed += 1
        print(f"line {number}: {losses}")
print(f"{failed} of {len(replies)} replies lost something")
sys.exit(bool(failed))
