"""Measure how many words of scanned pages are recognised, and the CPU time for a page.

    python -m tests.long.scan_accuracy PAGE...

A page is a picture with its true text beside it in NAME.txt, or NAME.pdf:3 for a page of a PDF that holds text. Poppler
gives the text of that page and draws it at 200 dpi, and it is then tilted, blurred, given noise and saved as JPEG.
Either is attached as a PDF of one picture. Accuracy is the count of true words that were found, over the larger of the
counts of true and found words. Case, punctuation and order do not count.
"""

import io
import random
import re
import subprocess
import sys
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFilter

from benchmarks.documents import cpu_seconds
from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.scans import MARK, UNREAD


def words(text):
    whole = re.sub(r"-\s*\n\s*", "", unicodedata.normalize("NFKC", text))
    return Counter(re.findall(r"[^\W_]+", whole.casefold()))


def as_scanned(name, number):
    """Return the page as a scanner might give it, and its text."""
    page = ["-f", number, "-l", number]
    text = subprocess.check_output(["pdftotext", "-raw", *page, name, "-"], encoding="utf-8")
    drawn = subprocess.check_output(["pdftoppm", "-r", "200", "-gray", "-cropbox", *page, name])
    tilt = random.Random(Path(name).name).uniform(-2, 2)
    picture = PIL.Image.open(io.BytesIO(drawn)).rotate(tilt, PIL.Image.BICUBIC, expand=True, fillcolor=255)
    greys = np.asarray(picture.filter(PIL.ImageFilter.GaussianBlur(0.6))) * 0.9
    noisy = greys + np.random.default_rng(0).normal(10, 6, greys.shape)
    return PIL.Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), text


def main(pages):
    right = total = seconds = 0
    for page in pages:
        if ".pdf:" in page:
            picture, text = as_scanned(*page.rsplit(":", 1))
        else:
            picture, text = (
                PIL.Image.open(page).convert("L"),
                Path(page).with_suffix(".txt").read_text(errors="replace"),
            )
        with tempfile.TemporaryDirectory() as folder:
            picture.save(path := Path(folder, "scan.pdf"), resolution=200, quality=60)
            start = cpu_seconds()
            (file,) = read_attachments([path])
            taken = cpu_seconds() - start
        true, found = words(text), words(file.pages[0].text.replace(MARK, "").replace(UNREAD, ""))
        same, count = (true & found).total(), max(true.total(), found.total())
        right, total, seconds = right + same, total + count, seconds + taken
        missed = " ".join(list(true - found)[:10])
        print(f"{Path(page).name}: {same / count:.1%} of {count} words, {taken:.1f} s; missed: {missed}", flush=True)
    print(f"{right / total:.1%} of {total:,} words; {seconds / len(pages):.1f} s a page, with the start of the process")


if __name__ == "__main__":
    main(sys.argv[1:])
