"""Finds the data files that a task names, and says whether code in the work folder can reach each."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from convo.coding._hidden import has_private_name, hidden_paths

_SUFFIX = re.compile(r"(?<=\S)\.(?:csv|tsv|txt|jsonl?|log|xls[xmb]?|ods)\b(?!\.\w)", re.IGNORECASE | re.ASCII)
# A name may hold spaces, and Chinese puts none before it. So it may start anywhere but inside an ASCII path.
_START = re.compile(r"(?<![\w./\\-])\S", re.ASCII)
_LONGEST_PATH = 300
_MOST_MENTIONS = 100


class NamedFile(NamedTuple):
    start: int  # where the task names it
    end: int
    name: str | None  # as code sees it, or None if it is outside the work folder


def names_a_data_file(task: str) -> bool:
    return _SUFFIX.search(task) is not None


def may_hold_data(name: str) -> bool:
    """For a file that is known to exist. These suffixes are too common in prose to look for in a task."""
    suffix = Path(name).suffix.lower()
    return suffix in (".dat", ".data", ".tab", ".psv") or _SUFFIX.fullmatch(f"_{suffix}", 1) is not None


def named_files(task: str, work_dir: Path) -> Iterator[NamedFile]:
    """Those that exist, in order. Private files are passed over."""
    folder, end = work_dir.resolve(), 0
    for suffix in islice(_SUFFIX.finditer(task), _MOST_MENTIONS):
        earliest = max(end, suffix.start() - _LONGEST_PATH, task.rfind("\n", 0, suffix.start()))
        for start in _START.finditer(task, earliest, suffix.start()):
            if path := _locate(task[start.start() : suffix.end()], folder):
                end = suffix.end()
                if not path.is_relative_to(folder):
                    yield NamedFile(start.start(), end, None)
                elif not _is_private(path, folder):
                    yield NamedFile(start.start(), end, path.relative_to(folder).as_posix())
                break


def _locate(written: str, folder: Path) -> Path | None:
    """The real path: from the work folder or else from the current one, and inside the work folder for choice."""
    # os.path, since Path raises on a very long name.
    found = [Path(os.path.realpath(each)) for each in (folder / written, written) if os.path.isfile(each)]  # noqa: PTH113
    return min(found, key=lambda path: not path.is_relative_to(folder), default=None)


def _is_private(path: Path, folder: Path) -> bool:
    return has_private_name(path.relative_to(folder)) or any(map(path.is_relative_to, hidden_paths(folder)))
