"""A SQLite file that can only be read. No SQL is inspected here: SQLite itself refuses, and keeps the limits."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from convo.runtime._drive import cancelled
from convo.runtime._errors import ConfigError, LimitError
from convo.runtime._limits import KB, MB
from convo.tools.builtin._files import StrPath
from convo.tools.builtin._sizes import lines_that_fit, truncate

_LIMITS = {
    sqlite3.SQLITE_LIMIT_ATTACHED: 0,  # VACUUM INTO attaches its target
    sqlite3.SQLITE_LIMIT_COLUMN: 500,
    sqlite3.SQLITE_LIMIT_LENGTH: MB,
    sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH: KB,
    sqlite3.SQLITE_LIMIT_SQL_LENGTH: 100 * KB,
}
_STEPS_BETWEEN_CHECKS = 200
_SCHEMA_BYTES = 8 * KB

_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
# A lookup pragma's argument is a name. A value pragma's argument would set the value, so it may have none.
_LOOKUP_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list")
_VALUE_PRAGMAS = ("application_id", "data_version", "encoding", "page_count", "page_size", "user_version")


class Database:
    def __init__(self, path: StrPath, timeout: float) -> None:
        self._path = Path(path).expanduser().resolve()
        self._timeout = timeout
        if not self._path.is_file():
            raise ConfigError(f"There is no database at {self._path}. Give the path of a SQLite file.")
        try:
            self.tables()
        except ValueError as error:
            raise ConfigError(f"{self._path} cannot be read as a SQLite database. {error}") from None

    def tables(self) -> dict[str, str]:
        """The statement that made each table and view."""
        listing = "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        with self.query(listing) as rows:
            return dict(rows.fetchall())

    def schema(self) -> str:
        """Return the schema, cut to a size that suits a tool's description, which is sent with every request."""
        lines, more = lines_that_fit((truncate(sql, 2 * KB) + ";" for sql in self.tables().values()), _SCHEMA_BYTES)
        if more:
            lines.append("[Cut. For the other tables: SELECT name, sql FROM sqlite_master]")
        return "\n".join(lines) or "[No tables yet.]"

    @contextmanager
    def query(self, sql: str) -> Iterator[sqlite3.Cursor]:
        """Run `sql` on a new connection, so that any thread may call this. The time limit also covers reading rows."""
        deadline = time.monotonic() + self._timeout

        def must_stop() -> bool:
            return time.monotonic() > deadline or cancelled()

        try:
            address = f"{self._path.as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, timeout=self._timeout, uri=True)) as connection:
                _restrict(connection)
                connection.set_progress_handler(must_stop, _STEPS_BETWEEN_CHECKS)
                with closing(connection.execute(sql)) as rows:
                    if rows.description is None:
                        raise ValueError("That is not a query. Send one SELECT statement.")
                    yield rows
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT and not must_stop():
                raise KeyboardInterrupt from None  # sqlite3 swallows one that lands in the progress handler
            raise self._translate_error(error, code) from None

    def _translate_error(self, error: sqlite3.Error, code: int | None) -> Exception:
        if code == sqlite3.SQLITE_INTERRUPT:
            return TimeoutError(f"The query was stopped at the limit of {self._timeout:g} s. Ask for less work.")
        if code == sqlite3.SQLITE_AUTH:
            return PermissionError("The database is read-only, and SQLite refused this statement. Send a SELECT.")
        if code == sqlite3.SQLITE_TOOBIG:
            return LimitError("A value or a row is past the limit of 1 MB. Leave out the largest columns.")
        return ValueError(f"SQLite: {error}")


def _restrict(connection: sqlite3.Connection) -> None:
    connection.isolation_level = None
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.execute("PRAGMA query_only = ON")
    # A virtual table may prepare its writing statements when first used, which the authorizer would refuse.
    for name in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage = 0").fetchall():
        with suppress(sqlite3.OperationalError):  # its module is not in this build
            connection.execute("SELECT * FROM pragma_table_info(?)", name).fetchall()
    for limit, value in _LIMITS.items():
        connection.setlimit(limit, value)
    connection.set_authorizer(_authorize)


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    match action:
        case sqlite3.SQLITE_FUNCTION:
            allowed = second not in _UNSAFE_FUNCTIONS
        case sqlite3.SQLITE_PRAGMA:
            pragma = str(first).lower()
            allowed = pragma in _LOOKUP_PRAGMAS or (pragma in _VALUE_PRAGMAS and second is None)
        case sqlite3.SQLITE_UPDATE:
            allowed = (
                first == "sqlite_master"
            )  # SQLite asks this when json_each declares its columns, but writes nothing
        case _:
            allowed = action in _READ_ACTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
