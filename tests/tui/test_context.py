"""The context, and what an engine in the same process allows: reading ahead, instant resume and the token view."""

from tests.tui.user import running, stored


async def test_the_meter_is_the_length_of_the_prompt_that_enter_sends():
    async with running(resume=stored("one", "A.")) as user:
        await user.paste("né")
        await user.rests()
        meter = user.screen
        await user.press("enter")
        await user.rests()
        assert f" {user.session.chat.branch[-1].reply.prompt_tokens} / 4,096" in meter


async def test_twenty_turns_in_a_small_context():
    async with running("Ok.", context=256, system="Rules") as user:
        rereads = 0
        for number in range(20):
            before = user.model.engine.fed
            await user.say(f"turn {number}")
            rereads += user.model.engine.fed - before > 60
            assert user.prompt.startswith("<|im_start|>system\nRules<|im_end|>\n<|im_start|>user\nturn")
        assert "turn 0<" not in user.prompt and len(user.saved) == 40 and 0 < rereads <= 6
        dropped = 39 - (user.prompt.count("<|im_end|>") - 1)
        await user.resize(80, 60)
        await user.sees(f"↑ {dropped} earlier messages no longer fit", "┆")


async def test_an_oversized_message_is_refused_and_stays():
    async with running(context=96) as user:
        await user.paste("word " * 300)
        await user.sees("1,519 / 96")
        await user.press("enter")
        await user.sees("needs 1,519 tokens", "96. Shorten it, or raise context. Ctrl+S")
        assert user.unsent == "word " * 300 and user.store.conversations() == []
        await user.press("ctrl+c")
        await user.say("short")
        assert user.saved == ["short", "Hello."]


async def test_a_million_spaces_and_the_limits_on_pastes_and_files(tmp_path):
    (tmp_path / "spaces").write_text(" " * 10**6)
    (tmp_path / "more").write_text(" " * (64 * 2**20 + 1))
    async with running() as user:
        await user.paste(" " * (10**6 + 1))
        await user.sees("A paste may hold 1,000,000")
        await user.say(f"/attach {tmp_path / 'more'}")
        assert "limit of 64 MiB" in user.session.notice
        await user.press("ctrl+c")
        await user.say(f"/attach {tmp_path / 'spaces'}", "Why?")
        await user.sees("1,000,046 tokens, but the context holds", "+ spaces")
        assert user.unsent == "Why?"


async def test_the_unsent_text_is_read_before_enter_and_then_the_engine_idles():
    async with running("!", options={"max_tokens": 1}) as user:
        await user.paste("A long paste. " * 100)
        await user.rests()
        engine = user.model.engine
        assert engine.fed > 1400 and not user.session.worker.pending
        fed, user.model.hold_after = engine.fed, 1
        await user.press("enter")
        await user.until(user.model.holding.is_set)
        assert engine.fed == fed + 1


async def test_reopening_reads_nothing_again_and_deleting_removes_the_cache(tmp_path):
    async with running() as user:
        await user.say("A long paste. " * 100, "/new", "Another long one. " * 50)
        await user.press("ctrl+o", "down", "enter")
        before = user.model.engine.fed
        await user.say("more")
        assert user.model.engine.fed - before < 100
    async with running(resume=0) as user:
        await user.say("again")
        assert len(user.saved) == 6 and user.model.engine.fed < 100
        assert len(list(tmp_path.rglob("*.kv"))) == 2
        await user.say("/delete")
    assert len(list(tmp_path.rglob("*.kv"))) == 1


async def test_the_token_view_branches_at_an_alternative():
    async with running("cat") as user:
        await user.say("pet", "/tokens")
        await user.press("right")
        await user.sees("Token 2 of 4: 98.2%", "← written", "1.8%")
        await user.press("down", "enter")
        await user.sees("‹ 2/2 ›")
        await user.rests()
        assert user.saved == ["pet", "cbt"]


async def test_the_token_view_colours_what_the_model_was_unsure_of():
    async with running("cat", resume=stored("pet", "cut")) as user:
        user.model._last = b"cat"
        await user.say("/tokens")
        await user.sees("Token 1 of 3")
        styles = {segment.text.strip(): segment.style for segment in user.strips[1]}
        assert styles["u"].underline and not styles["t"].underline and styles["u"].color != styles["t"].color
        await user.press("tab")
        await user.sees("Token 2 of 3: 0.0%")
