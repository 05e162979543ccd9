"""Test data that many tests read."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def vectors(name):
    """Expected values from the vendors' own code, one per line of tests/vectors/NAME.jsonl."""
    with open(ROOT / "tests" / "vectors" / f"{name}.jsonl", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def program(name):
    """Its path. Without it the test is skipped, but fails in CI, which installs it."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on PATH")
    return path


def public(name):
    """Other projects' data, kept beside the checkout. Without it, the test is skipped."""
    path = ROOT.parent / "shared" / "public" / name
    if not path.exists():
        pytest.skip(f"needs {name}, which is not part of this repository")
    return path
