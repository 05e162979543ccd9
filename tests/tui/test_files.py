"""Files and pictures: the ways to attach them, those past the context, and saving code."""

import os
import re
import threading

import PIL.Image
import psutil

from llmchat.core.documents import attach
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Image, Message
from tests.documents.pdf.making import drawn
from tests.documents.test_scans import letter, picture_of, scanned
from tests.support import SMALL_MODEL
from tests.tui.user import running, stored

BOOK = "".join(f"Line {n} is about {'the zebra Quentin' if n == 400 else 'nothing much'}.\n" for n in range(1, 601))


def attached(user):
    return [(part.name, part.text) for part in user.session.unsent.attachments]


async def test_mentions_folders_globs_and_ranges(folder):
    for name, text in {"a/main.py": "one", "b/main.py": "two", "notes.md": "x\ny\nz", "b/.env": "secret"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    async with running() as user:
        await user.type("See @notes.md:2-3, and me@example.com or @property.")
        assert "y\nz\n```\n\nSee @notes.md:2-3, and me@example.com or @property.<" in user.prompt
        assert "x\n" not in user.prompt
        await user.press(*"See @b", "tab", "tab")
        assert user.unsent == f"See @b{os.sep}main.py"
        await user.press("ctrl+c")
        await user.say("/attach a/main.py", "/attach b/main.py", "/attach a/main.py")
        assert attached(user) == [("main.py", "one"), ("main.py (2)", "two")]
        await user.say("/detach all", "/attach */*.py")
        assert attached(user) == [("a/main.py", "one"), ("b/main.py", "two")]
        await user.say("/detach all", "/attach b")
        assert attached(user) == [("b/main.py", "two")] and ".env" in user.session.notice


async def test_a_mention_that_cannot_be_read_sends_nothing(folder):
    (folder / "program").write_bytes(b"\x7fELF\0\0")
    async with running() as user:
        await user.type("Explain @program")
        assert user.session.failed and user.unsent == "Explain @program" and user.model.asked == []


async def test_a_dropped_file_is_attached_and_a_quoted_path_is_text(folder):
    (folder / "notes (1).txt").write_text("hello")
    (folder / "program").write_bytes(b"\x7fELF\0\0")
    dropped = str(folder / "notes (1).txt").replace(" ", "\\ ").replace("(", "\\(").replace(")", "\\)")
    if os.name == "nt":  # whose terminals quote instead
        dropped = f'"{folder / "notes (1).txt"}"'
    async with running() as user:
        for way in (lambda: user.paste(dropped + " "), lambda: user.say(r"/attach notes\ \(1\).txt")):
            await way()
            await user.rests()
            assert attached(user) == [("notes (1).txt", "hello")] and user.unsent == ""
            await user.say("/detach")
        await user.paste(str(folder / "program"))
        await user.rests()
        assert user.unsent == str(folder / "program") and user.session.failed
        await user.press("ctrl+c", "`")
        await user.paste(dropped)
        assert user.unsent == "`" + dropped


async def test_keys_work_while_a_file_is_read_and_enter_waits_for_it(folder, monkeypatch):
    (folder / "slow.txt").write_text("at last")
    go_on, read = threading.Event(), attach.read_attachments

    def slowly(names, *, report, **more):
        while not go_on.wait(0.01):
            report(Progress("read", 1, 4))
        return read(names, **more)

    monkeypatch.setattr(attach, "read_attachments", slowly)
    async with running() as user:
        await user.enter("/attach slow.txt")
        await user.sees("reading the files", "25%")
        await user.press("escape")
        await user.rests()
        assert attached(user) == [] and "reading" not in user.screen
        await user.enter("/attach slow.txt")
        await user.press(*"Why?", "enter")
        assert user.unsent == "Why?" and user.model.asked == []
        go_on.set()
        await user.sees("Hello.")
        assert "at last\n```\n\nWhy?" in user.prompt


async def test_escape_stops_the_reading_of_a_scan_and_ends_its_process(folder):
    others = psutil.Process().children(recursive=True)  # in a Windows venv, each Python has a launcher above it

    def converters():
        return [child for child in psutil.Process().children(recursive=True) if child not in others]

    (folder / "scan.pdf").write_bytes(drawn(*[scanned(picture_of(letter))] * 40))
    async with running() as user:
        await user.enter("/attach scan.pdf")
        await user.until(lambda: any(child.memory_info().rss > 200 * 2**20 for child in converters()))  # it recognises
        await user.press("escape")
        await user.rests()
        assert attached(user) == [] and converters() == []
        await user.say("Still there?")
        await user.sees("Hello.")


async def test_a_file_past_the_context_is_searched_for_each_question(folder):
    (folder / "book.txt").write_text(BOOK)
    async with running() as user:
        await user.type("Who is the zebra? @book.txt")
        await user.sees("the context holds 4,096", "▌ Search: answer from", "Read all of it")
        assert len(re.findall(r"about \d+ (s|min)", user.screen)) == 2 and user.store.conversations() == []
        await user.press("escape")
        assert "Search:" not in user.screen and user.unsent == "Who is the zebra? @book.txt"
        await user.say("", "")
        await user.sees("Read: book.txt, lines", "Hello.")
        assert user.screen.count("book.txt, lines") == 1 < len(user.session.chat.branch[-1].reply.sources)
        assert "Quentin" in user.prompt and len(user.session.chat.branch[0].message.attachments) == 1
        await user.say("And line 77?")
        assert "Line 77 " in user.prompt and len(user.saved) == 4


async def test_reading_all_of_it_shows_progress(folder):
    (folder / "book.txt").write_text(BOOK[:5000])
    async with running("Nothing.", context=2048) as user:
        await user.type("Summarise @book.txt")
        await user.sees("/ 2,048")
        user.model.hold_after = 0
        await user.press("down", "enter")
        await user.sees("reading the files", "0%")
        assert "/ 2,048" not in user.screen
        user.model.release.set()
        await user.sees("Read: book.txt, all of it")


async def test_a_model_that_cannot_see_says_so_at_once(folder):
    PIL.Image.new("RGB", (40, 20), "red").save(folder / "red.png")
    async with running() as user:
        user.model.name = SMALL_MODEL
        await user.say("/attach red.png")
        await user.sees("+ red.png picture", "smollm2-135m cannot see pictures", "● smollm2-135m")
        await user.say("What is this?")
        assert user.model.asked == [] and user.store.conversations() == [] and user.unsent == "What is this?"


async def test_a_thumbnail_has_the_pictures_shape_and_colours(folder, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    picture = PIL.Image.new("RGB", (400, 400), "red")
    picture.paste("blue", (0, 200, 400, 400))
    picture.save(folder / "flag.png")
    parts = Image("flag.png", "image/png", (folder / "flag.png").read_bytes()), Image("bad", "image/png", b"?")
    async with running(resume=stored(Message.of("user", "Whose?", *parts))) as user:
        await user.sees("+ flag.png", "+ bad")
        rows = [strip for strip in user.strips if "▀" * 16 + " " in strip.text]
        colours = [next(part.style.color.name for part in row if "▀" in part.text) for row in rows]
        assert len(rows) == 8 and (colours[0], colours[-1]) == ("#ff0000", "#0000ff")


async def test_a_huge_paste_is_attached_and_the_composer_stays_light():
    async with running() as user:
        await user.paste("word " * 198_000)
        await user.press("x")
        assert user.unsent == "x" and attached(user) == [("pasted text", "word " * 198_000)]
    async with running(resume=stored("word " * 8000, "A.")) as user:
        await user.say("/edit")
        assert user.unsent == "" and attached(user) == [("long text", "word " * 8000)]


async def test_save_writes_a_code_block(folder):
    async with running(resume=stored("q", "```py\nprint('é')\n```\n\n```sh\n\techo 2\n```")) as user:
        await user.say("/save 1 my file.py", "/save last.sh")
        for command, problem in [("3 x", "no code block 3"), ("1", "Name the file")]:
            await user.say(f"/save {command}")
            await user.sees(problem)
            await user.press("ctrl+c")
    files = {path.name: path.read_bytes().decode() for path in folder.iterdir()}
    assert files == {"my file.py": "print('é')\n", "last.sh": "\techo 2\n"}
