"""The passages behind a reply open at their text, and the choice of how to read files follows the wait."""

from llmchat.core.documents import choice
from tests.tui.user import running

BOOK = "".join(f"Line {number} is about {'the zebra Quentin' if number == 444 else 'cows'}.\n" for number in range(600))
SEARCH = {"long": "search"}


async def test_a_source_opens_at_its_passage(tmp_path):
    (tmp_path / "book.txt").write_text(BOOK)
    async with running(options=SEARCH, size=(80, 70), context=16384) as user:
        await user.say("/sources")
        await user.sees("There is no reply yet")
        await user.say(f"/attach {tmp_path / 'book.txt'}", "Is it the zebra, or line 7?")
        await user.sees("Read: book.txt, lines 1-", "Hello.")
        passages = user.session.chat.branch[-1].reply.passages
        starts = [int(passage.label.split()[1].split("-")[0]) for passage in passages]
        assert starts == sorted(starts)
        wanted = next(passage for passage in passages if "Quentin" in passage.text)
        y, row = next((y, row) for y, row in enumerate(user.screen.split("\n")) if wanted.label in row)
        await user.pilot.click(offset=(row.index(wanted.label) + 1, y))
        await user.sees(f"book.txt, {wanted.label}", "Line 444 is about the zebra Quentin.")
        await user.press("escape")
        await user.say("/sources")
        await user.sees("What the reply was made from", "Line 0 is about cows.")
        assert "Quentin" not in user.screen


async def test_a_summary_under_search_offers_reading_for_that_question_only(tmp_path):
    (tmp_path / "book.txt").write_text(BOOK)
    async with running("Nothing.", options=SEARCH) as user:
        await user.say(f"/attach {tmp_path / 'book.txt'}", "Summarise this document")
        await user.sees("cannot summarise", "Read all of it, in parts")
        assert "Search: answer" not in user.screen
        await user.say("")
        await user.sees("Read: book.txt, all of it")
        assert user.session.chat.options.long == "search"


async def test_a_long_wait_offers_search_though_the_file_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "TIMED_FOR", 0)
    monkeypatch.setattr(choice, "LONG_WAIT", -1)
    (tmp_path / "book.txt").write_text(BOOK[:3000])
    async with running() as user:
        monkeypatch.setattr(user.model, "prefill", lambda *_: None)  # or it is read while the message is typed
        await user.say(f"/attach {tmp_path / 'book.txt'}", "Who is it about?")
        await user.sees(
            "Reading the files whole takes", "Search: answer", "Go on reading", "download granite-embedding"
        )
        await user.press("down")
        await user.say("")
        await user.sees("Hello.")
        assert BOOK[:3000].strip() in user.prompt and user.session.chat.options.long == "whole"


async def test_the_embedder_is_downloaded_only_when_that_is_chosen(tmp_path, monkeypatch):
    fetched = []
    monkeypatch.setattr("llmchat.core.catalog.resolve.locate", lambda name, report: fetched.append(name))
    (tmp_path / "book.txt").write_text(BOOK)
    async with running() as user:
        await user.say(f"/attach {tmp_path / 'book.txt'}", "Who is the zebra?")
        await user.sees("First download granite-embedding (0.2 GB)")
        assert not fetched
        await user.press("down", "down", "enter")
        await user.sees("granite-embedding is here")
        assert fetched == ["granite-embedding"] and user.unsent == "Who is the zebra?"
