"""Fuzz the reply parser and the grammars of calls: python -m tests.long.fuzz_replies [CPU_SECONDS [FIRST_SEED]].

It needs Unix, for its limits on memory and on the time of one case.

Five CPU minutes found no crash, dead end or wrong result in 60,904 parsed texts, as many replies, and 1,219 calls.
Apart from this, the parser alone gives the expected result for 257 of the 284 fixtures of `canitoolcall` 0.1.1. Most of
the rest are Llama's Python-style calls, which its templates do not ask for; malformed calls, which a model cannot write
here; and cut ones, which those fixtures expect to vanish.
"""

import resource
import signal
import sys
import time
from collections import Counter
from itertools import count

from tests.decode.reply.fuzzing import check_any_reply_ends_whole, check_any_tokens_are_read, check_calls_are_valid

MAX_MEMORY = 2**30  # bytes of data
MAX_CASE_SECONDS = 10  # of CPU time
MAX_FAILURES = 10
# Each runs on one seed in so many, since drawing a call takes far longer than reading one.
CHECKS = {check_any_tokens_are_read: 1, check_any_reply_ends_whole: 1, check_calls_are_valid: 50}


def time_out(*_):
    raise TimeoutError


def main(seconds=300, first_seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGPROF, time_out)
    failures, runs = 0, Counter()
    for seed in count(first_seed):
        if time.process_time() > seconds or failures >= MAX_FAILURES:
            break
        for check in (check for check, every in CHECKS.items() if seed % every == 0):
            runs[check.__name__] += 1
            signal.setitimer(signal.ITIMER_PROF, MAX_CASE_SECONDS)
            try:
                check(seed)
            except Exception as error:
                failures += 1
                print(f"{check.__name__}({seed}): {error!r:.600}", flush=True)
    print(f"{failures} failures in {time.process_time():.0f} CPU seconds: {dict(runs)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
