"""Saving a project in the app, and chatting in it."""

from llmchat.core.config.settings import load_settings, settings_path
from tests.tui.user import running, stored


async def test_a_saved_project_brings_its_setup_and_its_files_as_they_are_now(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    (folder / "lease.txt").write_text("The rent is 900.")
    (tmp_path / "diary.txt").write_text("Private.")
    async with running() as user:
        await user.say("/system Be a lawyer.", "/set temp 0.25", f"/attach {folder} {tmp_path / 'diary.txt'}")
        await user.say("/detach diary.txt", "/project save my flat", "/detach flat/lease.txt")
        project = load_settings().projects["my flat"]
        assert (project.system, project.reply.temp, project.paths) == ("Be a lawyer.", 0.25, (str(folder),))

        (folder / "lease.txt").write_text("The rent is 950.")
        await user.say("/new", "Outside", "/project my flat", "What is the rent?")
        await user.sees("project my flat", "Read: flat/lease.txt")
        assert "Be a lawyer." in user.prompt and "950" in user.prompt
        await user.press("ctrl+o")
        await user.sees("Project my flat", "Today")


async def test_a_project_that_was_just_saved_gets_its_files_only_once(folder):
    (folder / "lease.txt").write_text("The rent is 900.")
    (folder / "letter.txt").write_text("The rent is late.")
    async with running() as user:
        await user.say("/attach lease.txt", "/project save flat", "/attach letter.txt", "/project flat")
        assert [part.name for part in user.session.unsent.attachments] == ["letter.txt"]
        await user.say("What is the rent?")
        assert user.prompt.count("is 900") == user.prompt.count("is late") == 1


async def test_a_folder_is_not_saved_if_that_would_bring_back_a_detached_file(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    (folder / "lease.txt").write_text("The rent is 900.")
    (folder / "diary.txt").write_text("Private.")
    async with running() as user:
        await user.say(f"/attach {folder}", "/detach flat/diary.txt", "/project save flat")
        await user.sees("A project would read all of")
        assert not load_settings().projects


async def test_another_project_is_replaced_only_after_asking():
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text(before := "[project.flat]\ntemp = 0.1\n")
    async with running() as user:
        await user.say("/project save flat")
        await user.sees("There is a project")
        await user.press("enter")
        assert settings_path().read_text() == before


async def test_browsing_moves_no_conversation_into_the_command_lines_project():
    settings_path().parent.mkdir(exist_ok=True)
    settings_path().write_text('[project.flat]\nsystem = "Be a lawyer."\n')
    old = stored("Hi", "Hello")
    async with running(options={"project": "flat"}) as user:
        assert user.session.chat.setup.system == "Be a lawyer."
        user.session.open(old)
        assert (user.session.chat.options.project, user.session.chat.setup.system) == (None, None)
