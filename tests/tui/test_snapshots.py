"""The main screens at 80x24 and wide, against tests/tui/snapshots. LLMCHAT_SNAPSHOTS=update writes them anew."""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from llmchat.core.catalog import listing
from llmchat.core.catalog.listing import Offer
from llmchat.core.config.options import ModelOptions
from llmchat.core.values.messages import Image, Message
from llmchat.tui.screens import models
from tests.backends.remote.mock import VLLM, WAIT, delta
from tests.documents.samples import QUESTION, pdf, report_pages, saved, square
from tests.tui.user import calling, running, stored

REPLY = """Use **slices**, as in `s[::-1]`:

```python
print("llama"[::-1])  # amall
```

| Text | Reversed |
|---|---|
| 你好 🦙 | 🦙 好你 |"""
MATHS = r"""## Roots
For $5 or $10, solve \(x^2 - 5x + 6 = 0\):

$$x = \frac{5 \pm \sqrt{25 - 24}}{2}$$

\[A = \begin{pmatrix} 1 & 20 \\ -3 & 4 \end{pmatrix}\]

- [x] $x_1 = 3$
- [ ] $\unknown{x}_2$"""
SCREENS = {  # the keys that lead to it from the one before, and a text that it ends up showing
    "chat": ([], "tok/s"),
    "selected": (["tab"], "e edit"),
    "tokens": (["t"], "Token 1 of 138"),
    "completions": (["escape", "escape", "/", "e"], "/export"),
    "sidebar": (["ctrl+c", "ctrl+o"], "A poem"),
    "welcome": (["ctrl+n"], "all the keys"),
    "palette": (["ctrl+p"], "/retry"),
    "help": (["escape", "f1"], "To begin with"),
    "settings": (["escape", "ctrl+s"], "0 is greedy"),
    "system": (["escape", *"/sy", "enter"], "None yet"),
    "models": (["escape", "ctrl+l"], "5.9 GB"),
}


def snapshot(user):
    """Without a dialog's scroll bar, whose length changes with every option or command that is added."""
    return re.sub("[▁-▇](?= ?│)", " ", user.screen) + "\n"


async def matches(user, name):
    path = Path(__file__).parent / "snapshots" / f"{name}.txt"
    if os.environ.get("LLMCHAT_SNAPSHOTS") == "update":
        await asyncio.sleep(1)  # so that the screen has settled
        await user.painted()
        path.write_text(snapshot(user), encoding="utf-8")
    await user.until(lambda: snapshot(user) == path.read_text(encoding="utf-8"))


def at_a_fixed_speed(reply, event):
    return replace(reply, stop_reason=event.stop_reason, reply_tokens=event.reply_tokens, generate_tps=42.0)


def luminance(colour):
    parts = [v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in colour.get_truecolor().normalized]
    return 0.05 + 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2]


def check_colours(user, theme):
    """Words have WCAG's contrast for interface parts, or under NO_COLOR the terminal's own colours."""
    left, top, right, bottom = next(iter(user.app.screen.query(".frame")), user.app.screen).region.corners
    for text, style, _ in (segment for strip in user.strips[top:bottom] for segment in strip.crop(left, right)):
        if theme == "plain":
            assert not style or all(c is None or c.is_default for c in (style.color, style.bgcolor)), (text, style)
        elif any(map(str.isalnum, text)):
            darker, lighter = sorted([luminance(style.color), luminance(style.bgcolor)])
            assert lighter / darker >= 3, (text, style)


@pytest.mark.parametrize("theme", ["dark", "light", "plain"])
async def test_the_main_screens(theme, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1" * (theme == "plain"))
    monkeypatch.setenv("COLORFGBG", "0;15" * (theme == "light"))
    offers = [Offer("llama3:8b", "llama3:8b", "ollama", 4_900_000_000, "Q4_K_M", 5_900_000_000, read=1)]
    suggested = [
        Offer("small", "small", "suggested", 10**9, "BF16", 15 * 10**8, "Quick; with tiny (269 MB)", 4, "q8_0")
    ]
    monkeypatch.setattr(Offer, "fits", True)
    monkeypatch.setattr(listing, "expected_speed", lambda read, size, device: 5.0 * read)
    monkeypatch.setattr(models, "offers", lambda: (offers, suggested))
    stored("A poem", "No.")
    async with running(resume=stored("How do I reverse a string?", REPLY)) as user:
        user.model._last = REPLY.encode()
        assert user.app.theme == theme
        for name, (keys, text) in SCREENS.items():
            await user.press(*keys)
            await user.rests()
            await user.sees(text)
            check_colours(user, theme)
            if theme == "plain":
                assert name not in ("selected", "tokens", "completions", "sidebar", "palette") or "▌" in user.screen
            else:
                await matches(user, name)


@pytest.mark.parametrize("size", [(80, 24), (150, 32)], ids=["narrow", "wide"])
async def test_the_screens_of_thoughts_tools_files_and_two_models(size, server, folder, monkeypatch):
    async def shows(name, *texts):
        await user.sees(*texts)
        check_colours(user, "dark")
        await matches(user, f"{name}-{size[0]}")

    monkeypatch.setattr("llmchat.core.history.conversation.ReplyRecord.finished", at_a_fixed_speed)
    monkeypatch.setenv("NO_COLOR", "")
    monkeypatch.setenv("COLORFGBG", "")
    (folder / "book.txt").write_text("A line of the book.\n" * 900)
    server.models = [*VLLM, VLLM[0] | {"id": "other"}]
    thinking = [delta(reasoning_content=f"Step {number} of the plan.\n") for number in range(5)]
    server.streams = [
        [*thinking, WAIT],
        [*thinking, *calling("calculate", expression="6 * 7")],
        [delta("It is **42**."), delta(finish="stop")],
        [delta("Six sevens:\n\n- 7, 14, 21\n- 28, 35, 42"), delta(finish="stop")],
        [delta("Add seven six times, and you have 42."), delta(finish="stop")],
    ]
    async with running(model=ModelOptions("org/big", server=server.url), size=size) as user:
        await user.say("/tools calculator")
        await user.enter("What is 6 times 7?")
        await user.sees("Step 4")
        await shows("thinking")
        await user.press("ctrl+r")
        await shows("permission", "Run calculate?", "┊ expression")
        await user.press("enter")
        await user.rests()
        await shows("called", "It is 42")
        await user.say("/tools")
        await shows("tools", "☑")
        await user.press("escape")
        await user.say("Why?", "/compare other")
        await shows("compared", "Add seven")
        await user.type("Who wrote @book.txt?")
        await shows("long-files", "Search:")


@pytest.mark.parametrize("size", [(80, 24), (150, 32)], ids=["narrow", "wide"])
async def test_the_screens_of_maths_pictures_passages_and_the_list(size, folder, monkeypatch):
    monkeypatch.setattr("llmchat.core.history.conversation.ReplyRecord.finished", at_a_fixed_speed)
    monkeypatch.setenv("NO_COLOR", "")
    (folder / "report.pdf").write_bytes(pdf(report_pages(9, 7)))
    picture = Image("flag.png", "image/png", saved(square(size=(64, 16))))
    stored(Message.of("user", "Whose flag is this?", picture), "Nobody's.")
    maths = stored("Solve it", MATHS)
    async with running("It is 7341.", resume=maths, size=size, options={"long": "search"}) as user:
        await user.rests()
        await matches(user, f"maths-{size[0]}")
        await user.say("/pin", "/new")
        await user.type(f"{QUESTION} @report.pdf")
        await matches(user, f"passages-{size[0]}")
        await user.press("ctrl+o")
        await matches(user, f"list-{size[0]}")
        await user.press("down", "enter")
        await user.rests()
        await matches(user, f"picture-{size[0]}")


async def test_the_theme_is_remembered(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("COLORFGBG", raising=False)
    async with running() as user:
        await user.say("/theme")
        await user.until(lambda: all(luminance(part.style.bgcolor) > 0.8 for part in user.strips[5]))
    async with running() as user:
        assert user.app.theme == "light"
