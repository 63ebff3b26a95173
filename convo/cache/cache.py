"""The usual way to open a cache."""

import os
from pathlib import Path
from typing import Any, NoReturn

from convo.cache.abstract_cache_base import AbstractCache
from convo.runtime._errors import ConfigError

__all__ = ["Cache"]

_KEYS = ("cache_seed", "cache_path_root", "redis_url")


class Cache(AbstractCache):
    """A cache of model replies, on disk or in Redis. Open one with `Cache.disk` or `Cache.redis`.

    Entries are versioned JSON, never pickles, so a cache holds only JSON values. Errors, refusals, empty replies and
    replies that quote a key are not stored. A cache that is damaged or out of reach counts as a miss.

    Example:
        ```python
        with Cache.disk(cache_seed=42) as cache:
            user.initiate_chat(assistant, message="Plot a sine wave.", cache=cache)
        ```

    Args:
        config: Any of `cache_seed`, `cache_path_root` and `redis_url`, as `disk` and `redis` describe them. With
            `redis_url` the cache is in Redis, and otherwise on disk.

    Raises:
        ConfigError: If `config` has any other key.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        if unknown := sorted(set(config) - set(_KEYS)):
            raise ConfigError(f"A cache takes {', '.join(_KEYS)}; remove {', '.join(unknown)}.")
        self.config = config
        seed = str(config.get("cache_seed", 42))
        self.cache: AbstractCache
        if config.get("redis_url"):
            from convo.cache.redis_cache import RedisCache

            self.cache = RedisCache(seed, config["redis_url"])
        else:
            from convo.cache.disk_cache import DiskCache

            self.cache = DiskCache(Path(config.get("cache_path_root") or ".cache", seed))

    @staticmethod
    def disk(cache_seed: str | int = 42, cache_path_root: str | os.PathLike[str] = ".cache") -> "Cache":
        """Open a cache on disk, which processes can share.

        Args:
            cache_seed: Names the cache. Caches with different seeds share no entries.
            cache_path_root: The folder that holds a subfolder for each seed.

        Returns:
            The cache, for a `with` statement or a chat's `cache` argument.
        """
        return Cache({"cache_seed": cache_seed, "cache_path_root": cache_path_root})

    @staticmethod
    def redis(cache_seed: str | int = 42, redis_url: str = "redis://localhost:6379/0") -> "Cache":
        """Open a cache in Redis, which machines can share. Needs the `redis` extra.

        Args:
            cache_seed: Names the cache. Caches with different seeds share no entries.
            redis_url: The server and database.

        Returns:
            The cache, for a `with` statement or a chat's `cache` argument.
        """
        return Cache({"cache_seed": cache_seed, "redis_url": redis_url})

    @staticmethod
    def cosmos_db(*args: Any, **kwargs: Any) -> NoReturn:
        """Always raises `ImportError`, since convo has no Cosmos DB cache. Use `redis` or `disk`."""
        raise ImportError("convo has no Cosmos DB cache. Use Cache.redis or Cache.disk instead.")

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value stored under `key`, or `default` if there is none."""
        return self.cache.get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which must be a JSON value, under `key`, replacing any earlier value."""
        self.cache.set(key, value)

    def close(self) -> None:
        """Release connections and files. The entries are kept."""
        self.cache.close()
