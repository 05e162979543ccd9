import pytest

from llmchat.cli.main import main
from llmchat.core.history.store import Store


@pytest.fixture
def store():
    with Store.open() as store:
        yield store


@pytest.fixture
def run(capfd):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capfd.readouterr()
        return err if status else out

    return run
