"""Search by meaning with the real granite-embedding, and what it leaves on the disk with a small random encoder."""

import os
import threading

import pytest

from llmchat.core.chat.chat import Chat
from llmchat.core.config.options import ReplyOptions
from llmchat.core.config.settings import Settings, settings_path
from llmchat.core.documents import search as searching
from llmchat.core.documents.search import Search
from llmchat.core.embedding import vector_cache, vectors
from llmchat.core.embedding.embedder import Embedder
from llmchat.core.embedding.open import open_embedder
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.system.folders import data_folder
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import File, Message, ToolCall
from llmchat.core.values.request import Request
from tests.cli.shell import run
from tests.embedding.encoders import write_encoder

TEXTS = {
    "lease.txt": "Animals are not permitted on the premises. The tenant pays the rent on the first of each month.",
    "bike.txt": "A flat tyre is easy to mend. Keep a pump and a patch in your bag.",
    "garden.txt": "Keep the lawn flat by rolling it in spring. You can keep seeds dry in a tin.",
    "soup.txt": "Simmer the lentils for twenty minutes, and season with cumin.",
    **{f"order{n}.txt": f"Order KX-{n} was shipped to the customer, and the invoice was paid." for n in range(40, 70)},
}
FILES = [File.of(name, text) for name, text in TEXTS.items()]


@pytest.fixture(scope="module")
def granite():
    open_embedder("granite-embedding").close()  # which downloads it once
    return Request(options=ReplyOptions(embedder="granite-embedding"))


@pytest.fixture
def tiny(tmp_path):
    return ReplyOptions(embedder=write_encoder(tmp_path / "encoder"))


@pytest.fixture
def embedded(monkeypatch):
    """The passages that have been embedded since the last `restart`."""
    texts, embed = [], Embedder.embed

    def noting(embedder, given, *, query=False, truncate=False):
        texts.extend([] if query else given)
        return embed(embedder, given, query=query, truncate=truncate)

    monkeypatch.setattr(Embedder, "embed", noting)
    restart(texts)
    return texts


def restart(embedded):
    """Forget what a new process would not know."""
    searching._index_of.cache_clear()
    vectors.search_model.cache_clear()
    embedded.clear()


def prepared(files, request, **limits):
    search = Search(files, request)
    return search, [event.text for event in search.prepare(threading.Event(), **limits) if isinstance(event, Notice)]


def on_disk():
    return b"".join(path.read_bytes() for path in data_folder().glob("vectors*"))


def halves(options, text):
    return open_embedder(options.embedder).embed(text)[0].astype("float16").tobytes()


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("Can I keep a dog in my flat?", "lease.txt"),
        ("Wie lange müssen Linsen kochen?", "soup.txt"),
        ("My colleague was wondering yesterday whether anything ever came of KX-57", "order57.txt"),
    ],
)
def test_meaning_finds_other_words_and_words_find_a_number(granite, question, name):
    search, _ = prepared(FILES, granite)
    assert name in [search.passages[number].file for number in search.best(question, 3).numbers]


def test_the_files_and_history_tools_search_by_meaning(granite, put):
    put(TEXTS)
    with Store.open() as store:
        for name, text in list(TEXTS.items())[:6]:
            store.append(store.create(Setup(), name), None, Message.of("user", text))
    tools = ToolSources(Settings()).toolbox(["files", "history"]).for_request(granite)
    found = tools.run(ToolCall("search_files", {"text": "pets allowed"}), threading.Event()).text
    assert found.split("\n\n")[1] == f"lease.txt, line 1:\n{TEXTS['lease.txt']}"
    found = tools.run(ToolCall("search_conversations", {"words": "pets allowed"}), threading.Event()).text
    assert found.split("\n\n")[1].startswith('Conversation "lease.txt"')


def test_only_new_text_is_embedded_and_the_cache_changes_no_result(tiny, embedded):
    request = Request(options=tiny, keeps_vectors=True)
    first = prepared(FILES, request)[0].best("anything", 30)
    assert len(embedded) == len(FILES)
    restart(embedded)
    assert prepared(FILES, request)[0].best("anything", 30) == first and not embedded
    prepared([*FILES[1:], File.of("lease.txt", "Cats are welcome.")], request)
    assert embedded == ["Cats are welcome."]
    assert os.name != "posix" or (data_folder() / "vectors.db").stat().st_mode & 0o077 == 0


def test_deleting_a_conversation_wipes_the_vectors_that_only_it_used(tiny, embedded):
    with Store.open() as store:
        chats = [Chat(store, Settings(), Setup(options=tiny)) for _ in range(2)]
        for chat, files in zip(chats, (FILES[:2], FILES[1:3]), strict=True):
            chat.add(None, Message.of("user", "Hello", *files))
            prepared(files, chat.turn().request)
        own, shared = (halves(tiny, file.text) for file in FILES[:2])
        assert own in on_disk() and shared in on_disk()
        store.delete(chats[0].id)
        assert own not in on_disk() and shared in on_disk()
        store.delete(chats[1].id)
        assert shared not in on_disk()


def test_a_temporary_chat_writes_no_vector(tiny, embedded):
    chat = Chat(Store.temporary(), Settings(), Setup(options=tiny))
    chat.add(None, Message.of("user", "Hello", *FILES))
    assert prepared(FILES, chat.turn().request)[0].by_meaning
    assert not data_folder().exists()


def test_the_cache_is_bounded_and_outlives_damage(tiny, embedded, monkeypatch):
    monkeypatch.setattr(vector_cache, "MOST_BYTES", 60_000)
    request = Request(options=tiny, keeps_vectors=True)
    for batch in range(6):
        prepared([File.of("a", f"{batch} {number}") for number in range(100)], request)
    assert len(on_disk()) <= 60_000 and halves(tiny, "5 99") in on_disk() and halves(tiny, "0 0") not in on_disk()
    (data_folder() / "vectors.db").write_bytes(b"damage" * 999)
    prepared(FILES, request)
    assert halves(tiny, FILES[0].text) in on_disk()


def test_one_question_waits_for_a_bounded_number_of_passages(tiny, embedded):
    search, (notice,) = prepared(FILES, Request(options=tiny), most_new=20)
    assert notice.startswith("14 of 34 passages are searched by words only") and len(embedded) == 20
    assert 33 in search.best("KX-69", 2).numbers
    assert prepared(FILES, Request(options=tiny), most_new=20)[1] == []


def test_without_the_embedder_search_goes_by_words_and_says_so_once(embedded):
    search, (notice,) = prepared(FILES, Request())
    assert "llmchat models pull granite-embedding" in notice and search.best("lentils", 8).numbers == [3]
    assert prepared(FILES, Request())[1] == []
    with pytest.raises(LlmchatError, match="no model 'nonsense'"):
        prepared(FILES, Request(options=ReplyOptions(embedder="nonsense")))


def test_an_unsaved_question_keeps_only_a_projects_vectors_and_those_for_a_month(tiny, server, put, monkeypatch):
    put({"papers/" + name: text for name, text in TEXTS.items()})
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text(f"[project.flat]\nfile = '{os.path.abspath('papers')}'")
    asking = ["--generate", "Dogs?", "--server", server.url, "--long", "search", "--embedder", tiny.embedder]
    assert run(*asking, "-f", "papers").status == 0 and not on_disk()
    assert run(*asking, "--project", "flat").status == 0 and halves(tiny, TEXTS["lease.txt"]) in on_disk()
    monkeypatch.setattr(vector_cache, "UNSAVED_SECONDS", -1)
    Store.open().close()
    assert halves(tiny, TEXTS["lease.txt"]) not in on_disk()


def test_the_dots_of_a_table_of_contents_are_not_embedded(tiny, embedded):
    prepared([File.of("a", f"Weak keys{' .' * 40} 12")], Request(options=tiny))
    assert embedded == ["Weak keys ... 12"]


def test_piped_input_is_searched_and_leaves_no_vector(tiny, server):
    numbers = "\n".join(map(str, range(1, 6000)))
    flags = ["--long", "search", "--embedder", tiny.embedder]
    done = run("--generate", "Is 777 there", "--server", server.url, "-c", "4096", *flags, piped=numbers.encode())
    sent = next(str(body) for path, _, body in server.requests if path.endswith("completions"))
    assert done.status == 0 and "\\n777\\n" in sent and len(sent) < 15_000 and not on_disk()
