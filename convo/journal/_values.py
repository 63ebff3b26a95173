"""The results of `convo.step` as JSON. A few common types keep their type; nothing is ever pickled."""

import base64
import datetime
import decimal
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

_TAG = "$type"

# By name: the type, how to write it, and how to read it. A datetime is also a date, so it comes first.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.Path, str, pathlib.Path),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "dict": (dict, lambda mapping: [list(pair) for pair in mapping.items()], dict),
}


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict) and _TAG not in value and all(isinstance(key, str) for key in value):
        return {key: encode(item) for key, item in value.items()}
    for name, (kind, write, _) in _KINDS.items():
        if isinstance(value, kind):
            return {_TAG: name, "value": encode(write(value))}
    raise TypeError(
        f"A step's result is stored, and a {type(value).__name__} cannot be. "
        f"Return JSON values, or any of: {', '.join(_KINDS)}."
    )


def decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [decode(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if _TAG in stored:
        return _KINDS[stored[_TAG]][2](decode(stored["value"]))
    return {key: decode(item) for key, item in stored.items()}
