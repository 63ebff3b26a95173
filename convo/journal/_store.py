"""What the journal needs from a place to keep runs."""

import re
from typing import Protocol

from convo.journal._format import Record
from convo.runtime._errors import ConfigError


class Log(Protocol):
    """One run, open for one writer. Its methods raise `JournalError` if a record cannot be kept."""

    records: list[Record]
    """What it held when it was opened."""

    def append(self, record: Record) -> None:
        """Quick, and safe to call from an event loop. Calls never overlap."""

    def sync(self) -> None:
        """Block until everything appended is safe."""

    def close(self) -> None: ...


class Store(Protocol):
    def open(self, name: str) -> Log:
        """Open or create a run. Raises `RunBusyError` if it has a writer."""

    def read(self, name: str) -> list[Record] | None:
        """The records of a run, whether or not it has a writer. None if there is no such run."""

    def is_open(self, name: str) -> bool: ...

    def names(self) -> list[str]: ...

    def delete(self, name: str) -> None:
        """Raises `RunBusyError` if the run has a writer."""


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w([\w .@+=-]*[\w@+=-])?", name) or len(name.encode()) > 200:
        raise ConfigError(
            f"{name!r} cannot name a run. Use letters, digits, '.', '_' and '-', starting with a letter or digit."
        )
    return name
