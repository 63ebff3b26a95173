"""A cache in Redis, which machines can share."""

import logging
from collections.abc import Callable
from typing import Any

from convo.cache._format import decode, encode
from convo.cache.abstract_cache_base import AbstractCache
from convo.runtime._copying import SharedByCopies
from convo.runtime._imports import require

__all__ = ["RedisCache"]

_TIMEOUT_SECONDS = 5


class RedisCache(SharedByCopies, AbstractCache):
    """A cache in Redis. If the server cannot be reached, one warning is logged and every lookup is a miss.

    Args:
        seed: Names the cache. Caches with different seeds share no entries.
        redis_url: The server and database, as in "redis://localhost:6379/0".
    """

    def __init__(self, seed: str | int, redis_url: str) -> None:
        self._redis = require("redis", extra="redis", purpose="Cache.redis")
        self._client = self._redis.Redis.from_url(
            redis_url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS
        )
        self._prefix = f"convo:cache:{seed}:"
        self._warned = False

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value stored under `key`, or `default` if there is none."""
        return decode(self._run_or_warn(lambda: self._client.get(f"{self._prefix}{key}")), default)

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which must be a JSON value, under `key`, replacing any earlier value."""
        stored = encode(value)
        self._run_or_warn(lambda: self._client.set(f"{self._prefix}{key}", stored))

    def close(self) -> None:
        """Close the connections. The entries are kept."""
        self._client.close()

    def _run_or_warn(self, operation: Callable[[], object]) -> object:
        try:
            return operation()
        except self._redis.RedisError as error:
            if not self._warned:
                logging.getLogger("convo").warning("Going on without the Redis cache: %s", error)
            self._warned = True
            return None
