"""What logs and telemetry have in common."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self, TextIO

from convo.runtime._events import Event, subscribe
from convo.runtime._secrets import redact, remember_keys_in_environment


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
        self._unsubscribe()

    @abstractmethod
    def _observe(self, event: Event) -> None: ...


def to_json(value: Any) -> str:
    """One line, with no key in it."""
    return redact(json.dumps(value, default=_stand_in, skipkeys=True))


def parsed(text: Any) -> Any:
    """A tool's arguments or result as data, if they are JSON."""
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return text


def open_log(path: Path) -> TextIO:
    """For adding lines to. A new file is for its owner only, as it may come to hold conversations."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "a", encoding="utf-8", buffering=1, opener=lambda name, flags: os.open(name, flags, 0o600))


def _stand_in(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, type) and (convert := getattr(value, "model_dump", getattr(value, "to_json", None))):
        return convert()
    return f"<<non-serializable: {type(value).__qualname__}>>"
