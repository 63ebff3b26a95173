"""Keeps this program from running what isolated code has left in its work folder.

A work folder may be the program's own folder. Python then looks there first for every module, and convo for its
config list. Code could write an `openai.py`, or an `OAI_CONFIG_LIST` that sends the user's key elsewhere.
"""

import importlib.machinery as machinery
import os
import sys
import sysconfig
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from convo.coding._hidden import CONVO_FOLDER

_CONFIG_FILES = ("OAI_CONFIG_LIST", ".env")
_STATE_FOLDERS = (".cache", ".convo")  # this program makes these too, but never as links
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", __name__)
_MOST_FOLDERS = 256
_CLOCK_TICK_NS = 20 * 10**6  # a file's time is read from a coarser clock

_guarded_since: dict[Path, int] = {}


@contextmanager
def guarded(work_dir: Path) -> Iterator[None]:
    """Wraps each run of isolated code in a resolved work folder. Imports stay guarded afterwards."""
    _guard_imports(work_dir)
    paths = []
    with suppress(FileNotFoundError):  # the current folder has been deleted
        paths = [Path.cwd() / name for name in (*_CONFIG_FILES, *_STATE_FOLDERS) if Path.cwd().is_relative_to(work_dir)]
    # The others are hidden from code, which therefore cannot replace them.
    open_to_code = {path: _version(path) for path in paths if path.is_symlink() or not path.exists()}
    try:
        yield
    finally:
        for path, version in open_to_code.items():
            would_be_trusted = path.is_symlink() or (path.name in _CONFIG_FILES and path.is_file())
            if would_be_trusted and _version(path) != version:
                _set_aside(path)


def _version(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_ctime_ns
    return None


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.example{number or ''}") for number in range(sys.maxsize))
    aside = path.rename(next(name for name in names if not os.path.lexists(name)))
    warnings.warn(
        f"{path} appeared while generated code was running, and this program would trust it. It is now {aside.name}. "
        "Read it before you rename it back.",
        stacklevel=1,
    )


def _guard_imports(work_dir: Path) -> None:
    if work_dir in _guarded_since:
        return
    # The folder may be put on the path later, to import a solution. A service has a folder for each session.
    for old in list(_guarded_since)[:-_MOST_FOLDERS]:
        if not any(_resolved(entry).is_relative_to(old) for entry in sys.path):
            _guarded_since.pop(old, None)
    _guarded_since[work_dir] = time.time_ns() - _CLOCK_TICK_NS
    if _finder_for not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder_for)
    for entry in list(sys.path_importer_cache):
        if _resolved(entry).is_relative_to(work_dir):
            sys.path_importer_cache.pop(entry, None)


def _resolved(entry: str) -> Path:
    try:
        return _resolved_once(os.path.abspath(entry))  # noqa: PTH100
    except FileNotFoundError:  # it is relative to a folder that has been deleted
        return Path(entry)


@lru_cache(maxsize=1024)  # each work folder asks about the same entries
def _resolved_once(entry: str) -> Path:
    return Path(os.path.realpath(entry))


def _finder_for(entry: str) -> "_GuardedFinder":
    since = _guarded_from(entry)
    if since is None or (Path(entry).is_file() and not _changed(entry, since)):  # that is the user's own archive
        raise ImportError("left to Python's own hooks")
    return _GuardedFinder(entry, since)


def _guarded_from(entry: str) -> int | None:
    """When code first ran in a work folder that holds this entry of the import path. Libraries are read-only to it."""
    path = _resolved(entry)
    starts = list(filter(None, map(_guarded_since.get, (path, *path.parents))))
    return min(starts) if starts and not _is_library(str(path)) else None


class _GuardedFinder(machinery.FileFinder):
    """Finds modules in a work folder, where there are two grounds for doubt.

    Code may have written the file; or a library is asking, and so hardly means a module of the user's. On one ground,
    the file is used only if no other module has its name. On both, it is never used.
    """

    def __init__(self, path: str, since: int) -> None:
        super().__init__(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
        )
        self._since = since

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or spec.origin is None:  # a bare folder yields to any module, and holds no code itself
            return spec
        doubts = _changed(spec.origin, self._since) + _is_library(_importer())
        return None if doubts == 2 or (doubts == 1 and _exists_elsewhere(fullname)) else spec


class _SourceOnlyLoader(machinery.SourceFileLoader):
    """Code could forge the cached bytecode of a file that it has left alone."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _changed(file: str, since: int) -> bool:
    """Code cannot set a file's change time. The name may be a new link to an old file."""
    return max(Path(file).lstat().st_ctime_ns, Path(file).stat().st_ctime_ns) >= since


def _importer() -> str:
    """The file whose `import` is being served."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_IMPORT_MACHINERY):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def _is_library(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    homes = (Path(sysconfig.get_path("stdlib")), CONVO_FOLDER)
    return is_installed or file.startswith("<frozen") or any(map(path.is_relative_to, homes))


def _exists_elsewhere(name: str) -> bool:
    if "." in name:  # it is looked for in its package alone
        return False
    entries = [entry for entry in sys.path if _guarded_from(entry) is None]
    others = (finder for finder in sys.meta_path if finder is not machinery.PathFinder)
    spec = machinery.PathFinder.find_spec(name, entries)
    return spec is not None or any(finder.find_spec(name, None) for finder in others)
