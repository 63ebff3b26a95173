"""A cache that lasts as long as its object."""

from typing import Any

from convo.cache.abstract_cache_base import AbstractCache

__all__ = ["InMemoryCache"]


class InMemoryCache(AbstractCache):
    """A cache in a dict, which lasts as long as this object.

    Args:
        seed: Accepted for compatibility with AutoGen. Two instances never share entries, whatever their seeds.
    """

    def __init__(self, seed: str | int = "") -> None:
        self._seed = str(seed)
        self._entries: dict[str, Any] = {}

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value stored under `key`, or `default` if there is none."""
        return self._entries.get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Store `value` itself, not a copy, under `key`, replacing any earlier value."""
        self._entries[key] = value

    def close(self) -> None:
        """Do nothing. The entries are kept."""
