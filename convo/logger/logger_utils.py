"""Helpers for loggers, under AutoGen's names."""

import inspect
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

__all__ = ["get_current_ts", "to_dict"]

TIME_FORMAT = "%Y-%m-%d %H:%M:%S.%f"


def get_current_ts() -> str:
    """Return the time in UTC, in the logs' format: "2025-01-31 09:30:00.000000"."""
    return datetime.now(UTC).strftime(TIME_FORMAT)


def to_dict(obj: Any, exclude: Collection[str] = (), no_recursive: tuple[type, ...] = ()) -> Any:
    """Convert an object to dicts and lists, recursively. A function or a class becomes its source.

    Args:
        obj: The object.
        exclude: Keys and attributes to leave out, at any depth.
        no_recursive: Types that become their `str()` when they are found inside `obj`.
    """

    def convert(value: Any, within: frozenset[int]) -> Any:
        if id(value) in within or (within and isinstance(value, no_recursive)):
            return str(value)
        within |= {id(value)}
        if inspect.isroutine(value) or inspect.isclass(value):
            try:
                return inspect.getsource(value).strip()
            except (OSError, TypeError):
                return value.__qualname__
        if isinstance(value, list | tuple):
            return [convert(item, within) for item in value]
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if fields is None:
            return value
        return {str(name): convert(item, within) for name, item in fields.items() if name not in exclude}

    return convert(obj, frozenset())
