"""The stored form of a cache value: versioned JSON, never pickle, since reading a pickle runs code."""

import json
from typing import Any

VERSION = 1


def encode(value: Any) -> str:
    """Return the text to store for `value`. Raises `TypeError` if it is not a JSON value."""
    try:
        return json.dumps({"version": VERSION, "value": value})
    except TypeError as error:
        raise TypeError(f"A cache holds only JSON values; convert this one first. {error}.") from None


def decode(stored: object, default: Any) -> Any:
    """Return the value in `stored`, or `default` if that is absent, damaged or in a later format."""
    if not isinstance(stored, str | bytes):
        return default
    try:
        envelope = json.loads(stored)
        return envelope["value"] if envelope["version"] == VERSION else default
    except (ValueError, LookupError, TypeError, RecursionError):
        return default
