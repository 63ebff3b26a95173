"""The logger that fills AutoGen's tables."""

import sqlite3
import threading
from pathlib import Path
from typing import Any

from convo.logger._rows import Row, RowLogger, safe_serialize
from convo.observability._observer import open_log, to_json
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._secrets import keep_private, redact

__all__ = ["SqliteLogger", "safe_serialize"]

# The columns are in AutoGen's order, since programs read rows by position.
_TABLES = {
    "chat_completions": "id INTEGER PRIMARY KEY, invocation_id TEXT, client_id INTEGER, wrapper_id INTEGER, "
    "session_id TEXT, source_name TEXT, request TEXT, response TEXT, is_cached INTEGER, cost REAL, "
    "start_time DATETIME, end_time DATETIME",
    "agents": "id INTEGER PRIMARY KEY, agent_id INTEGER, wrapper_id INTEGER, session_id TEXT, name TEXT, class TEXT, "
    "init_args TEXT, timestamp DATETIME",
    "oai_wrappers": "id INTEGER PRIMARY KEY, wrapper_id INTEGER, session_id TEXT, init_args TEXT, timestamp DATETIME",
    "oai_clients": "id INTEGER PRIMARY KEY, client_id INTEGER, wrapper_id INTEGER, session_id TEXT, class TEXT, "
    "init_args TEXT, timestamp DATETIME",
    "events": "event_name TEXT, source_id INTEGER, source_name TEXT, agent_module TEXT, agent_class_name TEXT, "
    "id INTEGER PRIMARY KEY, json_state TEXT, timestamp DATETIME",
    "function_calls": "source_id INTEGER, source_name TEXT, function_name TEXT, args TEXT, returns TEXT, "
    "timestamp DATETIME",
    "version": "id INTEGER PRIMARY KEY, version_number INTEGER",
}
_JSON_COLUMNS = ("request", "response", "init_args", "json_state", "args", "returns")


class SqliteLogger(RowLogger):
    """Logs to a SQLite database that has AutoGen's tables.

    Args:
        config: `dbname` is the database's path. The default is logs.db.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        super().__init__(config)
        self.dbname = self.config.get("dbname", "logs.db")
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def start(self) -> str:
        """Open the database, create any missing tables, and return the session's id.

        Raises:
            ConfigError: If the database cannot be opened or written.
        """
        try:
            if self.dbname not in (":memory:", ""):
                open_log(Path(self.dbname)).close()  # SQLite would let anyone read a new file
                keep_private(Path(self.dbname))
            self._connection = sqlite3.connect(self.dbname, check_same_thread=False, isolation_level=None)
            for table, columns in _TABLES.items():
                self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
            self._connection.execute("INSERT OR IGNORE INTO version VALUES (1, 1)")
        except (OSError, sqlite3.Error) as error:
            self.stop()
            raise ConfigError(f"Cannot log to {self.dbname}: {error}. Choose another dbname.") from None
        return self.session_id

    def stop(self) -> None:
        """Close the database."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def get_connection(self) -> sqlite3.Connection | None:
        """Return the open connection, or None before `start` and after `stop`."""
        return self._connection

    def _write(self, table: str, row: Row) -> None:
        if isinstance(row.get("response", ...), str | None):
            row = row | {"response": {"response": row["response"]}}
        values = [_stored(column, value) for column, value in row.items()]
        # AutoGen's own databases allow a client only one row in a session.
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        with self._lock:
            if self._connection is None:
                raise MisuseError("This logger is not running. Call its start() first.")
            self._connection.execute(statement, values)


def _stored(column: str, value: Any) -> Any:
    if column in _JSON_COLUMNS:
        return to_json(value)
    return value if isinstance(value, int | float | None) else redact(str(value))
