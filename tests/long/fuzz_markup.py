"""Fuzz Markdown and maths, on the screen and in HTML: python -m tests.long.fuzz_markup [CPU_SECONDS] [SEED]

No text may crash them, lose a letter, digit or operator, or take more than linear time. Memory and time are capped,
which needs POSIX.
"""

import gc
import random
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from xml.etree.ElementTree import fromstring

from rich.cells import cell_len

from llmchat.core.history.writers.html_export import reply_html
from llmchat.core.markup import latex
from llmchat.tui.render import inline
from llmchat.tui.render.markdown import Markdown
from llmchat.tui.render.palette import PALETTES
from llmchat.tui.render.wrap import plain
from tests.markup.losses import in_html, lost, on_screen
from tests.markup.test_markup import AS_WRITTEN, FORMULAS, OTHERS, PRICES
from tests.markup.test_maths import PIECES, check_any_input
from tests.tui.test_markdown import PARTS

MEMORY, SECONDS_FOR_A_CASE = 2**30, 20
MOST_FAILURES = 10
SHORT, LONG = 4_000, 32_000  # characters
SLACK = 2.5  # linear time gives 1, and quadratic time LONG / SHORT
NOTICEABLE = 0.05  # seconds; anything shorter is noise

ODD = [*"_~[]()!<>&#:\"'", "\\(", "\\)", "~~", "<br>", "](https://e.org)", "\u00a0", "\u2028", "\u0301", "\u3000", "²"]
SOUP = [*PARTS, *PARTS, *PIECES, *ODD]
NEVER_MARKUP = "+/%<"  # in a soup, the other operators may well be bullets, rules, emphasis or links
TAGS = set(
    """div p br hr a em strong s code pre small span blockquote ul ol li table tr th td h1 h2 h3 h4 h5 h6 math mrow mi
    mn mo mtext mspace mfrac msqrt mroot msub msup msubsup munder mover munderover mtable mtr mtd""".split()  # noqa: SIM905
)


def soup(rng, most):
    return "".join(rng.choices(SOUP, k=rng.randint(1, most)))


def any_text(rng):
    text, width = soup(rng, 40) + " z", rng.choice([24, 41, 80])
    lines = [plain(line) for line in Markdown(width, PALETTES["dark"]).lines(text)]
    assert max(map(cell_len, lines)) <= width, text
    for shown in ("\n".join(lines), in_html(text)):
        assert not [each for each in lost(text, shown) if each.isalnum() or each in NEVER_MARKUP], text
    page = fromstring(reply_html(text).replace("<br>", "<br/>").replace("<hr>", "<hr/>"))
    assert {element.tag for element in page.iter()} <= TAGS, text

    stream, end = Markdown(width, PALETTES["dark"]), 0
    while end < len(text):
        end += rng.randint(1, 20)
        streamed = stream.lines(text[:end])
    assert [plain(line) for line in streamed] == lines, text


def text_as_models_write_it(rng):
    kinds = rng.choices([AS_WRITTEN, PRICES, FORMULAS, OTHERS], k=12)
    text = " ".join(rng.choice(kind) for kind in kinds)
    assert not lost(text, on_screen(text)) and not lost(text, in_html(text)), text


def seconds(show, text):
    for cached in (latex.parse, inline.inline, inline._in_line, inline._displayed):
        cached.cache_clear()
    gc.disable()  # a full collection takes long, whatever the text
    try:
        started = time.process_time()
        show(text)
        return time.process_time() - started
    finally:
        gc.enable()


def repeated_text(rng):
    """What is worse than linear shows where one or two short pieces are repeated, each after an opening."""
    parts = [(soup(rng, 2), soup(rng, 3)) for _ in range(rng.randint(1, 2))]
    short, long = (
        "".join(opening + piece * (length // len(parts) // len(piece)) for opening, piece in parts)
        for length in (SHORT, LONG)
    )

    def is_too_slow(show):
        taken = seconds(show, long)
        return taken > NOTICEABLE and taken > SLACK * LONG / SHORT * seconds(show, short)

    for show in (on_screen, reply_html):
        assert not (is_too_slow(show) and is_too_slow(show)), (show.__name__, parts)  # once may be chance


def out_of_time(*_):
    raise TimeoutError(f"over {SECONDS_FOR_A_CASE} s")


def main(budget=300, seed=0):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, out_of_time)
    spent = dict.fromkeys([any_text, text_as_models_write_it, check_any_input, repeated_text], 0.0)
    shares = {any_text: 3, text_as_models_write_it: 1, check_any_input: 1, repeated_text: 5}
    cases, failures = Counter(), 0
    while sum(spent.values()) < budget and failures < MOST_FAILURES:
        check, started = min(spent, key=lambda each: spent[each] / shares[each]), time.process_time()
        cases[check.__name__] += 1
        name = f"{seed} {check.__name__} {cases[check.__name__]}"
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_CASE)
        try:
            check(random.Random(name))
        except Exception as error:
            failures += 1
            line = traceback.extract_tb(error.__traceback__)[1].lineno
            print(f"{name}, line {line}: {error!r:.600}", flush=True)
        spent[check] += time.process_time() - started
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{failures} failures in {sum(spent.values()):.0f} CPU seconds: {dict(cases)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
