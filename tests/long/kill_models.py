"""Kill downloading and quantising at random moments: python -m tests.long.kill_models [KILLS]."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.catalog.hub import Hub
from tests.catalog.kills import kill_repeatedly

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Hub()) as hub:
        stages = kill_repeatedly(hub, Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200, seed=None)
    print(f"Nothing half-written was used. Kills in each stage: {dict(stages)}")
