"""Brute force against the vendors' tokenizers: python -m tests.long.compare_tokenizers [llama2] [llama3] [smollm2].

Every vocabulary entry, every code point (alone and among other characters), and 100,000 random mixed-script strings.

No id differs. Texts with one of the bytes that SmolLM2 has no token for are skipped.
"""

import sys
from itertools import islice

from tests.tokenizers.vendors import CODE_POINTS, NAMES, among_others, mismatches, ours, random_texts, vendor


def compare(name):
    tokenizer, theirs = ours(name), vendor(name)
    entries = [piece or tokenizer.label(token) for token, piece in enumerate(tokenizer.pieces)]
    sets = {
        "vocabulary entries": [
            entry if isinstance(entry, str) else entry.decode(errors="replace") for entry in entries
        ],
        "code points": list(map(chr, CODE_POINTS)),
        "code points in company": [among_others(chr(point)) for point in CODE_POINTS],
        "random strings": random_texts(100_000, seed=1),
    }
    wrong = [
        token
        for token, piece in enumerate(tokenizer.pieces)
        if piece and tokenizer.decode([token]) != theirs.decode([token])
    ]
    print(f"{name}: {len(wrong)} of {tokenizer.size:,} ids decode differently {wrong[:5]}", flush=True)
    failed = bool(wrong) or tokenizer.size != theirs.size
    for kind, texts in sets.items():
        found = list(mismatches(tokenizer, theirs, texts))
        skipped = sum(not theirs.covers(text) for text in texts)
        examples = list(islice(map(ascii, found), 5))
        print(
            f"{name}: {len(found)} mismatches in {len(texts):,} {kind} ({skipped:,} hold a missing byte)",
            *examples,
            flush=True,
        )
        failed |= bool(found)
    return failed


if __name__ == "__main__":
    sys.exit(max(map(compare, sys.argv[1:] or NAMES)))
