"""What opening a model costs before the engine starts: python benchmarks/loading.py MODEL

The first run starts with an empty cache, so it includes any quantising. Run it with compiled bytecode.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

RUNS = 5


def once(name):
    import numpy  # noqa: F401 (the engine needs it anyway)

    start = time.process_time()
    from llmchat.core.catalog.resolve import locate
    from llmchat.core.weights.load import generation_defaults, load_network

    imported = time.process_time()
    path = locate(name)
    load_network(path)
    generation_defaults(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([imported - start, time.process_time() - imported, peak]))


def main(name):
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, __file__, name, "once"], os.environ | {"LLMCHAT_CACHE": cache}
        first, *later = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(1 + RUNS))
    medians = map(statistics.median, zip(*later, strict=True))
    for title, (imports, reading, peak) in {"first": first, f"median of {RUNS} more": medians}.items():
        print(f"{title:18} imports {imports:.3f} s, reading {reading:.3f} s of CPU; peak {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    (once if sys.argv[2:] else main)(sys.argv[1])
