"""Observers of every chat's events: their base class, the JSON Lines log, and the JSON helpers that all logs use."""

import json
import logging
import os
import sys
import threading
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TextIO

from convo.runtime._events import Delta, Event, subscribe
from convo.runtime._secrets import redact, remember_keys_in_environment

Destination = str | os.PathLike[str] | TextIO | logging.Logger | None


class Observer(ABC):
    """Follows every chat in this process, until `stop()` or the end of its `with` block."""

    def __init__(self) -> None:
        remember_keys_in_environment()
        self._unsubscribe = subscribe(self._observe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Stop receiving events."""
        self._unsubscribe()

    @abstractmethod
    def _observe(self, event: Event) -> None: ...


def to_json(value: Any) -> str:
    """Return `value` as one line of JSON, with secrets redacted."""
    return redact(json.dumps(value, default=_json_fallback, skipkeys=True))


def parse_if_json(text: Any) -> Any:
    """Return the value that `text` holds if it is JSON, and otherwise `text` itself."""
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return text


def open_log(path: Path) -> TextIO:
    """Open a file for appending. A new one is readable only by its owner, as it may hold conversations."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "a", encoding="utf-8", buffering=1, opener=lambda name, flags: os.open(name, flags, 0o600))


def _json_fallback(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, type) and (convert := getattr(value, "model_dump", getattr(value, "to_json", None))):
        return convert()
    return f"<<non-serializable: {type(value).__qualname__}>>"


def log_json(destination: Destination = None, *, include_text: bool = False) -> Observer:
    """Write each event of every chat in this process as a line of JSON.

    A line has `time` (ISO 8601, in UTC), `event`, `agent` and the event's fields. The three kinds of delta are left
    out, since the whole text follows. A new file is readable only by its owner. A `logging.Logger` gets the lines at
    level INFO. With `include_text`, each model call's line repeats the conversation so far.

    Args:
        destination: A path to append to, a text stream, or a `logging.Logger`. The default is stderr.
        include_text: Whether to include messages, code, arguments and output.

    Returns:
        The running log. End it with `stop()`, or use it in a `with` statement.

    Raises:
        TypeError: If the destination is anything else.

    Example:
        ```python
        with log_json("events.jsonl"):
            user.initiate_chat(assistant, message="Hello")
        ```
    """
    return _JsonLog(destination, include_text)


class _JsonLog(Observer):
    def __init__(self, destination: Destination, include_text: bool) -> None:
        self._own_file: TextIO | None = None
        if isinstance(destination, str | os.PathLike):
            destination = self._own_file = open_log(Path(destination).expanduser())
        elif not (isinstance(destination, logging.Logger | None) or hasattr(destination, "write")):
            raise TypeError(f"log_json writes to a path, a text stream or a logging.Logger, not to {destination!r}.")
        self._destination = destination
        self._include_text = include_text
        self._lock = threading.RLock()
        super().__init__()

    def stop(self) -> None:
        super().stop()
        if self._own_file is not None:
            with self._lock:
                self._own_file.close()

    def _observe(self, event: Event) -> None:
        if isinstance(event, Delta):
            return
        time = datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds")
        data = event.to_dict(include_text=self._include_text)
        del data["time"], data["replayed"]  # a replayed event comes to no log
        line = json.dumps({"time": time} | data)
        if isinstance(self._destination, logging.Logger):
            self._destination.info(line)
            return
        stream = sys.stderr if self._destination is None else self._destination
        with self._lock:
            stream.write(f"{line}\n")
            stream.flush()
