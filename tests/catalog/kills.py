"""Killing a process that downloads and quantises a model, and checking what it leaves."""

import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter

from tests.tiny_models import TINY, write_folder

CHILD = """
import sys
from llmchat.core.catalog.resolve import locate
from llmchat.core.weights.load import load_network

def report(event):
    print(getattr(event, "stage", "download"), flush=True)
    sys.stdin.read(1)  # so that it cannot run far ahead of its killer

load_network(locate("maker/victim", report), report=report)
"""


def kill_repeatedly(hub, scratch, kills, seed):
    """Each process takes over from the last. Returns how many died at each stage."""
    source = hub.add("maker/victim", write_folder(scratch / "victim", TINY | {"intermediate_size": 4096}, shards=3))
    home, chance = scratch / "killed", random.Random(seed)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "LLMCHAT_CACHE": str(home), "no_proxy": "127.0.0.1"}

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", CHILD], env=environment, text=True, **pipes)

    def finish():
        with start() as child:
            child.communicate()
        assert child.returncode == 0
        (copy,) = home.glob("models/*/*.q8_0")
        data = copy.read_bytes()
        assert not [*home.rglob("*part")]
        shutil.rmtree(home)
        return data

    expected, stages = finish(), Counter()
    while stages.total() < kills or len(stages) < 2:
        with start() as child:
            steps = chance.randint(1, 30)
            os.write(child.stdin.fileno(), b"." * steps)
            lines = [line for _ in range(steps) if (line := child.stdout.readline())]
            time.sleep(chance.random() / 500)
            child.kill()
        assert child.returncode <= 0 or os.name == "nt"
        if child.returncode:
            stages[lines[-1].strip()] += 1
        assert all(file.read_bytes() == source[file.name] for file in home.glob("hub/*/snapshots/*/*"))
        if any(home.glob("models/*/*.q8_0")):
            assert finish() == expected
    assert finish() == expected
    return stages
