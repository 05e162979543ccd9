"""The ways in which a user opens a model, and mishaps that tests of models share."""

import io
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

import llmchat
from llmchat.cli.arguments import as_flag
from llmchat.cli.main import main


def run(*args):
    """The exit status, stdout and stderr of a command."""
    with (
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO())),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = main(list(map(str, args)))
    return status, out.getvalue(), err.getvalue()


def refusal(model):
    """The one line that both the Python API and the command line give."""
    with pytest.raises(llmchat.LlmchatError) as caught:
        llmchat.load(model, threads=1, report=lambda event: None)
    line = caught.value.spelled(as_flag)
    status, out, err = run("--generate", "Hi", "-m", model, "-t", 1)
    assert (status, out, err.splitlines()[-1]) == (1, "", f"llmchat: {line}"), err
    return line


def logits(model, **options):
    with llmchat.load(model, threads=1, **{"report": lambda event: None} | options) as loaded:
        return loaded.logits([5, 1, 7, 3])


@contextmanager
def files_limited_to(size):
    """Writes fail past this size, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
