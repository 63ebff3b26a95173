import multiprocessing
import os
import sys
from collections import Counter

from generated_runs.trial import Violation, try_program


def outcome(seed):
    try:
        return try_program(seed)
    except Violation as violation:
        print(violation, flush=True)
        return Counter(programs=1, violations=1)


first, count = map(int, sys.argv[1:])
with multiprocessing.get_context("fork").Pool(2 * os.cpu_count()) as pool:  # much of a trial is waiting
    totals = sum(pool.imap_unordered(outcome, range(first, first + count), 20), Counter())
print(", ".join(f"{number:,} {what}" for what, number in totals.items()))
sys.exit(bool(totals["violations"]))
