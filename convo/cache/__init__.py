"""Caches of model replies. Caching is off unless a config has `cache_seed` or a chat is given `cache`."""

from convo.cache.abstract_cache_base import AbstractCache
from convo.cache.cache import Cache
from convo.cache.in_memory_cache import InMemoryCache

__all__ = ["AbstractCache", "Cache", "InMemoryCache"]
