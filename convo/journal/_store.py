"""What the journal needs from a store, and the usual store: a folder for each run under CONVO_HOME."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path
from typing import Protocol

import filelock

from convo.journal._batches import Batches
from convo.journal._errors import RunBusyError
from convo.journal._format import Codec, Record
from convo.runtime._disk import sync_to_disk
from convo.runtime._errors import ConfigError, JournalError
from convo.runtime._limits import convo_home
from convo.runtime._secrets import keep_private

_JOURNAL_FILE = "journal.jsonl"
_LOCK_FILE = "lock"
_LOCK_SECONDS = 0.2  # long enough to outlast someone who only looks whether the lock is held
_SYNCS_IN_A_THREAD = 16  # they go one after another, and a slow disk does better with many at once


class Log(Protocol):
    """One run, open for one writer. Its methods raise `JournalError` if a record cannot be kept."""

    records: list[Record]
    """What it held when it was opened."""

    def append(self, record: Record) -> None:
        """Quick, and safe to call from an event loop. Calls never overlap."""

    async def sync(self) -> None:
        """Wait until everything appended is safe. It works under both drivers, and calls may overlap."""

    def close(self) -> None: ...


class Store(Protocol):
    def open(self, name: str) -> Log:
        """Open or create a run. Raises `RunBusyError` if it has a writer."""

    def read(self, name: str) -> list[Record] | None:
        """The records of a run, whether or not it has a writer. None if there is no such run."""

    def has(self, *names: str) -> bool:
        """Whether all of these runs exist. They are not read, so they may be damaged."""

    def is_open(self, name: str) -> bool: ...

    def names(self) -> list[str]: ...

    def delete(self, name: str) -> None:
        """Does nothing if there is no such run. Raises `RunBusyError` if the run has a writer."""


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w([\w .@+=-]*[\w@+=-])?", name) or len(name.encode()) > 200:
        raise ConfigError(
            f"{name!r} cannot name a run. Use letters, digits, '.', '_' and '-', starting with a letter or digit."
        )
    return name


class FileStore:
    """Runs as files that only their owner can read. A lock file gives each run one writer."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Path(home).absolute() if home else convo_home()
        self._runs = self.home / "runs"
        keep_private(self._runs)

    def open(self, name: str) -> Log:
        folder = self._runs / check_name(name)
        if not os.access(folder / _JOURNAL_FILE, os.W_OK) and (records := self.read(name)):
            return ReadOnlyLog(records, str(folder / _JOURNAL_FILE))
        with _as_journal_error(folder):
            for each in (self.home, self._runs, folder):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            return FileLog(folder, _acquire_lock(folder))

    def read(self, name: str) -> list[Record] | None:
        path = self._runs / check_name(name) / _JOURNAL_FILE
        with _as_journal_error(path):
            return Codec().decode(_whole_lines(path), str(path)) if path.is_file() else None

    def has(self, *names: str) -> bool:
        # A turn of a long session asks about hundreds, and a Path costs more than the system call.
        return all(os.access(f"{self._runs}/{check_name(name)}/{_JOURNAL_FILE}", os.F_OK) for name in names)

    def is_open(self, name: str) -> bool:
        return _is_locked(self._runs / check_name(name))

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._runs.glob(f"*/{_JOURNAL_FILE}"))

    def delete(self, name: str) -> None:
        folder = self._runs / check_name(name)
        if not folder.exists():
            return
        with _as_journal_error(folder):
            lock = _acquire_lock(folder)
            try:
                (folder / _JOURNAL_FILE).unlink(missing_ok=True)
            finally:
                lock.release()
            shutil.rmtree(folder)


class ReadOnlyLog:
    """A run that can be replayed as far as it goes, and holds no lock."""

    def __init__(self, records: list[Record], source: str) -> None:
        self.records = records
        self._source = source

    def append(self, record: Record) -> None:
        if record["type"] != "ended":  # which a replay can do without
            raise JournalError(
                f"{self._source} is read-only, so the run can be replayed but cannot go on. Nothing more has been "
                "done. Fix its permissions, or copy it and point CONVO_HOME to the copy."
            )

    async def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class FileLog:
    def __init__(self, folder: Path, lock: filelock.BaseFileLock) -> None:
        self._path = folder / _JOURNAL_FILE
        self._codec = Codec()
        with ExitStack() as held:
            held.callback(lock.release)
            self._file = held.enter_context(open(self._path, "ab", buffering=0, opener=_for_owner_only))
            lines = _whole_lines(self._path)
            self.records = self._codec.decode(lines, str(self._path))
            if self._file.tell() > (size := sum(map(len, lines))):
                self._file.truncate(size)  # a line that a crash tore
            if not lines and os.name == "posix":
                _sync_folders(folder, folder.parent)
            self._held = held.pop_all()

    def append(self, record: Record) -> None:
        rest = memoryview(self._codec.encode(record))
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise _unusable(self._path, error) from None

    async def sync(self) -> None:
        try:
            await _syncs.ask(self._file)
        except OSError as error:
            raise _unusable(self._path, error) from None

    def close(self) -> None:
        self._held.close()


def _sync_each(files: Sequence[FileIO]) -> list[Exception | None]:
    outcomes: list[Exception | None] = []
    for file in files:
        try:
            sync_to_disk(file.fileno())
        except (OSError, ValueError) as error:  # the second, if a cancelled run has closed it
            outcomes.append(error)
        else:
            outcomes.append(None)
    return outcomes


_syncs: Batches[FileIO, None] = Batches(_sync_each, _SYNCS_IN_A_THREAD)


def _whole_lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        lines = file.readlines()
    # Anything else with no line end is not a torn journal, but some other file.
    torn = lines and not lines[-1].endswith(b"\n") and (len(lines) > 1 or b'{"type":'.startswith(lines[0][:8]))
    return lines[:-1] if torn else lines


def _is_locked(folder: Path) -> bool:
    """Looking needs no write access, except on Windows."""
    if sys.platform == "win32":
        try:
            _acquire_lock(folder, wait=0).release()
        except RunBusyError:
            return True
        return False
    import fcntl

    try:
        with (folder / _LOCK_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _acquire_lock(folder: Path, wait: float = _LOCK_SECONDS) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / _LOCK_FILE, mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise RunBusyError(f"The run {folder.name!r} is in use. Wait for it to end, or choose another name.") from None
    return lock


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync_folders(*folders: Path) -> None:
    """Flush the folders too, or a power cut could lose a new file's entry."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _as_journal_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unusable(path, error) from None


def _unusable(path: Path, error: OSError) -> JournalError:
    return JournalError(
        f"Cannot use {path}: {error.strerror}. Nothing more has been done. "
        "Make room or fix its permissions (or point CONVO_HOME elsewhere), then run the program again."
    )
