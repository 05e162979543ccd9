import pytest

from llmchat.core.history.store import Store


@pytest.fixture
def store():
    with Store.open() as store:
        yield store
