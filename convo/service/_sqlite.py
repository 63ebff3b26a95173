"""The records of one machine, in SQLite. Every later release must open what this one writes.

Statements take microseconds, so they run on the event loop. Only the wait for the disk goes to a thread.
"""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import filelock

from convo.runtime._disk import sync_to_disk
from convo.runtime._drive import run_blocking
from convo.runtime._errors import ConfigError
from convo.service._records import LoggedEvent, RunRecord, TooManyRunsError

VERSION = 1

_FILE = "records.sqlite"
_EVENTS_AT_ONCE = 500
_UNFINISHED = "status NOT IN ('finished', 'failed', 'cancelled')"
_ACTIVE = "status IN ('queued', 'running')"
_RUNS = "SELECT request, state FROM runs JOIN states USING (id)"
_TABLES = f"""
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
PRAGMA user_version = {VERSION};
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
        yield SqliteRecords(database, path)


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
        raise ConfigError(f"{path} has format version {version}; this convo reads version {VERSION}. Upgrade convo.")
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
    if not version:
        database.executescript(_TABLES)


class SqliteRecords:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database = database
        self._write_ahead_log = path.with_name(f"{path.name}-wal")
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    async def add(self, run: RunRecord, *, idempotency_key: str | None, most_active: int) -> RunRecord:
        if used := self._select("owner = ? AND idempotency_key = ?", run.owner, idempotency_key):
            return used[0]
        with self._database as database:
            counted = database.execute(f"SELECT count(*) FROM runs WHERE owner = ? AND {_ACTIVE}", (run.owner,))
            if counted.fetchone()[0] >= most_active:
                raise TooManyRunsError
            request = run.model_dump_json(exclude={"state"})
            row = (run.id, run.owner, run.session, idempotency_key, run.state.status, request)
            database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            state = (run.id, run.state.revision, run.state.model_dump_json())
            database.execute("INSERT INTO states VALUES (?, ?, ?)", state)
        await run_blocking(self._sync)
        return run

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
        state = run.state
        with self._database as database:
            swap = "UPDATE states SET revision = ?, state = ? WHERE id = ? AND revision = ?"
            if not database.execute(
                swap, (state.revision, state.model_dump_json(), run.id, state.revision - 1)
            ).rowcount:
                return False
            move = "UPDATE runs SET status = ? WHERE id = ? AND status != ?"
            has_moved = database.execute(move, (state.status, run.id, state.status)).rowcount
            (last,) = database.execute("SELECT max(number) FROM events WHERE run = ?", (run.id,)).fetchone()
            rows = [(run.id, number, data) for number, data in enumerate(events, (last or 0) + 1)]
            database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
            if memory is not None:
                database.execute("REPLACE INTO sessions VALUES (?, ?)", (run.session, memory))
        if events and (waiter := self._waiters.pop(run.id, None)):
            waiter.set()
        if has_moved:
            await run_blocking(self._sync)
        return True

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
        return row[0] if row else None

    async def last_runs(self) -> AsyncIterator[RunRecord]:
        for (position,) in self._database.execute("SELECT max(position) FROM runs GROUP BY session").fetchall():
            for run in self._select("position = ?", position):
                yield run
            await asyncio.sleep(0)

    async def erase(self, session: str, run_ids: Sequence[str]) -> bool:
        of_session = "SELECT id FROM runs WHERE session = ?"
        with self._database as database:
            if any(run_id not in run_ids for (run_id,) in database.execute(of_session, (session,))):
                return False
            database.execute(f"DELETE FROM events WHERE run IN ({of_session})", (session,))
            database.execute(f"DELETE FROM states WHERE id IN ({of_session})", (session,))
            database.execute("DELETE FROM runs WHERE session = ?", (session,))
            database.execute("DELETE FROM sessions WHERE session = ?", (session,))
        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the text
        return True

    def _select(self, where: str, *values: object) -> list[RunRecord]:
        rows = self._database.execute(f"{_RUNS} WHERE {where}", values)
        return [RunRecord(**json.loads(request), state=json.loads(state)) for request, state in rows]

    def _sync(self) -> None:
        """What `synchronous = FULL` would do within the commit, where it would hold up every other run."""
        with self._write_ahead_log.open("r+b") as file:
            sync_to_disk(file.fileno())
