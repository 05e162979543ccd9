"""The sidebar, and exports."""

import datetime
import json

from llmchat.core.history.store import Store
from tests.tui.user import running, stored


async def test_search_opens_the_message_that_it_found():
    stored("physics", "关于爱因斯坦的生平", *["filler"] * 30)
    stored("cooking", "Boil the pasta.")
    async with running() as user:
        await user.press("ctrl+o")
        await user.sees("physics", "cooking")
        await user.paste("因斯")
        await user.misses("cooking")
        await user.press("enter")
        await user.misses("Search all")
        await user.sees("关于爱因斯坦的生平", "filler")
        await user.say("/chats nowhere")
        await user.sees("Nothing found")
        await user.press("enter", "escape", "x")
        assert user.unsent == "x"


async def test_search_finds_another_branch():
    async with running("Bee.", resume=stored("q", "Aardvark.")) as user:
        await user.say("/retry", "/chats aardvark")
        await user.press("enter")
        assert user.saved == ["q", "Aardvark."]


async def test_rename_delete_and_undo():
    stored("older", "A.")
    async with running(resume=stored("newer", "B.\n" * 40)) as user:
        await user.press("pageup", "ctrl+o", "down", "f2", *"Oak", "enter")
        await user.sees("Oak")
        await user.press("ctrl+d", "ctrl+d")
        await user.sees("Deleted “newer”", "New conversation")
        assert user.store.conversations() == []
        await user.press("ctrl+z", "ctrl+z", "enter")
        assert [each.title for each in user.store.conversations()] == ["newer", "Oak"] and user.saved == ["older", "A."]


async def test_the_list_is_grouped_by_date_under_the_pins():
    long = "A title that needs more than sixty characters of a wide screen to be told apart"
    for title, days in [("ancient", 400), ("recent", 3), (long, 0)]:
        conversation = stored(title)
        with Store.open() as store:
            update = "UPDATE conversations SET updated = updated - ? WHERE id = ?"
            store._database.rows(update, [days * 86400, conversation])
    async with running(size=(260, 24)) as user:
        await user.press("ctrl+o", "down", "ctrl+t")
        await user.sees("Pinned")
        rows = [row.partition("│")[0].strip("▌ ") for row in user.screen.splitlines()[4:12]]
        month = f"{datetime.date.today() - datetime.timedelta(400):%B %Y}"
        assert rows == ["Pinned", "recent", "", "Today", long, "", month, "ancient"]
        await user.press("ctrl+t")
        await user.sees("Last 7 days")


async def test_deleting_in_a_reply_keeps_it_for_undo():
    async with running("Once upon") as user:
        user.model.hold_after = 4
        await user.enter("story")
        await user.sees("Once")
        await user.say("/delete", "/undo")
        assert user.saved == ["story", "Once"]


async def test_the_list_goes_on_past_its_first_page():
    for number in range(120):
        stored(f"chat {number:03}")
    async with running() as user:
        await user.press("ctrl+o", *["pagedown"] * 9)
        await user.sees("chat 000")


async def test_a_damaged_index_is_reported_and_the_app_goes_on():
    async with running(resume=stored("one", "A.")) as user:
        user.store._database.rows("DROP TABLE search")
        await user.press("ctrl+o", "x")
        await user.sees("damaged", "A.")


async def test_a_click_opens_a_conversation():
    stored("older", "A.")
    stored("newer", "B.")
    async with running() as user:
        await user.press("ctrl+o")
        await user.sees("older")
        await user.pilot.click(user.main.sidebar.list, (4, 2))
        await user.sees("A.")


async def test_exports_never_replace_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with running(resume=stored("Hi <script>", "Yes.")) as user:
        await user.say("/export md", "/export md", "/export a b.json", "/export")
        await user.press("down", "enter", "enter")
        await user.sees("Exported to")
        await user.say("/export txt", "/export a b.json")
        await user.sees("already there")
        await user.press("ctrl+c")
        await user.say("/export no/folder.md")
        await user.sees("Cannot write")
        await user.press("ctrl+c")
        await user.say("/export roots.py")
        assert "html" in user.session.notice and not (tmp_path / "roots.py").exists()
    for name in ("hi-script.md", "hi-script-2.md", "hi-script.txt", "hi-script.html"):
        assert "Yes." in (tmp_path / name).read_text(encoding="utf-8")
    assert "Hi &lt;script&gt;" in (tmp_path / "hi-script.html").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "a b.json").read_bytes())["messages"][1]["content"] == "Yes."
