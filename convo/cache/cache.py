"""The usual way to open a cache."""

import os
from pathlib import Path
from typing import Any, NoReturn

from convo.cache.abstract_cache_base import AbstractCache
from convo.runtime._errors import ConfigError

__all__ = ["Cache"]

_KEYS = ("cache_seed", "cache_path_root", "redis_url")


class Cache(AbstractCache):
    """Caches with different seeds share no entries."""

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
        return Cache({"cache_seed": cache_seed, "cache_path_root": cache_path_root})

    @staticmethod
    def redis(cache_seed: str | int = 42, redis_url: str = "redis://localhost:6379/0") -> "Cache":
        return Cache({"cache_seed": cache_seed, "redis_url": redis_url})

    @staticmethod
    def cosmos_db(*args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError("convo has no Cosmos DB cache. Use Cache.redis or Cache.disk instead.")

    def get(self, key: str, default: Any = None) -> Any:
        return self.cache.get(key, default)

    def set(self, key: str, value: Any) -> None:
        self.cache.set(key, value)

    def close(self) -> None:
        self.cache.close()
