"""The logger that writes JSON Lines, with AutoGen's keys."""

import threading
from pathlib import Path
from typing import Any

from convo.logger._rows import Row, RowLogger, safe_serialize
from convo.logger.logger_utils import get_current_ts
from convo.observability._observer import open_log, to_json
from convo.runtime._secrets import keep_private

__all__ = ["FileLogger", "safe_serialize"]

# The columns that have another name in AutoGen's log file.
_KEYS = {
    "agents": {
        "agent_id": "id",
        "name": "agent_name",
        "class": "agent_type",
        "init_args": "args",
        "timestamp": "current_time",
    },
    "oai_wrappers": {"init_args": "json_state"},
    "oai_clients": {"init_args": "json_state"},
    "events": {"agent_class_name": "agent_class"},
    "function_calls": {"args": "input_args"},
}
_JSON_IN_TEXT = ("json_state", "input_args", "returns")


class FileLogger(RowLogger):
    """Appends a line of JSON for each record to a file in the folder autogen_logs.

    Args:
        config: `filename` names the file. The default is runtime.log.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        super().__init__(config)
        self._path = Path("autogen_logs", self.config.get("filename", "runtime.log")).absolute()
        self.log_file = str(self._path)
        self._lock = threading.Lock()
        keep_private(self._path)

    def start(self) -> str:
        self._write("sessions", {"session_id": self.session_id, "timestamp": get_current_ts()})
        return self.session_id

    def stop(self) -> None:
        """Do nothing, since the file is opened and closed for each line."""

    def get_connection(self) -> None:
        """Return None, since there is no database."""

    def _write(self, table: str, row: Row) -> None:
        renamed = {_KEYS.get(table, {}).get(column, column): value for column, value in row.items()}
        entry = {key: to_json(value) if key in _JSON_IN_TEXT else value for key, value in renamed.items()}
        line = to_json(entry | {"thread_id": threading.get_ident()})
        with self._lock, open_log(self._path) as file:
            file.write(f"{line}\n")
