"""The records of one machine, in SQLite. Every later release must open what this one writes.

Statements take microseconds, so they run on the event loop. Every wait for the disk goes to a thread. The writes that
come meanwhile share the next commit, and its sync.
"""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import filelock

from convo.journal._batches import settle
from convo.runtime._disk import sync_to_disk
from convo.runtime._drive import run_blocking
from convo.runtime._errors import ConfigError
from convo.service._records import LoggedEvent, RunRecord, TooManyRunsError, is_addition

T = TypeVar("T")

VERSION = 2

_FILE = "records.sqlite"
_EVENTS_AT_ONCE = 500
_LOG_BYTES = 4 * 2**20  # a longer write-ahead log is moved into the database
_UNFINISHED = "status NOT IN ('finished', 'failed', 'cancelled')"
_ACTIVE = "status IN ('queued', 'running')"
_RUNS = "SELECT request, state FROM runs JOIN states USING (id)"
_FIRST_TABLES = f"""
BEGIN;
CREATE TABLE runs (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, session TEXT NOT NULL,
    idempotency_key TEXT, status TEXT NOT NULL, request TEXT NOT NULL, UNIQUE (owner, idempotency_key)
);
CREATE INDEX runs_by_owner ON runs (owner);
CREATE INDEX runs_by_session ON runs (session);
CREATE INDEX active_runs ON runs (owner, status) WHERE {_ACTIVE};
CREATE TABLE states (id TEXT PRIMARY KEY, revision INTEGER NOT NULL, state TEXT NOT NULL);
CREATE TABLE events (run TEXT NOT NULL, number INTEGER NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, number));
CREATE TABLE sessions (session TEXT PRIMARY KEY, memory TEXT NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_SECOND_TABLES = f"""
BEGIN;
CREATE TABLE additions (position INTEGER PRIMARY KEY, session TEXT NOT NULL, memory TEXT NOT NULL);
CREATE INDEX additions_by_session ON additions (session);
CREATE INDEX unfinished_runs ON runs (session) WHERE {_UNFINISHED};
PRAGMA user_version = 2;
COMMIT;
"""


@contextmanager
def open_records(folder: Path) -> Iterator["SqliteRecords"]:
    path = folder / _FILE
    with ExitStack() as held:
        try:
            for each in (folder.parent, folder):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(folder / "lock", timeout=0, mode=0o600, thread_local=False))
            path.touch(mode=0o600)
            database = held.enter_context(closing(sqlite3.connect(path)))
            _prepare(database, path)
        except filelock.Timeout:
            raise ConfigError(f"Another service is using {folder}. Stop it, or set CONVO_HOME elsewhere.") from None
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"Cannot use {path}: {error}. Fix or restore it, or set CONVO_HOME elsewhere.") from None
        writer = held.enter_context(closing(_Writer(database, path)))
        yield SqliteRecords(database, writer)


def unfinished_in(folder: Path) -> list[str]:
    """The ids of the unfinished runs, for a process other than the service, which may be running."""
    try:
        with closing(sqlite3.connect(f"{(folder / _FILE).as_uri()}?mode=ro", uri=True)) as database:
            return [run_id for (run_id,) in database.execute(f"SELECT id FROM runs WHERE {_UNFINISHED}")]
    except sqlite3.Error as error:
        raise ConfigError(f"Cannot read {folder / _FILE}: {error}. Fix or restore it.") from None


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise ConfigError(f"{path} has format version {version}; this convo reads up to {VERSION}. Upgrade convo.")
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
    database.executescript(f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LOG_BYTES};")
    for tables in (_FIRST_TABLES, _SECOND_TABLES)[version:]:
        database.executescript(tables)


class _Write(NamedTuple):
    statements: Callable[[], Any]
    outcome: "asyncio.Future[Any]"


class _Writer:
    """Commits the writes that are waiting in one transaction. So nobody can read a write before it is committed.

    A write's statements may set `needs_sync`, or `needs_empty_log`, which is then seen to before the write returns.
    """

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.needs_sync = self.needs_empty_log = False
        self._database = database
        self._path = path
        self._log = path.with_name(f"{path.name}-wal")
        self._waiting: list[_Write] = []
        self._task: asyncio.Task[None] | None = None

    async def write(self, statements: Callable[[], T]) -> T:
        """The write is made even if this is cancelled. `statements` may be rolled back and run again."""
        self._waiting.append(write := _Write(statements, asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_all())
        outcome: T | Exception = await write.outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        self._commit(self._take())

    async def _write_all(self) -> None:
        while writes := self._take():
            try:
                outcomes = self._commit(writes)
                await self._wait_for_disk()
            except Exception as error:
                outcomes = [error] * len(writes)
            settle([write.outcome for write in writes], outcomes)

    def _take(self) -> list[_Write]:
        writes, self._waiting = self._waiting, []
        return writes

    def _commit(self, writes: list[_Write]) -> list[Any]:
        """The result or the exception of each write. If one fails, each is tried alone, so that it fails no other."""
        try:
            with self._database:
                return [write.statements() for write in writes]
        except Exception as error:
            return [error] if len(writes) == 1 else [self._commit([write])[0] for write in writes]

    async def _wait_for_disk(self) -> None:
        needs_sync, needs_empty_log = self.needs_sync, self.needs_empty_log
        self.needs_sync = self.needs_empty_log = False
        if needs_sync:
            await run_blocking(self._sync)
        if needs_empty_log:
            await run_blocking(lambda: self._checkpoint("TRUNCATE"))
        elif self._log.stat().st_size > _LOG_BYTES:
            with suppress(sqlite3.Error):  # the log keeps everything, and the next commit tries again
                await run_blocking(lambda: self._checkpoint("PASSIVE"))

    def _sync(self) -> None:
        """What `synchronous = FULL` would do within the commit, where it would hold up every other run."""
        with self._log.open("r+b") as file:
            sync_to_disk(file.fileno())

    def _checkpoint(self, mode: str) -> None:
        with closing(sqlite3.connect(self._path)) as database:
            database.execute(f"PRAGMA wal_checkpoint({mode})")


class SqliteRecords:
    def __init__(self, database: sqlite3.Connection, writer: _Writer) -> None:
        self._database = database
        self._writer = writer
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    async def add(self, run: RunRecord, *, idempotency_key: str | None, most_active: int) -> RunRecord:
        database, request = self._database, run.model_dump_json(exclude={"state"})
        row = (run.id, run.owner, run.session, idempotency_key, run.state.status, request)
        state = (run.id, run.state.revision, run.state.model_dump_json())

        def insert() -> RunRecord | None:
            if used := self._select("owner = ? AND idempotency_key = ?", run.owner, idempotency_key):
                return used[0]
            counted = database.execute(f"SELECT count(*) FROM runs WHERE owner = ? AND {_ACTIVE}", (run.owner,))
            if counted.fetchone()[0] >= most_active:
                return None
            database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            database.execute("INSERT INTO states VALUES (?, ?, ?)", state)
            self._writer.needs_sync = True
            return run

        if (kept := await self._writer.write(insert)) is None:
            raise TooManyRunsError
        return kept

    async def get(self, run_id: str) -> RunRecord | None:
        return next(iter(self._select("id = ?", run_id)), None)

    async def owned_by(self, owner: str, *, session: str | None, before: str | None, limit: int) -> list[RunRecord]:
        tests = {
            "owner = ?": owner,
            "session = ?": session,
            "position < (SELECT position FROM runs WHERE id = ?)": before,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        return self._select(f"{' AND '.join(given)} ORDER BY position DESC LIMIT ?", *given.values(), limit)

    async def unfinished(self, session: str | None = None) -> list[str]:
        where, values = (_UNFINISHED, []) if session is None else (f"session = ? AND {_UNFINISHED}", [session])
        rows = self._database.execute(f"SELECT id FROM runs WHERE {where} ORDER BY position", values)
        return [run_id for (run_id,) in rows]

    async def save(self, run: RunRecord, events: Sequence[str] = (), memory: str | None = None) -> bool:
        database, state, stored = self._database, run.state, run.state.model_dump_json()

        def update() -> bool:
            swap = "UPDATE states SET revision = ?, state = ? WHERE id = ? AND revision = ?"
            if not database.execute(swap, (state.revision, stored, run.id, state.revision - 1)).rowcount:
                return False
            move = "UPDATE runs SET status = ? WHERE id = ? AND status != ?"
            if database.execute(move, (state.status, run.id, state.status)).rowcount:
                self._writer.needs_sync = True
            (last,) = database.execute("SELECT max(number) FROM events WHERE run = ?", (run.id,)).fetchone()
            rows = [(run.id, number, data) for number, data in enumerate(events, (last or 0) + 1)]
            database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
            if memory is not None and is_addition(memory):
                database.execute("INSERT INTO additions VALUES (NULL, ?, ?)", (run.session, memory))
            elif memory is not None:
                database.execute("DELETE FROM additions WHERE session = ?", (run.session,))
                database.execute("REPLACE INTO sessions VALUES (?, ?)", (run.session, memory))
            if events and (waiter := self._waiters.pop(run.id, None)):
                waiter.set()  # its task goes on only after the commit
            return True

        return await self._writer.write(update)

    async def events(self, run_id: str, after: int, *, wait: float = 0) -> list[LoggedEvent]:
        query = "SELECT number, data FROM events WHERE run = ? AND number > ? ORDER BY number LIMIT ?"
        rows = self._database.execute(query, (run_id, after, _EVENTS_AT_ONCE)).fetchall()
        if rows or not wait:
            return [LoggedEvent(*row) for row in rows]
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._waiters.setdefault(run_id, asyncio.Event()).wait()
        return await self.events(run_id, after)

    async def memory(self, session: str) -> str | None:
        row = self._database.execute("SELECT memory FROM sessions WHERE session = ?", (session,)).fetchone()
        added = self._database.execute("SELECT memory FROM additions WHERE session = ? ORDER BY position", (session,))
        return "".join([row[0], *(text for (text,) in added)]) if row else None

    async def last_runs(self) -> AsyncIterator[RunRecord]:
        for (position,) in self._database.execute("SELECT max(position) FROM runs GROUP BY session").fetchall():
            for run in self._select("position = ?", position):
                yield run
            await asyncio.sleep(0)

    async def erase(self, session: str, run_ids: Sequence[str]) -> bool:
        database, of_session, listed = self._database, "SELECT id FROM runs WHERE session = ?", set(run_ids)

        def delete() -> bool:
            if any(run_id not in listed for (run_id,) in database.execute(of_session, (session,)).fetchall()):
                return False
            database.execute(f"DELETE FROM events WHERE run IN ({of_session})", (session,))
            database.execute(f"DELETE FROM states WHERE id IN ({of_session})", (session,))
            for table in ("runs", "sessions", "additions"):
                database.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
            self._writer.needs_empty_log = True  # which still holds the text
            return True

        return await self._writer.write(delete)

    def _select(self, where: str, *values: object) -> list[RunRecord]:
        rows = self._database.execute(f"{_RUNS} WHERE {where}", values)
        return [RunRecord(**json.loads(request), state=json.loads(state)) for request, state in rows]
