"""Files past the context, with a model that quotes any access code that it is shown."""

import pickle
import random
import re
from contextlib import closing

import pytest

from llmchat.core.backends import truncation
from llmchat.core.backends.remote.model import RemoteModel
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.choice import LongWaitError, explain, watch_prefill
from llmchat.core.documents.estimate import estimate
from llmchat.core.documents.long import SummaryError, shorten
from llmchat.core.documents.passages import passages
from llmchat.core.documents.search import Search
from llmchat.core.errors import PromptTooLongError
from llmchat.core.values.events import Finished, Notice, Progress, Sources
from llmchat.core.values.messages import File, Message, Page
from llmchat.core.values.request import Request, Signals
from tests.backends.remote.mock import MockServer
from tests.documents.samples import FACT, QUESTION, pdf, report_pages
from tests.scripted import ScriptedModel


def prompt_of(messages):
    return "\n".join(message.text_with_files for message in messages)


class Quoter:
    def __init__(self, context=2048, otherwise="Nothing."):
        self.context, self.otherwise, self.asked = context, otherwise, []

    def count(self, text):
        return len(text.encode()) // 4

    def fit(self, request):
        return truncation.truncate(
            request.messages, lambda kept: self.count(prompt_of(kept)), context=self.context or 10**9
        )

    def check(self, request):
        pass

    def reply(self, request, signals, prompt=None):
        self.asked.append(request)
        prompt = prompt_of(request.messages)
        assert self.count(prompt) + request.options.max_tokens <= self.context
        text = FACT if "7341" in prompt else self.otherwise[: 4 * request.options.max_tokens]
        yield Finished(Message.of("assistant", text), [], [], "eos", 0, 0, 0, 0, 0)


def report(count=60, fact_on=41):
    pages = report_pages(count, fact_on)
    return File("report.pdf", tuple(Page(text, f"page {number}") for number, text in enumerate(pages, 1)))


def run(backend, *messages, signals=None, **options):
    request, events = Request(messages, ReplyOptions(embedder="none", **options)), []
    steps = shorten(backend, request, signals or Signals())
    try:
        while True:
            events.append(next(steps))
    except StopIteration as end:
        assert len(end.value.messages) == len(messages)
        backend.fit(end.value)
        return end.value.messages, events


def test_a_fact_in_300_pages_is_found_with_its_page(put):
    put({"report.pdf": pdf(report_pages(300, 217))})
    messages, events = run(Quoter(), Message.of("user", QUESTION, *read_attachments(["report.pdf"])), long="search")
    assert "report.pdf, page 217" in events[0].labels
    assert any(page.label == "page 217" and "7341" in page.text for page in messages[0].all(File)[0].pages)


def test_a_later_question_searches_again_and_a_vague_one_uses_the_one_before():
    start = Message.of("user", "", report()), Message.of("assistant", "A report.")
    asked = *start, Message.of("user", QUESTION)
    for conversation in (asked, (*asked, Message.of("assistant", "Yes."), Message.of("user", "Really?"))):
        messages, _ = run(Quoter(), *conversation, long="search")
        assert not messages[0].all(File) and messages[0].text and "7341" in messages[-1].text_with_files


def test_a_question_may_name_a_page():
    _, events = run(Quoter(), Message.of("user", "What is on page 12?", report()), long="search")
    assert "report.pdf, page 12" in events[0].labels


def test_without_a_match_the_beginning_is_read_and_that_is_said():
    _, (notice, sources) = run(Quoter(), Message.of("user", 'Zebras? "this" * AND (', report()), long="search")
    assert "only the beginning" in notice.text and sources.labels[0] == "report.pdf, page 1"


def test_a_follow_up_that_matches_nothing_says_whose_passages_it_gets():
    asked = Message.of("user", QUESTION, report()), Message.of("assistant", "7341"), Message.of("user", "Zebras?")
    _, (notice, sources) = run(Quoter(), *asked, long="search")
    assert "those for the question before" in notice.text and "report.pdf, page 41" in sources.labels


@pytest.mark.parametrize(
    "question",
    ["", "Summarise this document", "Give me a short summary in 3 bullet points.", "What is this PDF about?", "tl;dr",
     "What are the key points?", "Fasse das Dokument kurz zusammen", "Résume ce document", "请总结一下这个文件"],
)  # fmt: skip
def test_search_offers_reading_for_a_summary(question):
    with pytest.raises(SummaryError, match="set long to read"):
        run(Quoter(), Message.of("user", question, report()), long="search")


@pytest.mark.parametrize("question", ["Summarise page 41", "Summarise what it says about the access code"])
def test_a_summary_of_one_thing_is_searched_for(question):
    _, events = run(Quoter(), Message.of("user", question, report()), long="search")
    assert "report.pdf, page 41" in events[-1].labels


@pytest.mark.parametrize("way", ["search", "read"])
def test_a_way_that_is_given_holds_for_files_that_would_fit(way):
    messages, events = run(Quoter(context=10**6), Message.of("user", QUESTION, report()), long=way)
    assert "7341" in prompt_of(messages) and len(prompt_of(messages)) < len(report().text) / 5
    assert [page.text for file in messages[0].all(File) for page in file.pages] == [p.text for p in events[-1].passages]


@pytest.mark.parametrize("way", ["search", "read"])
def test_a_short_file_is_given_whole_and_once_however_long_the_conversation(way):
    first = Message.of("user", "Hello", File.of("a.txt", FACT))
    chatter = [Message.of("assistant", "word " * 900), Message.of("user", "More")] * 2
    messages, _ = run(Quoter(), first, *chatter, long=way)
    assert prompt_of(messages).count(FACT) == 1 and FACT in messages[-1].text_with_files


def test_a_long_wait_for_files_is_told_once_or_asked_about(monkeypatch):
    def watched(file, tokens_a_second, *, asks=False, long=None):
        def prefill():
            for done in range(500, 41_000, 500):
                monkeypatch.setattr("time.monotonic", lambda done=done: done / tokens_a_second)
                yield Progress("prompt", done, 41_000)

        request = Request((Message.of("user", QUESTION, file),), ReplyOptions(long=long))
        return [event.text for event in watch_prefill(prefill(), request, asks=asks) if isinstance(event, Notice)]

    (told,) = watched(report(), 100)
    assert re.search("another 7 minutes.* set long to search", told)
    with pytest.raises(LongWaitError):
        watched(report(), 100, asks=True)
    assert watched(report(), 5000) == watched(report(), 100, long="whole") == watched(File.of("a", FACT), 100) == []


def test_search_works_with_a_server_that_reports_neither_context_nor_tokens():
    backend = Quoter(context=None)
    backend.count = lambda text: None
    backend.fit = lambda request: None
    messages, events = run(backend, Message.of("user", QUESTION, report()), long="search")
    assert isinstance(events[0], Notice) and "7341" in prompt_of(messages) and len(prompt_of(messages)) < 10_000


@pytest.mark.parametrize("otherwise", ["Nothing.", "Much of no use. " * 99], ids=["terse", "wordy"])
@pytest.mark.parametrize("context", [512, 2048])
def test_read_shows_the_model_every_word_and_combines_its_notes(context, otherwise):
    backend, file = Quoter(context, otherwise), report()
    messages, events = run(backend, Message.of("user", QUESTION, file), long="read", stop="7", temp=0)
    shown = [page for asked in backend.asked for each in asked.messages[0].all(File) if each.name == file.name
             for page in each.pages]  # fmt: skip
    assert " ".join(page.text for page in shown).split() == " ".join(page.text for page in file.pages).split()
    assert all(asked.options.stop is None and asked.options.temp == 0 for asked in backend.asked)
    (note,) = (page for page in messages[0].all(File)[0].pages if FACT in page.text)
    pages = [int(number) for number in re.findall(r"page (\d+)", note.label)]
    assert pages[0] <= 41 <= pages[-1]
    assert events[-2] == Progress("document", *[len(backend.asked)] * 2)
    assert events[-1].labels == ("report.pdf, page 1 to page 60",)


@pytest.mark.parametrize("way", ["search", "read"])
def test_a_whole_turn_here_and_on_a_server(way):
    turn = Turn(Request((Message.of("user", QUESTION, report(2, 2)),), ReplyOptions(long=way, temp=0)))
    with closing(ScriptedModel(["Noted."], context=2048)) as model:
        assert list(turn.run(model))[-1].text == "Noted."
        assert any("7341" in prompt for prompt, _ in model.asked) and (len(model.asked) > 1) == (way == "read")
    with MockServer() as server, closing(RemoteModel(ModelOptions(server=server.url, context=1024))) as model:
        assert any(isinstance(event, Sources) for event in list(turn.run(model)))
        sent = [str(body) for path, _, body in server.requests if path.endswith("completions")]
        assert any("7341" in text for text in sent) and max(map(len, sent)) < 3 * 1024 + 300


def test_read_answers_from_the_best_passage_too_if_the_notes_miss_it():
    backend = Quoter()
    unhelpful = Finished(Message.of("assistant", "It is not mentioned."), [], [], "eos", 0, 0, 0, 0, 0)
    backend.reply = lambda request, signals: (event for event in [unhelpful])
    messages, _ = run(backend, Message.of("user", QUESTION, report()), long="read")
    assert any(page.label == "page 41" and "7341" in page.text for page in messages[0].all(File)[-1].pages)


def test_read_stops_at_a_cancel():
    backend, signals = Quoter(), Signals()
    signals.cancel.set()
    run(backend, Message.of("user", QUESTION, report()), signals=signals, long="read")
    assert len(backend.asked) == 1


def test_a_question_that_leaves_no_room_is_refused():
    with pytest.raises(PromptTooLongError):
        run(Quoter(), Message.of("user", "why " * 1500, report()), long="search")


def test_the_refusal_names_both_ways_only_for_files():
    error = PromptTooLongError(9000, 2048)
    assert explain(error, Request((Message.of("user", "long"),))) is error
    explained = pickle.loads(pickle.dumps(explain(error, Request((Message.of("user", "", File.of("a", "b")),)))))
    assert re.search("9,000.*--long to search.*or to read", explained.spelled("--{}".format))


def test_the_estimate_is_near_what_reading_feeds():
    backend, message = Quoter(otherwise="note " * 80), Message.of("user", QUESTION, report())
    seconds = estimate(backend, Request((message,)), prompt_tps=1, generate_tps=1e9)
    for way in ("read", "search"):
        backend.asked.clear()
        messages, _ = run(backend, message, long=way)
        fed = sum(backend.count(prompt_of(each)) for each in [messages, *(asked.messages for asked in backend.asked)])
        assert seconds[way] == pytest.approx(fed, rel=0.3)


@pytest.mark.parametrize(
    ("text", "question"),
    [("仓库的密码是七三四一", "密码是什么？"), ("Les cafés ferment", "cafe?"), ("invoices", "Which invoice?"),
     ("गोदाम का कोड", "कोड"), ("max_retry_count", "retry"), ("ＶＰＮの設定", "VPN"), ("the ﬁnal oﬀer", "offer"),
     ("うちの猫が好きです", "猫"), ("我家的猫很可爱", "猫在哪里？")],
)  # fmt: skip
def test_words_match_across_scripts_accents_and_plurals(text, question):
    assert Search([File.of("a", "other 别的"), File.of("b", text)], Request()).best(question, 5).numbers == [1]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("title", ["", "Sales report,,,\n", "Sales report\n\nAccount:,123\nPeriod,May\n,,,\n"])
@pytest.mark.parametrize(("name", "label"), [("a.csv", ""), ("a.xlsx", "sheet Costs")])
def test_each_passage_of_a_table_starts_with_the_column_names(name, label, title, delimiter):
    text = (title + "id,name,out,in\n" + "1,someone,,5\n" * 50).replace(",", delimiter)
    first, *later = passages([File(name, (Page(text, label),))], 100)
    assert text.startswith(first.text) and len(later) > 5
    assert all(passage.text.startswith("id,name,out,in\n1,".replace(",", delimiter)) for passage in later)


@pytest.mark.parametrize("seed", range(20))
def test_passages_are_bounded_lose_nothing_and_know_their_lines(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word", "中文", "🦙", " ", ". ", "\n", "\n\n", "x" * 90], k=300))
    file, lines = File("a", (Page(text, "lines 11-999"),)), text.split("\n")
    assert "".join("".join(passage.text for passage in passages([file], 64)).split()) == "".join(text.split())
    for passage in passages([file], 64):
        numbers = [int(number) - 11 for number in re.findall(r"\d+", passage.label)]
        assert len(passage.text.encode()) <= 64 and passage.text in "\n".join(lines[numbers[0] : numbers[-1] + 1])
