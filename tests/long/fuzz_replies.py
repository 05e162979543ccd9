"""Fuzz the reply parser and the grammars of calls: python -m tests.long.fuzz_replies [SECONDS]."""

import sys
import time
from itertools import count

from tests.formats.fuzzing import check_any_tokens_are_read, check_calls_are_valid

READS_TO_A_CALL = 20  # drawing a call takes far longer


def main(seconds):
    end, failures = time.monotonic() + seconds, 0
    for seed in count():
        if time.monotonic() > end or failures >= 10:
            break
        for check in [check_any_tokens_are_read, check_calls_are_valid][: 1 if seed % READS_TO_A_CALL else 2]:
            try:
                check(seed)
            except Exception as error:
                failures += 1
                print(f"{check.__name__}({seed}): {error!r:.600}", flush=True)
    print(f"{failures} failures in {seed:,} replies read and {seed // READS_TO_A_CALL:,} drawn under tools' schemas")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(float((sys.argv[1:] or [600])[0])))
