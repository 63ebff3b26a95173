"""How much memory a sandbox uses.

It is measured, because an ordinary user may have no cgroup, and an rlimit counts what a process merely reserves.
"""

import re
from collections.abc import Iterable
from pathlib import Path

_KB = 1024


def uses_more_than(limit: int, processes: Iterable[Path], scratch_bytes: int) -> bool:
    """Whether these processes, given as their folders in /proc, and their temporary files pass the limit together."""

    def total(usages: Iterable[tuple[int, int]]) -> int:
        private, shared = map(sum, zip((0, 0), *usages, strict=True))
        return private + max(scratch_bytes, shared)  # a temporary file that is mapped counts once

    # The quick figure counts a page once for each process that has it, as after a fork.
    quick = {process: _usage(process / "status", "RssAnon", "RssShmem") or (0, 0) for process in processes}
    if total(quick.values()) <= limit:
        return False
    # A process can make its exact figure unreadable.
    return total(_usage(each / "smaps_rollup", "Pss_Anon", "Pss_Shmem") or quick[each] for each in quick) > limit


def _usage(report: Path, private: str, shared: str) -> tuple[int, int] | None:
    """None if the report may not be read."""
    try:
        text = report.read_text(errors="replace")
    except PermissionError:
        return None
    except OSError:  # the process has just ended
        return 0, 0
    sizes = dict(re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE))
    return int(sizes.get(private, 0)) * _KB, int(sizes.get(shared, 0)) * _KB
