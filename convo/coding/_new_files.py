"""Finds the files that a run of code made or changed, by looking at the work folder before and after it."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from convo.coding._files import list_folder, read_file
from convo.coding._hidden import CLOCK_TICK_NS, NOT_SEARCHED, has_private_name, named_paths
from convo.coding._languages import LANGUAGES, canonical
from convo.coding._scripts import UNNAMED_PREFIX, declared_filename
from convo.runtime._chart_files import files_to_show
from convo.runtime._charts import MOST_CHART_BYTES, MOST_CHARTS, as_chart
from convo.runtime._messages import Chart

MOST_FILES = 100

_MOST_ENTRIES = 10_000
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class FolderWatch:
    """Remembers a work folder as it is now. In a large one, only the entries nearest to the top are looked at."""

    def __init__(self, work_dir: Path) -> None:
        self.folder = work_dir.expanduser().resolve()
        self._began = time.time_ns()
        self._before = {name: _version(status) for name, status in _files_in(self.folder)}

    def changes(self, *, displayed: Iterable[Path], scripts: Iterable[str]) -> list[str]:
        """The new and changed files from the folder, oldest first: with those `displayed`, and without `scripts`."""
        found = dict(_files_in(self.folder))
        for path in displayed:
            with suppress(OSError, ValueError):  # it is gone, or outside the folder
                if path.resolve() == path:
                    found[path.relative_to(self.folder).as_posix()] = path.lstat()
        private = [*named_paths(), *(self.folder / name for name in scripts)]
        private = [path for path in private if self.folder in path.parents]
        changed = [
            name
            for name, status in found.items()
            # The time tells a new file from an old one that the first look did not reach.
            if _version(status) != self._before.get(name) and status.st_ctime_ns > self._began - CLOCK_TICK_NS
            if not (has_private_name(Path(name)) or any(map((self.folder / name).is_relative_to, private)))
        ]
        return sorted(changed, key=lambda name: found[name].st_mtime_ns)[:MOST_FILES]


def named_scripts(languages: Iterable[str], blocks: Iterable[str]) -> Iterator[str]:
    """The names that `# filename:` gives to blocks that run. A block of data or HTML is a result, not a script."""
    for tag, code in zip(languages, blocks, strict=True):
        if (name := declared_filename(code)) and (language := LANGUAGES.get(canonical(tag))) and language.command:
            yield name


def charts_among(names: list[str], folder: Path) -> list[Chart]:
    """The last few different charts among these files of a resolved folder."""
    sendable: dict[str, Chart] = {}
    for name in (name for name in names if name.lower().endswith(_IMAGE_SUFFIXES)):
        with suppress(OSError):
            if chart := as_chart(folder / name, read_file(folder / name, MOST_CHART_BYTES + 1)):
                sendable[name] = chart
    # Only these are chosen from, so that a figure saved as SVG or too large is still sent as it was displayed.
    chosen = [sendable[name] for name, is_chart in files_to_show(list(sendable)).items() if is_chart]
    newest_first = {chart["sha256"]: chart for chart in reversed(chosen)}
    return list(newest_first.values())[:MOST_CHARTS][::-1]


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    return (entry for entry in islice(_entries_in(folder), _MOST_ENTRIES) if stat.S_ISREG(entry[1].st_mode))


def _entries_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    waiting = deque([""])
    while waiting:
        parent = waiting.popleft()
        with suppress(OSError):
            for name, status in list_folder(folder / parent):
                if name.isprintable() and not name.startswith((".", UNNAMED_PREFIX)) and name not in NOT_SEARCHED:
                    yield parent + name, status
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(f"{parent}{name}/")
