"""Kill llmchat at random moments, and check what it leaves: python -m tests.long.kills [KILLS] [SEED]. POSIX only.

All the kills hit one store, and each is followed by a check of everything that was ever acknowledged: every part of
every message, so also thoughts, calls, documents and pictures.
"""

import hashlib
import json
import os
import random
import re
import shutil
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from llmchat.core.config.settings import settings_path
from llmchat.core.history.importer import import_file
from llmchat.core.history.store import Store
from llmchat.core.system.folders import cache_folder, data_folder
from llmchat.core.values.messages import File, Image, Message, ToolCall, ToolResult
from tests.backends.remote.mock import MockServer, delta
from tests.documents.samples import FACT, QUESTION, pdf, report_pages, saved, square
from tests.embedding.encoders import write_encoder
from tests.history import samples
from tests.history.helpers import PICTURE, chat, messages, stored_bytes
from tests.long.victims import Victim, check_resume_file
from tests.pictures.tiny_vision import write_seeing_folder
from tests.tiny_models import TINY, write_folder, write_gguf
from tests.tui.user import calling

LOSS = 1.0  # seconds of a reply that a kill may cost
PAGES, ARCHIVED = 12, 10  # of the attached document; conversations in an archive
REPOSITORY, COMMIT = "someone/tiny", "c" * 40
# Wide keys and values make a resume file that takes a while to write.
WIDE = TINY | {"num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
LETTERS = [f"--logit-bias={token}-inf" for token in range(288) if not ord("a") <= token <= ord("z")]


def without_ids(conversation):
    """An import makes up new ones for the calls that have none."""
    return re.sub(r"call_\w{24}", "", repr(conversation)), [message.attachments for message in conversation]


class SlowReply:
    """A reply of numbered words from the mock server. After them it ends, or falls silent."""

    def __init__(self, prefix, length, ends=False):
        self.prefix, self.length, self.ends = prefix, length, ends
        self.sent = []  # (time, word)

    def events(self):
        for number in range(self.length):
            yield delta(word := f"{self.prefix}{number} ")
            self.sent.append((time.monotonic(), word))
            time.sleep(0.05)
        for _ in range(0 if self.ends else 1000):
            yield b": silent\n\n"
            time.sleep(0.05)
        yield delta(finish="stop")

    def due(self, killed):
        """What must be in the store after a kill at that time."""
        return "".join(word for moment, word in self.sent if moment < killed - LOSS).rstrip()


class Trials:
    """Each trial kills one process, checks what is particular to it, and says where the kill landed."""

    def __init__(self, folder, server, seed):
        self.folder, self.server, self.random = folder, server, random.Random(seed)
        self.known = {}  # conversation -> its messages
        self.delays = {"import": 0.1, "delete": 0.05}  # they home in on the moment of the commit
        self.model = write_gguf(folder / "wide.gguf", WIDE)
        self.local = ["-m", self.model, "--format", "chatml", "-t", 1, *LETTERS]
        self.fetching = ["--generate", "Hi", "-m", REPOSITORY, "--format", "chatml", "-t", 1, "-n", 20, "--temp", 0]
        self.publish(write_folder(folder / "published", WIDE, shards=2))
        self.fetched_reply = Victim(*self.fetching).finish()
        Victim("--generate", "Hi", "-n", 1, *self.local).finish()  # so that no trial waits for the compiler
        self.document, self.picture = folder / "report.pdf", folder / "square.png"
        self.document.write_bytes(pdf(report_pages(PAGES, 1)))
        self.picture.write_bytes(saved(square()))
        self.seeing_model = write_seeing_folder(folder / "seeing")
        write_encoder(folder / "encoder")
        settings_path().parent.mkdir()
        settings_path().write_text('[project.papers]\nfile = ["../papers.pdf"]\nembedder = "../encoder"')

    def publish(self, folder):
        """The mock server is also the model hub."""
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        info = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        self.server.fixed[f"/api/models/{REPOSITORY}"] = (200, info)
        for name, data in files.items():
            headers = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": COMMIT}
            self.server.files[f"/{REPOSITORY}/resolve/{COMMIT}/{name}"] = data, headers

    def added(self):
        """The texts of the conversation that the last process started, if it got so far."""
        new = self.all_added()
        assert len(new) <= 1
        return [message.text for conversation in new for message in conversation]

    def all_added(self):
        with Store.open() as store:
            new = {c.id: messages(store, c.id) for c in store.conversations() if c.id not in self.known}
        self.known |= new
        return list(new.values())

    def newest(self):
        """As it is now. The last process may have added to it."""
        with Store.open() as store:
            self.known[max(self.known)] = messages(store, max(self.known))
        return self.known[max(self.known)]

    def has_both_files(self, message):
        pages = [len(file.pages) for file in message.all(File)]
        return pages == [PAGES] and [image.data for image in message.all(Image)] == [self.picture.read_bytes()]

    def generating(self, mark):
        victim = Victim("--generate", mark, "--save", *self.local, pace=0.01)
        if self.random.random() < 0.75:
            victim.wait_for(victim.printed)
            victim.kill(self.random.uniform(0, 2))
        else:
            victim.kill(self.random.uniform(0, 0.3))
        printed, stored = victim.printed(), self.added()
        if not printed:
            return "before the reply"
        due = "".join(text for moment, text in printed if moment < printed[-1][0] - LOSS)
        assert stored[0] == mark and stored[1].startswith(due), (stored, due)
        return "in the reply"

    def app(self, mark):
        """The real app on a terminal, or the editor that it opens. The mock server's reply may fall silent."""
        reply, in_editor = SlowReply("w", self.random.choice([10, 1000])), self.random.random() < 0.4
        self.server.stream = reply.events()
        victim = self.start_app()
        victim.type(f"{mark}\r")
        victim.wait_for(lambda: b"w1" in victim.screen)
        victim.type("unsent\a" if in_editor else "unsent")  # the bell is Ctrl+G
        victim.wait_for(lambda: (b"editing" if in_editor else b"unsent") in victim.screen)
        drafted = time.monotonic()
        killed = victim.kill(self.random.uniform(0, 2.5))
        stored = self.added()
        assert stored[0] == mark and stored[1].startswith(reply.due(killed)), (stored, reply.due(killed))
        with Store.open() as store:
            assert drafted > killed - LOSS or store.unsent(max(self.known)).text == "unsent"
        return "in the editor" if in_editor else "in the reply" if len(reply.sent) < reply.length else "in a silence"

    def queueing(self, mark):
        """Two conversations, one out of view, each with a reply and two follow-ups. None of those may be lost."""
        replies = {side: SlowReply(side, self.random.choice([15, 30, 1000]), ends=True) for side in "ab"}
        self.server.stream = [delta("Done."), delta(finish="stop")]
        victim = self.start_app()
        for side, reply in replies.items():
            self.server.streams = [reply.events()]
            victim.type(f"\x0e{mark}{side}\r")  # after Ctrl+N
            victim.wait_for(lambda side=side: f"{side}1 ".encode() in victim.screen)
            victim.type(f"first{side}\rsecond{side}\rdraft{side}")
            victim.wait_for(lambda side=side: f"draft{side}".encode() in victim.screen)
        killed = victim.kill(self.random.uniform(0, 2))  # a message that is shown as queued is saved already
        new, places = {each[0].text: each for each in self.all_added()}, set()
        assert sorted(new) == [f"{mark}a", f"{mark}b"]
        for conversation, (side, reply) in zip(sorted(self.known)[-2:], replies.items(), strict=True):
            _, answer, *rest = new[f"{mark}{side}"]
            assert answer.text.startswith(reply.due(killed)), (answer, reply.due(killed))
            with Store.open() as store:
                unsent = store.unsent(conversation).text.split()
            sent = [message.text for message in rest if message.role == "user"]
            # A kill between sending a follow-up and saving the draft leaves it in both.
            assert list(dict.fromkeys(sent + unsent))[:2] == [f"first{side}", f"second{side}"], (sent, unsent)
            assert side == "b" or unsent[-1] == "drafta"  # leaving a conversation saves its draft
            places.add("sent" if sent else "queued")
        return f"with follow-ups {' and '.join(sorted(places))}"

    def in_a_project(self, mark):
        """A question about a project's new document, with a follow-up queued, in view or not. Its text and vectors
        are written to vectors.db. What is left there must change no later answer, and go with the conversation.
        """
        pages = [f"{mark} {page}" for page in report_pages(PAGES, 1)]
        (self.folder / "papers.pdf").write_bytes(pdf(pages))
        reply, journal = SlowReply("w", 1000), data_folder() / "vectors.db-journal"
        self.server.stream = reply.events()
        victim = self.start_app("--project", "papers")
        victim.type(f"{QUESTION}\rfollowing\rdraft")
        victim.wait_for(lambda: b"draft" in victim.screen)
        victim.type(self.random.choice(["", "\x0e"]))  # Ctrl+N
        in_reply = self.random.random() < 0.4
        victim.wait_for(lambda: reply.sent or (not in_reply and journal.exists()))
        killed = victim.kill(self.random.uniform(0, 2.5) if in_reply else self.random.choice([0, 0, 0.05]))
        landed = "in the reply" if reply.sent else "writing vectors.db" if journal.exists() else "before the reply"
        question, answer = self.added()
        conversation = max(self.known)
        assert question == QUESTION and answer.startswith(reply.due(killed)), (answer, reply.due(killed))
        with Store.open() as store:
            assert store.projects() == {conversation: "papers"}
            assert store.unsent(conversation).text.startswith("following")
            assert not answer or store.branch(conversation)[-1].reply.passages
        if self.random.random() < 0.5:
            self.server.stream = [delta("Done."), delta(finish="stop")]
            copy = shutil.copytree(data_folder(), self.folder / "copy", ignore=shutil.ignore_patterns("vectors.db*"))
            again = "--generate", QUESTION, "--resume", conversation, "--json"
            sources = [json.loads(Victim(*again, data=data).finish())["sources"] for data in (None, copy)]
            assert sources[0] == sources[1] and FACT in " ".join(" ".join(one["text"] for one in sources[0]).split())
            assert mark.encode() in (data_folder() / "vectors.db").read_bytes()
            shutil.rmtree(copy)
        Victim("delete", conversation).finish()
        del self.known[conversation]
        assert mark.encode() not in stored_bytes()
        return landed

    def start_app(self, *options):
        victim = Victim("--server", self.server.url, *options, terminal=True)
        victim.wait_for(lambda: b"llama3" in victim.screen)
        return victim

    def importing(self, mark):
        texts = [f"{mark} {number} " * 10 for number in range(1000)]
        path = self.folder / "import.json"
        path.write_text(json.dumps([{"role": "user", "content": text} for text in texts]))
        victim = Victim("import", path)
        victim.wait_for((data_folder() / "history.db-wal").exists)
        victim.kill(self.random.uniform(0, 2 * self.delays["import"]))
        stored = self.added()
        self.delays["import"] *= 0.7 if stored else 1.3
        assert stored == texts or not (stored or victim.printed())
        return "after the commit" if stored else "before the commit"

    def deleting(self, mark):
        with Store.open() as store:
            conversation = chat(store, mark, f"{mark} " * 1000)
        victim = Victim("delete", conversation)
        victim.wait_for((data_folder() / "history.db-wal").exists)
        victim.kill(self.random.uniform(0, 2 * self.delays["delete"]))
        self.delays["delete"] *= 0.6 if victim.printed() else 1.3
        if stored := self.added():
            assert stored == [mark, f"{mark} " * 1000] and not victim.printed()
            return "before the commit"
        assert mark.encode() not in stored_bytes()
        return "after the wipe" if victim.printed() else "in the wipe"

    def caching(self, mark):
        Victim("--generate", f"{mark} " * 40, "--save", "-n", 5, *self.local).finish()
        before = self.added()
        conversation, folder = max(self.known), data_folder() / "resume"
        victim = Victim("--generate", mark, "--resume", conversation, "-n", 5, *self.local)
        victim.wait_for(lambda: any(folder.glob(f"{conversation}.*.part")))
        victim.kill(self.random.expovariate(1 / 0.003))
        half_written = any(folder.glob(f"{conversation}.*.part"))
        printed = "".join(text for _, text in victim.printed()).strip()
        assert [message.text for message in self.newest()] == [*before, mark, printed]
        check_resume_file(self.model, conversation)
        return "with half a resume file" if half_written else "after the file"

    def downloading(self, _mark):
        """And quantising. The next start must give the reply of a download that nobody disturbed."""
        places = {"downloading": self.folder / "hub", "quantising": cache_folder() / "models"}
        for place in places.values():
            shutil.rmtree(place, ignore_errors=True)

        def half_written(stage):
            return any(name.endswith("part") for _, _, names in os.walk(places[stage]) for name in names)

        victim, stage = Victim(*self.fetching), self.random.choice(["downloading", "downloading", "quantising"])
        victim.wait_for(lambda: half_written(stage))
        victim.kill(self.random.expovariate(1 / (0.2 if stage == "downloading" else 0.02)))
        landed = next((f"{stage}, with half a file" for stage in places if half_written(stage)), "between files")
        assert Victim(*self.fetching).finish() == self.fetched_reply
        return landed

    def using_tools(self, mark):
        """A question with a document and a picture, and rounds of calls. Afterwards the conversation must go on."""
        asked = []

        def round_of(number):
            asked.append(number)
            yield delta(reasoning_content="Let me see.")
            time.sleep(0.02)
            yield from calling("calculate", expression=f"{number} + 1")

        self.server.streams, self.server.stream = list(map(round_of, range(9))), [delta("Done."), delta(finish="stop")]
        files = "-f", self.document, "-f", self.picture
        victim = Victim("--generate", mark, "--save", "--server", self.server.url, "--tool", "calculator", *files)
        rounds = self.random.randint(1, 8)
        victim.wait_for(lambda: len(asked) >= rounds)
        victim.kill(self.random.uniform(0, 0.05))
        self.server.streams = []
        ((question, *rest),) = self.all_added()
        results = [result.text for message in rest for result in message.all(ToolResult)]
        assert question.text == mark and self.has_both_files(question)
        assert results == [str(number + 1) for number in range(len(results))]
        assert len(results) >= rounds - 2  # a turn may ask its next round before the last result is stored
        assert Victim("--generate", "And?", "--resume", max(self.known)).finish().strip() == "Done."
        sent = self.server.requests[-1][2]["messages"]
        assert sum(len(each.get("tool_calls", ())) for each in sent) == sum(each["role"] == "tool" for each in sent)
        self.newest()
        return "between a call and its result" if rest and rest[-1].all(ToolCall) else "between two calls"

    def asking_permission(self, mark):
        """The real app, with files attached: unsent, or sent and waiting for the user to allow a call."""
        self.server.stream, sends = calling("calculate", expression="6 * 7"), self.random.random() < 0.6
        victim = self.start_app("--tool", "calculator")
        victim.type(f"/attach {self.document} {self.picture}\r")
        victim.wait_for(lambda: b"+ square.png" in victim.screen)
        victim.type(f"{mark}\r" if sends else mark)
        victim.wait_for(lambda: (b"Run calculate?" if sends else mark.encode()) in victim.screen)
        victim.kill(self.random.uniform(LOSS, 1.5 * LOSS))
        with Store.open() as store:
            unsent = store.unsent(None)
            store.save_unsent(None, Message("user"))
        if not sends:
            assert unsent.text == mark and self.has_both_files(unsent) and not self.all_added()
            return "with files in the composer"
        ((question, reply),) = self.all_added()
        assert question.text == mark and self.has_both_files(question) and not unsent.parts
        assert [call.arguments for call in reply.all(ToolCall)] == [{"expression": "6 * 7"}]
        return "at the question"

    def seeing(self, mark):
        """With a picture on our engine. Whatever resume file is left must give the reply that none gives."""
        folder, options = data_folder() / "resume", ("-n", 5, "--temp", 0, "-t", 1, "--quant", "none", *LETTERS)
        Victim("--generate", f"{mark} " * 30, "-f", self.picture, "--save", "-m", self.seeing_model, *options).finish()
        self.all_added()
        conversation = max(self.known)
        victim = Victim("--generate", mark, "-f", self.picture, "--resume", conversation, *options, pace=0.01)
        victim.wait_for(victim.printed)
        victim.kill(self.random.uniform(0, 0.06))
        assert [len(message.all(Image)) for message in self.newest()[:3]] == [1, 0, 1]
        assert (folder / f"{conversation}.kv").exists()
        copy = shutil.copytree(data_folder(), self.folder / "copy", ignore=shutil.ignore_patterns("resume"))
        going_on = "--generate", "And?", "--resume", conversation, *options
        assert Victim(*going_on).finish() == Victim(*going_on, data=copy).finish()
        shutil.rmtree(copy)
        self.newest()
        return "after the first word"

    def unpacking(self, mark):
        """ChatGPT's archive, with pictures and calls. Each conversation is whole, and a second import adds the rest."""
        bread, _ = samples.chatgpt()
        conversations = [bread | {"id": f"{mark}-{number}"} for number in range(ARCHIVED)]
        path = self.folder / "archive.zip"
        path.write_bytes(samples.zipped({"conversations.json": conversations, "file_00ab.dat": PICTURE.data}))
        with Store.temporary() as undisturbed:
            whole = messages(undisturbed, import_file(undisturbed, path).added[0])
        with Store.open() as store:
            victim, enough = Victim("import", path), len(self.known) + self.random.randrange(1, ARCHIVED - 1)
            victim.wait_for(lambda: len(store.ids()) >= enough)
            victim.kill(0)
        before = self.all_added()
        Victim("import", path).finish()
        assert list(map(without_ids, before + self.all_added())) == [without_ids(whole)] * ARCHIVED
        return "with some conversations" if len(before) < ARCHIVED else "after the last"

    def check_store(self):
        with Store.open() as store:
            assert {c.id: messages(store, c.id) for c in store.conversations()} == self.known
            assert store.is_intact() and not any(store.archive(last).damaged for last in store.ids()[-1:])
        with closing(sqlite3.connect(data_folder() / "history.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            db.execute("INSERT INTO search (search) VALUES ('integrity-check')")


def main(kills=200, seed=0):
    with tempfile.TemporaryDirectory() as name, MockServer() as server:
        folder = Path(name)
        places = {"LLMCHAT_DATA": "data", "LLMCHAT_CONFIG": "config", "HF_HOME": "hub", "HF_HUB_CACHE": "hub/hub"}
        kernels = cache_folder() / "kernels"
        kernels.mkdir(parents=True, exist_ok=True)
        (folder / "cache").mkdir()
        (folder / "cache" / "kernels").symlink_to(kernels.absolute())
        os.environ |= {key: str(folder / place) for key, place in (places | {"LLMCHAT_CACHE": "cache"}).items()}
        os.environ |= {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "LLMCHAT_API_KEY": ""}
        os.environ["VISUAL"] = "sh -c 'echo editing; read _'"
        trials, landed = Trials(folder, server, seed), Counter()
        # The test suite's short run ends after the first five. It leaves out the app, whose checks are timed.
        kinds = [trials.generating, trials.importing, trials.deleting, trials.caching, trials.downloading]
        kinds += [trials.using_tools, trials.seeing, trials.unpacking, trials.asking_permission]
        kinds += [trials.app, trials.queueing, trials.in_a_project] * 2
        turn = 0
        while landed.total() < kills:
            kind, before = kinds[landed.total() % len(kinds)], Victim.killed
            where = kind(f"mark{turn}x")
            trials.check_store()
            if Victim.killed > before:  # and not finished before its moment came
                landed[f"{kind.__name__}: {where}"] += 1
            turn += 1
        for where, count in sorted(landed.items()):
            print(f"{count:4} {where}")
        print(f"{landed.total()} kills, and nothing that was acknowledged is lost.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
