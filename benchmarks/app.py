"""Time the installed app in a real pseudo-terminal: python -m benchmarks.app [-m MODEL] [PART ...]

Each figure is the median of alternating runs. Times run from the key to the bytes that show the result.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import pexpect
import psutil

from llmchat.core.config.options import ModelOptions
from llmchat.core.history.store import Store
from tests.tui.terminal import PROGRAM, Terminal
from tests.tui.user import stored

SIZE = (120, 40)
READY, SIDEBAR, QUIT = "● ", "\x0f", "\x11"
TASKS = {
    "prose": "Write a very long story about a lighthouse keeper.",
    "code": "Write a long Python program: a class for a bank account with many methods. Only code.",
    "list": "Write a numbered list of 100 animals, with a few words on each.",
}
MESSAGE = "Some **bold** words and `code`.\n\n- one\n- two\n\n```python\nprint(1 + 2)\n```\n\nThe end of {}."
SENTENCE = "The keeper of light number {} wrote down the wind and the ships.\n"


def command(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *map(str, arguments), "--json"], stdin=subprocess.DEVNULL))


def timed(terminal, keys, text):
    """Without the emulator, which would take the time from the app."""
    started = time.perf_counter()
    terminal.send(keys)
    terminal.child.expect_exact(text.encode(), timeout=1200)
    return time.perf_counter() - started


def cpu_seconds(terminal):
    return sum(psutil.Process(terminal.child.pid).cpu_times()[:2])


def settle(terminal):
    """Until the app has all but stopped using the CPU. What it draws meanwhile is thrown away."""
    used = -1
    while (now := cpu_seconds(terminal)) > used + 0.02:
        used = now
        with suppress(pexpect.TIMEOUT):
            terminal.child.expect_exact(b"\0", timeout=0.4)
    terminal.child.expect(b".*")  # empties the buffer


def app(args, *more):
    terminal = Terminal("-m", args.model, "-t", args.threads, "--temp", 0, *more, size=SIZE, COLORTERM="truecolor")
    terminal.child.delayafterread = None
    timed(terminal, "", READY)
    settle(terminal)
    return terminal


def leave(terminal):
    """The last reply's text and record."""
    terminal.send(QUIT)
    terminal.child.expect(pexpect.EOF, timeout=60)
    with Store.open() as store:
        last = store.branch(store.conversation().id)[-1]
    return last.message.text, last.reply


def opening(args):
    model = ModelOptions(model=args.model, threads=args.threads)
    ids = {n: stored(*(MESSAGE.format(f"m{i}") for i in range(n)), title=f"of{n}x", model=model) for n in (20, 2000)}
    times = {(way, count): [] for way in ("from the command line", "from the sidebar") for count in ids}
    for _ in range(args.runs):
        for count, conversation in ids.items():
            started = time.perf_counter()
            with Terminal("--resume", conversation, size=SIZE) as terminal:
                timed(terminal, "", f"m{count - 1}.")
                times["from the command line", count].append(time.perf_counter() - started)
            with app(args) as terminal:
                terminal.send(f"{SIDEBAR}of{count}x")
                settle(terminal)
                times["from the sidebar", count].append(timed(terminal, "\r", f"m{count - 1}."))
    for way in ("from the command line", "from the sidebar"):
        few, many = median(times[way, 20]), median(times[way, 2000])
        print(f"open {way}: 20 messages {few * 1e3:.0f} ms, 2,000 {many * 1e3:.0f} ms, {many / few:.2f}x")


def search(args):
    with Store.open() as store:
        for number in range(10_000):
            stored(SENTENCE.format(number), MESSAGE.format(number), title=f"day {number}", store=store)
    with app(args) as terminal:
        for word, shown in [("keeper", "The keeper"), ("4242", "day 4242")]:
            times = []
            for _ in range(args.runs):
                terminal.send(SIDEBAR)
                settle(terminal)
                times.append(timed(terminal, f"\x1b[200~{word}\x1b[201~", shown))
                terminal.send(SIDEBAR)
            print(f"search 10,000 conversations for {word}: {median(times) * 1e3:.0f} ms")


def streaming(args):
    for kind, task in TASKS.items():
        options, plain, shown, shares = ("-n", args.tokens), [], [], []
        for _ in range(args.runs):
            result = command("--generate", task, "-m", args.model, "-t", args.threads, "--temp", 0, *options)
            with app(args, *options) as terminal:
                process = psutil.Process(terminal.child.pid)
                terminal.paste(task)
                settle(terminal)
                before = sum(process.threads()[0][1:])
                seconds = timed(terminal, "\r", " tokens · ")
                shares.append((sum(process.threads()[0][1:]) - before) / seconds)
                text, reply = leave(terminal)
            assert text == result["text"]
            plain.append(result["generate_tps"])
            shown.append(reply.generate_tps)
        print(
            f"stream {kind}, {reply.reply_tokens} tokens: --generate {median(plain):.1f} tok/s, app {median(shown):.1f}"
            f", {median(shown) / median(plain):.0%}; drawing takes {median(shares):.1%} of a core"
        )


def marked_reply(args):
    """Options for a reply of nothing but a sign that the screen shows nowhere else."""
    return "-n", 24, "--no-speculate", "--logit-bias", f"{command('tokenize', '-m', args.model, '@')[-1]}+100"


def text_of(args, tokens):
    each = len(command("tokenize", "-m", args.model, SENTENCE.format(100)))
    return "".join(SENTENCE.format(100 + number) for number in range(tokens // each))


def read_ahead(args):
    waits, options, text = [], marked_reply(args), text_of(args, 1000)
    for _ in range(args.runs):
        with app(args, *options) as terminal:
            terminal.paste(text)
            settle(terminal)
            wait = timed(terminal, "\r", "@")
            settle(terminal)
            reply = leave(terminal)[1]
        waits.append((wait * reply.generate_tps, wait))
    tokens, seconds = sorted(waits)[len(waits) // 2]
    print(f"Enter to first word, {reply.prompt_tokens:,}-token paste: {seconds * 1e3:.0f} ms, {tokens:.1f} token times")


def resume(args):
    times, replies = {}, set()
    with app(args, "-n", 8) as terminal:
        terminal.paste(text_of(args, 4000))
        timed(terminal, "\r", " tokens · ")
        timed(terminal, "/set max-tokens 1\r", "is now")
        leave(terminal)
    data = Path(os.environ["LLMCHAT_DATA"])
    for way in ("kept", "read again"):
        os.environ["LLMCHAT_DATA"] = shutil.copytree(data, f"{data} {way}")
        if way == "read again":
            shutil.rmtree(Path(os.environ["LLMCHAT_DATA"], "resume"))
        with app(args) as terminal:
            terminal.send(SIDEBAR)
            settle(terminal)
            times[way] = timed(terminal, "\r\x1b[200~Describe the keepers.\x1b[201~\r", "1 token · ")
            terminal.send("/set max-tokens 20\r\r")
            settle(terminal)
            replies.add(leave(terminal)[0])
    assert len(replies) == 1, replies
    kept, again = times.values()
    print(f"reopen 4,000 tokens and answer: {kept:.2f} s, without the cache {again:.1f} s, {again / kept:.0f}x")


def saving(args):
    with app(args, "-n", args.tokens) as terminal, Store.open() as store:
        timed(terminal, TASKS["prose"] + "\r", "Esc")
        conversation, first_seen = store.conversation().id, {}
        while not (last := store.branch(conversation)[-1]).reply.stop_reason:
            first_seen.setdefault(last.message.text, time.perf_counter())
            terminal.read(0.02)
    pauses = [later - earlier for earlier, later in pairwise(list(first_seen.values())[1:])]
    print(f"longest time between two saves of a reply: {max(pauses):.2f} s")


def idle(args):
    with app(args, "-n", 8) as terminal:
        timed(terminal, "Hi\r", " tokens · ")
        settle(terminal)
        before = cpu_seconds(terminal)
        time.sleep(10)
        print(f"idle for 10 s: {(cpu_seconds(terminal) - before) / 10:.1%} of a core")


def main():
    parts = {part.__name__: part for part in (opening, search, streaming, read_ahead, resume, saving, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("-m", "--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-n", "--tokens", type=int, default=300)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(LLMCHAT_DATA=f"{folder}/data", LLMCHAT_CONFIG=f"{folder}/config")
            parts[name](args)


if __name__ == "__main__":
    main()
