"""Importing other programs' exports, and files of many conversations."""

import io
import json
import random
import tracemalloc
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmchat.core.errors import LlmchatError
from llmchat.core.history import importer
from llmchat.core.history.conversation import Conversation, Setup
from llmchat.core.history.integrity import is_tree
from llmchat.core.history.readers import json_stream, sources
from llmchat.core.history.store import Store
from llmchat.core.values.messages import File, Message, Page, Reasoning, Text, ToolCall, ToolResult
from tests.documents.samples import pdf
from tests.history import samples
from tests.history.helpers import PICTURE, contents, imported, messages
from tests.history.samples import MARCH, SAMPLES, chatgpt_node, zipped
from tests.long.fuzz_import import ODD, check, places


def talk(text):
    return {"messages": [{"role": "user", "content": text}]}


def lines(*values):
    return "".join(json.dumps(value) + "\r\n\n" for value in values).encode()


@pytest.mark.parametrize("layout", [{}, {"picture": "user-1/file_00ab-sanitized.png", "folder": "My export/"}])
def test_chatgpt(store, layout):
    summary = imported(store, samples.chatgpt_zip(**layout))
    assert store.conversations() == [Conversation(1, "Crème brûlée", MARCH + 0.25, MARCH + 60, pinned=True)]
    assert store.setup(1) == Setup(system="I bake.\n\nUse g.")
    branch = store.branch(1)
    id = branch[1].message.parts[1].id
    assert messages(store, 1) == [
        Message.of("user", "How much flour?", replace(PICTURE, name="loaf.png")),
        Message("assistant", (Reasoning("Double it."), ToolCall("python", {"input": "250 * 2"}, id))),
        Message("tool", (ToolResult(id, "python", "500"),)),
        Message.of("assistant", "500 g of rye. ([Mill](https://mill.test))"),
    ]
    assert (branch[3].created, branch[3].reply.model) == (MARCH + 6.5, "o3")
    store.select(branch[1].siblings[1])
    assert (contents(store, 1)[1:], store.branch(1)[1].reply.model) == (["A pound."], "gpt-4o")
    assert (summary.left_out, summary.errors) == ({"attached files": 1, "empty conversations": 1}, [])


def test_an_export_that_the_browser_unpacked(store, tmp_path):
    zipfile.ZipFile(io.BytesIO(samples.chatgpt_zip())).extractall(tmp_path / "export")
    importer.import_file(store, tmp_path / "export")
    assert messages(store, 1)[0].attachments[0].data == PICTURE.data


def test_an_export_in_several_zip_files(store, tmp_path):
    parts = {"a.zip": samples.chatgpt_zip(), "b.zip": zipped({"conversations.json": samples.claude()})}
    outer = zipped(parts | {"manifest.json": {"data_files": []}})
    summary = imported(store, outer)
    assert (summary.added, summary.errors) == ([1, 2], [])
    assert messages(store, 1)[0].attachments[0].data == PICTURE.data
    zipfile.ZipFile(io.BytesIO(outer)).extractall(tmp_path / "export")
    assert importer.import_file(store, tmp_path / "export").unchanged == [1, 2]


@pytest.mark.parametrize(
    ("upload", "files"), [(pdf(["Rye"]), [File("recipe.pdf", (Page("Rye", "page 1"),))]), (b"?", [])]
)
def test_a_document_that_was_uploaded_to_chatgpt(run, store, tmp_path, upload, files):
    (tmp_path / "a.zip").write_bytes(zipped({"conversations.json": samples.chatgpt(), "file-Zz9.dat": upload}))
    run("import", tmp_path / "a.zip")
    assert messages(store, 1)[0].all(File) == files


def test_the_rarer_contents_of_chatgpt(store):
    citations = [{"start_ix": 4, "metadata": {"url": "https://a.test"}}]
    mapping = {
        "a": chatgpt_node(None, "tool", {"content_type": "citable_code_output", "output_str": "Mail"}, 1),
        "b": chatgpt_node("a", "tool", {"content_type": "computer_output"}, 2),
        "c": chatgpt_node("b", "assistant", "Yes.【1†source】 No.【2†source】", 3, citations=citations),
    }
    assert imported(store, {"mapping": mapping}).left_out == {"parts of the type 'computer_output'": 1}
    assert [message.parts[0].text for message in messages(store, 1)[1:]] == [
        "Mail",
        "Yes. (<https://a.test>) No.【2†source】",
    ]


def test_what_a_reply_cites_is_kept(store):
    block = {"type": "text", "text": "Yes", "citations": [{"details": {"url": "https://a.test"}}] * 2}
    cited = [{"source": {"name": "web_search"}, "metadata": [{"source": "https://a.test"}]}]
    imported(store, {"chat_messages": [{"sender": "assistant", "content": [block]}]})
    imported(store, {"chat": {"messages": [{"role": "assistant", "content": "Yes", "sources": cited}]}})
    assert store.branch(1)[0].reply.sources == store.branch(2)[0].reply.sources == ["https://a.test"]


@pytest.mark.parametrize(
    "blocks",
    [
        [{"type": "thinking", "thinking": "hm"}, {"text": "So"}, {"type": "tool_use", "name": "f", "input": {"a": 1}}],
        [
            {"type": "reasoning", "value": "hm"},
            {"type": "text", "value": "So"},
            {"type": "tool_call", "value": '{"name": "f", "arguments": {"a": 1}}'},
        ],
    ],
    ids=["Anthropic", "LLaMA-Factory"],
)
def test_other_shapes_of_parts(store, blocks):
    result = [{"type": "tool_result", "content": "2"}]
    summary = imported(store, [{"role": "assistant", "content": blocks}, {"role": "user", "content": result}])
    reply, answer = messages(store, 1)
    assert (reply.reasoning, reply.text, reply.parts[2].arguments) == ("hm", "So", {"a": 1})
    assert (answer.parts, summary.left_out) == ((ToolResult(reply.parts[2].id, "f", "2"),), {})


def test_a_chosen_and_a_rejected_reply_are_branches(store):
    imported(store, talk("a") | {name: {"from": "gpt", "value": name} for name in ("chosen", "rejected")})
    assert (contents(store, 1), len(store.branch(1)[1].siblings)) == (["a", "chosen"], 2)


def test_a_picture_that_is_missing_or_past_the_limit_is_counted(store, monkeypatch):
    monkeypatch.setattr(importer, "MAX_UPLOADS", len(PICTURE.data) - 1)
    for data in (samples.chatgpt(), samples.chatgpt_zip()):
        assert [kind for kind in imported(store, data).left_out if kind.startswith("pictures")]
        assert store.delete(store.conversation().id).nodes[0].message == Message.of("user", "How much flour?")


def test_claude(store):
    summary = imported(store, zipped({"conversations.json": samples.claude(), "projects.json": [{"uuid": "p"}]}))
    assert store.conversations() == [Conversation(1, "Printer", MARCH, MARCH + 180)]
    call = ToolCall("web_search", {"query": "E42"}, "t1")
    assert messages(store, 1) == [
        Message.of("user", "What is wrong?", File.of("log.txt", "E42")),
        Message("assistant", (Reasoning("Look it up."), Text("Searching."), call)),
        Message("tool", (ToolResult("t1", "web_search", "Ink"),)),
        Message.of("assistant", "Add ink."),
        Message.of("user", "Which brand?"),
    ]
    assert len(store.branch(1)[-1].siblings) == 2
    assert summary.left_out == {"pictures and files of which the export has only the name": 1}


def test_an_older_claude_export_is_one_branch_of_texts(store):
    said = [{"sender": "human", "text": "Hi"}, {"sender": "assistant", "text": "Hello", "content": []}]
    imported(store, [{"uuid": "k", "name": "", "chat_messages": said}])
    assert (contents(store, 1), store.conversation(1).title) == (["Hi", "Hello"], "Hi")


def test_open_webui(store):
    summary = imported(store, samples.open_webui())
    assert store.conversations() == [Conversation(1, "Tides", MARCH, MARCH + 9, pinned=True)]
    assert store.setup(1).system == "Be a sailor."
    assert store.branch(1)[1].created == MARCH + 5
    for reply in store.branch(1)[1].siblings:
        store.select(reply)
        assert messages(store, 1) == [
            Message.of("user", "When?", replace(PICTURE, name=""), File.of("tides.md", "High at 6")),
            Message("assistant", (Reasoning("Ask the\ntable."), ToolCall("tide", {"port": "Brest"}, "c1"))),
            Message("tool", (ToolResult("c1", "tide", "6 < 7"),)),
            Message.of("assistant", "At six."),
        ]
    assert summary.left_out == {"attached files": 1}
    imported(store, [samples.open_webui()[0]["chat"]])  # as its first versions wrote it
    assert (store.conversation(2).created, contents(store, 2)[-1]) == (MARCH, "At six.")


@pytest.mark.parametrize("write", [lambda talks: talks, lambda talks: lines(*talks), lambda t: {"conversations": t}])
def test_sharegpt(store, write):
    assert imported(store, write(samples.sharegpt())).added == [1, 2]
    _, called, answered, last = messages(store, 1)
    assert (called.parts[0].name, called.parts[0].arguments) == ("roll", {"sides": 6})
    assert (answered.parts, last.text) == ((ToolResult(called.parts[0].id, "roll", "4"),), "Four.")
    assert [store.setup(number).system for number in (1, 2)] == ["Be fair.", "En français."]
    assert contents(store, 2) == ["Ça va ?", "Oui."]


def test_json_lines_of_conversations_or_of_messages(store):
    assert imported(store, lines(talk("a"), talk("b")["messages"])).added == [1, 2]
    imported(store, lines({"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}))
    assert [contents(store, number) for number in (1, 2, 3)] == [["a"], ["b"], ["c", "d"]]


@pytest.mark.parametrize("sample", SAMPLES.values())
def test_a_second_import_adds_nothing(store, sample):
    added = imported(store, sample()).added
    before = list(map(store.archive, added))
    assert imported(store, json.dumps(sample(), indent=2, ensure_ascii=False).encode("utf-16")).unchanged == added
    assert list(map(store.archive, store.ids())) == before


def test_a_later_export_adds_its_new_messages_and_keeps_ours(store):
    imported(store, samples.chatgpt_zip())
    later = samples.chatgpt()
    later[0]["mapping"] |= {"q2": chatgpt_node("a", "user", "And salt?", 70)}
    store.configure(1, Setup(allowed_tools=("files",)))
    assert imported(store, later).extended == [1]
    assert (contents(store, 1)[4:], store.setup(1).allowed_tools) == (["And salt?"], ())

    store.append(1, store.branch(1)[-1].id, Message.of("assistant", "Ours"))
    later[0]["mapping"] |= {"a2": chatgpt_node("q2", "assistant", "Theirs", 80)}
    assert imported(store, later).extended == [1]
    assert (contents(store, 1)[5:], len(store.branch(1)[5].siblings)) == (["Ours"], 2)
    assert not store.archive(1).damaged


@pytest.mark.parametrize("seed", range(40))
def test_any_tree_keeps_every_text_and_answers_every_call(seed):
    rng, mapping = random.Random(seed), {}
    for number in range(25):
        parent = str(max(number - rng.choice([1, 1, 1, 2, 4]), -1))
        role, recipient = rng.choice([("user", "all"), ("assistant", "all"), ("assistant", "f"), ("tool", "all")])
        text = rng.choice(["", f"<{number}>", f"<{number}>"])
        mapping[str(number)] = chatgpt_node(parent, role, text, number + 1, recipient)
    at = current = rng.choice(list(mapping))
    shown = []
    while at in mapping:
        shown[:0], at = filter(None, mapping[at]["message"]["content"]["parts"]), mapping[at]["parent"]
    with Store.temporary() as store:
        imported(store, {"mapping": mapping, "current_node": current})
        nodes, branch = {node.id: node for node in store.archive(1).nodes}, repr(messages(store, 1))
    assert is_tree(list(nodes.values()))
    assert sorted(shown, key=branch.index) == shown
    everything = repr([node.message for node in nodes.values()])
    assert all(everything.count(f"<{n}>") == json.dumps(mapping).count(f"<{n}>") for n in range(25))
    for node in nodes.values():
        calls = nodes[node.parent].message.all(ToolCall) if node.parent else []
        assert node.role == "tool" or not calls
        assert node.role != "tool" or calls or nodes[node.parent].role == "tool"


@pytest.mark.parametrize(("name", "word"), [("chatgpt", "user"), ("claude", "human"), ("open_webui", "user")])
def test_a_role_is_never_guessed(store, name, word):
    text = json.dumps(SAMPLES[name]())
    with pytest.raises(LlmchatError, match="its role is 'judge'"):
        imported(store, text.replace(f'"{word}"', '"judge"').encode())
    imported(store, text.replace(f'"{word}"', f'" {word.upper()}"').encode())
    assert store.branch(1)[0].role == "user"


def test_a_bad_conversation_does_not_keep_the_others_out(store):
    summary = imported(store, [talk("a"), talk(5), talk("c")])
    assert (summary.added, summary.errors) == ([1, 2], ['conversation 2: message 1: "content" must be text.'])


def test_a_file_that_was_cut_gives_what_it_has_and_can_be_imported_again(store):
    whole = json.dumps([talk("a"), talk("b")]).encode()
    summary = imported(store, whole[:-8])
    assert (summary.added, summary.errors) == ([1], ["it ends too early."])
    assert imported(store, whole).added == [2]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(st.sampled_from(["\\", "u", "d", "8", "0", "é", "🦙", "\ud83e", "\udd99", '"'])), st.integers(1, 15))
def test_text_is_the_same_wherever_the_file_is_cut(text, size):
    """Half of a character becomes U+FFFD, as in Python's UTF-16 codec."""
    data = json.dumps([text]).encode()
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    expected = text.encode("utf-16-le", "surrogatepass")
    expected = (expected + b" \0").decode("utf-16-le", "replace")[:-1]
    assert list(json_stream.JsonStream(chunks, lambda _: False)) == [[expected]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (samples.chatgpt_zip()[:-40], "damaged or cut short"),
        (zipped({"conversations.json": [talk("abc")]}, zipfile.ZIP_STORED).replace(b"abc", b"abd"), "damaged"),
        (zipped({"conversations.json": [talk("a")]}, zipfile.ZIP_BZIP2), "Unpack it"),
        (zipped({"part1.zip": b"PK"}), "damaged"),
        (zipped({"part1.zip": zipped({"conversations.json": b" " * 2**21})}), "unpacks to over 200 times"),
        ({"data_files": [{"export_url": "https://a.test"}]}, "only lists the zip files"),
        (zipped({"photo.png": PICTURE.data}), "no conversations.json"),
        (zipped({"conversations.json": b" " * 2**21}), "unpacks to over 200 times"),
        (json.dumps([talk("x" * 2**21)]).encode(), "larger than the limit of 1 MiB"),
        ([{"role": "assistant", "tool_calls": [{"name": "f"}] * 1001}, {"role": "user", "content": "?"}], "1,000 tool"),
        ('[{"role": "user", "content": "é"}]'.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(store, monkeypatch, data, message):
    monkeypatch.setattr(sources, "FREE_GROWTH", 2**20)
    monkeypatch.setattr(json_stream, "MAX_BYTES", 2**20)
    with pytest.raises(LlmchatError, match=message):
        imported(store, data)


def test_a_large_file_is_never_held_whole_and_reports_progress(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK", 2**14)
    monkeypatch.setattr(json_stream, "EXPLAINED", 2**14)
    monkeypatch.setattr(json_stream, "MAX_BYTES", 2**17)
    monkeypatch.setattr(importer, "BATCH_SECONDS", 0)
    path, reports = tmp_path / "large.json", []
    path.write_text(json.dumps([talk(f"{number:20000}") for number in range(200)]))
    tracemalloc.start()
    try:
        assert len(importer.import_file(store, path, reports.append).added) == 200
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
    assert len(reports) > 100 and reports[-1].done == reports[-1].total == path.stat().st_size


@pytest.mark.parametrize("sample", SAMPLES.values())
def test_any_value_in_any_place_is_refused_or_works(sample):
    document, rng, accepted = sample(), random.Random(0), 0
    for holder, key in rng.sample(places(document), 25):
        usual, holder[key] = holder[key], rng.choice(ODD)
        accepted += check(json.dumps(document).encode())
        holder[key] = usual
    assert 0 < accepted < 25
