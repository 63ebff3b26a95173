"""Events as JSON Lines."""

import logging
import os
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from convo.observability._observer import Observer, open_log, to_json
from convo.runtime._events import Event, TokenDelta

Destination = str | os.PathLike[str] | TextIO | logging.Logger | None


def log_json(destination: Destination = None, *, include_text: bool = False) -> Observer:
    """Write each event as a line of JSON, to a path, a text stream, a `logging.Logger` or, by default, stderr.

    Messages, code, arguments and output are left out unless `include_text` is true. End it with `stop()`, or `with`.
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
        if isinstance(event, TokenDelta):  # the whole reply follows
            return
        time = datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds")
        heading = {"time": time, "event": event.name, "agent": getattr(event.agent, "name", None)}
        line = to_json(heading | event.details(include_text=self._include_text) | heading)
        if isinstance(self._destination, logging.Logger):
            self._destination.info(line)
            return
        stream = sys.stderr if self._destination is None else self._destination
        with self._lock:
            stream.write(f"{line}\n")
            stream.flush()
