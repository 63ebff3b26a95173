"""The SQLite file behind a store: its schema, its transactions, and errors that say how to fix it."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from convo.runtime._errors import ConvoError
from convo.runtime._secrets import keep_private

FORMAT = 1  # raise it when the schema or the output of `_indexable_text` changes, and keep reading the older ones

_APPLICATION_ID = int.from_bytes(b"cnvo")
_WAIT_SECONDS = 60
_SCHEMA = (
    "CREATE TABLE sources (source TEXT PRIMARY KEY, stamp TEXT NOT NULL)",
    """CREATE TABLE passages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, text TEXT NOT NULL, metadata TEXT NOT NULL)""",
    "CREATE INDEX passages_by_source ON passages (source)",
    """CREATE VIRTUAL TABLE words USING fts5(
        text, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'")""",
    """CREATE TABLE vectors (
        passage INTEGER NOT NULL, embedder TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (passage, embedder))""",
    """CREATE TRIGGER passage_removed AFTER DELETE ON passages BEGIN
        DELETE FROM words WHERE rowid = old.id;
        DELETE FROM vectors WHERE passage = old.id;
    END""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


class StoreError(ConvoError):
    """An index or a file of memories cannot be read or written."""


class Database:
    """One connection, shared by threads under a lock. SQLite's own locks keep processes apart."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._checked = path is None
        if path is not None:
            keep_private(path)
            keep_private(path.with_name(f"{path.name}-journal"))
        with self._translating_errors():
            self._connect()
        with self.reading() as db:
            is_new = self._is_new(db)
        if is_new:
            with self._transaction("IMMEDIATE") as db:
                for statement in _SCHEMA if self._is_new(db) else ():  # another process may have been quicker
                    db.execute(statement)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("DEFERRED") as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("IMMEDIATE") as db:
            # The check reads the whole file, so it runs only before the first write, which could worsen any damage.
            if not self._checked and (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damage_error(verdict)
            self._checked = True
            yield db

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _connect(self) -> None:
        if self._path is not None and not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
        self._process = os.getpid()
        self._connection = sqlite3.connect(
            self._path or ":memory:", timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self._connection.close).atexit = False
        self._connection.execute("PRAGMA secure_delete = ON")

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translating_errors():
            if self._path is not None and self._process != os.getpid():  # a connection does not survive a fork
                self._connect()
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute(f"BEGIN {kind}")
            with self._connection:
                yield self._connection

    def _is_new(self, db: sqlite3.Connection) -> bool:
        [application], [version] = (db.execute(f"PRAGMA {n}").fetchone() for n in ("application_id", "user_version"))
        if not application and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return True
        if application != _APPLICATION_ID:
            raise StoreError(f"{self._path} is another program's database, and was left as it is. Choose another path.")
        if version > FORMAT:
            raise StoreError(
                f"{self._path} is in format {version}, and this convo reads up to format {FORMAT}. "
                "It was left as it is. Upgrade convo, or choose another path."
            )
        return False

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreError(
                f"Cannot use {self._path or 'the store'} ({error}). Check that it can be written, that the disk has "
                "room and that no other program keeps it locked; or choose another path."
            ) from error
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._damage_error(str(error)) from error

    def _damage_error(self, detail: str) -> StoreError:
        return StoreError(
            f"{self._path} is damaged, or is not a store ({' '.join(detail.split())}). It was left as it is. "
            "Restore it from a copy, or move it away to start afresh."
        )
