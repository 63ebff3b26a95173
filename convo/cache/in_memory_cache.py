"""A cache that lasts as long as its object."""

from typing import Any

from convo.cache.abstract_cache_base import AbstractCache

__all__ = ["InMemoryCache"]


class InMemoryCache(AbstractCache):
    def __init__(self, seed: str | int = "") -> None:
        self._seed = str(seed)
        self._entries: dict[str, Any] = {}

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def set(self, key: str, value: Any) -> None:
        self._entries[key] = value

    def close(self) -> None:
        """There is nothing to let go of."""
