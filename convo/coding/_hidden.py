"""What an isolating executor hides in the work folder: config lists, `.env` files, credentials, caches, journals."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from convo.runtime._secrets import private_paths

SANDBOX_FOLDER = ".sandbox"
"""Where sandboxed code keeps the packages that it installs."""

CONVO_FOLDER = Path(__file__).resolve().parents[1]

MOST_MOUNTS = 1_000
"""Each hidden path takes a mount, and so does each folder above it. Many more would take minutes, or fail."""

_FILES = (".env", ".envrc", "OAI_CONFIG_LIST", "OAI_CONFIG_LIST.json", ".netrc", ".pypirc", ".git-credentials")
_PRIVATE_FOLDERS = (".cache", ".convo", ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker")
_FILE_VARIANT = re.compile(r"(?!.*(?:example|sample|template))(?:\.env\..+|.+\.env|.*OAI_CONFIG_LIST.*)", re.IGNORECASE)
_PATH_VARIABLES = ("OAI_CONFIG_LIST", "CONVO_HOME")
NOT_SEARCHED = frozenset({".git", "__pycache__", "node_modules", "site-packages", SANDBOX_FOLDER})

_MOST_FOLDERS = 2_000
_MOST_ENTRIES = 20_000  # of one folder
CLOCK_TICK_NS = 2 * 10**9  # the coarsest that a file system has


def hidden_paths(work_dir: Path) -> list[Path]:
    """The existing files and folders to hide, sorted. They hold no links, and none lies inside another.

    Ask before each block. The search by name covers the nearest `_MOST_FOLDERS` folders, and reads only those that
    have changed. What this process has loaded or opened, or has found before, is hidden at any depth.
    """
    work_dir = work_dir.resolve()
    inside = {path for path in _existing([*_search_of(work_dir).run(), *named_paths()]) if work_dir in path.parents}
    return sorted(path for path in inside if inside.isdisjoint(path.parents))


def is_hidden(path: Path, work_dir: Path) -> bool:
    """Whether a resolved path in the work folder is hidden, or would be once it existed."""
    return has_private_name(path.relative_to(work_dir)) or any(map(path.is_relative_to, hidden_paths(work_dir)))


def too_much_to_hide(work_dir: Path) -> str:
    paths = hidden_paths(work_dir)
    example = f", such as {paths[0].relative_to(work_dir)}" if paths else ""
    return (
        f"{work_dir} holds {len(paths):,} private files and folders{example}. That is too many to hide from code, so "
        "none was run. Remove them, or choose another work folder."
    )


def has_private_name(relative: Path) -> bool:
    """Whether this would be hidden by its name, if it existed. Some file systems ignore case."""
    *folders, name = (part.casefold() for part in relative.parts)
    is_private_file = name in map(str.casefold, _FILES) or _FILE_VARIANT.fullmatch(name) is not None
    return is_private_file or not set(_PRIVATE_FOLDERS).isdisjoint([*folders, name])


def named_paths() -> list[Path]:
    """The existing paths that this process or its environment names as private, wherever they lie."""
    return list(_existing([*private_paths(), *filter(None, map(os.environ.get, _PATH_VARIABLES))]))


def _existing(paths: Iterable[Path | str]) -> Iterator[Path]:
    for path in paths:
        try:
            yield Path(os.path.realpath(os.path.expanduser(path), strict=True))  # noqa: PTH111 - that one may raise
        except PermissionError as error:  # code that has locked a folder could unlock it, so all of it is hidden
            yield Path(error.filename).absolute().parent
        except OSError:  # also a variable that holds the JSON itself
            continue


class _Listing(NamedTuple):
    version: tuple[int, int] | None
    private: list[str]
    subfolders: list[str]


class _Search:
    """Works on strings, because `Path` would cost more than the system calls do."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._listings: dict[str, _Listing] = {}
        self._found: set[str] = set()  # kept, or code could push a file out of reach by making many folders

    def run(self) -> set[str]:
        listings: dict[str, _Listing] = {}
        waiting = deque([self._top])
        while waiting:
            folder = waiting.popleft()
            listing = listings[folder] = self._listing(folder)
            self._found.update(listing.private)
            waiting.extend(listing.subfolders[: _MOST_FOLDERS - len(listings) - len(waiting)])
        self._listings = listings
        return self._found.copy()

    def _listing(self, folder: str) -> _Listing:
        try:
            status = os.lstat(folder)
            version = status.st_ino, status.st_ctime_ns  # unlike the modification time, code cannot set this one
            if (known := self._listings.get(folder)) and known.version == version:
                return known
            settled = time.time_ns() - status.st_ctime_ns > CLOCK_TICK_NS  # or a further change might not show
            return _Listing(version if settled else None, *_read(folder))
        except FileNotFoundError:
            return _Listing(None, [], [])
        except OSError:
            return _Listing(None, _usual_names_in(folder), [])


@lru_cache(maxsize=64)
def _search_of(work_dir: Path) -> _Search:
    return _Search(str(work_dir))


def _read(folder: str) -> tuple[list[str], list[str]]:
    with os.scandir(folder) as scan:
        entries = list(islice(scan, _MOST_ENTRIES))
    private = _usual_names_in(folder) if len(entries) == _MOST_ENTRIES else []
    subfolders = []
    for entry in entries:
        if entry.name in _PRIVATE_FOLDERS:
            private.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):  # a folder called .env is a virtual environment
            if entry.name not in NOT_SEARCHED:
                subfolders.append(entry.path)
        elif entry.name in _FILES or _FILE_VARIANT.fullmatch(entry.name):
            private.append(entry.path)
    return private, sorted(subfolders)


def _usual_names_in(folder: str) -> list[str]:
    """For a folder that cannot be listed in full. `hidden_paths` drops those that do not exist."""
    return [f"{folder}{os.sep}{name}" for name in (*_FILES, *_PRIVATE_FOLDERS)]
