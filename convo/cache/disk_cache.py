"""A cache in a folder, which processes can share."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diskcache
from diskcache.core import DBNAME, MODE_RAW

from convo.cache._format import decode, encode
from convo.cache.abstract_cache_base import AbstractCache
from convo.runtime._copying import SharedByCopies
from convo.runtime._secrets import keep_private

__all__ = ["DiskCache"]

# A folder of our own, since AutoGen keeps pickles in the seed's folder itself.
_FOLDER = "convo"
_DAMAGED = ("SQLITE_NOTADB", "SQLITE_CORRUPT")


class _TextOnly(diskcache.Disk):  # type: ignore[misc]
    """Keeps values as text in the database, and never loads a pickle or a file that a row names."""

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: str, raw: bool) -> str:
        return key

    def store(self, value: str, read: bool, key: object = None) -> tuple[int, int, None, str]:
        return 0, MODE_RAW, None, value

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> object:
        return value if mode == MODE_RAW else None

    def remove(self, file_path: str) -> None:
        """No value is ever in a file."""


class DiskCache(SharedByCopies, AbstractCache):
    """A cache in a SQLite database, which is created on first use and rebuilt if it is damaged.

    If the folder cannot be used, one warning is logged and every lookup is a miss.

    Args:
        seed: The path of the cache's folder.
    """

    def __init__(self, seed: str | int | os.PathLike[str]) -> None:
        self._folder = Path(str(seed), _FOLDER).absolute()
        keep_private(self._folder)
        self._lock = threading.Lock()
        self._store: Any = None
        self._warned = False

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value stored under `key`, or `default` if there is none."""
        return decode(self._run_or_warn(lambda store: store.get(str(key))), default)

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which must be a JSON value, under `key`, replacing any earlier value."""
        stored = encode(value)
        self._run_or_warn(lambda store: store.set(str(key), stored))

    def close(self) -> None:
        """Close the database. The entries are kept, and the next use opens it again."""
        with self._lock:
            if self._store is not None:
                self._store.close()
            self._store = None

    def _run_or_warn(self, operation: Callable[[Any], object], *, may_rebuild: bool = True) -> object:
        try:
            return operation(self._open())
        except Exception as error:  # damage can surface as nearly anything, since diskcache reads its settings from it
            self.close()
            if may_rebuild and isinstance(error, sqlite3.Error) and _is_damage(error) and self._delete_database():
                return self._run_or_warn(operation, may_rebuild=False)
            if not self._warned:
                logging.getLogger("convo").warning("Going on without the cache in %s: %s", self._folder, error)
            self._warned = True
            return None

    def _open(self) -> Any:
        with self._lock:
            if self._store is None:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._store = diskcache.Cache(str(self._folder), disk=_TextOnly)
            return self._store

    def _delete_database(self) -> bool:
        try:
            for suffix in ("", "-wal", "-shm"):
                (self._folder / f"{DBNAME}{suffix}").unlink(missing_ok=True)
        except OSError:
            return False
        return True


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_DAMAGED)
